// matvec_blocks: the product of linear.cuh on tensor cores, for a batch of 16-bit rows and quantised weights
//
// Tiling: a block takes GROUPS groups of 8 rows of x, and in each of PASSES passes TILES tiles of 16 rows of
// weights (8 of them the gate's, if there is one). Its warps lie along k, 128 elements each, which makes a
// chunk. Tensor cores multiply x by the bare codes, one piece with a single scale at a time, which costs less than
// scaling each weight. A lane hands its neighbours along k straight to `multiply_add`, with the same places of x: a
// sum does not depend on the order of its terms. The warps' sums meet in shared memory at the end of a pass.
//
// Macros: those of linear.cuh and weight_ring.cuh; PASSES, TILES, GROUPS, WARPS.
//
// Preconditions, checked by the launcher:
// - sm_75 for f16 or sm_80 for bf16, and there is no norm
// - the rows of x and the weights are aligned to 32, k is a multiple of 128, and WARPS is even
// - WARPS HEIGHT PITCH floats of shared memory, after the ring
#include "linear.cuh"
#include "weight_ring.cuh"

// The padding spreads a warp's stores over the banks.
constexpr u32 COLUMNS = TILES * (GATED ? 8 : 16), HEIGHT = GROUPS * 8, PITCH = TILES * 16 + 4, CHUNK = WARPS * 128;

// A warp's 128 elements of each row of x, in pieces of which a lane has a quarter.
template <class Weight> struct Terms {
    static constexpr u32 N = Weight::GROUP_LEN < 32 ? 4 : 8, PIECE = 4 * N, PIECES = 128 / PIECE;
    static constexpr u32 APART = Weight::SHARING_DISTANCE < PIECE ? 0 : Weight::SHARING_DISTANCE;

    Pack<X, N> x[PIECES][GROUPS];
    // Of each piece, for a shift to multiply.
    f32 totals[PIECES][GROUPS][4] = {};

    __forceinline__ Terms(const Params& p, u32 first) {
        constexpr u32 ONES = same<X, f16> ? 0x3c003c00 : 0x3f803f80;
        UNROLL for (u32 i = 0; i < PIECES * GROUPS; i++) {
            const u32 row = min(blockIdx.y * HEIGHT + i % GROUPS * 8 + threadIdx.x % WARP / 4, p.m - 1);
            x[i / GROUPS][i % GROUPS] = load<N>(p.x.at(row, 0) + first + threadIdx.x % 4 * N + i / GROUPS * PIECE);
        }
        UNROLL for (u32 piece = 0; piece < PIECES && Weight::HAS_SHIFT; piece++) {
            UNROLL for (u32 w = 0; w < N / 2; w += 2) add_products(totals[piece], {ONES, ONES, ONES, ONES}, piece, w);
        }
    }

    __forceinline__ void add_products(f32 (&sums)[GROUPS][4], const u32 (&left)[4], u32 piece, u32 word) const {
        UNROLL for (u32 group = 0; group < GROUPS; group++) {
            multiply_add<X>(sums[group], left, x[piece][group].word[word], x[piece][group].word[word + 1]);
        }
    }

    // With the lane's two rows of a tile of weights, from their element `first` on.
    __forceinline__ void add_tile(f32 (&sums)[GROUPS][4], const u8* const (&rows)[2], u32 first) const {
        const u32 quarter = threadIdx.x % 4;
        UNROLL for (u32 piece = 0; piece < PIECES; piece++) {
            typename Weight::template Span<N> spans[2];
            UNROLL for (u32 h = 0; h < 2; h++) {
                const u32 near = first | (piece * PIECE & ~APART) | quarter * N;
                spans[h] = piece * PIECE & APART ? Weight::template span<N, APART>(rows[h], 0, near) : Weight::template span<N>(rows[h], 0, near);
            }
            f32 products[GROUPS][4] = {};
            UNROLL for (u32 w = 0; w < N / 2; w += 2) {
                u32 left[4];
                UNROLL for (u32 j = 0; j < 4; j++) left[j] = spans[j % 2].template code_pair<X>(w + j / 2);
                add_products(products, left, piece, w);
            }
            UNROLL for (u32 h = 0; h < 2; h++) {
                // The lanes of a row each work out the factors of one piece in four.
                const auto own = Weight::template span<N>(rows[h], 0, first | (piece / 4 * 4 + quarter) * PIECE);
                const f32 scale = __shfl_sync(ALL_LANES, own.scale, piece % 4, 4);
                const f32 shift = Weight::HAS_SHIFT ? __shfl_sync(ALL_LANES, own.shift, piece % 4, 4) : 0.0f;
                UNROLL for (u32 i = 0; i < 2 * GROUPS; i++) {
                    f32& sum = sums[i / 2][2 * h + i % 2];
                    sum = fmaf(scale, products[i / 2][2 * h + i % 2], sum);
                    if (Weight::HAS_SHIFT) sum = fmaf(shift, totals[piece][i / 2][i % 2], sum);
                }
            }
        }
    }
};

