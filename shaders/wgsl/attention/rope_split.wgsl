// The rope of a single token, as the start of its split attention, which saves a dispatch.
//
// Every workgroup rotates the heads that it needs into workgroup memory, a reduction group a head:
// its queries, then the key, then the value. One workgroup writes each of them out. None reads the
// token's row of the caches, so none depends on that write.
//
// Preconditions: WIDTH is a multiple of 8, and there is a reduction group for each of those heads.
#from "lib/rotary.wgsl" import load_pairs, rotation
#from "lib/reduction_group.wgsl" import group_reduce
#include "attention/split.wgsl"

const NEW_KEY = {{ heads }}u;
const NEW_VALUE = NEW_KEY + 1u;
var<workgroup> newest: array<vec2f, (NEW_VALUE + 1u) * WIDTH / 2u>;
{{ rotation(has_table) }}

fn add_squares(a: f32, b: f32) -> f32 {
    return a + b;
}
{{ group_reduce("head_sum", "f32", "add_squares", rope_group) }}

// Rounds as a store would, so that the result is that of the two steps apart.
fn rounded(pair: vec2f) -> vec2f {
#if format == "f32"
    return pair;
#else
    return unpack_{{ format }}(bits_{{ format }}(pair.x) | (bits_{{ format }}(pair.y) << 16u));
#endif
}

fn rotate_newest(batch: u32, head: u32, kv_head: u32, position: vec2u, thread: u32) {
    let which = thread / {{ rope_group.size }}u;
    let at = min(thread % {{ rope_group.size }}u, QUADS - 1u);
    let inside = at == thread % {{ rope_group.size }}u && which <= NEW_VALUE;
    let angles = load_angles(batch, 0u, at);
    var pairs = vec4f();
    var weight = vec4f(1.0);
#for part in parts
#set p = loop.index0
    if inside && which {{ ["< NEW_KEY", "== NEW_KEY", "== NEW_VALUE"][p] }} {
        pairs = {{ load_pairs("x" ~ p, "batch, 0u, " ~ ("kv_head, " if p else "head + which, ")) | trim }};
#if part.norm
        weight = {{ load_pairs("weight" ~ p) | trim }};
#endif
    }
#endfor
#if parts[0].norm
    let eps = select(params.eps0, params.eps1, which == NEW_KEY);
    let scale = inverseSqrt(head_sum(dot(pairs, pairs), thread) / f32(WIDTH) + eps);
    pairs *= select(scale, 1.0, which == NEW_VALUE) * weight;
#endif
    if inside {
        if which != NEW_VALUE {
            pairs = rotate(pairs, angles, position);
        }
#if interleaved
        newest[which * WIDTH / 2u + 2u * at] = rounded(pairs.xz);
        newest[which * WIDTH / 2u + 2u * at + 1u] = rounded(pairs.yw);
#else
        newest[which * WIDTH / 2u + at] = rounded(pairs.xy);
        newest[which * WIDTH / 2u + QUADS + at] = rounded(pairs.zw);
#endif
    }
    workgroupBarrier();
}

fn load_newest(which: u32, octet: u32) -> mat2x4f {
    let at = which * WIDTH / 2u + 4u * octet;
    return mat2x4f(vec4f(newest[at], newest[at + 1u]), vec4f(newest[at + 2u], newest[at + 3u]));
}

fn store_newest(batch: u32, head: u32, kv_head: u32, position: vec2u, thread: u32) {
    let which = thread / OCTETS;
    let octet = thread % OCTETS;
    if which < NEW_KEY {
        store_q(batch, 0u, head + which, octet, load_newest(which, octet));
    } else if head == kv_head * params.heads_per_kv && is_index(position, params.keys) {
        if which == NEW_KEY {
            store_k(batch, position.x, kv_head, octet, load_newest(which, octet));
        } else if which == NEW_VALUE {
            store_v(batch, position.x, kv_head, octet, load_newest(which, octet));
        }
    }
}
