// matvec_blocks: the product of linear.cuh on tensor cores, for a batch of 16-bit rows and quantised weights
//
// Tiling: a block takes TILES tiles of 16 rows of weights (8 of them the gate's, if there is one) and GROUPS
// groups of 8 rows of x. Its warps lie along k, 128 elements at a step. A lane decodes two spans of 16
// whose codes share their bytes, and hands them straight to `multiply_add`, with the same places of x: a
// sum does not depend on the order of its terms. The warps' sums meet in shared memory at the end.
//
// Macros: those of linear.cuh; TILES, GROUPS, WARPS.
//
// Preconditions, checked by the launcher:
// - sm_75 for f16 or sm_80 for bf16, and there is no norm
// - the rows of x and the weights are aligned to 32, and k is a multiple of 128
// - WARPS HEIGHT PITCH floats of shared memory
#include "linear.cuh"

// The padding spreads a warp's stores over the banks.
constexpr u32 COLUMNS = TILES * (GATED ? 8 : 16), HEIGHT = GROUPS * 8, PITCH = TILES * 16 + 4;

template <class Weight> __forceinline__ void multiply(const Params& p, const Part& part) {
    extern __shared__ f32 partial[];
    const u32 first_column = (blockIdx.x - part.first_block) * COLUMNS, first_row = blockIdx.y * HEIGHT;
    const u32 warp = threadIdx.x / WARP, line = threadIdx.x % WARP / 4, quarter = threadIdx.x % 4;
    constexpr u32 APART = Weight::SHARING_DISTANCE;
    const auto matrix = [&](u32 half) -> const View<const void, 2>& { return GATED && half % 2 ? p.gate : part.weight; };
    const auto row_start = [&](u32 half) {
        return min(first_column + (GATED ? half / 2 : half) * 8 + line, part.n - 1) * matrix(half).stride[0];
    };

    wait_for_earlier_kernels();

    f32 sums[TILES][GROUPS][4] = {};
    _Pragma("unroll 1") for (u32 pair = warp * 4 + quarter; pair < p.k / 32; pair += WARPS * 4) {
        const u32 first = Weight::first_of_pair(pair);
        Pack<X, 16> x[GROUPS][2];
        UNROLL for (u32 i = 0; i < 2 * GROUPS; i++) {
            x[i / 2][i % 2] = load<16>(p.x.at(min(first_row + i / 2 * 8 + line, p.m - 1), 0) + first + i % 2 * APART);
        }
        UNROLL for (u32 tile = 0; tile < TILES; tile++) {
            typename Weight::template Span<16> spans[2][2];
            UNROLL for (u32 h = 0; h < 2; h++) {
                spans[h][0] = Weight::template span<16>(matrix(h).data, row_start(2 * tile + h), first);
                spans[h][1] = Weight::template span<16, APART>(matrix(h).data, row_start(2 * tile + h), first);
            }
            UNROLL for (u32 i = 0; i < 8; i++) {
                const u32 s = i / 4, w = i % 4 * 2;
                u32 left[4];
                UNROLL for (u32 j = 0; j < 4; j++) left[j] = spans[j % 2][s].template rounded_pair<X>(w + j / 2);
                UNROLL for (u32 group = 0; group < GROUPS; group++) {
                    multiply_add<X>(sums[tile][group], left, x[group][s].word[w], x[group][s].word[w + 1]);
                }
            }
        }
    }

    UNROLL for (int tile = 0; tile < TILES; tile++) {
        UNROLL for (int i = 0; i < 4 * GROUPS; i++) {
            const u32 row = i / 4 * 8 + 2 * quarter + i % 2, column = tile * 16 + i / 2 % 2 * 8 + line;
            partial[(warp * HEIGHT + row) * PITCH + column] = sums[tile][i / 4][i % 4];
        }
    }
    __syncthreads();
    _Pragma("unroll 1") for (u32 i = threadIdx.x; i < HEIGHT * COLUMNS; i += WARPS * WARP) {
        const u32 row = first_row + i / COLUMNS, column = i % COLUMNS;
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

KERNEL __launch_bounds__(WARPS * WARP, 16 / WARPS) matvec_blocks(PARAMS p) { multiply_own_part(p); }
