// reduce_across: a reduction in which neighbouring rows lie side by side, as in a sum of columns
//
// Tiling: the last axis is one that is kept, and VEC rows count as one. A block takes blockDim.x
// such rows. blockDim.y threads share a span, and combine their results through shared memory.
//
// Preconditions, checked by the launcher:
// - the block has THREADS threads, and blockDim.y is a power of two
#include "reduce.cuh"

constexpr u32 THREADS = 256;

KERNEL __launch_bounds__(THREADS) reduce_across(PARAMS p) {
    begin_in_order();
    const u32 row = blockIdx.x * blockDim.x + threadIdx.x, end = span_end(p, row);
    const Divisor& step = p.terms.shape[RANK - 1];
    const u32 first = row / step * p.row_vectors * step.value + row % step;
    OUT values[VEC];
    UNROLL for (OUT& value : values) value = Combine::identity();
    _Pragma("unroll 4")
    for (u32 at = blockIdx.y * p.span_vectors + threadIdx.y; at < end; at += blockDim.y) {
        OUT terms[VEC];
        evaluate_vector(p, first + at * step.value, terms);
        UNROLL for (int e = 0; e < VEC; e++) values[e] = Combine::combine(values[e], terms[e]);
    }

    // In each round, the upper half of the threads that are left hands its values to the lower.
    __shared__ OUT handed[VEC][THREADS];
    const u32 thread = threadIdx.y * blockDim.x + threadIdx.x;
    for (u32 half = blockDim.y / 2; half > 0; half /= 2) {
        if (half <= threadIdx.y && threadIdx.y < 2 * half) {
            UNROLL for (int e = 0; e < VEC; e++) handed[e][thread] = values[e];
        }
        __syncthreads();
        if (threadIdx.y < half) {
            UNROLL for (int e = 0; e < VEC; e++) {
                values[e] = Combine::combine(values[e], handed[e][thread + half * blockDim.x]);
            }
        }
    }
    if (threadIdx.y != 0 || row >= p.rows) return;
    OUT* const out = result_of(p, first);
    UNROLL for (int e = 0; e < VEC; e++) out[e * p.out.stride[RANK - 1]] = values[e];
}
