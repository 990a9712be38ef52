// experts_matvec: the product of experts.cuh in f32, where few pairs share an expert
//
// Tiling: a block takes one pair, and each of its warps four rows of weights, of which two are the
// gate's if there is one. The lanes lie along k, VEC elements each.
//
// Macros: those of experts.cuh; VEC.
//
// Preconditions, checked by the launcher:
// - the rows of x and the weights are aligned to VEC
#include "experts.cuh"

using Params = Product;

constexpr u32 COLUMNS = GATED ? 2 : 4;

KERNEL __launch_bounds__(WARPS * WARP) experts_matvec(PARAMS p) {
    begin_in_order();
    const auto [token, choice, expert, is_missing] = own_pair(p);
    if (is_missing && p.keep_missing) return;
    const u32 lane = threadIdx.x % WARP;
    const u32 first_column = (blockIdx.x % p.blocks * WARPS + threadIdx.x / WARP) * COLUMNS;

    const u32 depth = is_missing ? 0 : p.k;
    f32 sums[4] = {};
    _Pragma("unroll 2") for (u32 c = lane * VEC; c < depth; c += WARP * VEC) {
        const auto row = [&](u32 r) { return min(first_column + r % COLUMNS, p.n - 1); };
        const auto first = fetch_expert<WEIGHT, VEC>(p.weight, expert, row(0), c);
        const auto second = fetch_expert<WEIGHT, VEC>(p.weight, expert, row(1), c);
        const auto third = fetch_expert<GATE_WEIGHT, VEC>(p.gate, expert, row(2), c);
        const auto fourth = fetch_expert<GATE_WEIGHT, VEC>(p.gate, expert, row(3), c);
        const auto x = load<VEC>(p.x.at(token, choice, c));
        f32 h[VEC];
        UNROLL for (int e = 0; e < VEC; e++) h[e] = x[e];
        add_products(sums[0], h, first), add_products(sums[1], h, second);
        add_products(sums[2], h, third), add_products(sums[3], h, fourth);
    }
    UNROLL for (u32 r = 0; r < 4; r++) sums[r] = reduce_lanes<Sum>(sums[r]);
    UNROLL for (u32 r = 0; r < COLUMNS; r++) {
        if (lane != r || first_column + r >= p.n) continue;
        const f32 result = GATED ? epilogue(sums[2 + r % 2], sums[r]) : sums[r];
        write(p.out.at(token, choice, first_column + r), is_missing ? 0.0f : result);
    }
}
