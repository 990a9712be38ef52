// reduce: out[r, s] = the sum, product or maximum of a formula over span s of row r
//
// Tiling: blockDim.x threads share a span, and a block takes blockDim.y rows. The launcher cuts
// long rows into several spans, along gridDim.y, and then reduces the results. With ACROSS, the
// last axis is one that is kept, and one thread takes VEC rows, which count as one.
//
// Macros: those of formula.cuh; ACROSS; COMBINE, an expression of v0 and v1; and IDENTITY.
//
// Preconditions, checked by the launcher:
// - the block has the shape that `reduce_row` needs
#include "formula.cuh"

struct Params {
    View<OUT, RANK> out;  // Its stride is 0 along the axes that are reduced.
    u32 span_stride, rows, row_vectors, span_vectors;
    u32 step;  // From one of a row's vectors to its next.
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
    const u32 step = ACROSS ? p.step : 1, first = row / step * p.row_vectors * step + row % step;
    constexpr int RESULTS = ACROSS ? VEC : 1, AHEAD = ACROSS ? 4 : 2;
    u32 index[RANK];
    OUT values[RESULTS];
    UNROLL for (OUT& value : values) value = Combine::identity();
    _Pragma("unroll AHEAD") for (u32 at = begin + threadIdx.x; at < end; at += blockDim.x) {
        locate(p.terms, first + at * step, index);
        OUT terms[VEC];
        evaluate(p.terms, index, nullptr, terms);
        UNROLL for (int e = RESULTS; e < VEC; e++) terms[0] = Combine::combine(terms[0], terms[e]);
        UNROLL for (int e = 0; e < RESULTS; e++) values[e] = Combine::combine(values[e], terms[e]);
    }
    if (!ACROSS) values[0] = reduce_row<Combine>(values[0]);
    if (threadIdx.x != 0 || row >= p.rows) return;
    locate(p.terms, first, index);
    OUT* const out = p.out.data + offset_of(index, p.out.stride) + blockIdx.y * p.span_stride;
    UNROLL for (int e = 0; e < RESULTS; e++) out[e * p.out.stride[RANK - 1]] = values[e];
}
