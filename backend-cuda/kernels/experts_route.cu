// experts_route: the greatest logits of each token, and their softmax
//
// Tiling: a block takes a token. Each thread finds the rank of one expert by counting those before it.
//
// Macros: T.
//
// Preconditions, checked by the launcher:
// - blockDim.x is a multiple of 32, and at least the number of experts
#include "common.cuh"

struct Params {
    View<const T, 2> logits;
    View<f32, 2> weights;
    View<i32, 2> ids;
    // The softmax is over the greatest `terms`.
    u32 experts, choices, terms;
};

// Rises in the order of a sort, in which NaN is the greatest and the two zeros are equal.
inline i32 sortable(f32 value) {
    const i32 size = __float_as_uint(value) & 0x7fffffff;
    return value != value ? 0x7fffffff : value < 0.0f ? -size : size;
}

KERNEL __launch_bounds__(1024) experts_route(PARAMS p) {
    __shared__ int4 keys[256];
    // The logits, the greatest first.
    __shared__ f32 ranked[1024];
    begin_in_order();
    const u32 token = blockIdx.x, own = threadIdx.x;
    const f32 logit = own < p.experts ? read(p.logits.at(token, own)) : -INFINITE;
    const i32 key = sortable(logit);
    reinterpret_cast<i32*>(keys)[own] = key;
    __syncthreads();
    // An equal key comes first only if its expert does.
    const int4 near = keys[own / 4];
    u32 counts[4] = {own % 4 > 0 && near.x == key, own % 4 > 1 && near.y == key, own % 4 > 2 && near.z == key, 0};
    _Pragma("unroll 8") for (u32 quad = 0; quad < blockDim.x / 4; quad++) {
        const int4 others = keys[quad];
        const i32 bar = key - i32(quad < own / 4);
        counts[0] += others.x > bar, counts[1] += others.y > bar, counts[2] += others.z > bar, counts[3] += others.w > bar;
    }
    const u32 rank = counts[0] + counts[1] + counts[2] + counts[3];
    ranked[rank] = logit;
    if (rank < p.choices) *p.ids.at(token, rank) = own;
    __syncthreads();
    if (own / WARP * WARP >= p.choices) return;
    f32 total = 0.0f;
    for (u32 i = own % WARP; i < p.terms; i += WARP) total += expf(ranked[i] - ranked[0]);
    total = reduce_lanes<Sum>(total);
    if (own < p.choices) *p.weights.at(token, own) = expf(ranked[own] - ranked[0]) / total;
}
