// attention_tiles: flash attention on tensor cores, for 16-bit operands
//
// Tiling: see attention.cuh. A block has ROW_WARPS x KEY_WARPS warps: many rows want them along the
// rows, and a few want them along the keys. A warp takes 16 rows and, at each step, SIDE keys.
// The next keys arrive in shared memory while the values are used, and the next values while the
// keys are. Scores and sums stay in registers, laid out as `multiply_add` says: a lane holds two
// columns in every eight, of two rows.
//
// Macros: those of attention.cuh; WIDTH, the width rounded up to 16; ROW_WARPS, KEY_WARPS.
//
// Preconditions, checked by the launcher:
// - sm_75 for f16 or sm_80 for bf16, and (SIDE + 2 KEYS) * PITCH elements of shared memory
// - the last axes of q, k, v and out are aligned to 8, and WIDTH is at most 256
#include "attention.cuh"

constexpr u32 THREADS = ROW_WARPS * KEY_WARPS * WARP;
constexpr u32 SIDE = ROW_WARPS * 16, KEYS = KEY_WARPS * SIDE;
// The padding puts the eight rows of a matrix in different banks.
constexpr u32 PITCH = WIDTH + 8;
// The threads that copy one head, 8 elements each, and the heads that a block copies at once.
constexpr u32 COPIERS = WIDTH <= 64 ? 8 : WIDTH <= 128 ? 16 : 32, HEADS_AT_ONCE = THREADS / COPIERS;
static_assert(SIDE % HEADS_AT_ONCE == 0);

