// matvec_tiles: the product of linear.cuh on tensor cores, for a batch of 16-bit rows
//
// Tiling: a block takes TILES tiles of 16 rows of weights (8 of them the gate's, if there is one)
// and GROUPS groups of 8 rows of x. Its warps lie along k, AHEAD steps of 32 each. A sum does not
// depend on the order of its terms, so a lane hands its 8 neighbours along k straight to
// `multiply_add`, with no trip through shared memory. The warps' sums meet there at the end.
//
// Macros: those of linear.cuh; TILES, GROUPS, WARPS, AHEAD.
//
// Preconditions, checked by the launcher:
// - sm_75 for f16 or sm_80 for bf16
// - the rows of x, the weights and the norm are aligned to 8, and k is a multiple of 32
#include "linear.cuh"

constexpr u32 COLUMNS = TILES * (GATED ? 8 : 16), HEIGHT = GROUPS * 8, ROUND = WARPS * AHEAD * 32;

// The padding spreads a warp's stores over the banks.
__shared__ f32 partial[WARPS][HEIGHT][TILES * 16 + 4];
__shared__ f32 partial_squares[WARPS][HEIGHT];

template <class Weight> __forceinline__ void multiply(const Params& p, const Part& part) {
    const u32 first_column = (blockIdx.x - part.first_block) * COLUMNS, first_row = blockIdx.y * HEIGHT;
    const u32 warp = threadIdx.x / WARP, line = threadIdx.x % WARP / 4, quarter = threadIdx.x % 4;
    const u32 first = warp * AHEAD * 32 + quarter * 8;
    const auto each_step = [&](u32 from, auto visit) {
        UNROLL for (int a = 0; a < AHEAD; a++) {
            if (from + 32 * a < p.k) visit(a, from + 32 * a);
        }
    };

    decltype(fetch<Weight, 8>(part.weight, 0, 0)) weights[AHEAD][2 * TILES];
    Pack<NORM, 8> norm[AHEAD];
    const auto fetch_weights = [&](int a, u32 c) {
        if (NORMED) norm[a] = load<8>(p.norm.at(c));
        UNROLL for (int half = 0; half < 2 * TILES; half++) {
            const u32 column = min(first_column + (GATED ? half / 2 : half) * 8 + line, part.n - 1);
            weights[a][half] = fetch<Weight, 8>(GATED && half % 2 ? p.gate : part.weight, column, c);
        }
    };
    const auto load_x = [&](int group, u32 c) {
        return load<8>(p.x.at(min(first_row + group * 8 + line, p.m - 1), c));
    };
    Pack<X, 8> x[AHEAD][GROUPS];
    const auto fetch_x = [&](int a, u32 c) {
        UNROLL for (int group = 0; group < GROUPS; group++) x[a][group] = load_x(group, c);
    };

    if (!p.fetch_early) wait_for_earlier_kernels();
    each_step(first, fetch_weights);
    if (p.fetch_early) wait_for_earlier_kernels();
    each_step(first, fetch_x);

    // The first output that this thread will finish.
    const auto addend_of = [&](u32 i) {
        const u32 row = first_row + i / COLUMNS, column = first_column + i % COLUMNS;
        const bool adds = part.addend.data && row < p.m && column < part.n;
        return adds ? load<1>(part.addend.at(row, column)) : Pack<ADDEND, 1>{};
    };
    auto addend = addend_of(threadIdx.x);

    // The scale comes first, since x times the norm's weight may not fit in 16 bits.
    f32 scales[GROUPS] = {};
    if constexpr (NORMED) {
        const auto add_squares = [&](int group, const Pack<X, 8>& values) {
            UNROLL for (int e = 0; e < 8; e++) scales[group] += values[e] * values[e];
        };
        UNROLL for (int group = 0; group < GROUPS; group++) {
            each_step(first, [&](int a, u32) { add_squares(group, x[a][group]); });
            for (u32 from = first + ROUND; from < p.k; from += ROUND) {
                each_step(from, [&](int, u32 c) { add_squares(group, load_x(group, c)); });
            }
            const f32 squares = reduce_lanes<Sum>(scales[group], 4);
            if (quarter == 0) partial_squares[warp][group * 8 + line] = squares;
        }
        __syncthreads();
        UNROLL for (int group = 0; group < GROUPS; group++) {
            f32 squares = 0.0f;
            UNROLL for (u32 w = 0; w < WARPS; w++) squares += partial_squares[w][group * 8 + line];
            scales[group] = inverse_rms(squares, p.k, p.eps);
        }
    }

    f32 sums[TILES][GROUPS][4] = {};
    _Pragma("unroll 1") for (u32 from = first; from < p.k;) {
        each_step(from, [&](int a, u32) {
            UNROLL for (int group = 0; group < GROUPS && NORMED; group++) {
                f32 h[8];
                UNROLL for (int e = 0; e < 8; e++) h[e] = x[a][group][e] * scales[group] * norm[a][e];
                x[a][group] = rounded<X>(h);
            }
            UNROLL for (int tile = 0; tile < TILES; tile++) {
                const auto low = rounded<X>(weights[a][2 * tile]), high = rounded<X>(weights[a][2 * tile + 1]);
                UNROLL for (int w = 0; w < 4; w += 2) {
                    const u32 left[4] = {low.word[w], high.word[w], low.word[w + 1], high.word[w + 1]};
                    UNROLL for (int group = 0; group < GROUPS; group++) {
                        multiply_add<X>(sums[tile][group], left, x[a][group].word[w], x[a][group].word[w + 1]);
                    }
                }
            }
        });
        from += ROUND;
        each_step(from, fetch_weights);
        each_step(from, fetch_x);
    }

    UNROLL for (int tile = 0; tile < TILES; tile++) {
        UNROLL for (int i = 0; i < 4 * GROUPS; i++) {
            const u32 row = i / 4 * 8 + 2 * quarter + i % 2, column = tile * 16 + i / 2 % 2 * 8 + line;
            partial[warp][row][column] = sums[tile][i / 4][i % 4];
        }
    }
    __syncthreads();
    _Pragma("unroll 1") for (u32 i = threadIdx.x; i < HEIGHT * COLUMNS; i += WARPS * WARP) {
        const u32 row = i / COLUMNS, column = i % COLUMNS;
        if (first_row + row >= p.m || first_column + column >= part.n) continue;
        if (i != threadIdx.x) addend = addend_of(i);
        const auto total = [&](u32 place) {
            f32 sum = 0.0f;
            UNROLL for (u32 w = 0; w < WARPS; w++) sum += partial[w][row][place];
            return sum;
        };
        const u32 place = GATED ? column / 8 * 16 + column % 8 : column;
        const f32 result = GATED ? epilogue(total(place + 8), total(place)) : total(place);
        write(part.out.at(first_row + row, first_column + column), result + addend[0]);
    }
}

KERNEL __launch_bounds__(WARPS * WARP) matvec_tiles(PARAMS p) { multiply_own_part(p); }
