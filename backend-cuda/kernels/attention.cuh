// What the attention kernels share: their parameters, and the work of one block.
//
// The queries that use one key head are numbered as rows, token * group + head in the group, so
// that a block reads each key once for all of them. A block takes a tile of rows, and one of
// gridDim.y spans of the keys that those rows see. With several spans, `out` and `lse` are scratch,
// which attention_merge combines.
//
// Macros: T, OUT; BIASED, BIAS, LOWEST_BIAS; BIAS_IN_PAIRS, if its rows are aligned to 2; WINDOWED;
// CAPPED, and SCORE, the statements of a function of the score; PAGED and BLOCK_LEN; PACKED, if `k` and
// `v` are q8_0; MAPPED, if `maps` has them with a row for each key.
#pragma once
#include "scalar.cuh"
#include "tma.cuh"

struct Params {
#if MAPPED
    TensorMap maps[2];
#endif
    View<const T, 4> q, k, v;
    View<const i32, 2> block_table;
    View<const i32, 1> past, lengths;
    View<const BIAS, 4> bias;
    View<const u32, 3> bounds;
    View<OUT, 5> out;  // [span, batch, token, head, width]
    View<f32, 4> lse;  // [span, batch, token, head]
    Divisor section_tiles, kv_heads, group, spans;
    u32 tiles, run, all_kv_heads, section_heads, rows, keys, last_block, width, causal, window;
    i32 offset, lengths_offset;
    f32 scale;  // Times log2(e): scores are exponents of 2.
};

constexpr f32 LN_2 = 0.69314718056f, LOG2_E = 1.44269504089f;

// N neighbours of a block of q8_0, where N is 1 or 8. `{}` holds zeros.
template <int N> struct Packed {
    Pack<i8, N> codes;
    f32 scale;

    f32 operator[](int i) const { return scale * f32(codes[i]); }
};

struct Furthest {
    static u32 combine(u32 a, u32 b) { return max(a, b); }
};

inline f32 biased(f32 score, u32 is_shown) { return is_shown ? score : -INFINITE; }

inline f32 biased(f32 score, f32 term) {
    return term == -INFINITE ? term : score + (term < LOWEST_BIAS ? LOWEST_BIAS : term) * LOG2_E;
}

inline f32 capped(f32 score) {
    const f32 input0[] = {score * LN_2};
    constexpr int e = 0;
    f32 result[] = {input0[e]};
    SCORE
    return result[e] * LOG2_E;
}

// Whether scaled scores need `Tile::modify`.
constexpr bool MODIFIED = BIASED || WINDOWED || CAPPED;

// What `Tile::modify` needs of a row: its bias, and the first key of its window.
struct RowTerms {
    const BIAS* bias;
    u32 first;
};

// What to subtract from scores so that their exponentials are at most 1, and never NaN for -inf.
inline f32 shift_for(f32 top) { return top == -INFINITE ? 0.0f : top; }

