// Hopper's products, which a group of four warps starts together and waits for later.
#pragma once
#include "common.cuh"

// A slab is rows of 64 elements of 16 bits in shared memory, from a multiple of 1,024 bytes.
constexpr u32 SLAB_WIDTH = 64, SLAB_ROW_BYTES = 128;

// Where a slab holds a piece of 8 elements. The tensor cores expect this permutation.
inline u32 slab_offset(u32 row, u32 piece) { return row * SLAB_ROW_BYTES + (piece ^ row % 8) * 16; }

// Makes this thread's finished writes to shared memory visible to products, after a barrier.
inline void publish_to_products() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Keeps the compiler from moving a use of these sums across this place.
template <int N> void pin(f32 (&sums)[N][32]) {
    UNROLL for (int i = 0; i < N * 32; i++) asm volatile("" : "+f"(sums[i / 32][i % 32])::"memory");
}

template <int N> void begin_products(f32 (&sums)[N][32]) {
    pin(sums);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

template <int N> void finish_products(f32 (&sums)[N][32]) {
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin(sums);
}

// Starts c[64, 64] = a[64, 16] x b[16, 64], plus c if `adds`. Each warp holds 16 rows of a and c as
// `multiply_add` says. b starts at an address in a slab, whose rows are b's if BY_ROWS, and
// otherwise its columns.
template <class Element, bool BY_ROWS> void start_product(f32 (&c)[32], const u32 (&a)[4], u32 b, bool adds) {
    // The address, the bytes from eight rows to the next, and the permutation of 128 bytes.
    const u64 slab = (b & 0x3ffff) / 16 | 1ull << 16 | u64(8 * SLAB_ROW_BYTES / 16) << 32 | 1ull << 62;
#define EIGHT(i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3]), \
                 "+f"(c[i + 4]), "+f"(c[i + 5]), "+f"(c[i + 6]), "+f"(c[i + 7])
#define START(TYPE)                                                                                \
    asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %37, 0;"                                    \
                 "wgmma.mma_async.sync.aligned.m64n64k16.f32." TYPE "." TYPE                       \
                 " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16,"    \
                 " %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31},"    \
                 " {%32, %33, %34, %35}, %36, adds, 1, 1, %38; }"                                  \
                 : EIGHT(0), EIGHT(8), EIGHT(16), EIGHT(24)                                        \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(slab), "r"(u32(adds)),          \
                   "n"(int(BY_ROWS)))
    if constexpr (same<Element, f16>) START("f16");
    else START("bf16");
#undef START
#undef EIGHT
}
