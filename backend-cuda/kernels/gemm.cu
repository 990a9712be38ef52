// gemm: out = gated(x x gate^T, x x weight^T) + addend, for each of up to three parts, on Hopper
//
// Tiling: a tile is 64 GROUPS rows by COLUMNS columns of one part, and each block takes every
// gridDim.x-th tile. Two warps copy slabs of x and of the weights, 64 elements of k at a time,
// into a ring of STAGES stages. Each of GROUPS warp groups multiplies 64 rows of every stage, and
// runs the epilogue from its registers while the next tile's stages fill. The first weights are
// copied before the earlier kernels have ended, if `fetch_early` says that none writes them.
//
// Macros: X, ADDEND, OUT; GATED, and that of gate.cuh; ADDS; GROUPS, COLUMNS, STAGES.
//
// Preconditions, checked by the launcher:
// - sm_90, and 1,280 bytes more shared memory than the stages take
// - x and the weights have the type X, of 16 bits, and their maps have a tile's rows in a box
// - the rows of out and of the addend are aligned to 8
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

constexpr u32 ROWS = 64 * GROUPS, WIDTH = COLUMNS << GATED, CONSUMERS = 4 * GROUPS;
constexpr u32 X_BYTES = ROWS * SLAB_ROW_BYTES, STAGE_BYTES = X_BYTES + WIDTH * SLAB_ROW_BYTES;
// Tiles go down a band of so many before they go across, so that neighbours share what they read.
constexpr u32 BAND = 8;
// A thread finishes a run of 8 in every 32 columns, in two rows. It loads their addends as far ahead
// as its registers allow.
constexpr u32 RUNS = COLUMNS / 16, AHEAD = (WIDTH < 256 ? 16 : 8) / sizeof(ADDEND);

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

// The stages, which their barriers follow, and how far a thread has gone round them.
struct Ring {
    u32 start, stage = 0, round = 0;

    Barrier filled(u32 own) const { return {start + STAGES * STAGE_BYTES + 16 * own}; }
    Barrier emptied(u32 own) const { return {filled(own).address + 8}; }

    void advance() {
        if (++stage == STAGES) stage = 0, round++;
    }
};

// `copy` starts the copies of one step of a tile, which bring so many bytes to a stage.
template <class Copy> __forceinline__ void produce(const Params& p, Ring ring, u32 bytes, Copy copy) {
    for (u32 index = blockIdx.x; index < p.tiles; index += gridDim.x) {
        const Tile tile(p, index);
        for (u32 step = 0; step < p.steps; step++, ring.advance()) {
            if (ring.round > 0) ring.emptied(ring.stage).wait(ring.round - 1);
            ring.filled(ring.stage).arrive_expecting(bytes);
            copy(tile, step * SLAB_WIDTH, ring.start + ring.stage * STAGE_BYTES, ring.filled(ring.stage));
        }
    }
}

// Four lanes each hold a pair from four runs of 8 columns. Afterwards each holds one whole run, so
// that their stores fill the cache's sectors.
inline void gather_run(f32 (&values)[8]) {
    UNROLL for (u32 distance = 1; distance <= 2; distance *= 2) {
        const bool is_upper = threadIdx.x & distance;
        UNROLL for (u32 i = 0; i < 8; i++) {
            if (i & 2 * distance) continue;
            f32 &low = values[i], &high = values[i + 2 * distance];
            const f32 theirs = __shfl_xor_sync(ALL_LANES, is_upper ? low : high, distance);
            low = is_upper ? theirs : low, high = is_upper ? high : theirs;
        }
    }
}

