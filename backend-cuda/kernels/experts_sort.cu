// experts_sort: brings the pairs of each expert together, and deals them out in tiles
//
// `order` gets the pairs. Each of `tiles` gets an expert, its first place in `order`, and how many it
// has there: at most TILE, and 0 if the tile is spare. Ids that name no expert count as one past the
// last, unless they are to be left alone.
//
// Tiling: one block, which sorts by counting. The order within an expert may vary, and no result
// depends on it.
//
// Macros: TILE.
//
// Preconditions, checked by the launcher:
// - there are fewer experts than THREADS
#include "common.cuh"

constexpr u32 THREADS = 1024;

struct Params {
    View<const i32, 2> ids;
    View<u32, 1> order, tiles;
    u32 pairs, experts, base, keep_missing, most_tiles;
    Divisor choices;
};

KERNEL __launch_bounds__(THREADS) experts_sort(PARAMS p) {
    __shared__ u32 counts[THREADS], cursors[THREADS], used_tiles;
    const u32 own = threadIdx.x, groups = p.experts + 1 - p.keep_missing;
    const auto expert_of = [&](u32 pair) {
        return min(u32(*p.ids.at(pair / p.choices, pair % p.choices)) - p.base, p.experts);
    };
    uint4* const tiles = reinterpret_cast<uint4*>(p.tiles.data);
    counts[own] = 0;
    begin_in_order();
    __syncthreads();
    for (u32 pair = own; pair < p.pairs; pair += THREADS) atomicAdd(&counts[expert_of(pair)], 1u);
    __syncthreads();
    if (own < groups) {
        u32 place = 0, tile = 0;
        for (u32 earlier = 0; earlier < own; earlier++) {
            place += counts[earlier], tile += (counts[earlier] + TILE - 1) / TILE;
        }
        cursors[own] = place;
        for (u32 first = 0; first < counts[own]; first += TILE) {
            tiles[tile++] = uint4{own, place + first, min(u32(TILE), counts[own] - first), 0};
        }
        if (own + 1 == groups) used_tiles = tile;
    }
    __syncthreads();
    for (u32 tile = used_tiles + own; tile < p.most_tiles; tile += THREADS) tiles[tile] = uint4{};
    for (u32 pair = own; pair < p.pairs; pair += THREADS) {
        const u32 expert = expert_of(pair);
        if (expert < groups) p.order.data[atomicAdd(&cursors[expert], 1u)] = pair;
    }
}
