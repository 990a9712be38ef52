// What the kernels of a grouped matmul share. With e = ids[t, c] - base, each computes
//
//     out[t, c] = gated(x[t, c] x gate[e]^T, x[t, c] x weight[e]^T)
//
// or the second product alone. A pair is a token and one of its choices, counted in that order.
//
// Macros: X, OUT, WEIGHT, GATE_WEIGHT, GATED, and that of epilogue.cuh.
#pragma once
#include "blocks.cuh"
#include "epilogue.cuh"

constexpr u32 WARPS = 4;

struct Product {
    View<const X, 3> x;
    // With no gate, both are the weight.
    View<const void, 3> weight, gate;
    View<const i32, 2> ids;
    View<OUT, 3> out;
    u32 experts, n, k, base, keep_missing;
    // `blocks` share the columns of the result.
    Divisor choices, blocks;
};

struct Pair {
    u32 token, choice, expert;
    bool is_missing;
};

// For a kernel whose block takes one pair. An id below the base wraps to a number above any expert.
inline Pair own_pair(const Product& p) {
    const u32 pair = blockIdx.x / p.blocks, token = pair / p.choices, choice = pair % p.choices;
    const u32 expert = u32(*p.ids.at(token, choice)) - p.base;
    return {token, choice, expert, expert >= p.experts};
}

// N elements of a row of one expert's weights.
template <class T, int N> auto fetch_expert(const View<const void, 3>& all, u32 expert, u32 row, u32 column) {
    const View<const void, 2> elements{all.data, {1, all.stride[2]}};
    return fetch<T, N>(elements, expert * all.stride[0] + row * all.stride[1], column);
}