__forceinline__ void consume(const Params& p, Ring ring, u32 warp) {
    const u32 lane = threadIdx.x % WARP;
    const SlabPlace first_x(ring.start + warp / 4 * 64 * SLAB_ROW_BYTES), first_weights(ring.start + X_BYTES);
    for (u32 index = blockIdx.x; index < p.tiles; index += gridDim.x) {
        const Tile tile(p, index);
        const Part& part = p.parts[tile.part];
        const auto row = [&](u32 run) { return tile.row + warp * 16 + lane / 4 + run % 2 * 8; };
        const auto column = [&](u32 run) { return tile.column + lane % 4 * 8 + run / 2 * 32; };
        const auto is_inside = [&](u32 run) { return row(run) < p.m && column(run) < part.n; };

        Pack<ADDEND, 8> addends[AHEAD] = {};
        const auto fetch_addend = [&](u32 run) {
            if (!ADDS || run >= RUNS || !part.addend.data || !is_inside(run)) return;
            addends[run % AHEAD] = load<8>(part.addend.at(row(run), 0) + column(run));
        };
        UNROLL for (u32 run = 0; run < AHEAD; run++) fetch_addend(run);

        f32 sums[WIDTH / SLAB_WIDTH][32];
        u32 last_stage;
        for (u32 step = 0; step < p.steps; step++, ring.advance()) {
            const SlabPlace x = first_x + ring.stage * STAGE_BYTES, weights = first_weights + ring.stage * STAGE_BYTES;
            ring.filled(ring.stage).wait(ring.round);
            begin_products(sums);
            UNROLL for (u32 c = 0; c < SLAB_WIDTH / 16; c++) {
                start_wide_product<X>(sums, x + c * 32, weights + c * 32, c > 0 || step > 0);
            }
            end_products<1>();
            if (step > 0 && lane == 0) ring.emptied(last_stage).arrive();
            last_stage = ring.stage;
        }
        wait_for_products(sums);
        if (lane == 0) ring.emptied(last_stage).arrive();

        UNROLL for (u32 run = 0; run < RUNS; run++) {
            f32 results[8];
            UNROLL for (u32 e = 0; e < 8; e++) {
                const auto sum = [&](u32 own) { return sums[own / 4][own / 2 % 2 * 16 + e / 2 * 4 + own % 2 * 2 + e % 2]; };
                results[e] = GATED ? gated(sum(run + GATED * RUNS), sum(run)) : sum(run);
            }
            gather_run(results);
            UNROLL for (u32 e = 0; e < 8 && ADDS; e++) results[e] += addends[run % AHEAD][e];
            fetch_addend(run + AHEAD);
            if (is_inside(run)) store<8>(part.out.at(row(run), 0) + column(run), results);
        }
    }
}

KERNEL __launch_bounds__((CONSUMERS + 2) * WARP, 1) gemm(PARAMS p) {
    let_next_kernel_start();
    extern __shared__ uint4 shared[];
    const Ring ring{(shared_address(shared) + 1023) & ~1023u};
    if (threadIdx.x < STAGES) ring.filled(threadIdx.x).init(2), ring.emptied(threadIdx.x).init(CONSUMERS);
    if (threadIdx.x == WARP) p.x.prefetch();
    __syncthreads();

    // The shuffle tells the compiler that a warp agrees on it.
    const u32 warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
    if (warp <= CONSUMERS || !p.fetch_early) wait_for_earlier_kernels();
    if (warp < CONSUMERS) return consume(p, ring, warp);
    if (!is_elected()) return;
    if (warp == CONSUMERS) {
        produce(p, ring, X_BYTES, [&](const Tile& tile, u32 depth, u32 stage, Barrier landed) {
            copy_box(stage, p.x, tile.row, depth, landed);
        });
    } else {
        produce(p, ring, STAGE_BYTES - X_BYTES, [&](const Tile& tile, u32 depth, u32 stage, Barrier landed) {
            UNROLL for (u32 side = 0; side <= GATED; side++) {
                const u32 slab = stage + X_BYTES + side * COLUMNS * SLAB_ROW_BYTES;
                copy_box(slab, p.weights[tile.part + side], tile.column, depth, landed);
            }
        });
    }
}
