// gemm: on Hopper, for each of up to three parts,
//
//     out = epilogue(x x gate^T, x x weight^T) + addend, if it is GATED
//     out = epilogue(operand, x x weight^T + addend) otherwise
//
// Tiling: a tile is 64 GROUPS rows by COLUMNS columns of one part, and each block takes every
// gridDim.x-th tile. Two warps copy slabs of x and of the weights, 64 elements of k at a time,
// into a ring of STAGES stages. Each of GROUPS warp groups multiplies 64 rows of every stage, and
// runs the epilogue from its registers while the next tile's stages fill. With PING_PONG, two groups
// take whole tiles in turn, so that one multiplies while the other finishes. The first weights are
// copied before the earlier kernels have ended, if `fetch_early` says that none writes them.
//
// Macros: X, ADDEND, OPERAND, OUT; GATED, ADDS, HAS_OPERAND, and that of epilogue.cuh; GROUPS,
// COLUMNS, STAGES, PING_PONG; ROLLED, to run the epilogue as a loop, since a long one is otherwise bound by
// the instruction cache.
//
// Preconditions, checked by the launcher:
// - sm_90, and 1,280 bytes more shared memory than the stages take
// - x and the weights have the type X, of 16 bits, and their maps have a tile's rows in a box
// - the rows of out, the addend and the operand are aligned to 8
#include "epilogue.cuh"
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
    View<const OPERAND, 2> operand;
    Divisor band_tiles;
    u32 m, steps, tiles, fetch_early;
};

constexpr u32 ROWS = 64 * GROUPS, WIDTH = COLUMNS << GATED, CONSUMERS = 4 * GROUPS;
constexpr u32 X_BYTES = ROWS * SLAB_ROW_BYTES, STAGE_BYTES = X_BYTES + WIDTH * SLAB_ROW_BYTES;
// How many runs of 64 rows a warp group multiplies, and how many groups take turns.
constexpr u32 SLABS = PING_PONG ? GROUPS : 1, TURNS = SLABS;
// Tiles go down a band of so many before they go across, so that neighbours share what they read.
constexpr u32 BAND = 8;
// A thread finishes a run of 8 in every 32 columns, in two rows of each slab. It loads their other
// terms as far ahead as its registers allow.
constexpr u32 RUNS = COLUMNS / 16;
constexpr u32 UNROLLED = ROLLED ? 4 : SLABS * RUNS;
constexpr u32 AHEAD = (SLABS * WIDTH < 256 && !ROLLED ? 16 : 8) / (sizeof(ADDEND) + HAS_OPERAND * sizeof(OPERAND));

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

    void skip(u32 steps) { round += (stage + steps) / STAGES, stage = (stage + steps) % STAGES; }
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

