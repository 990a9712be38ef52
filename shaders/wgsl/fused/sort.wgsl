// sort: one round of a bitonic network over rows of i64 keys, in place
//
// Tiling: with `in_tiles`, a workgroup holds a tile of keys for all the steps that stay inside it.
// Otherwise a thread orders one pair.
#include "lib/i64.wgsl"

// The first key of a pair.
fn first_of(pair: u32, distance: u32) -> u32 {
    return 2u * pair - (pair & (distance - 1u));
}

fn must_swap(first: vec2u, second: vec2u, index: u32, size: u32) -> bool {
    return i64_less(second, first) == ((index & (params.row_length - 1u) & size) == 0u);
}

#if in_tiles
const TILE = {{ tile }}u;
var<workgroup> tile: array<vec2u, TILE>;

fn run(group: u32, thread: u32) {
    let start = group * TILE;
    let count = min(TILE, params.keys - start);
    for (var at = thread; at < count; at += THREADS) {
        tile[at] = load_keys(start + at);
    }
    workgroupBarrier();
    for (var size = params.first_size; size <= params.last_size; size *= 2u) {
        for (var distance = min(size, TILE) / 2u; distance > 0u; distance /= 2u) {
            for (var pair = thread; 2u * pair < count; pair += THREADS) {
                let at = first_of(pair, distance);
                let first = tile[at];
                let second = tile[at + distance];
                if must_swap(first, second, start + at, size) {
                    tile[at] = second;
                    tile[at + distance] = first;
                }
            }
            workgroupBarrier();
        }
    }
    for (var at = thread; at < count; at += THREADS) {
        store_keys(start + at, tile[at]);
    }
}
#else
fn run(group: u32, thread: u32) {
    let pair = group * THREADS + thread;
    if pair >= params.count {
        return;
    }
    let at = first_of(pair, params.distance);
    let first = load_keys(at);
    let second = load_keys(at + params.distance);
    if must_swap(first, second, at, params.size) {
        store_keys(at, second);
        store_keys(at + params.distance, first);
    }
}
#endif
