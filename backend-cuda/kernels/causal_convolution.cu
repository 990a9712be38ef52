// causal_convolution: out[b, t, c] = epilogue(sum of weight[c, j] x[b, t + j - (TAPS - 1), c])
//
// Tiling: a thread takes VEC channels of RUN tokens. The one with the first run alone reads the state, and
// then moves it on.
//
// Macros: T, WEIGHT, TAPS, RUN, VEC, and that of epilogue.cuh.
//
// Preconditions, checked by the launcher:
// - the rows of x, the state and out are aligned to VEC
// - RUN is at least TAPS - 1, or else all the tokens
#include "epilogue.cuh"

constexpr i32 KEPT = TAPS - 1;

struct Params {
    View<const T, 3> x;
    View<const WEIGHT, 2> weight;
    View<const i32, 1> past;
    View<T, 3> state, out;
    Divisor vectors, runs;
    u32 count, tokens, fetch_early;
    i32 offset;
};

KERNEL __launch_bounds__(256) causal_convolution(PARAMS p) {
    let_next_kernel_start();
    const u32 item = blockIdx.x * blockDim.x + threadIdx.x, channel = item % p.vectors * VEC;
    const u32 start = item / p.vectors % p.runs * RUN, batch = item / p.vectors / p.runs;
    if (!p.fetch_early) wait_for_earlier_kernels();
    f32 factors[TAPS][VEC];
    UNROLL for (u32 i = 0; i < TAPS * VEC; i++) factors[i % TAPS][i / TAPS] = read(p.weight.at(channel + i / TAPS, i % TAPS));
    if (p.fetch_early) wait_for_earlier_kernels();
    if (item >= p.count) return;

    const i64 first = i64(*p.past.at(batch)) + p.offset;
    const auto fetch = [&](i64 token) {
        if (token < 0) return first > 0 ? load<VEC>(p.state.at(batch, u32(token + KEPT), channel)) : Pack<T, VEC>{};
        return first + token >= 0 && token < p.tokens ? load<VEC>(p.x.at(batch, u32(token), channel)) : Pack<T, VEC>{};
    };
    Pack<T, VEC> seen[KEPT + RUN], last[KEPT] = {};
    UNROLL for (i32 i = 0; i < KEPT + RUN; i++) seen[i] = fetch(i64(start) + i - KEPT);
    const bool moves_state = start == 0 && first + p.tokens > 0;
    UNROLL for (i32 i = 0; i < KEPT; i++) {
        if (moves_state) last[i] = fetch(i64(p.tokens) + i - KEPT);
    }

    f32 values[VEC];
    UNROLL for (u32 t = 0; t < RUN; t++) {
        UNROLL for (u32 e = 0; e < VEC; e++) {
            f32 sum = 0.0f;
            UNROLL for (u32 tap = 0; tap < TAPS; tap++) sum += seen[t + tap][e] * factors[tap][e];
            values[e] = epilogue(sum, sum);
        }
        if (start + t < p.tokens) store<VEC>(p.out.at(batch, start + t, channel), values);
    }
    UNROLL for (u32 i = 0; i < KEPT; i++) {
        UNROLL for (u32 e = 0; e < VEC; e++) values[e] = last[i][e];
        if (moves_state) store<VEC>(p.state.at(batch, i, channel), values);
    }
}
