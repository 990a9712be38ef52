// attention_tiles: flash attention on tensor cores, for many 16-bit queries
//
// Tiling: see attention.cuh. Each of four warps takes 16 of the tile's 64 rows, and the block walks
// its keys 64 at a time. The values arrive in shared memory while the scores are computed, and the
// next keys while the values are used. Scores and sums stay in registers, laid out as
// `multiply_add` says: a lane holds two columns in every eight, of two rows.
//
// Macros: T, OUT; WIDTH, the width rounded up to 16.
//
// Preconditions, checked by the launcher:
// - compute capability 8.0, 128 threads, and 3 * 64 * (WIDTH + 8) elements of shared memory
// - the last axes of q, k, v and out are aligned to 8
#include "attention.cuh"

constexpr u32 THREADS = 128, SIDE = 64;
// The padding puts the eight rows of a matrix in different banks.
constexpr u32 PITCH = WIDTH + 8;

// Starts to copy the first `count` of SIDE heads, and fills the rest, and the padding, with zeros.
template <class Source> void copy_heads(T* to, u32 count, u32 width, Source source) {
    UNROLL for (u32 step = 0; step < SIDE * WIDTH / 8 / THREADS; step++) {
        const u32 i = step * THREADS + threadIdx.x, r = i / (WIDTH / 8), c = i % (WIDTH / 8) * 8;
        const bool present = r < count && c < width;
        copy_async(to + r * PITCH + c, present ? source(r) + c : source(0), present);
    }
}

KERNEL __launch_bounds__(THREADS) attention_tiles(PARAMS p) {
    extern __shared__ uint4 shared[];
    T* const queries = reinterpret_cast<T*>(shared);
    T* const keys = queries + SIDE * PITCH;
    T* const values = keys + SIDE * PITCH;
    const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const u32 own_rows[2] = {warp * 16 + lane / 4, warp * 16 + lane / 4 + 8};
    const u32 own_column = lane % 4 * 2;
    Tile<SIDE> tile(p);
    begin_in_order();

    tile.read_past();
    u32 begin, end;
    tile.span(SIDE, begin, end);
    const u32 seen[2] = {min(tile.seen(own_rows[0]), end), min(tile.seen(own_rows[1]), end)};
    const auto copy_keys = [&](T* to, const View<const T, 4>& from, u32 base) {
        const T* first = from.at(tile.b, base, tile.kv_head, 0);
        copy_heads(to, end - base, p.width, [&](u32 r) { return first + r * from.stride[1]; });
    };
    if (begin < end) {
        copy_keys(keys, p.k, begin);
        copy_heads(queries, SIDE, p.width, [&](u32 r) { return tile.query(r); });
    }

    f32 top[2] = {-INFINITE, -INFINITE}, total[2] = {}, sums[WIDTH / 8][4] = {};
    _Pragma("unroll 1") for (u32 base = begin; base < end; base += SIDE) {
        wait_for_copies();
        __syncthreads();
        copy_keys(values, p.v, base);

        f32 scores[SIDE / 8][4] = {};
        UNROLL for (u32 c = 0; c < WIDTH; c += 16) {
            u32 a[4], b[4];
            load_matrices<false>(a, queries + (warp * 16 + lane % 16) * PITCH + c + lane / 16 * 8);
            UNROLL for (u32 n = 0; n < SIDE / 8; n += 2) {
                const u32 key = n * 8 + lane / 16 * 8 + lane % 8;
                load_matrices<false>(b, keys + key * PITCH + c + lane / 8 % 2 * 8);
                multiply_add<T>(scores[n], a, b[0], b[1]);
                multiply_add<T>(scores[n + 1], a, b[2], b[3]);
            }
        }

        wait_for_copies();
        __syncthreads();
        if (base + SIDE < end) copy_keys(keys, p.k, base + SIDE);

        UNROLL for (int h = 0; h < 2; h++) {
            const f32 before = top[h];
            const i32 visible = i32(seen[h] - base - own_column);
            UNROLL for (int j = 0; j < SIDE / 4; j++) {
                f32& score = scores[j / 2][2 * h + j % 2];
                score = j / 2 * 8 + j % 2 < visible ? score * p.scale : -INFINITE;
                top[h] = fmaxf(top[h], score);
            }
            top[h] = reduce_lanes<Max>(top[h], 4);
            const f32 shift = shift_for(top[h]), decay = fast_exp2(before - shift);
            total[h] *= decay;
            UNROLL for (int j = 0; j < WIDTH / 4; j++) sums[j / 2][2 * h + j % 2] *= decay;
            UNROLL for (int j = 0; j < SIDE / 4; j++) {
                f32& score = scores[j / 2][2 * h + j % 2];
                score = fast_exp2(score - shift);
                total[h] += score;
            }
        }

        UNROLL for (u32 key = 0; key < SIDE; key += 16) {
            u32 a[4], b[4];
            UNROLL for (int i = 0; i < 4; i++) {
                const f32* pair = scores[key / 8 + i / 2] + i % 2 * 2;
                a[i] = round_pair<T>(pair[0], pair[1]);
            }
            UNROLL for (u32 n = 0; n < WIDTH / 8; n += 2) {
                load_matrices<true>(b, values + (key + lane % 16) * PITCH + n * 8 + lane / 16 * 8);
                multiply_add<T>(sums[n], a, b[0], b[1]);
                multiply_add<T>(sums[n + 1], a, b[2], b[3]);
            }
        }
    }

    UNROLL for (int h = 0; h < 2; h++) total[h] = reduce_lanes<Sum>(total[h], 4);
    UNROLL for (int h = 0; h < 2; h++) {
        if (!tile.has(own_rows[h])) continue;
        const f32 factor = normaliser(total[h]);
        OUT* const out = tile.out(own_rows[h]) + own_column;
        UNROLL for (u32 n = 0; n < WIDTH / 8; n++) {
            const f32 pair[2] = {sums[n][2 * h] * factor, sums[n][2 * h + 1] * factor};
            if (n * 8 < p.width) store<2>(out + n * 8, pair);
        }
        if (own_column == 0) tile.write_lse(own_rows[h], top[h], total[h]);
    }
}
