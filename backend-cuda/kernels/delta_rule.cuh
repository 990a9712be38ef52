// What the kernels of the gated delta rule share. Each computes, for each token in turn,
//
//     S = exp(decay) S; S += beta (v - S k) k^T; out = scale S q
//
// The rows of a state do not depend on each other. LANES lanes keep one in their registers through all the
// tokens, HELD runs of VEC elements each. A block takes one strip of a head's rows.
//
// Macros: T, DECAY, BETA; LANES, HELD, VEC.
//
// Preconditions, checked by the launcher:
// - the rows of q, k and the state are aligned to VEC
#pragma once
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

using Row = f32[HELD][VEC];

inline u32 column_of(u32 run) { return (run * LANES + threadIdx.x % LANES) * VEC; }

struct Head {
    const Params& p;
    // `padding` counts the tokens before position 0.
    u32 batch, key_head, member, padding;
    bool has_state;

    explicit Head(const Params& p) : p(p) {
        const u32 head = blockIdx.x / p.strips;
        batch = head / p.members / p.key_heads, key_head = head / p.members % p.key_heads, member = head % p.members;
        const i64 first = i64(*p.past.at(batch)) + p.offset;
        padding = first >= 0 ? 0 : -first < p.tokens ? u32(-first) : p.tokens;
        has_state = first > 0;
    }

    template <class V> auto of_key(const V& view, u32 token, u32 column) const { return view.at(batch, token, key_head, column); }
    template <class V> auto of_head(const V& view, u32 token) const { return view.at(batch, token, key_head, member); }
    template <class V> auto of_row(const V& view, u32 token, u32 row) const { return view.at(batch, token, key_head, member, row); }

    void zero_padding(u32 row) const {
        for (u32 token = threadIdx.x % LANES; token < padding && row < p.rows; token += LANES) write(of_row(p.out, token, row), 0.0f);
    }

    void load_state(u32 row, Row& own) const {
        UNROLL for (u32 run = 0; run < HELD; run++) {
            Pack<f32, VEC> stored = {};
            if (has_state && row < p.rows && column_of(run) < p.width) stored = load<VEC>(p.state.at(batch, key_head, member, row, column_of(run)));
            UNROLL for (u32 e = 0; e < VEC; e++) own[run][e] = stored[e];
        }
    }

    void store_state(u32 row, const Row& own) const {
        UNROLL for (u32 run = 0; run < HELD; run++) {
            if (row < p.rows && column_of(run) < p.width) store<VEC>(p.state.at(batch, key_head, member, row, column_of(run)), own[run]);
        }
    }
};
