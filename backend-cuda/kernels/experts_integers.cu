// experts_integers: the product of experts.cuh by integer dot products, where few pairs share an expert
//
// Tiling: a block takes one pair, and each of its warps ROWS rows of weights, of which half are the gate's
// if there is one. The lanes lie along k, each with two spans of 16 whose codes share their bytes.
//
// Macros: those of experts.cuh; ROWS.
//
// Preconditions, checked by the launcher:
// - the rows of x and the weights are aligned to 32, and the gate has the type of the weight
#include "experts.cuh"
#include "integers.cuh"

using Params = Product;
using Weight = WEIGHT;

constexpr u32 COLUMNS = ROWS >> GATED, SHARERS = WARP / ROWS;

KERNEL __launch_bounds__(WARPS * WARP, 4) experts_integers(PARAMS p) {
    begin_in_order();
    const auto [token, choice, expert, is_missing] = own_pair(p);
    if (is_missing && p.keep_missing) return;
    const u32 lane = threadIdx.x % WARP;
    const u32 first_column = (blockIdx.x % p.blocks * WARPS + threadIdx.x / WARP) * COLUMNS;

    f32 sums[ROWS] = {};
    _Pragma("unroll 1") for (u32 at = lane; at < (is_missing ? 0 : p.k / 32); at += WARP) {
        const u32 first = Weight::first_of_pair(at);
        f32 h[2][16];
        UNROLL for (int s = 0; s < 2; s++) {
            const auto x = load<16>(p.x.at(token, choice, 0) + first + s * Weight::SHARING_DISTANCE);
            UNROLL for (int e = 0; e < 16; e++) h[s][e] = x[e];
        }
        const Integers x(h);
        UNROLL for (u32 r = 0; r < ROWS; r++) {
            const auto& all = r < COLUMNS ? p.weight : p.gate;
            const u32 row = min(first_column + r % COLUMNS, p.n - 1);
            sums[r] += x.dot<Weight>(all.data, expert * all.stride[0] + row * all.stride[1], first);
        }
    }
    f32 result = sum_each(sums);
    if (GATED) result = epilogue(__shfl_xor_sync(ALL_LANES, result, WARP / 2), result);
    const u32 column = first_column + lane / SHARERS;
    if (lane % SHARERS == 0 && lane / SHARERS < COLUMNS && column < p.n) {
        write(p.out.at(token, choice, column), is_missing ? 0.0f : result);
    }
}
