// convolution: an implicit GEMM on tensor cores, over channels-last images of 16 bits
//
// Tiling: a block takes ROWS pixels by COLUMNS outputs of one group, and a warp 16 of those pixels. Each
// step copies 64 terms of the windows and of the filters into a ring of STAGES stages. The sums then
// pass through shared memory, so that a thread runs the epilogue on the same channels of several pixels.
// SPLITS blocks, as a cluster, may share the steps of a tile. Each then adds up some of its rows.
//
// Macros: those of windows.cuh; ROWS, COLUMNS, STAGES, SPLITS; WARP_GROUPS, to use Hopper's products.
//
// Preconditions, checked by the launcher:
// - sm_75 for f16 or sm_80 for bf16, and sm_90 for warp groups or several splits
// - 1,024 bytes more shared memory than both the stages and the sums take
// - every split has a step
#include "warp_groups.cuh"
#include "windows.cuh"

struct Params {
    Windows windows;
    // The vectors of one group's channels, and the tiles along one group's outputs and along all.
    Divisor vectors, group_tiles, column_tiles;
    u32 outputs, pieces, steps;  // Of one group, of one filter, and of one split.
};

constexpr u32 THREADS = 2 * ROWS, PITCH = COLUMNS + 8;
constexpr u32 X_BYTES = ROWS * SLAB_ROW_BYTES, STAGE_BYTES = X_BYTES + COLUMNS * SLAB_ROW_BYTES;
// Eight threads copy a row of a slab.
constexpr u32 ROWS_AT_ONCE = THREADS / 8;
using Sums = f32[COLUMNS / SLAB_WIDTH][32];

// What a thread copies: the same piece of every ROWS_AT_ONCE-th pixel and filter.
struct Copier {
    const Params& all;
    u32 place, first_filter, last_filter;
    i32 top[ROWS / ROWS_AT_ONCE], left[ROWS / ROWS_AT_ONCE];
    u32 corner[ROWS / ROWS_AT_ONCE];

    Copier(const Params& all, u32 first_pixel, u32 group, u32 first_output) : all(all) {
        const Windows& p = all.windows;
        const u32 row = threadIdx.x / 8;
        place = slab_offset(row, threadIdx.x % 8);
        first_filter = first_output + row, last_filter = (group + 1) * all.outputs - 1;
        UNROLL for (u32 i = 0; i < ROWS / ROWS_AT_ONCE; i++) {
            const Pixel at(p, first_pixel + row + i * ROWS_AT_ONCE);
            top[i] = p.down.start(at.row), left[i] = p.across.start(at.column);
            corner[i] = at.image * p.x.stride[0] + top[i] * p.x.stride[1] + left[i] * p.x.stride[2];
            corner[i] += group * all.vectors.value * VEC;
        }
    }

    // Padding, and what lies past the last term, become zeros.
    void copy(u32 stage, u32 step) const {
        const Windows& p = all.windows;
        const u32 piece = step * 8 + threadIdx.x % 8, tap = piece / all.vectors;
        const u32 down = tap / p.across.taps * p.down.dilation, across = tap % p.across.taps * p.across.dilation;
        const u32 offset = down * p.x.stride[1] + across * p.x.stride[2] + piece % all.vectors * VEC;
        const bool is_term = piece < all.pieces;
        UNROLL for (u32 i = 0; i < ROWS / ROWS_AT_ONCE; i++) {
            const bool is_inside = is_term && p.down.holds(top[i] + down) && p.across.holds(left[i] + across);
            const T* const from = p.x.data + (is_inside ? corner[i] + offset : 0);
            copy_async(stage + place + i * ROWS_AT_ONCE * SLAB_ROW_BYTES, from, is_inside);
        }
        UNROLL for (u32 row = 0; row < COLUMNS; row += ROWS_AT_ONCE) {
            const T* const from = p.weight.at(min(first_filter + row, last_filter), 0) + (is_term ? piece * VEC : 0);
            copy_async(stage + X_BYTES + place + row * SLAB_ROW_BYTES, from, is_term);
        }
    }
};

