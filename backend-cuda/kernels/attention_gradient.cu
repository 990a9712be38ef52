// attention_gradient: half of the backward pass of flash attention, on tensor cores
//
// With w = exp(scale * q . k - lse) and d = w * (cotangent . v - expected), the gradient of a query is
// scale * sum(d * k), that of a key scale * sum(d * q), and that of a value sum(w * cotangent).
//
// Tiling: a block keeps 64 rows of one head of both `own` operands in registers, 16 to a warp. The rows
// of the `others` that they meet pass through two stages of shared memory, STEP at a time. With BY_KEYS,
// the own rows are keys and values, and meet the queries of every head in their group.
//
// Macros: T; BY_KEYS, MASKED; WIDTH, the width rounded up to 16; STEP.
//
// Preconditions, checked by the launcher:
// - sm_75 for f16 or sm_80 for bf16, and 4 STEP PITCH elements of shared memory
// - the last axes of own, others and out are aligned to 8, and WIDTH is at most 128
#include "common.cuh"

struct Params {
    View<const T, 4> own[2], others[2];
    View<const f32, 3> statistics[2];  // The log-sum-exp, and what is expected.
    View<const bool, 4> mask;
    View<const u32, 4> tiles;  // What attention_mask_tiles.cu has found of it.
    View<T, 4> out[2];
    Divisor batch, heads, group;
    u32 rows, length, width;
    // How far a row of the others may lie after an own row that it meets.
    i32 least, most;
    f32 scale;
};

constexpr u32 THREADS = 128, ROWS = 64, PITCH = WIDTH + 8, SIDE = STEP * PITCH;
// The rows of the others whose scores a warp has at once.
constexpr u32 CHUNK = WIDTH <= 64 ? 32 : 16;
constexpr f32 LOG2_E = 1.44269504089f;

