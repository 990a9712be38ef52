// A ring of stages in shared memory, each of which holds a run from every one of a few rows of quantised weights.
//
// Hopper's copy engine fills the ring before the earlier kernels have ended, and then stays STAGES steps ahead
// of the arithmetic. The warps take turns to refill a stage. With no STAGES, the rows are prefetched and read
// where they lie.
//
// Macros: STAGES; STAGE_PITCH, the bytes that a stage has for each row.
//
// Preconditions, checked by the launcher:
// - with STAGES: sm_90, and STAGE_PITCH is a multiple of 16 that holds any run from one such multiple to another
#pragma once
#include "blocks.cuh"
#include "tma.cuh"

struct WeightRun {
    const u8* start;
    u32 bytes;
};

// For LINES rows, and READERS warps. `locate(step, row)` gives a `WeightRun`.
template <class Weight, u32 LINES, u32 READERS, class Locate> struct WeightRing {
    static constexpr u32 BYTES = STAGES * LINES * STAGE_PITCH, AHEAD = STAGES ? STAGES : 4;
    // A stage is refilled so many steps after its use, by when all warps have usually left it.
    static constexpr u32 LAG = STAGES / 4;
    static_assert(LINES <= WARP);

    u8* stages;
    u32 barriers, steps;
    Locate locate;

    Barrier filled(u32 step) const { return {barriers + step % AHEAD * 16}; }
    Barrier emptied(u32 step) const { return {filled(step).address + 8}; }
    u8* place(u32 step, u32 row) const { return stages + (step % AHEAD * LINES + row) * STAGE_PITCH; }

    // A copy starts at a multiple of 16 bytes.
    static u32 skew(const u8* start) { return Weight::BLOCK_BYTES % 16 ? u32(u64(start)) % 16 : 0; }

    void fill(u32 step) const {
        const u32 row = threadIdx.x % WARP;
        if (row >= LINES) return;
        const auto [start, bytes] = locate(step, row);
        if constexpr (STAGES == 0) {
            prefetch_run(start, bytes);
        } else {
            const u32 whole = (skew(start) + bytes + 15) & ~15u;
            filled(step).arrive_expecting(whole);
            // Weights are read once, so they leave the cache before anything else does.
            asm volatile("{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
                         "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], policy; }"
                         ::"r"(shared_address(place(step, row))), "l"(start - skew(start)), "r"(whole), "r"(filled(step).address)
                         : "memory");
        }
    }

    void start() const {
        if constexpr (STAGES > 0) {
            if (threadIdx.x < STAGES) filled(threadIdx.x).init(LINES), emptied(threadIdx.x).init(READERS);
            __syncthreads();
        }
        _Pragma("unroll 1") for (u32 step = threadIdx.x / WARP; step < min(AHEAD, steps); step += READERS) fill(step);
    }

    void await(u32 step) const {
        if constexpr (STAGES > 0) filled(step).wait(step / AHEAD);
    }

    // Where to read the run that `locate` gives.
    const u8* row(u32 step, u32 row, WeightRun run) const { return STAGES ? place(step, row) + skew(run.start) : run.start; }

    // Every warp calls it for each step in turn.
    void release(u32 step) const {
        __syncwarp();
        if constexpr (STAGES > 0) {
            if (threadIdx.x % WARP == 0) emptied(step).arrive();
        }
        const u32 spent = step - LAG;
        if (step >= LAG && spent + AHEAD < steps && step % READERS == threadIdx.x / WARP) {
            if constexpr (STAGES > 0) emptied(spent).wait(spent / AHEAD);
            fill(spent + AHEAD);
        }
        __syncwarp();
    }
};

// The ring takes the start of the dynamic shared memory.
alignas(16) extern __shared__ u8 dynamic_shared[];

template <class Weight, u32 LINES, u32 READERS, class Locate> auto weight_ring(u32 steps, Locate locate) {
    __shared__ u64 barriers[2 * STAGES + 1];
    return WeightRing<Weight, LINES, READERS, Locate>{dynamic_shared, u32(__cvta_generic_to_shared(barriers)), steps, locate};
}
