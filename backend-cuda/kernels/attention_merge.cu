// attention_merge: combines the results of attention over spans of the keys, weighted by their
// sums of exponentials
//
// Tiling: one block for each head of each query, with a thread for each column. Lane s of every
// warp works out the weight of span s. All loads are in flight before the first is used.
//
// Macros: OUT; MAX_SPANS.
//
// Preconditions, checked by the launcher:
// - spans <= MAX_SPANS <= 32, and blockDim.x is the width rounded up to 32
#include "common.cuh"

struct Params {
    View<const f32, 5> span_out;  // [span, batch, token, head, width]
    View<const f32, 4> span_lse;
    View<OUT, 4> out;
    View<f32, 3> lse;
    Divisor tokens, heads;
    u32 spans, width;
};

KERNEL __launch_bounds__(512, 1) attention_merge(PARAMS p) {
    const u32 head = blockIdx.x % p.heads, token = blockIdx.x / p.heads % p.tokens;
    const u32 b = blockIdx.x / p.heads / p.tokens;
    const u32 lane = threadIdx.x % WARP, column = min(threadIdx.x, p.width - 1);
    const f32* lse_at = p.span_lse.at(lane, b, token, head);
    const f32* value_at = p.span_out.at(0, b, token, head, column);
    OUT* out_at = p.out.at(b, token, head, column);
    compute_now(lse_at), compute_now(value_at), compute_now(out_at);
    begin_in_order();

    const f32 lse = lane < p.spans ? *lse_at : -INFINITE;
    f32 values[MAX_SPANS];
    UNROLL for (u32 s = 0; s < MAX_SPANS; s++) {
        values[s] = value_at[min(s, p.spans - 1) * p.span_out.stride[0]];
    }
    const f32 top = reduce_lanes<Max>(lse);
    const f32 weight = lse == -INFINITE ? 0.0f : __expf(lse - top);
    const f32 total = reduce_lanes<Sum>(weight);
    f32 sum = 0.0f;
    UNROLL for (u32 s = 0; s < MAX_SPANS; s++) sum += __shfl_sync(ALL_LANES, weight, s) * values[s];
    if (threadIdx.x < p.width) write(out_at, total == 0.0f ? 0.0f : __fdividef(sum, total));
    if (threadIdx.x == 0 && p.lse.data) *p.lse.at(b, token, head) = top + logf(total);
}
