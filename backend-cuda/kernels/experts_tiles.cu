// experts_tiles: the product of experts.cuh on tensor cores, over the tiles of experts_sort.cu
//
// Tiling: a block takes up to TILE pairs of one expert, in groups of 8, and each of its warps 32 rows of
// weights, of which the second 16 are the gate's if there is one. The block stages DEPTH elements of its
// rows of x at a time. A lane decodes 8 neighbours along k and hands them straight to `multiply_add`,
// since a sum does not depend on the order of its terms. With PAIRED, it takes all its octets of a stage at
// once, as two spans of 16 whose codes share their bytes.
//
// Macros: those of experts.cuh; TILE, PAIRED.
//
// Preconditions, checked by the launcher:
// - sm_75 for f16 or sm_80 for bf16
// - the rows of x and the weights are aligned to 8, and k is a multiple of 32
// - with PAIRED, the weights have one type with integer codes, and their rows are aligned to 32
#include "experts.cuh"

struct Params {
    Product product;
    View<const u32, 1> order, tiles;
};

constexpr u32 GROUPS = TILE / 8, COLUMNS = GATED ? 16 : 32, DEPTH = 128, OCTETS = DEPTH / 8;

// The padding puts the 64 bytes that neighbouring rows give a load in different banks.
__shared__ uint4 staged[TILE][OCTETS + 4];
__shared__ u32 x_offsets[TILE], out_offsets[TILE];

KERNEL __launch_bounds__(WARPS * WARP, 4) experts_tiles(PARAMS all) {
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
    f32 sums[2][GROUPS][4] = {};
    // The lanes' octets of a turn are neighbours in `staged`.
    const auto stage_x = [&](u32 source) {
        UNROLL for (u32 turn = 0; turn < TILE * OCTETS / (WARPS * WARP); turn++) {
            const u32 row = (turn * WARPS * WARP + threadIdx.x) / OCTETS;
            if (row / 8 * 8 >= count) continue;
            staged[row][threadIdx.x % OCTETS] = source < depth ? *reinterpret_cast<const uint4*>(p.x.data + x_offsets[row] + source) : uint4{};
        }
        __syncthreads();
    };
    const auto multiply = [&](const Pack<X, 8> (&weights)[4], u32 turn) {
        UNROLL for (u32 group = 0; group < GROUPS; group++) {
            if (8 * group >= count) break;
            const uint4 x = staged[8 * group + line][4 * turn + quarter];
            UNROLL for (u32 side = 0; side < 2; side++) {
                const u32 *low = weights[2 * side].word, *high = weights[2 * side + 1].word;
                const u32 first[4] = {low[0], high[0], low[1], high[1]};
                const u32 second[4] = {low[2], high[2], low[3], high[3]};
                multiply_add<X>(sums[side][group], first, x.x, x.y);
                multiply_add<X>(sums[side][group], second, x.z, x.w);
            }
        }
    };

#if PAIRED
    using Weight = WEIGHT;
    constexpr u32 APART = Weight::SHARING_DISTANCE;
    const auto matrix = [&](u32 eighth) -> const View<const void, 3>& { return eighth < 2 ? p.weight : p.gate; };
    const auto row_start = [&](u32 eighth) { return expert * matrix(eighth).stride[0] + min(column(eighth), p.n - 1) * matrix(eighth).stride[1]; };
    _Pragma("unroll 1") for (u32 from = 0; from < depth; from += DEPTH) {
        const u32 first = Weight::first_of_pair(from / 32 + quarter), turn_of_x = threadIdx.x % OCTETS / 4;
        typename Weight::template Span<16> spans[4][2] = {};
        UNROLL for (u32 eighth = 0; eighth < 4 && first < depth; eighth++) {
            spans[eighth][0] = Weight::template span<16>(matrix(eighth).data, row_start(eighth), first);
            spans[eighth][1] = Weight::template span<16, APART>(matrix(eighth).data, row_start(eighth), first);
        }
        stage_x(first + turn_of_x / 2 * APART + turn_of_x % 2 * 8);
        UNROLL for (u32 turn = 0; turn < 4; turn++) {
            Pack<X, 8> weights[4];
            UNROLL for (u32 i = 0; i < 16; i++) weights[i / 4].word[i % 4] = spans[i / 4][turn / 2].template rounded_pair<X>(turn % 2 * 4 + i % 4);
            multiply(weights, turn);
        }
        __syncthreads();
    }
#else
    decltype(fetch_expert<WEIGHT, 8>(p.weight, 0, 0, 0)) front[2];
    decltype(fetch_expert<GATE_WEIGHT, 8>(p.gate, 0, 0, 0)) back[2];
    const auto fetch_weights = [&](u32 from) {
        UNROLL for (u32 half = 0; half < 2; half++) {
            const u32 c = from + 8 * quarter;
            front[half] = fetch_expert<WEIGHT, 8>(p.weight, expert, min(column(half), p.n - 1), c);
            back[half] = fetch_expert<GATE_WEIGHT, 8>(p.gate, expert, min(column(2 + half), p.n - 1), c);
        }
    };
    if (depth > 0) fetch_weights(0);
    _Pragma("unroll 1") for (u32 from = 0; from < depth; from += DEPTH) {
        stage_x(from + threadIdx.x % OCTETS * 8);
        _Pragma("unroll 1") for (u32 step = 0; step < DEPTH && from + step < depth; step += 32) {
            const Pack<X, 8> weights[4] = {
                rounded<X>(front[0]), rounded<X>(front[1]), rounded<X>(back[0]), rounded<X>(back[1])};
            if (from + step + 32 < depth) fetch_weights(from + step + 32);
            multiply(weights, step / 32);
        }
        __syncthreads();
    }
#endif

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
