// attention_groups: flash attention on Hopper's warp groups, for many 16-bit queries
//
// Tiling: see attention.cuh. One warp group copies KEYS keys and values at a time into a ring of STAGES
// stages. Two more keep 16 queries to a warp, with their scores and sums, in registers. They take turns on
// the tensor cores: in its turn a group starts the next scores and the last weighted sums, and it works
// out the softmax while those and the other group's products run. A block may take several tiles, so that the
// keys of the next arrive while it finishes one.
//
// Macros: those of attention.cuh; WIDTH, STAGES; LATE_SCALE, if the scale is positive and no score is MODIFIED.
//
// Preconditions, checked by the launcher:
// - sm_90, and 1,280 bytes more shared memory than the stages take
// - the last axes of q, k, v and out are aligned to 8, and the width is WIDTH: 64 or 128
#include "attention.cuh"
#include "warp_groups.cuh"

constexpr u32 GROUP = 128, ROWS = 128, KEYS = 128, CONSUMERS = 8;
constexpr u32 SLAB_BYTES = KEYS * SLAB_ROW_BYTES, SIDE_BYTES = WIDTH / SLAB_WIDTH * SLAB_BYTES;
// The threads that copy one head, 8 elements each, and the heads that the group copies at once.
constexpr u32 COPIERS = WIDTH / 8, HEADS_AT_ONCE = GROUP / COPIERS;

// The keys (side 0) and the values of each step, which their barriers follow.
struct Ring {
    u32 start;
    // The steps of earlier tiles.
    u32 before = 0;

    u32 place(u32 step, u32 side) const { return (before + step) % STAGES * 2 + side; }
    u32 round(u32 step) const { return (before + step) / STAGES; }
    u32 slabs(u32 step, u32 side) const { return start + place(step, side) * SIDE_BYTES; }
    Barrier filled(u32 step, u32 side) const { return {start + 2 * STAGES * SIDE_BYTES + place(step, side) * 16}; }
    Barrier emptied(u32 step, u32 side) const { return {filled(step, side).address + 8}; }

    void await_room(u32 step, u32 side) const {
        if (round(step) > 0) emptied(step, side).wait(round(step) - 1);
    }

    // The TMA copies all steps but a short one, and products see its copies at once.
    u32 await(u32 step, u32 side, bool is_short) const {
        filled(step, side).wait(round(step));
        if (!MAPPED || is_short) publish_to_products();
        return slabs(step, side);
    }

    void release(u32 step, u32 side) const {
        if (threadIdx.x % WARP == 0) emptied(step, side).arrive();
    }
};

// Copies the keys or the values from `base` on. What lies past `end` becomes zeros.
__forceinline__ void copy_side(const Params& p, const Tile<ROWS>& tile, u32 side, u32 base, u32 end, u32 slabs, Barrier filled) {
    const View<const T, 4>& source = side ? p.v : p.k;
#if MAPPED
    if (base + KEYS <= end) {
        if (threadIdx.x % GROUP != 0) return filled.arrive();
        const u32 first = tile.b * source.stride[0] + tile.kv_head * source.stride[2], pitch = source.stride[1];
        filled.arrive_expecting(SIDE_BYTES);
        UNROLL for (u32 slab = 0; slab < WIDTH / SLAB_WIDTH; slab++) {
            copy_box(slabs + slab * SLAB_BYTES, p.maps[side], first / pitch + base, first % pitch + slab * SLAB_WIDTH, filled);
        }
        return;
    }
#endif
    const u32 head = threadIdx.x % GROUP / COPIERS, piece = threadIdx.x % COPIERS;
    const u32 place = slabs + piece / 8 * SLAB_BYTES + slab_offset(head, piece % 8);
    const i32 count = i32(end - base - head);
    const T* from = source.at(tile.b, base + head, tile.kv_head, 0) + piece * 8;
    _Pragma("unroll 4") for (i32 r = 0; r < i32(KEYS); r += HEADS_AT_ONCE) {
        if (PAGED) from = source.at(tile.b, tile.key_row(base + head + r), tile.kv_head, 0) + piece * 8;
        copy_async(place + r * SLAB_ROW_BYTES, from, r < count);
        from += u64(source.stride[1]) * HEADS_AT_ONCE;
    }
    filled.arrive_after_copies();
}

