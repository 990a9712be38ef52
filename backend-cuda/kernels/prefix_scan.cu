// prefix_scan: out[r, j] = the sum or the product of x[r, ..=j]
//
// Tiling: a block goes along one row, VEC elements to a thread at a time. A thread totals its own, a
// warp those of its lanes by shuffles, and the warps meet in shared memory.
//
// Macros: T, VEC, MULTIPLIES.
//
// Preconditions, checked by the launcher:
// - the rows are aligned to VEC, and blockDim.x is a multiple of 32, up to 256
#include "common.cuh"

struct Params {
    View<const T, 2> x;
    View<T, 2> out;
    u32 length;
};

constexpr f32 IDENTITY = MULTIPLIES ? 1.0f : -0.0f;

inline f32 combine(f32 a, f32 b) { return MULTIPLIES ? a * b : a + b; }

KERNEL __launch_bounds__(256) prefix_scan(PARAMS p) {
    begin_in_order();
    // Two copies take turns, so that one barrier is enough.
    __shared__ f32 of_warp[2][8];
    const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    f32 carried = IDENTITY;
    for (u32 first = 0, turn = 0; first < p.length; first += blockDim.x * VEC, turn ^= 1) {
        const u32 column = first + threadIdx.x * VEC;
        // What a thread past the end holds reaches no result.
        const auto x = load<VEC>(p.x.at(blockIdx.x, min(column, p.length - VEC)));
        f32 totals[VEC];
        UNROLL for (int e = 0; e < VEC; e++) totals[e] = e == 0 ? x[0] : combine(totals[e - 1], x[e]);

        f32 through = totals[VEC - 1];
        UNROLL for (u32 distance = 1; distance < WARP; distance *= 2) {
            const f32 earlier = __shfl_up_sync(ALL_LANES, through, distance);
            if (lane >= distance) through = combine(earlier, through);
        }
        if (lane == WARP - 1) of_warp[turn][warp] = through;
        const f32 in_warp = __shfl_up_sync(ALL_LANES, through, 1);
        __syncthreads();

        f32 before = IDENTITY, in_block = IDENTITY;
        for (u32 w = 0; w < blockDim.x / WARP; w++) {
            if (w == warp) before = in_block;
            in_block = combine(in_block, of_warp[turn][w]);
        }
        if (lane > 0) before = combine(before, in_warp);
        UNROLL for (int e = 0; e < VEC; e++) totals[e] = combine(carried, combine(before, totals[e]));
        if (column < p.length) store<VEC>(p.out.at(blockIdx.x, column), totals);
        carried = combine(carried, in_block);
    }
}
