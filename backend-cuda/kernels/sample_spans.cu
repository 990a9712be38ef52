// sample_spans: finds the best-scoring column, and the sum of exponentials, of spans of the logits
//
// Tiling: a block takes one span of one row, EACH columns to a thread, held in registers.
//
// Macros: T; EACH.
//
// Preconditions, checked by the launcher:
// - blockDim.x is a power of two from 32, and gridDim.y * blockDim.x * EACH >= columns
#include "sample.cuh"

struct Params {
    View<const T, 2> logits;
    View<const u32, 1> keys;  // Not read if `greedy`.
    View<Candidate, 1> candidates;  // [row][span]
    u32 columns, greedy;
    f32 logit_scale, noise_scale;
};

// The generator that the engine specifies for every backend.
inline u32 mix(u32 word) {
    word = (word ^ word >> 16) * 0x85ebca6bu;
    word = (word ^ word >> 13) * 0xc2b2ae35u;
    return word ^ word >> 16;
}

inline f32 uniform(u32 key, u32 column) {
    return (f32(mix(key ^ mix(column)) >> 9) + 0.5f) / f32(1 << 23);
}

KERNEL __launch_bounds__(256) sample_spans(PARAMS p) {
    begin_in_order();
    const u32 row = blockIdx.x;
    const auto column = [](u32 i) { return (blockIdx.y * EACH + i) * blockDim.x + threadIdx.x; };
    const u32 key = p.greedy ? 0 : *p.keys.at(row);
    f32 logits[EACH];
    UNROLL for (u32 i = 0; i < EACH; i++) {
        logits[i] = column(i) < p.columns ? read(p.logits.at(row, column(i))) : -INFINITE;
    }

    // A column past the end loses even to -inf, as it comes later.
    Candidate best = {0, -INFINITE, 0.0f};
    UNROLL for (u32 i = 0; i < EACH; i++) {
        f32 score = logits[i];
        if (!p.greedy && column(i) < p.columns) {
            score = score * p.logit_scale - logf(-logf(uniform(key, column(i)))) * p.noise_scale;
        }
        best.rank = HighestRank::combine(best.rank, rank_of(score, column(i)));
        best.top = Max::combine(best.top, logits[i]);
    }
    best.rank = reduce_row<HighestRank>(best.rank);
    best.top = reduce_row<Max>(best.top);
    UNROLL for (u32 i = 0; i < EACH; i++) best.total += share_of(logits[i], best.top);
    best.total = reduce_row<Sum>(best.total);
    if (threadIdx.x == 0) p.candidates.data[row * gridDim.y + blockIdx.y] = best;
}
