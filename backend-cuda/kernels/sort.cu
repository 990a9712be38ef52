// sort: one round of a bitonic network over contiguous rows of keys, in place
//
// Tiling: with IN_TILES, a block holds TILE keys for all the steps that stay inside them, of each
// size from `size` to `until`. Otherwise a thread orders one pair, `until` apart.
//
// Macros: IN_TILES, TILE.
#include "common.cuh"

struct Params {
    View<i64, 2> keys;
    u32 count, row_length, size, until;
};

// Orders one pair of `keys`, which start at key `start` of all the rows.
inline void order(const Params& p, i64* keys, u32 start, u32 pair, u32 size, u32 distance) {
    const u32 at = 2 * pair - (pair & (distance - 1));
    const i64 first = keys[at], second = keys[at + distance];
    if ((second < first) != (((start + at) & (p.row_length - 1) & size) == 0)) return;
    keys[at] = second;
    keys[at + distance] = first;
}

KERNEL __launch_bounds__(1024) sort(PARAMS p) {
    begin_in_order();
#if IN_TILES
    __shared__ i64 tile[TILE];
    const u32 start = blockIdx.x * TILE, count = min(u32(TILE), p.count - start);
    for (u32 at = threadIdx.x; at < count; at += blockDim.x) tile[at] = p.keys.data[start + at];
    __syncthreads();
    for (u32 size = p.size; size <= p.until; size *= 2) {
        for (u32 distance = min(size, u32(TILE)) / 2; distance > 0; distance /= 2) {
            for (u32 pair = threadIdx.x; 2 * pair < count; pair += blockDim.x) {
                order(p, tile, start, pair, size, distance);
            }
            __syncthreads();
        }
    }
    for (u32 at = threadIdx.x; at < count; at += blockDim.x) p.keys.data[start + at] = tile[at];
#else
    const u32 pair = blockIdx.x * blockDim.x + threadIdx.x;
    if (2 * pair < p.count) order(p, p.keys.data, 0, pair, p.size, p.until);
#endif
}
