// What the attention kernels share. Each computes softmax(scale * q × kᵀ + bias) × v over the keys
// that a query sees, a block of keys at a time, and keeps scores in base 2. `out` and `lse` have an axis
// for the splits of the keys, before the width.
#include "lib/math.wgsl"
#include "lib/i64.wgsl"

const WIDTH = {{ width }}u;
const QUADS = (WIDTH + 3u) / 4u;
const OCTETS = (WIDTH + 7u) / 8u;

// The query sees the keys before this one.
fn visible_keys(batch: u32, token: u32) -> u32 {
#if causal
    let end = position_after({{ "load_past(batch)" if past else "0i" }}, params.offset, token + 1u);
    return select(select(params.keys, end.x, is_index(end, params.keys)), 0u, end.y >= 0x80000000u);
#else
    return params.keys;
#endif
}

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
    let keys = visible_keys(batch, end - 1u);
#if bounds
    var reach = vec2u();
    for (var own = token; own < end; own++) {
        reach = max(reach, vec2u(load_bounds(batch, own, 0u), load_bounds(batch, own, 1u)));
    }
    return Tile(batch, head, head / params.heads_per_kv, token, (params.keys - reach.x) & ~15u, min(keys, reach.y));
#else
    return Tile(batch, head, head / params.heads_per_kv, token, 0u, keys);
#endif
}
#endif
