// sample_pick: picks each row's token from the candidates of its spans, and gives its log-softmax
//
// Tiling: one block for each row, whose threads stride over the spans.
//
// Macros: T.
//
// Preconditions, checked by the launcher:
// - blockDim.x is a power of two from 32
#include "sample.cuh"

struct Params {
    View<const T, 2> logits;
    View<const Candidate, 1> candidates;  // [row][span]
    View<i32, 1> tokens;
    View<f32, 1> logprobs;
    u32 spans;
};

KERNEL __launch_bounds__(256) sample_pick(PARAMS p) {
    begin_in_order();
    const u32 row = blockIdx.x;
    const Candidate* candidates = p.candidates.data + row * p.spans;
    Candidate best = {0, -INFINITE, 0.0f};
    _Pragma("unroll 1") for (u32 s = threadIdx.x; s < p.spans; s += blockDim.x) {
        best.rank = HighestRank::combine(best.rank, candidates[s].rank);
        best.top = Max::combine(best.top, candidates[s].top);
    }
    const u32 token = column_of(reduce_row<HighestRank>(best.rank));
    const f32 logit = read(p.logits.at(row, token));
    best.top = reduce_row<Max>(best.top);
    _Pragma("unroll 1") for (u32 s = threadIdx.x; s < p.spans; s += blockDim.x) {
        best.total += candidates[s].total * share_of(candidates[s].top, best.top);
    }
    best.total = reduce_row<Sum>(best.total);
    if (threadIdx.x == 0) {
        *p.tokens.at(row) = i32(token);
        *p.logprobs.at(row) = logit - best.top - logf(best.total);
    }
}
