// reduce: out[r, s] = the sum, product or maximum of a formula over span s of row r
//
// Tiling: blockDim.x threads share a span, and a block takes blockDim.y rows. The launcher cuts
// long rows into several spans, along gridDim.y, and then reduces the results.
//
// Macros: those of formula.cuh; COMBINE, an expression of v0 and v1; and IDENTITY.
//
// Preconditions, checked by the launcher:
// - the block has the shape that `reduce_row` needs
#include "formula.cuh"

struct Params {
    View<OUT, RANK> out;  // Its stride is 0 along the axes that are reduced.
    u32 span_stride, rows, row_vectors, span_vectors;
    Terms terms;
};

struct Combine {
    static OUT identity() { return IDENTITY; }
    static OUT combine(OUT v0, OUT v1) { return COMBINE; }
};

KERNEL __launch_bounds__(256) reduce(PARAMS p) {
    begin_in_order();
    const u32 row = blockIdx.x * blockDim.y + threadIdx.y;
    const u32 begin = blockIdx.y * p.span_vectors;
    const u32 end = row < p.rows ? min(begin + p.span_vectors, p.row_vectors) : 0;
    u32 index[RANK];
    OUT value = Combine::identity();
    _Pragma("unroll 2") for (u32 at = begin + threadIdx.x; at < end; at += blockDim.x) {
        locate(p.terms, row * p.row_vectors + at, index);
        OUT terms[VEC];
        evaluate(p.terms, index, nullptr, terms);
        UNROLL for (int e = 1; e < VEC; e++) terms[0] = Combine::combine(terms[0], terms[e]);
        value = Combine::combine(value, terms[0]);
    }
    value = reduce_row<Combine>(value);
    if (threadIdx.x != 0 || row >= p.rows) return;
    locate(p.terms, row * p.row_vectors, index);
    p.out.data[offset_of(index, p.out.stride) + blockIdx.y * p.span_stride] = value;
}
