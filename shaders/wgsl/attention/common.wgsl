// What the attention kernels share. Each computes softmax(score(scale * q × kᵀ) + bias) × v over the
// keys that a query sees, a block of keys at a time, and keeps scores in base 2. `out` and `lse` have an
// axis for the splits of the keys, before the width.
#if score
#include "lib/expr.wgsl"
#else
#include "lib/math.wgsl"
#include "lib/i64.wgsl"
#endif

const WIDTH = {{ width }}u;
const QUADS = (WIDTH + 3u) / 4u;
const OCTETS = (WIDTH + 7u) / 8u;

// How many keys lie before a position.
fn keys_before(position: vec2u) -> u32 {
    return select(select(params.keys, position.x, is_index(position, params.keys)), 0u, position.y >= 0x80000000u);
}

// Where a key is in `k` and `v`.
fn key_row(batch: u32, key: u32) -> u32 {
#if block_len is defined
    const BLOCK_LEN = {{ block_len }}u;
    return min(bitcast<u32>(load_block_table(batch, key / BLOCK_LEN)), params.last_block) * BLOCK_LEN + key % BLOCK_LEN;
#else
    return key;
#endif
}

#if causal
fn causal_end(batch: u32, token: u32) -> vec2u {
    return position_after({{ "load_past(batch)" if past else "0i" }}, params.offset, token + 1u);
}
#endif

// The query sees the keys before this one.
fn visible_keys(batch: u32, token: u32) -> u32 {
    let end = {{ "keys_before(causal_end(batch, token))" if causal else "params.keys" }};
#if lengths
    return min(end, keys_before(position_after(load_lengths(batch), params.length_offset, 0u)));
#else
    return end;
#endif
}

// It sees none before this one.
fn window_start(batch: u32, token: u32) -> u32 {
    return {{ "keys_before(i64_sub(causal_end(batch, token), i64_from_u32(params.window)))" if window else "0u" }};
}

#if score
fn scaled(dots: vec4f) -> vec4f {
    let scores = dots * params.scale;
    return vec4f({% for lane in "xyzw" %}evaluate(scores.{{ lane }}), {% endfor %}) * 1.4426950408889634;
}
#elif has_scale
fn scaled(dots: vec4f) -> vec4f {
    return dots * params.scale;
}
#endif

#if bias == "vec4u"
fn shows(terms: vec4u) -> vec4<bool> {
    return terms != vec4u();
}

fn biased(scores: vec4f, terms: vec4u) -> vec4f {
    return scores;
}
#elif bias
fn shows(terms: vec4f) -> vec4<bool> {
    return bitcast<vec4u>(terms) != vec4u(0xff800000u);
}

fn biased(scores: vec4f, terms: vec4f) -> vec4f {
    let bits = bitcast<vec4u>(terms);
    let raised = select(min(bits, vec4u({{ lowest_bias }}u)), bits, bits > vec4u(0xff800000u));
    return scores + bitcast<vec4f>(raised) * 1.4426950408889634;
}
#endif

// Writes four columns of a query's result, from sums that are weighted by 2^(score - peak).
fn finish(batch: u32, token: u32, head: u32, split: u32, quad: u32, sums: vec4f, peak: f32, total: f32) {
    if token >= params.tokens || quad >= QUADS {
        return;
    }
    let is_masked = bitcast<u32>(total) == 0u;
    store_out(batch, token, head, split, quad, select(sums / total, vec4f(), is_masked));
#if lse
    if quad == 0u {
        let lse = (peak + log2(total)) * 0.6931471805599453;
        store_lse(batch, token, head, split, select(lse, minus_infinity(), is_masked));
    }
#endif
}

#if tile_queries is defined
struct Tile {
    batch: u32,
    head: u32,
    kv_head: u32,
    token: u32,
    // No query sees a key before this one, which is a multiple of 16.
    first_key: u32,
    // Nor one from here on. Those may hold anything.
    keys: u32,
}

// The last tiles of queries see the most keys, so they start first.
fn find_tile(group: u32) -> Tile {
    let tiles = ceil_div(params.tokens, {{ tile_queries }}u);
    let head = group % params.heads;
    let token = (tiles - 1u - group / params.heads % tiles) * {{ tile_queries }}u;
    let batch = group / params.heads / tiles;
    let end = min(token + {{ tile_queries }}u, params.tokens);
    var seen = vec2u(window_start(batch, token), visible_keys(batch, end - 1u));
#if bounds
    var reach = vec2u();
    for (var own = token; own < end; own++) {
        reach = max(reach, vec2u(load_bounds(batch, own, 0u), load_bounds(batch, own, 1u)));
    }
    seen = vec2u(max(seen.x, params.keys - reach.x), min(seen.y, reach.y));
#endif
    return Tile(batch, head, head / params.heads_per_kv, token, seen.x & ~15u, seen.y);
}
#endif
