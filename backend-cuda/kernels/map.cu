// map: out[index] = expression(inputs[index], counters(index), constants)
//
// Tiling: each thread computes VEC neighbours along the last axis, in TURNS places that are a block apart.
//
// Macros: those of expr.cuh; TURNS.
//
// Preconditions, checked by the launcher:
// - the rows of `out` are aligned to VEC, and with several turns there is no side output
#include "expr.cuh"

struct Params {
    View<OUT, RANK> out;
    u32 vectors;
    Terms terms;
};

KERNEL __launch_bounds__(256) map(PARAMS p) {
    begin_in_order();
    const u32 first = blockIdx.x * TURNS * blockDim.x + threadIdx.x;
    if (first >= p.vectors) return;
    OUT* out[TURNS];
    Scalar<OUT> results[TURNS][VEC];
    // Every turn loads before any stores. One that is past the end repeats the first.
    UNROLL for (u32 turn = 0; turn < TURNS; turn++) {
        const u32 vector = first + turn * blockDim.x;
        u32 index[RANK];
        locate(p.terms, vector < p.vectors ? vector : first, index);
        out[turn] = p.out.data + offset_of(index, p.out.stride);
        evaluate(p.terms, index, out[turn], results[turn]);
    }
    UNROLL for (u32 turn = 0; turn < TURNS; turn++) store<VEC>(out[turn], results[turn]);
}
