// What the two kernels of sampling share.
#pragma once
#include "common.cuh"

// The summary of a span of logits.
struct Candidate {
    u64 rank;   // Of its best column.
    f32 top;    // The largest logit.
    f32 total;  // The sum of exp(logit - top).
};

// Orders columns by score, with NaN highest, and then with the earlier column higher.
inline u64 rank_of(f32 score, u32 column) {
    const u32 bits = score == 0.0f ? 0 : __float_as_uint(score);
    const u32 order = score != score ? ~0u : bits >> 31 ? ~bits : bits | 1u << 31;
    return u64(order) << 32 | ~column;
}

inline u32 column_of(u64 rank) { return ~u32(rank); }

struct HighestRank {
    static u64 identity() { return 0; }
    static u64 combine(u64 a, u64 b) { return a > b ? a : b; }
};

// exp(x - top), where a span may hold nothing but -inf.
inline f32 share_of(f32 x, f32 top) { return x == -INFINITE ? 0.0f : expf(x - top); }
