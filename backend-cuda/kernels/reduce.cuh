// What the reductions share. Each gives out[r, s], the sum, product or maximum of an expression over
// span s of row r. The launcher cuts long rows into spans, along gridDim.y, and then reduces those.
//
// Macros: those of expr.cuh; COMBINE, an expression of v0 and v1; and IDENTITY.
#pragma once
#include "expr.cuh"

struct Params {
    View<OUT, RANK> out;  // Its stride is 0 along the axes that are reduced.
    u32 span_stride, rows, row_vectors, span_vectors;
    Terms terms;
};

struct Combine {
    static OUT identity() { return IDENTITY; }
    static OUT combine(OUT v0, OUT v1) { return COMBINE; }
};

// The end of this block's span of a row, which is empty past the last row.
inline u32 span_end(const Params& p, u32 row) {
    return row < p.rows ? min((blockIdx.y + 1) * p.span_vectors, p.row_vectors) : 0;
}

inline void evaluate_vector(const Params& p, u32 vector, OUT (&terms)[VEC]) {
    u32 index[RANK];
    locate(p.terms, vector, index);
    evaluate(p.terms, index, nullptr, terms);
}

// Where this block's result goes for the row that holds a vector.
inline OUT* result_of(const Params& p, u32 vector) {
    u32 index[RANK];
    locate(p.terms, vector, index);
    return p.out.data + offset_of(index, p.out.stride) + blockIdx.y * p.span_stride;
}
