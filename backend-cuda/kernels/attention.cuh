// What the attention kernels share: their parameters, and the work of one block.
//
// The queries that use one key head are numbered as rows, token * group + head in the group, so
// that a block reads each key once for all of them. A block takes a tile of rows, and one of
// gridDim.y spans of the keys that those rows see. With several spans, `out` and `lse` are scratch,
// which attention_merge combines.
//
// Macros: T, OUT.
#pragma once
#include "common.cuh"

struct Params {
    View<const T, 4> q, k, v;
    View<const i32, 1> past;
    View<OUT, 5> out;  // [span, batch, token, head, width]
    View<f32, 4> lse;  // [span, batch, token, head]
    Divisor batch, kv_heads, group, spans;
    u32 rows, keys, width, causal;
    i32 offset;
    f32 scale;  // Times log2(e): scores are exponents of 2.
};

constexpr f32 LN_2 = 0.69314718056f;

// What to subtract from scores so that their exponentials are at most 1, and never NaN for -inf.
inline f32 shift_for(f32 top) { return top == -INFINITE ? 0.0f : top; }

template <u32 TILE_ROWS> struct Tile {
    const Params& p;
    u32 b, kv_head, first_row;
    i32 past;

    // The last rows see the most keys, so their blocks go first.
    explicit Tile(const Params& p) : p(p) {
        const u32 block = gridDim.x - 1 - blockIdx.x;
        kv_head = block % p.kv_heads;
        b = block / p.kv_heads % p.batch;
        first_row = block / p.kv_heads / p.batch * TILE_ROWS;
    }

    void read_past() { past = p.past.data ? *p.past.at(b) : 0; }

    // Rows past the end stand for the last one.
    u32 row(u32 r) const { return min(first_row + r, p.rows - 1); }
    u32 token(u32 r) const { return row(r) / p.group; }
    u32 head(u32 r) const { return kv_head * p.group.value + row(r) % p.group; }

    const T* query(u32 r) const { return p.q.at(b, token(r), head(r), 0); }

    // How many keys a row sees.
    u32 seen(u32 r) const {
        const i64 count = i64(past) + p.offset + token(r) + 1;
        return !p.causal || count > p.keys ? p.keys : count < 0 ? 0 : u32(count);
    }

    // The keys of this block, which start at a multiple of `grain`.
    void span(u32 grain, u32& begin, u32& end) const {
        const u32 length = seen(TILE_ROWS - 1);
        const u32 each = ((length + grain - 1) / grain + gridDim.y - 1) / p.spans * grain;
        begin = blockIdx.y * each;
        end = min(begin + each, length);
    }

    // Merges what WARPS warps found for each row, each over its own keys, and writes the result,
    // EACH columns to a thread. `found` is [WARPS][TILE_ROWS][PITCH] in shared memory: COLUMNS
    // weighted sums, then the top score that the weights are relative to, then their total.
    template <u32 WARPS, u32 COLUMNS, u32 PITCH, u32 EACH> void finish(const f32* found) const {
        const u32 count = min(TILE_ROWS, p.rows - first_row) * (COLUMNS / EACH);
        _Pragma("unroll 1") for (u32 i = threadIdx.x; i < count; i += blockDim.x) {
            const u32 r = i / (COLUMNS / EACH), c = i % (COLUMNS / EACH) * EACH;
            const auto of_warp = [&](u32 w) { return found + (w * TILE_ROWS + r) * PITCH; };
            f32 top = -INFINITE, total = 0.0f, sums[EACH] = {};
            UNROLL for (u32 w = 0; w < WARPS; w++) top = fmaxf(top, of_warp(w)[COLUMNS]);
            UNROLL for (u32 w = 0; w < WARPS; w++) {
                const f32 decay = fast_exp2(of_warp(w)[COLUMNS] - shift_for(top));
                const auto part = load<EACH>(of_warp(w) + c);
                total += decay * of_warp(w)[COLUMNS + 1];
                UNROLL for (u32 e = 0; e < EACH; e++) sums[e] += decay * part[e];
            }
            // A query that sees no key gives zeros.
            const f32 factor = total == 0.0f ? 0.0f : __fdividef(1.0f, total);
            UNROLL for (u32 e = 0; e < EACH; e++) sums[e] *= factor;
            if (c < p.width) store<EACH>(p.out.at(blockIdx.y, b, token(r), head(r), c), sums);
            if (c == 0 && p.lse.data) {
                *p.lse.at(blockIdx.y, b, token(r), head(r)) = (top + __log2f(total)) * LN_2;
            }
        }
    }
};