KERNEL __launch_bounds__(THREADS, 1) attention_tiles(PARAMS p) {
    let_next_kernel_start();
    extern __shared__ uint4 shared[];
    T* const keys = reinterpret_cast<T*>(shared);
    T* const values = keys + KEYS * PITCH;
    T* const queries = values + KEYS * PITCH;
    const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const u32 first_row = warp % ROW_WARPS * 16, first_key = warp / ROW_WARPS * SIDE;
    const u32 own_rows[2] = {first_row + lane / 4, first_row + lane / 4 + 8};
    const u32 own_column = lane % 4 * 2;
    Tile<SIDE> tile(p);

    // Each thread copies the same 8 columns of every HEADS_AT_ONCE-th head. What lies past the
    // last key or column becomes zeros.
    const u32 copied_head = threadIdx.x / COPIERS, copied_column = threadIdx.x % COPIERS * 8;
    const bool copies = copied_column < WIDTH, reads = copied_column < p.width;
    u32 copied_place = shared_address(keys + copied_head * PITCH + copied_column);
    const T* first_k = p.k.at(tile.b, PAGED ? 0 : copied_head, tile.kv_head, 0) + copied_column;
    const T* first_v = p.v.at(tile.b, PAGED ? 0 : copied_head, tile.kv_head, 0) + copied_column;
    compute_now(copied_place), compute_now(first_k), compute_now(first_v);
    const auto place = [&](const T* to, u32 r) {
        return copied_place + (to - keys + r * PITCH) * sizeof(T);
    };
    wait_for_earlier_kernels();

    tile.read_counts();
    UNROLL for (u32 r = 0; r < SIDE; r += HEADS_AT_ONCE) {
        const T* from = tile.query(r + copied_head) + copied_column;
        if (copies) copy_async(place(queries, r), from, reads);
    }
    u32 begin, end;
    tile.span(KEYS, begin, end);
    const auto copy_keys = [&](T* to, const View<const T, 4>& side, const T* first, u32 base) {
        if (copies && base < end) {
            const i32 count = reads ? i32(end - base - copied_head) : 0;
#if PACKED
            UNROLL for (i32 r = 0; r < i32(KEYS); r += HEADS_AT_ONCE) {
                const u32 row = tile.key_row(base + copied_head + r);
                const Packed<8> found = r < count ? tile.packed<8>(side, row, copied_column) : Packed<8>{};
                f32 decoded[8];
                UNROLL for (int e = 0; e < 8; e++) decoded[e] = found[e];
                store<8>(to + (copied_head + r) * PITCH + copied_column, decoded);
            }
#else
            const u32 stride = side.stride[1];
            const T* from = first + u64(base) * stride;
            UNROLL for (i32 r = 0; r < i32(KEYS); r += HEADS_AT_ONCE) {
                if (PAGED) from = first + u64(tile.key_row(base + copied_head + r)) * stride;
                copy_async(place(to, r), from, r < count);
                from += u64(stride) * HEADS_AT_ONCE;
            }
#endif
        }
        end_copy_group();
    };
    copy_keys(keys, p.k, first_k, begin);
    copy_keys(values, p.v, first_v, begin);
    const u32 seen[2] = {min(tile.seen(own_rows[0]), end), min(tile.seen(own_rows[1]), end)};

    f32 top[2] = {-INFINITE, -INFINITE}, total[2] = {}, sums[WIDTH / 8][4] = {};
    wait_for_older_copies();
    __syncthreads();
    _Pragma("unroll 1") for (u32 base = begin; base < end; base += KEYS) {
        f32 scores[SIDE / 8][4] = {};
        UNROLL for (u32 c = 0; c < WIDTH; c += 16) {
            u32 a[4], b[4];
            load_matrices<false>(a, queries + (first_row + lane % 16) * PITCH + c + lane / 16 * 8);
            UNROLL for (u32 n = 0; n < SIDE / 8; n += 2) {
                const u32 key = first_key + n * 8 + lane / 16 * 8 + lane % 8;
                load_matrices<false>(b, keys + key * PITCH + c + lane / 8 % 2 * 8);
                multiply_add<T>(scores[n], a, b[0], b[1]);
                multiply_add<T>(scores[n + 1], a, b[2], b[3]);
            }
        }
        __syncthreads();
        copy_keys(keys, p.k, first_k, base + KEYS);

        UNROLL for (int h = 0; h < 2; h++) {
            const auto score = [&](int j) -> f32& { return scores[j / 2][2 * h + j % 2]; };
            const f32 before = top[h];
            const i32 visible = i32(seen[h] - base - first_key - own_column);
            UNROLL for (int j = 0; j < SIDE / 4; j++) score(j) *= p.scale;
            UNROLL for (int j = 0; j < SIDE / 4 && MODIFIED; j += 2) {
                const u32 key = base + first_key + own_column + j * 4;
                tile.modify(tile.terms(own_rows[h]), key, score(j), score(j + 1));
            }
            UNROLL for (int j = 0; j < SIDE / 4; j++) {
                score(j) = j / 2 * 8 + j % 2 < visible ? score(j) : -INFINITE;
                top[h] = fmaxf(top[h], score(j));
            }
            top[h] = reduce_lanes<Max>(top[h], 4);
            const f32 shift = shift_for(top[h]), decay = fast_exp2(before - shift);
            total[h] *= decay;
            UNROLL for (int j = 0; j < WIDTH / 4; j++) sums[j / 2][2 * h + j % 2] *= decay;
            UNROLL for (int j = 0; j < SIDE / 4; j++) {
                score(j) = fast_exp2(score(j) - shift);
                total[h] += score(j);
            }
        }

        wait_for_older_copies();
        __syncthreads();
        UNROLL for (u32 key = 0; key < SIDE; key += 16) {
            u32 a[4], b[4];
            UNROLL for (int i = 0; i < 4; i++) {
                const f32* pair = scores[key / 8 + i / 2] + i % 2 * 2;
                a[i] = round_pair<T>(pair[0], pair[1]);
            }
            const T* const row = values + (first_key + key + lane % 16) * PITCH + lane / 16 * 8;
            UNROLL for (u32 n = 0; n < WIDTH / 8; n += 2) {
                load_matrices<true>(b, row + n * 8);
                multiply_add<T>(sums[n], a, b[0], b[1]);
                multiply_add<T>(sums[n + 1], a, b[2], b[3]);
            }
        }

        // An empty group makes the next keys the older copies.
        end_copy_group();
        wait_for_older_copies();
        __syncthreads();
        copy_keys(values, p.v, first_v, base + KEYS);
    }

    // The results, in f32, take the place of the keys and the values.
    f32* const found = reinterpret_cast<f32*>(shared);
    UNROLL for (int h = 0; h < 2; h++) {
        f32* const row = found + (first_key + own_rows[h]) * PITCH;
        const f32 summary[2] = {top[h], reduce_lanes<Sum>(total[h], 4)};
        UNROLL for (u32 n = 0; n < WIDTH / 8; n++) {
            store<2>(row + n * 8 + own_column, sums[n] + 2 * h);
        }
        if (own_column == 0) store<2>(row + WIDTH, summary);
    }
    __syncthreads();
    tile.finish<KEY_WARPS, WIDTH, PITCH, ROW_WARPS == 1 ? 2 : 8>(found);
}
