// reduce: a reduction whose rows lie along memory
//
// Tiling: blockDim.x threads share a span, and a block takes blockDim.y rows.
//
// Preconditions, checked by the launcher:
// - the block has the shape that `reduce_row` needs
#include "reduce.cuh"

KERNEL __launch_bounds__(256) reduce(PARAMS p) {
    begin_in_order();
    const u32 row = blockIdx.x * blockDim.y + threadIdx.y;
    const u32 first = row * p.row_vectors, end = span_end(p, row);
    OUT value = Combine::identity();
    _Pragma("unroll 2")
    for (u32 at = blockIdx.y * p.span_vectors + threadIdx.x; at < end; at += blockDim.x) {
        OUT terms[VEC];
        evaluate_vector(p, first + at, terms);
        UNROLL for (int e = 1; e < VEC; e++) terms[0] = Combine::combine(terms[0], terms[e]);
        value = Combine::combine(value, terms[0]);
    }
    value = reduce_row<Combine>(value);
    if (threadIdx.x == 0 && row < p.rows) *result_of(p, first) = value;
}
