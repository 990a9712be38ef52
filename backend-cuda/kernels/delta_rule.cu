// delta_rule: the rule of delta_rule.cuh in its recurrent form
//
// Tiling: a thread has part of one row, and loads the next token while it uses one.
#include "delta_rule.cuh"

struct Token {
    Pack<T, VEC> q[HELD], k[HELD];
    Pack<T, 1> v;
    Pack<DECAY, 1> decay;
    Pack<BETA, 1> beta;
};

KERNEL __launch_bounds__(128) delta_rule(PARAMS p) {
    begin_in_order();
    const Head head(p);
    const u32 row = (blockIdx.x % p.strips * blockDim.x + threadIdx.x) / LANES;
    head.zero_padding(row);
    if (head.padding == p.tokens) return;

    const auto fetch_token = [&](u32 token) {
        Token own = {};
        UNROLL for (u32 run = 0; run < HELD; run++) {
            if (column_of(run) >= p.width) continue;
            own.q[run] = load<VEC>(head.of_key(p.q, token, column_of(run)));
            own.k[run] = load<VEC>(head.of_key(p.k, token, column_of(run)));
        }
        own.v = load<1>(head.of_row(p.v, token, min(row, p.rows - 1)));
        own.decay = load<1>(head.of_head(p.decay, token));
        own.beta = load<1>(head.of_head(p.beta, token));
        return own;
    };
    Token next = fetch_token(head.padding);
    Row state;
    head.load_state(row, state);

    _Pragma("unroll 2") for (u32 token = head.padding; token < p.tokens; token++) {
        const Token now = next;
        if (token + 1 < p.tokens) next = fetch_token(token + 1);
        const f32 kept = expf(now.decay[0]);
        f32 recalled = 0.0f, result = 0.0f;
        UNROLL for (u32 i = 0; i < HELD * VEC; i++) recalled += state[i / VEC][i % VEC] * now.k[i / VEC][i % VEC];
        const f32 delta = now.beta[0] * (now.v[0] - kept * reduce_lanes<Sum>(recalled, LANES));
        UNROLL for (u32 i = 0; i < HELD * VEC; i++) {
            f32& own = state[i / VEC][i % VEC];
            own = fmaf(delta, now.k[i / VEC][i % VEC], kept * own);
            result += own * now.q[i / VEC][i % VEC];
        }
        result = reduce_lanes<Sum>(result, LANES);
        if (row < p.rows && threadIdx.x % LANES == 0) write(head.of_row(p.out, token, row), p.scale * result);
    }
    head.store_state(row, state);
}