__forceinline__ void produce(const Params& p, const Tile<ROWS>& tile, Ring ring, u32 begin, u32 end) {
    asm volatile("prefetch.global.L2 [%0]; prefetch.global.L2 [%0 + %1];" ::"l"(tile.query(threadIdx.x % GROUP)), "n"(WIDTH));
    _Pragma("unroll 1") for (u32 step = 0, base = begin; base < end; step++, base += KEYS) {
        UNROLL for (u32 side = 0; side < 2; side++) {
            ring.await_room(step, side);
            copy_side(p, tile, side, base, end, ring.slabs(step, side), ring.filled(step, side));
        }
    }
}

__forceinline__ void consume(const Params& p, const Tile<ROWS>& tile, Ring ring, u32 begin, u32 end, u32 warp) {
    const u32 lane = threadIdx.x % WARP, own_column = lane % 4 * 2;
    const u32 own_rows[2] = {warp * 16 + lane / 4, warp * 16 + lane / 4 + 8};
    u32 queries[WIDTH / 16][4], seen[2];
    UNROLL for (int h = 0; h < 2; h++) {
        const T* const query = tile.query(own_rows[h]) + own_column;
        UNROLL for (int c = 0; c < WIDTH / 8; c++) queries[c / 2][c % 2 * 2 + h] = load<2>(query + c * 8).word[0];
        seen[h] = min(tile.seen(own_rows[h]), end);
    }
    const u32 seen_by_all = min(tile.seen(0), end), steps = begin < end ? (end - begin + KEYS - 1) / KEYS : 0;

    f32 top[2] = {-INFINITE, -INFINITE}, total[2] = {}, decay[2];
    f32 sums[WIDTH / SLAB_WIDTH][32] = {}, scores[KEYS / SLAB_WIDTH][32] = {};
    u32 weights[KEYS / 16][4];
    const auto own = [](auto& all, int h, int j) -> f32& { return all[j / 16][j % 16 / 2 * 4 + 2 * h + j % 2]; };
    const auto start_scores = [&](u32 keys) {
        begin_products(scores);
        UNROLL for (u32 c = 0; c < WIDTH / 16; c++) {
            start_product<T, false>(scores, queries[c], keys + c / 4 * SLAB_BYTES + c % 4 * 32, 0, c > 0);
        }
    };
    const auto start_sums = [&](u32 values) {
        begin_products(sums);
        UNROLL for (u32 key = 0; key < KEYS; key += 16) {
#if WIDTH == 64
            start_product<T, true>(sums[0], weights[key / 16], values + key * SLAB_ROW_BYTES, true);
#else
            start_product<T, true>(sums, weights[key / 16], values + key * SLAB_ROW_BYTES, SLAB_BYTES, true);
#endif
        }
    };
    // Turns the scores into their exponentials.
    const auto softmax = [&](u32 base) {
        UNROLL for (int h = 0; h < 2; h++) {
            // Where it can, the scale waits for the multiply-add that makes the exponent.
            f32 scale = LATE_SCALE ? p.scale : 1.0f;
            UNROLL for (int j = 0; j < KEYS / 4 && !LATE_SCALE; j++) own(scores, h, j) *= p.scale;
            UNROLL for (int j = 0; j < KEYS / 4 && MODIFIED; j += 2) {
                tile.modify(tile.terms(own_rows[h]), base + own_column + j * 4, own(scores, h, j), own(scores, h, j + 1));
            }
            if (base + KEYS > seen_by_all) {
                const i32 visible = i32(seen[h] - base - own_column);
                UNROLL for (int j = 0; j < KEYS / 4; j++) {
                    if (j / 2 * 8 + j % 2 >= visible) own(scores, h, j) = -INFINITE;
                }
            }
            const f32 before = top[h];
            f32 tops[4];
            UNROLL for (int j = 0; j < KEYS / 4; j++) tops[j % 4] = j < 4 ? own(scores, h, j) : fmaxf(tops[j % 4], own(scores, h, j));
            top[h] = reduce_lanes<Max>(fmaxf(before, scale * fmaxf(fmaxf(tops[0], tops[1]), fmaxf(tops[2], tops[3]))), 4);
            const f32 shift = shift_for(top[h]);
            // The rounding of so large a shift would be left in the exponents.
            if (LATE_SCALE && __any_sync(ALL_LANES, fabsf(shift) > 0x1p20f)) {
                UNROLL for (int j = 0; j < KEYS / 4; j++) own(scores, h, j) *= scale;
                scale = 1.0f;
            }
            decay[h] = fast_exp2(before - shift);
            total[h] *= decay[h];
            UNROLL for (int j = 0; j < KEYS / 4; j++) total[h] += own(scores, h, j) = fast_exp2(fmaf(own(scores, h, j), scale, -shift));
        }
    };
    const auto round_weights = [&] {
        UNROLL for (int i = 0; i < KEYS / 4; i++) {
            weights[i / 4][i % 4] = round_pair<T>(own(scores, i % 2, i / 2 * 2), own(scores, i % 2, i / 2 * 2 + 1));
            compute_now(weights[i / 4][i % 4]);
        }
    };

    if (steps > 0) {
        const bool is_second = warp >= 4, is_short = (end - begin) % KEYS != 0;
        start_scores(ring.await(0, 0, steps == 1 && is_short));
        finish_products(scores);
        ring.release(0, 0);
        if (is_second && steps > 1) asm volatile("bar.arrive 1, 256;" ::: "memory");
        softmax(begin);
        round_weights();
        _Pragma("unroll 1") for (u32 step = 1; step < steps; step++) {
            const u32 keys = ring.await(step, 0, step + 1 == steps && is_short), values = ring.await(step - 1, 1, false);
            asm volatile("bar.sync %0, 256;" ::"r"(1 + is_second) : "memory");
            start_scores(keys);
            commit_products();
            start_sums(values);
            commit_products();
            if (!is_second || step + 1 < steps) asm volatile("bar.arrive %0, 256;" ::"r"(2 - is_second) : "memory");
            wait_for_products<1>(scores);
            ring.release(step, 0);
            softmax(begin + step * KEYS);
            wait_for_products(sums);
            ring.release(step - 1, 1);
            UNROLL for (int j = 0; j < WIDTH / 2; j++) own(sums, j % 2, j / 2) *= decay[j % 2];
            round_weights();
        }
        start_sums(ring.await(steps - 1, 1, is_short));
        finish_products(sums);
        ring.release(steps - 1, 1);
    }

    UNROLL for (int h = 0; h < 2; h++) {
        // A query that sees no key gives zeros.
        const f32 whole = reduce_lanes<Sum>(total[h], 4), factor = whole == 0.0f ? 0.0f : __fdividef(1.0f, whole);
        const bool is_inside = tile.first_row + own_rows[h] < p.rows;
        const u32 token = tile.token(own_rows[h]), head = tile.head(own_rows[h]);
        UNROLL for (int run = 0; run < WIDTH / 32; run++) {
            f32 results[8];
            UNROLL for (int e = 0; e < 8; e++) results[e] = own(sums, h, run * 8 + e) * factor;
            gather_run(results);
            if (is_inside) store<8>(p.out.at(blockIdx.y, tile.b, token, head, 0) + run * 32 + lane % 4 * 8, results);
        }
        if (is_inside && own_column == 0 && p.lse.data) *p.lse.at(blockIdx.y, tile.b, token, head) = (top[h] + __log2f(whole)) * LN_2;
    }
}