template <u32 TILE_ROWS> struct Tile {
    const Params& p;
    u32 b, kv_head, first_row;
    i32 past;
    u32 length;

    // The key heads of all batches go in sections that fit in L2. In each, the last rows go first, as they see
    // the most keys. Where a block takes a `run` of two tiles, a section is one head, folded so that long
    // tiles and short ones alternate.
    explicit Tile(const Params& p, u32 index = blockIdx.x) : p(p) {
        const u32 block = p.tiles - 1 - index, place = block % p.section_tiles;
        const u32 before = block / p.section_tiles * p.section_heads, heads = min(p.section_heads, p.all_kv_heads - before);
        const u32 folded = place % 2 ? p.section_tiles.value - 1 - place / 2 : place / 2;
        kv_head = (before + place % heads) % p.kv_heads;
        b = (before + place % heads) / p.kv_heads;
        first_row = (p.run == 1 ? place / heads : folded) * TILE_ROWS;
    }

    u32 clamped(i64 count) const { return count > p.keys ? p.keys : count < 0 ? 0 : u32(count); }

    void read_counts() {
        past = p.past.data ? *p.past.at(b) : 0;
        length = p.lengths.data ? clamped(i64(*p.lengths.at(b)) + p.lengths_offset) : p.keys;
    }

    // Rows past the end stand for the last one.
    u32 row(u32 r) const { return min(first_row + r, p.rows - 1); }
    u32 token(u32 r) const { return row(r) / p.group; }
    u32 head(u32 r) const { return kv_head * p.group.value + row(r) % p.group; }

    const T* query(u32 r) const { return p.q.at(b, token(r), head(r), 0); }

    // Where a key is in `k` and `v`. In a paged cache, keys past the end stand for the last one.
    u32 key_row(u32 key) const {
        if (!PAGED) return key;
        key = min(key, p.keys - 1);
        return min(u32(*p.block_table.at(b, key / BLOCK_LEN)), p.last_block) * BLOCK_LEN + key % BLOCK_LEN;
    }

    // From a row of `k` or `v` if they are PACKED. A block is 17 halves, of which the first is its scale.
    template <int N> Packed<N> packed(const View<const T, 4>& side, u32 row, u32 column) const {
        const u32 index = b * side.stride[0] + row * side.stride[1] + kv_head * side.stride[2] + column;
        const u16* const block = reinterpret_cast<const u16*>(side.data) + index / 32 * 17;
        const u16* const pairs = block + 1 + column % 32 / 2;
        Packed<N> found;
        found.scale = widen(f16{block[0]});
        if constexpr (N == 1) {
            found.codes.word[0] = pairs[0] >> column % 2 * 8;
        } else {
            UNROLL for (int w = 0; w < N / 4; w++) found.codes.word[w] = pairs[2 * w] | u32(pairs[2 * w + 1]) << 16;
        }
        return found;
    }

    // The key after the last that a causal mask shows a row.
    i64 reach(u32 r) const { return i64(past) + p.offset + token(r) + 1; }

    // A row sees no key from this one on.
    u32 seen(u32 r) const { return p.causal ? min(clamped(reach(r)), length) : length; }

    RowTerms terms(u32 r) const {
        return {p.bias.at(b, token(r), head(r), 0), WINDOWED ? clamped(reach(r) - p.window) : 0};
    }

    // Applies the cap, a term of the bias and the window to a scaled score.
    static f32 modified(const RowTerms& row, u32 key, f32 score, Scalar<BIAS> term) {
        if (CAPPED) score = capped(score);
        if (BIASED) score = biased(score, term);
        return WINDOWED && key < row.first ? -INFINITE : score;
    }

    // Keys past the end stand for the last one.
    void modify(const RowTerms& row, u32 key, f32& score) const {
        score = modified(row, key, score, BIASED ? read(row.bias + min(key, p.keys - 1) * p.bias.stride[3]) : 0);
    }

    // The same for an even key and the next.
    void modify(const RowTerms& row, u32 key, f32& low, f32& high) const {
        if constexpr (BIASED && BIAS_IN_PAIRS) {
            const auto pair = load<2>(row.bias + min(key, p.keys - 2));
            low = modified(row, key, low, pair[0]), high = modified(row, key + 1, high, pair[1]);
        } else {
            modify(row, key, low), modify(row, key + 1, high);
        }
    }

    // The keys of this block, which start at a multiple of `grain`. The whole warp must call it.
    void span(u32 grain, u32& begin, u32& end) const {
        u32 first = terms(0).first, length = seen(TILE_ROWS - 1);
        if (BIASED && p.bounds.data) {
            u32 reach[2] = {};
            UNROLL for (u32 side = 0; side < 2; side++) {
                for (u32 r = threadIdx.x % WARP; r < TILE_ROWS; r += WARP) {
                    reach[side] = max(reach[side], *p.bounds.at(b, token(r), side));
                }
                reach[side] = reduce_lanes<Furthest>(reach[side]);
            }
            length = min(length, reach[1]);
            first = max(first, p.keys - reach[0]);
        }
        first = min(first / grain * grain, length);
        const u32 each = ((length - first + grain - 1) / grain + gridDim.y - 1) / p.spans * grain;
        begin = first + blockIdx.y * each;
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
