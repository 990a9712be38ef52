// experts_integers: the product of experts.cuh by integer dot products, where few pairs share an expert
//
// Tiling: a thread takes two spans of 16 along k, whose codes share their bytes, in ROWS rows of weights. Half of
// those are the gate's, if there is one. A block takes one pair, and each of its warps its own rows. With
// COMBINED, a block takes one token and ROWS columns, and its threads lie along the k of all the choices.
//
// Macros: those of experts.cuh; ROWS; NORM, NORMED; COMBINED, WEIGHTS, ADDEND.
//
// Preconditions, checked by the launcher:
// - the rows of x, the weights and the norm are aligned to 32, and the gate has the type of the weight
#include "experts.cuh"
#include "integers.cuh"

struct Params {
    Product product;
    View<const NORM, 1> norm;
    View<const WEIGHTS, 2> weights;
    View<const ADDEND, 3> addend;
    Divisor terms;  // k / 32
    f32 eps;
};
using Weight = WEIGHT;

constexpr u32 COLUMNS = ROWS >> GATED, SHARERS = WARP / ROWS, MAX_WARPS = COMBINED ? 8 : WARPS;

// Adds one thread's share of each row times `factor`, and gives the sum of the squares of its x.
__forceinline__ f32 add_terms(f32 (&sums)[ROWS], const Params& all, const Pair& pair, u32 first_column, u32 at, f32 factor) {
    const Product& p = all.product;
    const u32 first = Weight::first_of_pair(at);
    f32 h[2][16], squares = 0.0f;
    UNROLL for (int s = 0; s < 2; s++) {
        const u32 start = first + s * Weight::SHARING_DISTANCE;
        const auto x = load<16>(p.x.at(pair.token, pair.choice, 0) + start);
        const auto gains = NORMED ? load<16>(all.norm.data + start) : Pack<NORM, 16>{};
        UNROLL for (int e = 0; e < 16; e++) squares += x[e] * x[e], h[s][e] = NORMED ? x[e] * gains[e] : x[e];
    }
    const Integers x(h);
    UNROLL for (u32 r = 0; r < ROWS; r++) {
        const auto& matrices = r < COLUMNS ? p.weight : p.gate;
        const u32 row = min(first_column + r % COLUMNS, p.n - 1);
        sums[r] += factor * x.dot<Weight>(matrices.data, pair.expert * matrices.stride[0] + row * matrices.stride[1], first);
    }
    return squares;
}

__forceinline__ void multiply_pair(const Params& all) {
    const Product& p = all.product;
    // After a norm, the next kernel may be one that combines. It had better start once the ids are there.
    if (NORMED) wait_for_earlier_kernels(), let_next_kernel_start();
    else begin_in_order();
    const Pair pair = own_pair(p);
    if (pair.is_missing && p.keep_missing) return;
    const u32 lane = threadIdx.x % WARP;
    const u32 first_column = (blockIdx.x % p.blocks * WARPS + threadIdx.x / WARP) * COLUMNS;

    f32 sums[ROWS] = {}, squares = 0.0f;
    _Pragma("unroll 1") for (u32 at = lane; at < (pair.is_missing ? 0 : p.k / 32); at += WARP) {
        squares += add_terms(sums, all, pair, first_column, at, 1.0f);
    }
    f32 result = sum_each(sums);
    if (NORMED) result *= inverse_rms(reduce_lanes<Sum>(squares), p.k, all.eps);
    if (GATED) result = epilogue(__shfl_xor_sync(ALL_LANES, result, WARP / 2), result);
    const u32 column = first_column + lane / SHARERS;
    if (lane % SHARERS == 0 && lane / SHARERS < COLUMNS && column < p.n) {
        write(p.out.at(pair.token, pair.choice, column), pair.is_missing ? 0.0f : result);
    }
}

__forceinline__ void combine_choices(const Params& all) {
    __shared__ f32 partial[ROWS][MAX_WARPS];
    const Product& p = all.product;
    let_next_kernel_start();
    const u32 token = blockIdx.x / p.blocks, first_column = blockIdx.x % p.blocks * ROWS, lane = threadIdx.x % WARP;
    if (threadIdx.x < p.choices.value * ROWS) {
        // The ids may not be written yet, which at worst brings the wrong rows into the cache.
        const u32 guess = u32(*static_cast<const volatile i32*>(p.ids.at(token, threadIdx.x / ROWS))) - p.base;
        const u32 start = guess * p.weight.stride[0] + min(first_column + threadIdx.x % ROWS, p.n - 1) * p.weight.stride[1];
        if (guess < p.experts) prefetch_run(static_cast<const u8*>(p.weight.data) + Weight::bytes(start), Weight::bytes(p.k));
    }
    wait_for_earlier_kernels();

    const u32 column = first_column + threadIdx.x;
    const bool finishes = threadIdx.x < ROWS && column < p.n;
    const f32 addend = finishes && all.addend.data ? read(all.addend.at(token, 0, column)) : 0.0f;
    f32 sums[ROWS] = {};
    _Pragma("unroll 1") for (u32 item = threadIdx.x; item / all.terms < p.choices.value; item += blockDim.x) {
        const u32 choice = item / all.terms, expert = u32(*p.ids.at(token, choice)) - p.base;
        const f32 weight = read(all.weights.at(token, choice));
        if (expert < p.experts) add_terms(sums, all, {token, choice, expert, false}, first_column, item % all.terms, weight);
    }
    const f32 sum = sum_each(sums);
    if (lane % SHARERS == 0) partial[lane / SHARERS][threadIdx.x / WARP] = sum;
    __syncthreads();
    if (!finishes) return;
    f32 total = 0.0f;
    for (u32 warp = 0; warp < blockDim.x / WARP; warp++) total += partial[threadIdx.x][warp];
    write(p.out.at(token, 0, column), total + addend);
}

KERNEL __launch_bounds__(MAX_WARPS * WARP, 16 / MAX_WARPS) experts_integers(PARAMS p) {
    if constexpr (COMBINED) combine_choices(p);
    else multiply_pair(p);
}