// Adds the products of a stage, and calls `meanwhile` while they may still be running.
template <class Work> __forceinline__ void multiply(Sums& sums, u32 stage, Work meanwhile) {
    const u32 warp = threadIdx.x / WARP;
#if WARP_GROUPS
    const SlabPlace x(stage + warp / 4 * 64 * SLAB_ROW_BYTES), filters(stage + X_BYTES);
    begin_products(sums);
    UNROLL for (u32 c = 0; c < SLAB_WIDTH / 16; c++) start_wide_product<T>(sums, x + c * 32, filters + c * 32, true);
    meanwhile();
    finish_products(sums);
#else
    const u32 lane = threadIdx.x % WARP;
    meanwhile();
    UNROLL for (u32 piece = 0; piece < 8; piece += 2) {
        u32 a[4], b[4];
        load_matrices<false>(a, __cvta_shared_to_generic(stage + slab_offset(warp * 16 + lane % 16, piece + lane / 16)));
        UNROLL for (u32 n = 0; n < COLUMNS / 8; n += 2) {
            const u32 place = slab_offset(n * 8 + lane / 16 * 8 + lane % 8, piece + lane / 8 % 2);
            load_matrices<false>(b, __cvta_shared_to_generic(stage + X_BYTES + place));
            auto& own = reinterpret_cast<f32 (&)[COLUMNS / 8][4]>(sums);
            multiply_add<T>(own[n], a, b[0], b[1]);
            multiply_add<T>(own[n + 1], a, b[2], b[3]);
        }
    }
#endif
}

#if SPLITS > 1
#define CLUSTER __cluster_dims__(1, SPLITS, 1)
inline void meet_other_splits() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
inline const f32* of_split(const f32* own, u32 split) {
    asm("mapa.u64 %0, %0, %1;" : "+l"(own) : "r"(split));
    return own;
}
#else
#define CLUSTER
inline void meet_other_splits() { __syncthreads(); }
inline const f32* of_split(const f32* own, u32) { return own; }
#endif

KERNEL CLUSTER __launch_bounds__(THREADS, 256 / ROWS) convolution(PARAMS all) {
    let_next_kernel_start();
    extern __shared__ uint4 shared[];
    const Windows& p = all.windows;
    const u32 stages = (shared_address(shared) + 1023) & ~1023u;
    const u32 first_pixel = blockIdx.x / all.column_tiles * ROWS, column_tile = blockIdx.x % all.column_tiles;
    const u32 group = column_tile / all.group_tiles;
    const u32 first_output = group * all.outputs + column_tile % all.group_tiles * COLUMNS;
    const u32 begin = blockIdx.y * all.steps, count = min(all.steps, (all.pieces + 7) / 8 - begin);
    const Copier copier(all, first_pixel, group, first_output);
    const auto copy = [&](u32 step) {
        if (step < count) copier.copy(stages + step % STAGES * STAGE_BYTES, begin + step);
        end_copy_group();
    };
    wait_for_earlier_kernels();

    UNROLL for (u32 step = 0; step < STAGES - 1; step++) copy(step);
    Sums sums = {};
    _Pragma("unroll 1") for (u32 step = 0; step < count; step++) {
        wait_for_older_copies<STAGES - 2>();
        if constexpr (WARP_GROUPS) publish_to_products();
        __syncthreads();
        multiply(sums, stages + step % STAGES * STAGE_BYTES, [&] { copy(step + STAGES - 1); });
    }

    __syncthreads();
    f32* const found = reinterpret_cast<f32*>(shared);
    f32* const own = found + (threadIdx.x / WARP * 16 + threadIdx.x % WARP / 4) * PITCH + threadIdx.x % 4 * 2;
    UNROLL for (u32 i = 0; i < COLUMNS / 2; i += 2) store<2>(own + i / 2 % 2 * 8 * PITCH + i / 4 * 8, sums[i / 32] + i % 32);
    meet_other_splits();

    // A thread takes every SPAN-th row of its split's share, and AHEAD of them at a time.
    constexpr u32 SHARE = ROWS / SPLITS, SPAN = THREADS / (COLUMNS / VEC);
    constexpr u32 AHEAD = SHARE >= 4 * SPAN ? 4 : SHARE >= 2 * SPAN ? 2 : 1;
    const u32 column = threadIdx.x % (COLUMNS / VEC) * VEC, end = (group + 1) * all.outputs;
    _Pragma("unroll 1")
    for (u32 first = threadIdx.x / (COLUMNS / VEC); first < SHARE && first_output + column < end; first += AHEAD * SPAN) {
        Pixel at[AHEAD];
        f32 totals[AHEAD][VEC] = {};
        UNROLL for (u32 i = 0; i < AHEAD; i++) {
            const u32 row = blockIdx.y * SHARE + first + i * SPAN;
            at[i] = Pixel(p, first_pixel + row);
            UNROLL for (u32 split = 0; split < SPLITS; split++) {
                const auto part = load<VEC>(of_split(found + row * PITCH + column, split));
                UNROLL for (int e = 0; e < VEC; e++) totals[i][e] = split > 0 ? totals[i][e] + part[e] : part[e];
            }
        }
        finish(p, at, first_output + column, end, totals);
    }
    // A block's shared memory ends with it.
    if (SPLITS > 1) meet_other_splits();
}
