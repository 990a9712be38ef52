// matvec: the product of linear.cuh, in f32
//
// Tiling: a block takes ROWS rows of weights (half of them the gate's, if there is one) and M rows
// of x. Its threads lie along k, VEC elements each, so a thread has ROWS loads in flight and uses
// each element of x ROWS times. The norm's scale is applied to the sums, so x is read once.
//
// Macros: those of linear.cuh; M, ROWS, VEC, MAX_THREADS, MIN_BLOCKS.
//
// Preconditions, checked by the launcher:
// - the rows of x, the weights and the norm are aligned to VEC
// - blockDim.x is a multiple of 32, and at least M * ROWS
#include "linear.cuh"

constexpr int COLUMNS = GATED ? ROWS / 2 : ROWS;
constexpr int MAX_WARPS = MAX_THREADS / WARP;

// For each row of x: each warp's sums, then its sum of squares. Absent warps count as zeros.
alignas(16) __shared__ f32 partial[M][ROWS + 1][MAX_WARPS];

template <class Weight> __forceinline__ void multiply(const Params& p, const Part& part) {
    const u32 first_column = (blockIdx.x - part.first_block) * COLUMNS;
    const u32 first_row = blockIdx.y * M;

    decltype(fetch<Weight, VEC>(part.weight, 0, 0)) weights[ROWS];
    Pack<NORM, VEC> norm;
    const auto fetch_weights = [&](u32 c) {
        if (NORMED) norm = load<VEC>(p.norm.at(c));
        UNROLL for (int r = 0; r < ROWS; r++) {
            const u32 column = min(first_column + r % COLUMNS, part.n - 1);
            weights[r] = fetch<Weight, VEC>(r < COLUMNS ? part.weight : p.gate, column, c);
        }
    };
    Pack<X, VEC> x[M];
    const auto fetch_x = [&](u32 c) {
        UNROLL for (int i = 0; i < M; i++) x[i] = load<VEC>(p.x.at(min(first_row + i, p.m - 1), c));
    };

    _Pragma("unroll 1") for (u32 i = threadIdx.x; i < M * (ROWS + 1) * MAX_WARPS; i += blockDim.x) {
        if (i % MAX_WARPS >= blockDim.x / WARP) (&partial[0][0][0])[i] = 0.0f;
    }

    // The output that this thread will finish, if any.
    const u32 own_row = threadIdx.x / COLUMNS, own_column = threadIdx.x % COLUMNS;
    const u32 row = first_row + own_row, column = first_column + own_column;
    const bool finishes = own_row < M && row < p.m && column < part.n;
    const bool adds = finishes && part.addend.data;
    const ADDEND* addend_at = part.addend.at(row, column);
    OUT* out_at = part.out.at(row, column);
    compute_now(addend_at), compute_now(out_at);

    u32 c = threadIdx.x * VEC;
    if (!p.fetch_early) wait_for_earlier_kernels();
    if (c < p.k) fetch_weights(c);
    if (p.fetch_early) wait_for_earlier_kernels();
    if (c < p.k) fetch_x(c);
    Pack<ADDEND, 1> addend = {};
    if (adds) addend = load<1>(addend_at);

    f32 sums[M][ROWS] = {}, squares[M] = {};
    _Pragma("unroll 1") while (c < p.k) {
        UNROLL for (int i = 0; i < M; i++) {
            f32 h[VEC];
            UNROLL for (int e = 0; e < VEC; e++) {
                h[e] = x[i][e];
                if (NORMED) squares[i] += h[e] * h[e], h[e] *= norm[e];
            }
            UNROLL for (int r = 0; r < ROWS; r++) add_products(sums[i][r], h, weights[r]);
        }
        c += blockDim.x * VEC;
        if (c < p.k) fetch_weights(c), fetch_x(c);
    }

    const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    UNROLL for (int i = 0; i < M; i++) {
        const f32 sum = sum_each(sums[i]);
        const f32 square = NORMED ? reduce_lanes<Sum>(squares[i]) : 0.0f;
        if (lane % (WARP / ROWS) == 0) partial[i][lane / (WARP / ROWS)][warp] = sum;
        if (NORMED && lane == 0) partial[i][ROWS][warp] = square;
    }
    __syncthreads();
    if (!finishes) return;

    const auto total = [&](u32 index) {
        const auto of_warp = load<MAX_WARPS>(partial[own_row][index]);
        f32 sum[2] = {of_warp[0], of_warp[1]};
        UNROLL for (int w = 2; w < MAX_WARPS; w++) sum[w % 2] += of_warp[w];
        return sum[0] + sum[1];
    };
    const f32 scale = NORMED ? inverse_rms(total(ROWS), p.k, p.eps) : 1.0f;
    f32 result = total(own_column) * scale;
    if (GATED) result = epilogue(total(COLUMNS + own_column) * scale, result);
    // Unpacking the addend any earlier would make the loop wait for it.
    compute_now(addend.word[0]);
    write(out_at, result + addend[0]);
}

KERNEL __launch_bounds__(MAX_THREADS, MIN_BLOCKS) matvec(PARAMS p) { multiply_own_part(p); }
