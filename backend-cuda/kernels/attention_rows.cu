// attention_rows: attention for a few queries at a time, in any dtype, width and layout
//
// Tiling: see attention.cuh. A reduction group of LANES lanes takes one key at a time, CHUNKS vectors of VEC
// elements to a lane, with AHEAD keys and their values in flight. Each reduction group keeps its own running
// softmax for the ROWS rows; the reduction groups of a warp merge by shuffles, and the warps in shared memory.
//
// Macros: those of attention.cuh; ROWS, LANES, CHUNKS, VEC, AHEAD, THREADS.
//
// Preconditions, checked by the launcher:
// - the last axes of q, k and v are aligned to VEC, and LANES * CHUNKS * VEC >= width
#include "attention.cuh"

constexpr u32 REDUCTION_GROUPS = THREADS / LANES, WARPS = THREADS / WARP;
constexpr int HELD = CHUNKS * VEC;

// Combines the same lane of every reduction group in the warp.
template <class Op> f32 across_groups(f32 value) {
    UNROLL for (u32 distance = LANES; distance < WARP; distance *= 2) {
        value = Op::combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

KERNEL __launch_bounds__(THREADS, 1) attention_rows(PARAMS p) {
    let_next_kernel_start();
    Tile<ROWS> tile(p);
    const u32 reduction_group = threadIdx.x / LANES;
    const auto column = [](int chunk) { return (chunk * LANES + threadIdx.x % LANES) * VEC; };
    const auto load_head = [&](Pack<T, VEC> (&to)[CHUNKS], const T* head, u32 stride, bool wanted) {
        UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
            to[chunk] = {};
            const u32 c = column(chunk);
            if (wanted && c < p.width) to[chunk] = load<VEC>(head + c * stride);
        }
    };
    wait_for_earlier_kernels();

    tile.read_counts();
    Pack<T, VEC> q[ROWS][CHUNKS];
    UNROLL for (int r = 0; r < ROWS; r++) load_head(q[r], tile.query(r), p.q.stride[3], true);
    u32 begin, end, seen[ROWS];
    tile.span(REDUCTION_GROUPS, begin, end);
    f32 top[ROWS], total[ROWS] = {}, sums[ROWS][HELD] = {};
    UNROLL for (int r = 0; r < ROWS; r++) top[r] = -INFINITE, seen[r] = min(tile.seen(r), end);

    _Pragma("unroll 1") for (u32 base = begin; base < end; base += AHEAD * REDUCTION_GROUPS) {
        const auto key = [&](int a) { return base + a * REDUCTION_GROUPS + reduction_group; };
#if PACKED
        Packed<VEC> k[AHEAD][CHUNKS] = {}, v[AHEAD][CHUNKS] = {};
        UNROLL for (int i = 0; i < AHEAD * CHUNKS; i++) {
            const u32 a = i / CHUNKS, c = column(i % CHUNKS), row = tile.key_row(key(a));
            if (key(a) >= end || c >= p.width) continue;
            k[a][i % CHUNKS] = tile.packed<VEC>(p.k, row, c), v[a][i % CHUNKS] = tile.packed<VEC>(p.v, row, c);
        }
#else
        Pack<T, VEC> k[AHEAD][CHUNKS], v[AHEAD][CHUNKS];
        UNROLL for (int a = 0; a < AHEAD; a++) {
            const u32 row = tile.key_row(key(a));
            load_head(k[a], p.k.at(tile.b, row, tile.kv_head, 0), p.k.stride[3], key(a) < end);
            load_head(v[a], p.v.at(tile.b, row, tile.kv_head, 0), p.v.stride[3], key(a) < end);
        }
#endif
        f32 weights[ROWS][AHEAD];
        UNROLL for (int a = 0; a < AHEAD; a++) {
            UNROLL for (int r = 0; r < ROWS; r++) {
                f32 dot = 0.0f;
                UNROLL for (int e = 0; e < HELD; e++) {
                    dot += q[r][e / VEC][e % VEC] * k[a][e / VEC][e % VEC];
                }
                f32 score = reduce_lanes<Sum>(dot, LANES) * p.scale;
                if (MODIFIED) tile.modify(tile.terms(r), key(a), score);
                weights[r][a] = key(a) < seen[r] ? score : -INFINITE;
            }
        }
        UNROLL for (int r = 0; r < ROWS; r++) {
            const f32 before = top[r];
            UNROLL for (int a = 0; a < AHEAD; a++) top[r] = fmaxf(top[r], weights[r][a]);
            const f32 shift = shift_for(top[r]), decay = fast_exp2(before - shift);
            total[r] *= decay;
            UNROLL for (int e = 0; e < HELD; e++) sums[r][e] *= decay;
            UNROLL for (int a = 0; a < AHEAD; a++) {
                weights[r][a] = fast_exp2(weights[r][a] - shift);
                total[r] += weights[r][a];
            }
        }
        UNROLL for (int a = 0; a < AHEAD; a++) {
            UNROLL for (int e = 0; e < HELD; e++) {
                const f32 value = v[a][e / VEC][e % VEC];
                UNROLL for (int r = 0; r < ROWS; r++) sums[r][e] += weights[r][a] * value;
            }
        }
    }

    constexpr u32 COLUMNS = LANES * HELD, PITCH = COLUMNS + 4;
    alignas(16) __shared__ f32 found[WARPS][ROWS][PITCH];
    const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    UNROLL for (int r = 0; r < ROWS; r++) {
        const f32 warp_top = across_groups<Max>(top[r]);
        const f32 decay = fast_exp2(top[r] - shift_for(warp_top));
        const f32 warp_total = across_groups<Sum>(total[r] * decay);
        UNROLL for (int e = 0; e < HELD; e++) sums[r][e] = across_groups<Sum>(sums[r][e] * decay);
        if (lane == 0) found[warp][r][COLUMNS] = warp_top, found[warp][r][COLUMNS + 1] = warp_total;
        UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
            if (lane < LANES) store<VEC>(&found[warp][r][column(chunk)], sums[r] + chunk * VEC);
        }
    }
    __syncthreads();
    tile.finish<WARPS, COLUMNS, PITCH, 1>(&found[0][0][0]);
}
