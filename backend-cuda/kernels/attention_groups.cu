// attention_groups: flash attention on Hopper's warp groups, for many 16-bit queries
//
// Tiling: see attention.cuh. A block has two groups of four warps, and a warp keeps 16 queries,
// their scores and their sums in registers. Each step takes KEYS keys and values from one of two
// stages of shared memory, while the next arrive in the other.
//
// Macros: T, OUT; WIDTH, KEYS.
//
// Preconditions, checked by the launcher:
// - sm_90, and 1,024 bytes more shared memory than both the stages and the results take
// - the last axes of q, k, v and out are aligned to 8, and the width is WIDTH: 64 or 128
#include "attention.cuh"
#include "warp_groups.cuh"

constexpr u32 THREADS = 256, ROWS = 128, PITCH = WIDTH + 8;
constexpr u32 SLAB_BYTES = KEYS * SLAB_ROW_BYTES, SIDE_BYTES = WIDTH / SLAB_WIDTH * SLAB_BYTES;
// The threads that copy one head, 8 elements each, and the heads that a block copies at once.
constexpr u32 COPIERS = WIDTH / 8, HEADS_AT_ONCE = THREADS / COPIERS;

KERNEL __launch_bounds__(THREADS, 1) attention_groups(PARAMS p) {
    let_next_kernel_start();
    extern __shared__ uint4 shared[];
    const u32 stages = (shared_address(shared) + 1023) & ~1023u;
    const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, own_column = lane % 4 * 2;
    const u32 own_rows[2] = {warp * 16 + lane / 4, warp * 16 + lane / 4 + 8};
    Tile<ROWS> tile(p);

    const u32 copied_head = threadIdx.x / COPIERS, piece = threadIdx.x % COPIERS;
    const u32 copied_place = piece / 8 * SLAB_BYTES + slab_offset(copied_head, piece % 8);
    const T* const firsts[2] = {p.k.at(tile.b, copied_head, tile.kv_head, 0) + piece * 8,
                                p.v.at(tile.b, copied_head, tile.kv_head, 0) + piece * 8};
    wait_for_earlier_kernels();

    tile.read_past();
    u32 begin, end;
    tile.span(KEYS, begin, end);
    // What lies past the last key becomes zeros.
    const auto copy_stage = [&](u32 stage, u32 base) {
        const i32 count = i32(end - base - copied_head);
        UNROLL for (int side = 0; side < 2; side++) {
            const u64 stride = side ? p.v.stride[1] : p.k.stride[1];
            const T* from = firsts[side] + base * stride;
            UNROLL for (i32 r = 0; r < i32(KEYS); r += HEADS_AT_ONCE) {
                const u32 to = stage + side * SIDE_BYTES + copied_place + r * SLAB_ROW_BYTES;
                copy_async(to, from, r < count);
                from += stride * HEADS_AT_ONCE;
            }
        }
    };
    if (begin < end) copy_stage(stages, begin);

    u32 queries[WIDTH / 16][4], seen[2];
    UNROLL for (int h = 0; h < 2; h++) {
        const T* const query = tile.query(own_rows[h]) + own_column;
        UNROLL for (int c = 0; c < WIDTH / 8; c++) queries[c / 2][c % 2 * 2 + h] = load<2>(query + c * 8).word[0];
        seen[h] = min(tile.seen(own_rows[h]), end);
    }
    const u32 seen_by_all = min(tile.seen(0), end);

    f32 top[2] = {-INFINITE, -INFINITE}, total[2] = {};
    f32 sums[WIDTH / SLAB_WIDTH][32] = {}, scores[KEYS / SLAB_WIDTH][32] = {};
    u32 turn = 0;
    _Pragma("unroll 1") for (u32 base = begin; base < end; base += KEYS, turn ^= 1) {
        const u32 keys = stages + turn * 2 * SIDE_BYTES, values = keys + SIDE_BYTES;
        end_copy_group();
        // An empty group makes this stage the older copies.
        end_copy_group();
        wait_for_older_copies();
        publish_to_products();
        __syncthreads();

        begin_products(scores);
        UNROLL for (u32 c = 0; c < WIDTH / 16; c++) {
            UNROLL for (u32 n = 0; n < KEYS / SLAB_WIDTH; n++) {
                const u32 slab = keys + c / 4 * SLAB_BYTES + n * SLAB_WIDTH * SLAB_ROW_BYTES;
                start_product<T, false>(scores[n], queries[c], slab + c % 4 * 32, c > 0);
            }
        }
        if (base + KEYS < end) copy_stage(stages + (turn ^ 1) * 2 * SIDE_BYTES, base + KEYS);
        finish_products(scores);

        u32 weights[KEYS / 16][4];
        UNROLL for (int h = 0; h < 2; h++) {
            const auto own = [h](auto& all, int j) -> f32& { return all[j / 16][j % 16 / 2 * 4 + 2 * h + j % 2]; };
            UNROLL for (int j = 0; j < KEYS / 4; j++) own(scores, j) *= p.scale;
            if (base + KEYS > seen_by_all) {
                const i32 visible = i32(seen[h] - base - own_column);
                UNROLL for (int j = 0; j < KEYS / 4; j++) {
                    if (j / 2 * 8 + j % 2 >= visible) own(scores, j) = -INFINITE;
                }
            }
            const f32 before = top[h];
            UNROLL for (int j = 0; j < KEYS / 4; j++) top[h] = fmaxf(top[h], own(scores, j));
            top[h] = reduce_lanes<Max>(top[h], 4);
            const f32 shift = shift_for(top[h]), decay = fast_exp2(before - shift);
            total[h] *= decay;
            UNROLL for (int j = 0; j < WIDTH / 4; j++) own(sums, j) *= decay;
            UNROLL for (int j = 0; j < KEYS / 4; j += 2) {
                const f32 low = fast_exp2(own(scores, j) - shift), high = fast_exp2(own(scores, j + 1) - shift);
                total[h] += low + high;
                weights[j / 4][j / 2 % 2 * 2 + h] = round_pair<T>(low, high);
            }
        }
        UNROLL for (int i = 0; i < KEYS / 4; i++) compute_now(weights[i / 4][i % 4]);

        begin_products(sums);
        UNROLL for (u32 key = 0; key < KEYS; key += 16) {
            UNROLL for (u32 n = 0; n < WIDTH / SLAB_WIDTH; n++) {
                start_product<T, true>(sums[n], weights[key / 16], values + n * SLAB_BYTES + key * SLAB_ROW_BYTES, true);
            }
        }
        finish_products(sums);
    }

    // The results, in f32, take the place of the stages.
    __syncthreads();
    f32* const found = reinterpret_cast<f32*>(shared);
    UNROLL for (int h = 0; h < 2; h++) {
        f32* const row = found + own_rows[h] * PITCH;
        const f32 summary[2] = {top[h], reduce_lanes<Sum>(total[h], 4)};
        UNROLL for (u32 n = 0; n < WIDTH / 8; n++) store<2>(row + n * 8 + own_column, sums[n / 8] + n % 8 * 4 + 2 * h);
        if (own_column == 0) store<2>(row + WIDTH, summary);
    }
    __syncthreads();
    tile.finish<1, WIDTH, PITCH, 8>(found);
}