__forceinline__ void consume(const Params& p, Ring ring, u32 warp) {
    const u32 lane = threadIdx.x % WARP;
    const u32 turn = PING_PONG ? warp / 4 : 0, first_row = (PING_PONG ? warp % 4 : warp) * 16;
    const SlabPlace first_x(ring.start + first_row / 64 * 64 * SLAB_ROW_BYTES), first_weights(ring.start + X_BYTES);
    if (PING_PONG) ring.skip(turn * p.steps);
    for (u32 index = blockIdx.x + turn * gridDim.x; index < p.tiles; index += TURNS * gridDim.x) {
        const Tile tile(p, index);
        const Part& part = p.parts[tile.part];
        const auto row = [&](u32 run) { return tile.row + first_row + run / RUNS * 64 + lane / 4 + run % 2 * 8; };
        const auto column = [&](u32 run) { return tile.column + lane % 4 * 8 + run % RUNS / 2 * 32; };
        const auto is_inside = [&](u32 run) { return row(run) < p.m && column(run) < part.n; };

        Pack<ADDEND, 8> addends[AHEAD] = {};
        Pack<OPERAND, 8> operands[AHEAD] = {};
        const auto fetch_terms = [&](u32 run, u32 place) {
            if (run >= SLABS * RUNS || !is_inside(run)) return;
            if (ADDS && part.addend.data) addends[place] = load<8>(part.addend.at(row(run), 0) + column(run));
            if (HAS_OPERAND) operands[place] = load<8>(p.operand.at(row(run), 0) + column(run));
        };
        UNROLL for (u32 run = 0; run < AHEAD; run++) fetch_terms(run, run);

        // A barrier's phases look alike, so a group must not wait for a stage before the other has had its own.
        if (PING_PONG && index >= gridDim.x) asm volatile("bar.sync %0, 256;" ::"r"(1 + turn) : "memory");
        f32 sums[SLABS][WIDTH / SLAB_WIDTH][32];
        // Or else they would hold their registers through the last tile's epilogue.
        UNROLL for (u32 i = 0; i < SLABS * WIDTH / 2 && ROLLED; i++) sums[i / (WIDTH / 2)][i % (WIDTH / 2) / 32][i % 32] = 0.0f;
        u32 last_stage;
        for (u32 step = 0; step < p.steps; step++, ring.advance()) {
            const SlabPlace x = first_x + ring.stage * STAGE_BYTES, weights = first_weights + ring.stage * STAGE_BYTES;
            ring.filled(ring.stage).wait(ring.round);
            UNROLL for (u32 slab = 1; slab < SLABS; slab++) pin(sums[slab]);
            begin_products(sums[0]);
            UNROLL for (u32 i = 0; i < SLABS * SLAB_WIDTH / 16; i++) {
                const u32 slab = i % SLABS, c = i / SLABS;
                start_wide_product<X>(sums[slab], x + (slab * 64 * SLAB_ROW_BYTES + c * 32), weights + c * 32, c > 0 || step > 0);
            }
            end_products<1>();
            if (step > 0 && lane == 0) ring.emptied(last_stage).arrive();
            last_stage = ring.stage;
        }
        if (PING_PONG && index + gridDim.x < p.tiles) asm volatile("bar.arrive %0, 256;" ::"r"(2 - turn) : "memory");
        UNROLL for (auto& slab : sums) wait_for_products(slab);
        if (lane == 0) ring.emptied(last_stage).arrive();
        if (PING_PONG) ring.skip(p.steps);

        // The assembler would take a change of the sums themselves for one among the products.
        f32 rest[SLABS * WIDTH / 2];
        UNROLL for (u32 i = 0; i < SLABS * WIDTH / 2; i++) rest[i] = sums[i / (WIDTH / 2)][i % (WIDTH / 2) / 32][i % 32];
        _Pragma("unroll 1") for (u32 first = 0; first < SLABS * RUNS; first += UNROLLED) {
            UNROLL for (u32 run = 0; run < UNROLLED; run++) {
                f32 results[8];
                UNROLL for (u32 e = 0; e < 8; e++) {
                    const auto sum = [&](u32 own) { return rest[run / RUNS * (WIDTH / 2) + own / 2 * 16 + e / 2 * 4 + own % 2 * 2 + e % 2]; };
                    results[e] = GATED ? epilogue(sum(run % RUNS + GATED * RUNS), sum(run % RUNS)) : sum(run % RUNS);
                }
                gather_run(results);
                UNROLL for (u32 e = 0; e < 8 && ADDS; e++) results[e] += addends[run % AHEAD][e];
                UNROLL for (u32 e = 0; e < 8 && !GATED; e++) results[e] = epilogue(operands[run % AHEAD][e], results[e]);
                fetch_terms(first + run + AHEAD, run % AHEAD);
                if (is_inside(first + run)) store<8>(part.out.at(row(first + run), 0) + column(first + run), results);
            }
            UNROLL for (u32 i = 0; i < 8 * (SLABS * RUNS - UNROLLED); i++) rest[i] = rest[i + 8 * UNROLLED];
        }
    }
}

KERNEL __launch_bounds__((CONSUMERS + 2) * WARP, 1) gemm(PARAMS p) {
    let_next_kernel_start();
    extern __shared__ uint4 shared[];
    const Ring ring{(shared_address(shared) + 1023) & ~1023u};
    if (threadIdx.x < STAGES) ring.filled(threadIdx.x).init(2), ring.emptied(threadIdx.x).init(CONSUMERS / TURNS);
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