// Adds up the warps' sums, and writes the results from a column on.
__forceinline__ void finish(const Params& p, const Part& part, const f32 (&sums)[TILES][GROUPS][4], f32* partial, u32 first_column) {
    const u32 warp = threadIdx.x / WARP, line = threadIdx.x % WARP / 4, quarter = threadIdx.x % 4;
    UNROLL for (int tile = 0; tile < TILES; tile++) {
        UNROLL for (int i = 0; i < 4 * GROUPS; i++) {
            const u32 row = i / 4 * 8 + 2 * quarter + i % 2, column = tile * 16 + i / 2 % 2 * 8 + line;
            partial[(warp * HEIGHT + row) * PITCH + column] = sums[tile][i / 4][i % 4];
        }
    }
    __syncthreads();
    _Pragma("unroll 1") for (u32 i = threadIdx.x; i < HEIGHT * COLUMNS; i += WARPS * WARP) {
        const u32 row = blockIdx.y * HEIGHT + i / COLUMNS, column = i % COLUMNS;
        if (row >= p.m || first_column + column >= part.n) continue;
        const f32 addend = part.addend.data ? read(part.addend.at(row, first_column + column)) : 0.0f;
        const auto total = [&](u32 place) {
            f32 sum = 0.0f;
            UNROLL for (u32 w = 0; w < WARPS; w++) sum += partial[(w * HEIGHT + i / COLUMNS) * PITCH + place];
            return sum;
        };
        const u32 place = GATED ? column / 8 * 16 + column % 8 : column;
        const f32 result = GATED ? epilogue(total(place + 8), total(place)) : total(place);
        write(part.out.at(row, first_column + column), result + addend);
    }
}

template <class Weight> __forceinline__ void multiply(const Params& p, const Part& part) {
    const u32 first_column = (blockIdx.x - part.first_block) * PASSES * COLUMNS;
    const u32 line = threadIdx.x % WARP / 4, first = threadIdx.x / WARP * 128;
    const u32 passes = min(PASSES, (part.n - first_column + COLUMNS - 1) / COLUMNS), chunks = (p.k + CHUNK - 1) / CHUNK;
    const auto run_of = [&](u32 pass, u32 chunk, u32 tile, u32 row) {
        const View<const void, 2>& matrix = GATED && row >= 8 ? p.gate : part.weight;
        const u32 column = min(first_column + pass * COLUMNS + (GATED ? tile * 8 + row % 8 : tile * 16 + row), part.n - 1);
        const u32 start = column * Weight::bytes(matrix.stride[0]) + chunk * Weight::bytes(CHUNK);
        return WeightRun{static_cast<const u8*>(matrix.data) + start, Weight::bytes(min(CHUNK, p.k - chunk * CHUNK))};
    };
    const auto ring = weight_ring<Weight, 16, WARPS>(passes * chunks * TILES, [&](u32 step, u32 row) {
        return run_of(step / TILES / chunks, step / TILES % chunks, step % TILES, row);
    });

    if (!p.fetch_early) wait_for_earlier_kernels();
    ring.start();
    if (p.fetch_early) wait_for_earlier_kernels();

    u32 step = 0;
    _Pragma("unroll 1") for (u32 pass = 0; pass < passes; pass++) {
        f32 sums[TILES][GROUPS][4] = {};
        _Pragma("unroll 1") for (u32 chunk = 0; chunk < chunks; chunk++) {
            const bool has_terms = chunk * CHUNK + first < p.k;
            const Terms<Weight> terms(p, has_terms ? chunk * CHUNK + first : 0);
            UNROLL for (u32 tile = 0; tile < TILES; tile++, step++) {
                ring.await(step);
                const auto row = [&](u32 number) { return ring.row(step, number, run_of(pass, chunk, tile, number)); };
                if (has_terms) terms.add_tile(sums[tile], {row(line), row(line + 8)}, first);
                ring.release(step);
            }
        }
        if (pass > 0) __syncthreads();
        finish(p, part, sums, reinterpret_cast<f32*>(dynamic_shared + ring.BYTES), first_column + pass * COLUMNS);
    }
}

KERNEL __launch_bounds__(WARPS * WARP, 16 / WARPS) matvec_blocks(PARAMS p) { multiply_own_part(p); }