// The blocks take runs of tiles by turns.
template <class Work> __forceinline__ void for_own_tiles(const Params& p, Ring ring, Work work) {
    _Pragma("unroll 1") for (u32 turn = 0;; turn++) {
        const u32 index = (turn / p.run * gridDim.x + blockIdx.x) * p.run + turn % p.run;
        if (index >= p.tiles) return;
        Tile<ROWS> tile(p, index);
        tile.read_counts();
        u32 begin, end;
        tile.span(KEYS, begin, end);
        work(tile, ring, begin, end);
        ring.before += begin < end ? (end - begin + KEYS - 1) / KEYS : 0;
    }
}

KERNEL __launch_bounds__(3 * GROUP, 1) attention_groups(PARAMS p) {
    let_next_kernel_start();
    extern __shared__ uint4 shared[];
    const Ring ring{(shared_address(shared) + 1023) & ~1023u};
    if (threadIdx.x < 2 * STAGES) {
        ring.filled(threadIdx.x / 2, threadIdx.x % 2).init(GROUP);
        ring.emptied(threadIdx.x / 2, threadIdx.x % 2).init(CONSUMERS);
    }
    __syncthreads();
    wait_for_earlier_kernels();

    // The shuffle tells the compiler that a warp agrees on it.
    const u32 warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
    if (warp >= CONSUMERS) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        for_own_tiles(p, ring, [&](const auto&... own) { produce(p, own...); });
        end_copy_group();
        wait_for_older_copies<0>();
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        for_own_tiles(p, ring, [&](const auto&... own) { consume(p, own..., warp); });
    }
}
