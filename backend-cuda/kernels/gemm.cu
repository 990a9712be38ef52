// gemm: out = gated(x x gate^T, x x weight^T) + addend, for each of up to three parts, on Hopper
//
// Tiling: a tile is 64 GROUPS rows by COLUMNS columns of one part, and each block takes every
// gridDim.x-th tile. One thread copies slabs of x and of the weights, 64 elements of k at a time,
// into a ring of STAGES stages. Each of GROUPS warp groups multiplies 64 rows of every stage, and
// runs the epilogue from its registers while the next tile's stages fill. The first weights are
// copied before the earlier kernels have ended, if `fetch_early` says that none writes them.
//
// Macros: X, ADDEND, OUT; GATED, and that of gate.cuh; ADDS; GROUPS, COLUMNS, STAGES.
//
// Preconditions, checked by the launcher:
// - sm_90, and 1,024 bytes more shared memory than the stages take
// - x and the weights have the type X, of 16 bits, and their maps have a tile's rows in a box
// - the rows of out and of the addend are aligned to 2
#include "gate.cuh"
#include "tma.cuh"
#include "warp_groups.cuh"

struct Part {
    View<const ADDEND, 2> addend;
    View<OUT, 2> out;
    // Tiles are counted along the columns of all parts.
    u32 n, first_tile;
};

struct Params {
    // With a gate there is one part, and the gate's weight comes second.
    TensorMap x, weights[3];
    Part parts[3];
    Divisor band_tiles;
    u32 m, steps, tiles, fetch_early;
};

constexpr u32 ROWS = 64 * GROUPS, WIDTH = COLUMNS << GATED, GROUP_THREADS = 4 * WARP;
constexpr u32 X_BYTES = ROWS * SLAB_ROW_BYTES, STAGE_BYTES = X_BYTES + WIDTH * SLAB_ROW_BYTES;
// Tiles go down a band of so many before they go across, so that neighbours share what they read.
constexpr u32 BAND = 8;
// A thread holds a pair of neighbours in every eighth column, in two rows. It loads their addends as
// far ahead as its registers allow.
constexpr u32 PAIRS = COLUMNS / 4, AHEAD = (WIDTH < 256 ? 64 : 32) / sizeof(ADDEND);

__shared__ Barrier filled[STAGES], emptied[STAGES];

struct Tile {
    u32 part, row, column;

    Tile(const Params& p, u32 index) {
        const u32 top = index / p.band_tiles * BAND, place = index % p.band_tiles;
        const u32 height = min(BAND, (p.m + ROWS - 1) / ROWS - top), across = place / height;
        part = (across >= p.parts[1].first_tile) + (across >= p.parts[2].first_tile);
        row = (top + place % height) * ROWS;
        column = (across - p.parts[part].first_tile) * COLUMNS;
    }
};

// A place in the ring, and how often the ring has been gone round.
struct Turn {
    u32 stage = 0, round = 0;

    void advance() {
        if (++stage == STAGES) stage = 0, round++;
    }
};

__forceinline__ void produce(const Params& p, u32 ring) {
    const auto copy_weights = [&](const Tile& tile, u32 step, u32 stage) {
        filled[stage].arrive_expecting(STAGE_BYTES);
        UNROLL for (u32 side = 0; side <= GATED; side++) {
            const u32 slab = ring + stage * STAGE_BYTES + X_BYTES + side * COLUMNS * SLAB_ROW_BYTES;
            copy_box(slab, p.weights[tile.part + side], tile.column, step * SLAB_WIDTH, filled[stage]);
        }
    };
    p.x.prefetch();
    Tile tile(p, blockIdx.x);
    u32 early = p.fetch_early ? min(STAGES, p.steps) : 0;
    for (u32 step = 0; step < early; step++) copy_weights(tile, step, step);
    wait_for_earlier_kernels();

    Turn turn;
    for (u32 index = blockIdx.x;; tile = Tile(p, index), early = 0) {
        for (u32 step = 0; step < p.steps; step++, turn.advance()) {
            if (turn.round > 0) emptied[turn.stage].wait(turn.round - 1);
            if (step >= early) copy_weights(tile, step, turn.stage);
            copy_box(ring + turn.stage * STAGE_BYTES, p.x, tile.row, step * SLAB_WIDTH, filled[turn.stage]);
        }
        if ((index += gridDim.x) >= p.tiles) return;
    }
}

__forceinline__ void consume(const Params& p, u32 ring, u32 group) {
    const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    wait_for_earlier_kernels();
    Turn turn;
    for (u32 index = blockIdx.x; index < p.tiles; index += gridDim.x) {
        const Tile tile(p, index);
        const Part& part = p.parts[tile.part];
        const u32 first_row = tile.row + warp * 16 + lane / 4, first_column = tile.column + lane % 4 * 2;
        const auto row = [&](u32 pair) { return first_row + pair % 2 * 8; };
        const auto column = [&](u32 pair) { return first_column + pair / 2 * 8; };
        const auto is_inside = [&](u32 pair) { return row(pair) < p.m && column(pair) < part.n; };

        Pack<ADDEND, 2> addends[AHEAD] = {};
        const auto fetch_addend = [&](u32 pair) {
            if (!ADDS || pair >= PAIRS || !part.addend.data || !is_inside(pair)) return;
            addends[pair % AHEAD] = load<2>(part.addend.at(row(pair), 0) + column(pair));
        };
        UNROLL for (u32 pair = 0; pair < AHEAD; pair++) fetch_addend(pair);

        f32 sums[WIDTH / SLAB_WIDTH][32];
        u32 last_stage;
        for (u32 step = 0; step < p.steps; step++, turn.advance()) {
            const u32 stage = ring + turn.stage * STAGE_BYTES, x = stage + group * 64 * SLAB_ROW_BYTES;
            filled[turn.stage].wait(turn.round);
            begin_products(sums);
            UNROLL for (u32 c = 0; c < SLAB_WIDTH / 16; c++) {
                start_wide_product<X>(sums, x + c * 32, stage + X_BYTES + c * 32, step + c > 0);
            }
            end_products<1>();
            if (step > 0 && lane == 0) emptied[last_stage].arrive();
            last_stage = turn.stage;
        }
        wait_for_products(sums);
        if (lane == 0) emptied[last_stage].arrive();

        UNROLL for (u32 pair = 0; pair < PAIRS; pair++) {
            f32 results[2];
            UNROLL for (u32 e = 0; e < 2; e++) {
                const auto sum = [&](u32 own) { return sums[own / 16][own % 16 * 2 + e]; };
                results[e] = GATED ? gated(sum(pair + GATED * PAIRS), sum(pair)) : sum(pair);
                if (ADDS) results[e] += addends[pair % AHEAD][e];
            }
            fetch_addend(pair + AHEAD);
            if (is_inside(pair)) store<2>(part.out.at(row(pair), 0) + column(pair), results);
        }
    }
}

KERNEL __launch_bounds__(GROUPS * GROUP_THREADS + WARP, 1) gemm(PARAMS p) {
    let_next_kernel_start();
    extern __shared__ uint4 shared[];
    const u32 ring = (shared_address(shared) + 1023) & ~1023u;
    if (threadIdx.x < STAGES) filled[threadIdx.x].init(1), emptied[threadIdx.x].init(4 * GROUPS);
    __syncthreads();
    // The shuffle tells the compiler that a warp agrees on it.
    const u32 group = __shfl_sync(ALL_LANES, threadIdx.x / GROUP_THREADS, 0);
    if (group < GROUPS) consume(p, ring, group);
    else if (threadIdx.x % WARP == 0) produce(p, ring);
}
