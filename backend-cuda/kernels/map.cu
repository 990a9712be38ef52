// map: out[index] = expression(inputs[index], counters(index), constants)
//
// Tiling: each thread computes VEC neighbours along the last axis.
//
// Macros: those of expr.cuh.
//
// Preconditions, checked by the launcher:
// - the rows of `out` are aligned to VEC
#include "expr.cuh"

struct Params {
    View<OUT, RANK> out;
    u32 vectors;
    Terms terms;
};

KERNEL __launch_bounds__(256) map(PARAMS p) {
    begin_in_order();
    const u32 vector = blockIdx.x * blockDim.x + threadIdx.x;
    if (vector >= p.vectors) return;
    u32 index[RANK];
    locate(p.terms, vector, index);
    OUT* out = p.out.data + offset_of(index, p.out.stride);
    Scalar<OUT> result[VEC];
    evaluate(p.terms, index, out, result);
    store<VEC>(out, result);
}
