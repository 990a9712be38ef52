// What the kernels for a few rows share. Each computes, for each of up to three parts,
//
//     out = gated(h x gate^T, h x weight^T) + addend, with h = norm(x)
//
// A block takes some columns of one part. Its first loads of weights are made before the earlier
// kernels have ended, if `fetch_early` says that none of them writes the weights.
//
// Macros: X, NORM, ADDEND, OUT; WEIGHT0 to WEIGHT2, for each part; NORMED, GATED; and that
// of epilogue.cuh.
//
// Preconditions, checked by the launcher:
// - the gate has the type of the weight
#pragma once
#include "blocks.cuh"
#include "epilogue.cuh"

struct Part {
    View<const void, 2> weight;
    View<const ADDEND, 2> addend;
    View<OUT, 2> out;
    u32 n, first_block;
};

struct Params {
    View<const X, 2> x;
    View<const NORM, 1> norm;
    View<const void, 2> gate;
    u32 m, k, fetch_early;
    f32 eps;
    Part parts[3];
};

// Each kernel defines it.
template <class Weight> __forceinline__ void multiply(const Params& p, const Part& part);

__forceinline__ void multiply_own_part(const Params& p) {
    let_next_kernel_start();
    const u32 part = (blockIdx.x >= p.parts[1].first_block) + (blockIdx.x >= p.parts[2].first_block);
    if (!same<WEIGHT1, WEIGHT0> && part == 1) multiply<WEIGHT1>(p, p.parts[1]);
    else if (!same<WEIGHT2, WEIGHT0> && part == 2) multiply<WEIGHT2>(p, p.parts[2]);
    else multiply<WEIGHT0>(p, p.parts[part]);
}
