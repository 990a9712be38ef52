// matvec_integers: the product of linear.cuh for one row of x and quantised weights, by integer dot products
//
// Tiling: a block takes COLUMNS columns, ROWS rows of weights at a time (half of them the gate's, if there
// is one). Its threads lie along k. Each keeps two spans of 16 elements of x as 16-bit integers, in a
// unit of its own, and the codes of those spans share their bytes.
//
// Macros: those of linear.cuh and weight_ring.cuh; COLUMNS, ROWS, THREADS, MIN_BLOCKS.
//
// Preconditions, checked by the launcher:
// - the rows of x, the weights and the norm are aligned to 32, and 32 THREADS >= k
// - COLUMNS is a multiple of those of a turn, and at most THREADS
#include "integers.cuh"
#include "linear.cuh"
#include "weight_ring.cuh"

constexpr u32 TURN = ROWS >> GATED, TURNS = COLUMNS / TURN, WARPS = THREADS / WARP;

// Each warp's sum for each row of weights, and then its sum of squares.
__shared__ f32 partial[TURNS * ROWS + 1][WARPS];

template <class Weight> __forceinline__ void multiply(const Params& p, const Part& part) {
    const u32 first_column = (blockIdx.x - part.first_block) * COLUMNS;
    const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const bool has_terms = threadIdx.x < p.k / 32;
    const u32 pair = has_terms ? threadIdx.x : 0;
    constexpr u32 APART = Weight::SHARING_DISTANCE;
    const u32 first = Weight::first_of_pair(pair), starts[2] = {first, first | APART};
    const u32 turns = min(TURNS, (part.n - first_column + TURN - 1) / TURN);
    const auto ring = weight_ring<Weight, ROWS, WARPS>(turns, [&](u32 turn, u32 r) {
        const View<const void, 2>& matrix = r < TURN ? part.weight : p.gate;
        const u32 column = min(first_column + turn * TURN + r % TURN, part.n - 1);
        return WeightRun{static_cast<const u8*>(matrix.data) + column * Weight::bytes(matrix.stride[0]), Weight::bytes(p.k)};
    });

    if (!p.fetch_early) wait_for_earlier_kernels();
    ring.start();
    Pack<NORM, 16> norm[2];
    UNROLL for (int s = 0; s < 2 && NORMED; s++) norm[s] = load<16>(p.norm.at(starts[s]));
    if (p.fetch_early) wait_for_earlier_kernels();

    f32 h[2][16], squares = 0.0f;
    UNROLL for (int s = 0; s < 2; s++) {
        const auto x = load<16>(p.x.at(0, starts[s]));
        UNROLL for (int e = 0; e < 16; e++) {
            h[s][e] = has_terms ? x[e] : 0.0f;
            if (NORMED) squares += h[s][e] * h[s][e], h[s][e] *= norm[s][e];
        }
    }
    const bool finishes = threadIdx.x < COLUMNS && first_column + threadIdx.x < part.n;
    Pack<ADDEND, 1> addend = {};
    if (finishes && part.addend.data) addend = load<1>(part.addend.at(0, first_column + threadIdx.x));

    const Integers x(h);
    if (NORMED) squares = reduce_lanes<Sum>(squares);
    if (NORMED && lane == 0) partial[TURNS * ROWS][warp] = squares;

    _Pragma("unroll 1") for (u32 turn = 0; turn < turns; turn++) {
        ring.await(turn);
        f32 sums[ROWS];
        UNROLL for (u32 r = 0; r < ROWS; r++) sums[r] = x.dot<Weight>(ring.row(turn, r, ring.locate(turn, r)), 0, first);
        ring.release(turn);
        const f32 sum = sum_each(sums);
        if (lane % (WARP / ROWS) == 0) partial[turn * ROWS + lane / (WARP / ROWS)][warp] = sum;
    }
    __syncthreads();
    if (!finishes) return;

    const auto total = [](u32 row) {
        f32 sum = 0.0f;
        UNROLL for (u32 w = 0; w < WARPS; w++) sum += partial[row][w];
        return sum;
    };
    const u32 own = threadIdx.x / TURN * ROWS + threadIdx.x % TURN;
    const f32 scale = NORMED ? inverse_rms(total(TURNS * ROWS), p.k, p.eps) : 1.0f;
    f32 result = total(own) * scale;
    if (GATED) result = epilogue(total(own + TURN) * scale, result);
    write(part.out.at(0, first_column + threadIdx.x), result + addend[0]);
}

KERNEL __launch_bounds__(THREADS, MIN_BLOCKS) matvec_integers(PARAMS p) { multiply_own_part(p); }
