// delta_rule: S = exp(decay) S; S += beta (v - S k) k^T; out = scale S q, token by token
//
// Tiling: the rows of a state do not depend on each other. LANES lanes keep one in their registers
// through all the tokens, HELD runs of VEC elements each, and load the next token while they use one.
//
// Macros: T, DECAY, BETA; LANES, HELD, VEC.
//
// Preconditions, checked by the launcher:
// - the rows of q, k and the state are aligned to VEC
#include "common.cuh"

struct Params {
    View<const T, 4> q, k;
    View<const T, 5> v;
    View<const DECAY, 4> decay;
    View<const BETA, 4> beta;
    View<const i32, 1> past;
    View<f32, 5> state;
    View<T, 5> out;
    u32 tokens, key_heads, members, rows, width, strips;
    i32 offset;
    f32 scale;
};

struct Token {
    Pack<T, VEC> q[HELD], k[HELD];
    Pack<T, 1> v;
    Pack<DECAY, 1> decay;
    Pack<BETA, 1> beta;
};

KERNEL __launch_bounds__(128) delta_rule(PARAMS p) {
    begin_in_order();
    const u32 head = blockIdx.x / p.strips, member = head % p.members;
    const u32 key_head = head / p.members % p.key_heads, batch = head / p.members / p.key_heads;
    const u32 wanted_row = (blockIdx.x % p.strips * blockDim.x + threadIdx.x) / LANES;
    const u32 row = min(wanted_row, p.rows - 1), lane = threadIdx.x % LANES;
    const bool has_row = wanted_row < p.rows, writes = has_row && lane == 0;
    const auto column = [&](u32 run) { return (run * LANES + lane) * VEC; };
    const auto out_at = [&](u32 token) { return p.out.at(batch, token, key_head, member, row); };

    const i64 first = i64(*p.past.at(batch)) + p.offset;
    const u32 padding = first >= 0 ? 0 : -first < p.tokens ? u32(-first) : p.tokens;
    for (u32 token = 0; token < padding && writes; token++) write(out_at(token), 0.0f);
    if (padding == p.tokens) return;

    const auto fetch_token = [&](u32 token) {
        Token own = {};
        UNROLL for (u32 run = 0; run < HELD; run++) {
            if (column(run) >= p.width) continue;
            own.q[run] = load<VEC>(p.q.at(batch, token, key_head, column(run)));
            own.k[run] = load<VEC>(p.k.at(batch, token, key_head, column(run)));
        }
        own.v = load<1>(p.v.at(batch, token, key_head, member, row));
        own.decay = load<1>(p.decay.at(batch, token, key_head, member));
        own.beta = load<1>(p.beta.at(batch, token, key_head, member));
        return own;
    };
    Token next = fetch_token(padding);
    f32 state[HELD][VEC] = {};
    UNROLL for (u32 run = 0; run < HELD; run++) {
        if (first <= 0 || !has_row || column(run) >= p.width) continue;
        const auto stored = load<VEC>(p.state.at(batch, key_head, member, row, column(run)));
        UNROLL for (u32 e = 0; e < VEC; e++) state[run][e] = stored[e];
    }

    _Pragma("unroll 2") for (u32 token = padding; token < p.tokens; token++) {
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
        if (writes) write(out_at(token), p.scale * result);
    }
    UNROLL for (u32 run = 0; run < HELD; run++) {
        if (has_row && column(run) < p.width) store<VEC>(p.state.at(batch, key_head, member, row, column(run)), state[run]);
    }
}
