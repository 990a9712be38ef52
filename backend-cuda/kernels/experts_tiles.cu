// experts_tiles: the product of experts.cuh on tensor cores, over the tiles of experts_sort.cu
//
// Tiling: a block takes up to TILE pairs of one expert, in groups of 8, and each of its warps 32 rows of
// weights, of which the second 16 are the gate's if there is one. The block stages DEPTH elements of its
// rows of x at a time. A lane decodes 8 neighbours along k and hands them straight to `multiply_add`,
// since a sum does not depend on the order of its terms.
//
// Macros: those of experts.cuh; TILE.
//
// Preconditions, checked by the launcher:
// - sm_75 for f16 or sm_80 for bf16
// - the rows of x and the weights are aligned to 8, and k is a multiple of 32
#include "experts.cuh"

struct Params {
    Product product;
    View<const u32, 1> order, tiles;
};

constexpr u32 GROUPS = TILE / 8, COLUMNS = GATED ? 16 : 32, DEPTH = 128, OCTETS = DEPTH / 8;

// The padding puts the 64 bytes that neighbouring rows give a load in different banks.
__shared__ uint4 staged[TILE][OCTETS + 4];
__shared__ u32 x_offsets[TILE], out_offsets[TILE];

KERNEL __launch_bounds__(WARPS * WARP, 3) experts_tiles(PARAMS all) {
    begin_in_order();
    const Product& p = all.product;
    const uint4 tile = reinterpret_cast<const uint4*>(all.tiles.data)[blockIdx.x / p.blocks];
    const u32 expert = tile.x, count = tile.z, depth = expert < p.experts ? p.k : 0;
    if (count == 0) return;
    if (threadIdx.x < TILE) {
        const u32 pair = all.order.data[tile.y + min(threadIdx.x, count - 1)];
        x_offsets[threadIdx.x] = p.x.at(pair / p.choices, pair % p.choices, 0) - p.x.data;
        out_offsets[threadIdx.x] = p.out.at(pair / p.choices, pair % p.choices, 0) - p.out.data;
    }
    __syncthreads();

    const u32 line = threadIdx.x % WARP / 4, quarter = threadIdx.x % 4;
    const u32 first_column = (blockIdx.x % p.blocks * WARPS + threadIdx.x / WARP) * COLUMNS;
    const auto column = [&](u32 eighth) { return first_column + 8 * eighth % COLUMNS + line; };
    decltype(fetch_expert<WEIGHT, 8>(p.weight, 0, 0, 0)) front[2];
    decltype(fetch_expert<GATE_WEIGHT, 8>(p.gate, 0, 0, 0)) back[2];
    const auto fetch_weights = [&](u32 from) {
        UNROLL for (u32 half = 0; half < 2; half++) {
            const u32 c = from + 8 * quarter;
            front[half] = fetch_expert<WEIGHT, 8>(p.weight, expert, min(column(half), p.n - 1), c);
            back[half] = fetch_expert<GATE_WEIGHT, 8>(p.gate, expert, min(column(2 + half), p.n - 1), c);
        }
    };

    f32 sums[2][GROUPS][4] = {};
    if (depth > 0) fetch_weights(0);
    _Pragma("unroll 1") for (u32 from = 0; from < depth; from += DEPTH) {
        UNROLL for (u32 turn = 0; turn < TILE * OCTETS / (WARPS * WARP); turn++) {
            const u32 row = (turn * WARPS * WARP + threadIdx.x) / OCTETS, octet = threadIdx.x % OCTETS;
            if (row / 8 * 8 < count && from + 8 * octet < depth) {
                staged[row][octet] = *reinterpret_cast<const uint4*>(p.x.data + x_offsets[row] + from + 8 * octet);
            }
        }
        __syncthreads();
        _Pragma("unroll 1") for (u32 step = 0; step < DEPTH && from + step < depth; step += 32) {
            const Pack<X, 8> weights[4] = {
                rounded<X>(front[0]), rounded<X>(front[1]), rounded<X>(back[0]), rounded<X>(back[1])};
            if (from + step + 32 < depth) fetch_weights(from + step + 32);
            UNROLL for (u32 group = 0; group < GROUPS; group++) {
                if (8 * group >= count) continue;
                const uint4 x = staged[8 * group + line][step / 8 + quarter];
                UNROLL for (u32 side = 0; side < 2; side++) {
                    const u32 *low = weights[2 * side].word, *high = weights[2 * side + 1].word;
                    const u32 first[4] = {low[0], high[0], low[1], high[1]};
                    const u32 second[4] = {low[2], high[2], low[3], high[3]};
                    multiply_add<X>(sums[side][group], first, x.x, x.y);
                    multiply_add<X>(sums[side][group], second, x.z, x.w);
                }
            }
        }
        __syncthreads();
    }

    UNROLL for (u32 i = 0; i < 4 * GROUPS; i++) {
        const u32 group = i / 4, row = 8 * group + 2 * quarter + i % 2;
        UNROLL for (u32 side = 0; side < COLUMNS / 16; side++) {
            const u32 own = column(2 * side + i / 2 % 2);
            if (row >= count || own >= p.n) continue;
            const f32 sum = sums[side][group][i % 4];
            const f32 result = GATED ? epilogue(sums[1][group][i % 4], sum) : sum;
            write(p.out.at(0, 0, own) + out_offsets[row], depth > 0 ? result : 0.0f);
        }
    }
}