KERNEL __launch_bounds__(THREADS, WIDTH <= 64 ? 3 : 2) attention_gradient(PARAMS p) {
    let_next_kernel_start();
    extern __shared__ uint4 shared[];
    alignas(8) __shared__ f32 statistics[2][2][STEP];
    T* const stages = reinterpret_cast<T*>(shared);
    // The tiles that meet the most rows of a causal mask go first.
    const u32 block = BY_KEYS ? blockIdx.x : gridDim.x - 1 - blockIdx.x;
    const u32 head = block % p.heads, b = block / p.heads % p.batch, first_row = block / p.heads / p.batch * ROWS;
    const u32 lane = threadIdx.x % WARP, own_column = lane % 4 * 2, top_row = first_row + threadIdx.x / WARP * 16 + lane / 4;
    const auto row = [&](int h) { return min(top_row + 8 * h, p.rows - 1); };
    const auto clamped = [&](i64 index) { return u32(max(min(index, i64(p.length)), 0ll)); };
    u32 begin = clamped(i64(first_row) + p.least), end = clamped(i64(first_row) + ROWS + p.most);
    const u32 first_head = BY_KEYS ? head * p.group.value : head / p.group, met_heads = BY_KEYS ? p.group.value : 1;
    const auto shown_of_tile = [&](u32 other_head, u32 tile) {
        return BY_KEYS ? *p.tiles.at(b, tile, other_head, first_row / ROWS) : *p.tiles.at(b, first_row / ROWS, head, tile);
    };

    // What lies past the last row or column becomes zeros. It gives this thread's share of the statistics.
    const auto copy = [&](u32 stage, u32 other_head, u32 base) {
        UNROLL for (u32 i = 0; i < 2 * STEP * (WIDTH / 8); i += THREADS) {
            const u32 piece = (i + threadIdx.x) % (WIDTH / 8), r = (i + threadIdx.x) / (WIDTH / 8);
            const bool is_inside = base + r % STEP < end && piece * 8 < p.width;
            const T* const from = p.others[r / STEP].at(b, is_inside ? base + r % STEP : 0, other_head, 0);
            copy_async(shared_address(stages + stage * 2 * SIDE + r * PITCH + piece * 8), from + (is_inside ? piece * 8 : 0), is_inside);
        }
        end_copy_group();
        const u32 token = min(base + threadIdx.x % STEP, p.length - 1);
        return BY_KEYS && threadIdx.x < 2 * STEP ? *p.statistics[threadIdx.x / STEP].at(b, token, other_head) : 0.0f;
    };
    wait_for_earlier_kernels();

    if (MASKED) {
        // The tiles before the first that shows anything, and after the last, cost nothing.
        u32 first = end, last = begin;
        for (u32 other_head = first_head; other_head < first_head + met_heads; other_head++) {
            for (u32 tile = begin / ROWS + lane; tile * ROWS < end; tile += WARP) {
                if (shown_of_tile(other_head, tile) != 0) first = min(first, tile * ROWS), last = max(last, (tile + 1) * ROWS);
            }
        }
        UNROLL for (u32 distance = 1; distance < WARP; distance *= 2) {
            first = min(first, __shfl_xor_sync(ALL_LANES, first, distance));
            last = max(last, __shfl_xor_sync(ALL_LANES, last, distance));
        }
        begin = max(begin, first), end = min(end, last);
    }
    const u32 end_head = first_head + (begin < end ? met_heads : 0);
    f32 statistic = begin < end ? copy(0, first_head, begin) : 0.0f, of_row[2][2] = {};
    u32 own[2][WIDTH / 16][4];
    UNROLL for (int i = 0; i < 4; i++) {
        const int side = i / 2, h = i % 2;
        const T* const from = p.own[side].at(b, row(h), head, 0) + own_column;
        UNROLL for (u32 c = 0; c < WIDTH / 8; c++) {
            own[side][c / 2][c % 2 * 2 + h] = c * 8 < p.width ? load<2>(from + c * 8).word[0] : 0;
        }
        if (!BY_KEYS) of_row[side][h] = *p.statistics[side].at(b, row(h), head);
    }

    f32 sums[1 + BY_KEYS][WIDTH / 8][4] = {};
    u32 other_head = first_head, base = begin;
    _Pragma("unroll 1") for (u32 stage = 0; other_head < end_head; stage ^= 1) {
        if (BY_KEYS && threadIdx.x < 2 * STEP) statistics[stage][threadIdx.x / STEP][threadIdx.x % STEP] = statistic;
        wait_for_older_copies<0>();
        __syncthreads();
        const bool is_last = base + STEP >= end;
        const u32 next_head = other_head + is_last, next_base = is_last ? begin : base + STEP;
        if (next_head < end_head) statistic = copy(stage ^ 1, next_head, next_base);
        const bool reads_mask = MASKED
            && (shown_of_tile(other_head, base / ROWS) & shown_of_tile(other_head, (min(base + STEP, end) - 1) / ROWS)) != 2;

        _Pragma("unroll 1") for (u32 chunk = 0; chunk < STEP; chunk += CHUNK) {
            const T* const rows = stages + stage * 2 * SIDE + chunk * PITCH;
            // A bit for each of this lane's scores. Its loads go together, and a warp skips what is all hidden.
            u32 shown = reads_mask ? 0 : ~0u;
            if (reads_mask) {
                UNROLL for (u32 i = 0; i < CHUNK / 2; i++) {
                    const u32 other = min(base + chunk + i / 4 * 8 + own_column + i % 2, p.length - 1), own_row = row(i / 2 % 2);
                    shown |= u32(read(BY_KEYS ? p.mask.at(b, other, other_head, own_row) : p.mask.at(b, own_row, head, other)) != 0) << i;
                }
                if (!__any_sync(ALL_LANES, shown)) continue;
            }

            // The scores, and then the products of the cotangents with the values.
            f32 dots[2][CHUNK / 8][4] = {};
            UNROLL for (u32 c = 0; c < WIDTH / 16; c++) {
                UNROLL for (u32 i = 0; i < CHUNK / 8; i++) {
                    const u32 side = i % 2, n = i / 2 * 2;
                    u32 others[4];
                    load_matrices<false>(others, rows + side * SIDE + (n * 8 + lane / 16 * 8 + lane % 8) * PITCH + c * 16 + lane / 8 % 2 * 8);
                    multiply_add<T>(dots[side][n], own[side][c], others[0], others[1]);
                    multiply_add<T>(dots[side][n + 1], own[side][c], others[2], others[3]);
                }
            }

            // Each d, and then each w.
            u32 factors[2][CHUNK / 16][4];
            UNROLL for (u32 i = 0; i < CHUNK / 4; i++) {
                const u32 n = i / 2, h = i % 2, column = chunk + n * 8 + own_column;
                f32 weights[2], slopes[2];
                UNROLL for (u32 e = 0; e < 2; e++) {
                    const u32 other = base + column + e;
                    bool is_seen = other < end && other - (top_row + 8 * h) - p.least <= u32(p.most) - p.least;
                    if (MASKED) is_seen &= shown >> 2 * i + e & 1;
                    const f32 lse = BY_KEYS ? statistics[stage][0][column + e] : of_row[0][h];
                    const f32 expected = BY_KEYS ? statistics[stage][1][column + e] : of_row[1][h];
                    weights[e] = is_seen ? fast_exp2(fmaf(dots[0][n][2 * h + e], p.scale, -lse) * LOG2_E) : 0.0f;
                    slopes[e] = weights[e] * (dots[1][n][2 * h + e] - expected);
                }
                factors[0][n / 2][n % 2 * 2 + h] = round_pair<T>(slopes[0], slopes[1]);
                factors[1][n / 2][n % 2 * 2 + h] = round_pair<T>(weights[0], weights[1]);
            }

            UNROLL for (u32 i = 0; i < (1 + BY_KEYS) * CHUNK / 16; i++) {
                const u32 side = i % (1 + BY_KEYS), k = i / (1 + BY_KEYS);
                UNROLL for (u32 n = 0; n < WIDTH / 8; n += 2) {
                    u32 others[4];
                    load_matrices<true>(others, rows + side * SIDE + (k * 16 + lane % 16) * PITCH + lane / 16 * 8 + n * 8);
                    multiply_add<T>(sums[side][n], factors[side][k], others[0], others[1]);
                    multiply_add<T>(sums[side][n + 1], factors[side][k], others[2], others[3]);
                }
            }
        }
        other_head = next_head, base = next_base;
    }

    UNROLL for (u32 i = 0; i < 2 * (1 + BY_KEYS); i++) {
        const u32 side = i / 2, h = i % 2;
        const f32 factor = side == 0 ? p.scale : 1.0f;
        UNROLL for (u32 n = 0; n < WIDTH / 8; n++) {
            const f32 pair[2] = {sums[side][n][2 * h] * factor, sums[side][n][2 * h + 1] * factor};
            if (top_row + 8 * h < p.rows && n * 8 < p.width) store<2>(p.out[side].at(b, row(h), head, 0) + n * 8 + own_column, pair);
        }
    }
}
