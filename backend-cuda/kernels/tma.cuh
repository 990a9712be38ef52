// Hopper's tensor memory accelerator (TMA), and the barriers that its copies complete on.
#pragma once
#include "common.cuh"

// A matrix as the driver describes it to the TMA, with the size of the box that one copy takes.
struct alignas(64) TensorMap {
    u64 opaque[16];

    void prefetch() const { asm volatile("prefetch.tensormap [%0];" ::"l"(this) : "memory"); }
};

// 8 bytes of shared memory. A phase ends when all have arrived, and the expected bytes have landed.
struct Barrier {
    u32 address;

    // The block must synchronise before it uses the barrier.
    void init(u32 arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1; fence.proxy.async.shared::cta;"
                     ::"r"(address), "r"(arrivals) : "memory");
    }

    void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
    }

    // Arrives once this thread's `copy_async` calls so far have landed.
    void arrive_after_copies() {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
    }

    void arrive_expecting(u32 bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                     ::"r"(address), "r"(bytes) : "memory");
    }

    // Waits until a phase has ended. It must be the current phase, or the one before.
    void wait(u32 phase) {
        asm volatile("{ .reg .pred ended; AGAIN:"
                     "mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;"
                     "@!ended bra AGAIN; }"
                     ::"r"(address), "r"(phase % 2) : "memory");
    }
};

// True in one lane. The compiler makes faster copies after this than after a test of the lane.
inline bool is_elected() {
    u32 elected;
    asm volatile("{ .reg .pred own; elect.sync _|own, 0xffffffff; selp.u32 %0, 1, 0, own; }" : "=r"(elected));
    return elected;
}

// Starts a copy of a box to a slab. What lies outside the matrix becomes zeros, and counts as bytes.
inline void copy_box(u32 slab, const TensorMap& map, u32 row, u32 column, Barrier landed) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3}], [%4];"
                 ::"r"(slab), "l"(&map), "r"(column), "r"(row), "r"(landed.address) : "memory");
}
