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

inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Ends a batch of products, and waits until at most so many batches are unfinished.
template <int UNFINISHED> void end_products() {
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned %0;" ::"n"(UNFINISHED) : "memory");
}

// Waits for the batches that have been ended, but for the latest few.
template <int LATEST = 0, int N> void wait_for_products(f32 (&sums)[N][32]) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(LATEST) : "memory");
    pin(sums);
}

template <int N> void finish_products(f32 (&sums)[N][32]) {
    end_products<0>();
    pin(sums);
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

// A place in a slab as a product takes it. Moving it costs less than making it from an address.
struct SlabPlace {
    u32 word;

    explicit SlabPlace(u32 address) : word((address & 0x3ffff) / 16 | 1u << 16) {}

    friend SlabPlace operator+(SlabPlace place, u32 bytes) { return place.word += bytes / 16, place; }

    // With the bytes from eight rows to the next, and the permutation of 128 bytes.
    u64 descriptor() const { return word | u64(8 * SLAB_ROW_BYTES / 16) << 32 | 1ull << 62; }
};

// The instruction names each register of its sums.
#define SUMS_1 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define SUMS_2 SUMS_1 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
    "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SUMS_3 SUMS_2 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
    "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define SUMS_4 SUMS_3 ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
    "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define EIGHT(c, i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3]), \
                    "+f"(c[i + 4]), "+f"(c[i + 5]), "+f"(c[i + 6]), "+f"(c[i + 7])
#define OF(c) EIGHT(c, 0), EIGHT(c, 8), EIGHT(c, 16), EIGHT(c, 24)
#define PRODUCT(WIDTH, SUMS, FACTORS, ADDS, TRANSPOSES, ...)                                       \
    if constexpr (same<Element, f16>) TYPED("f16", WIDTH, SUMS, FACTORS, ADDS, TRANSPOSES, __VA_ARGS__); \
    else TYPED("bf16", WIDTH, SUMS, FACTORS, ADDS, TRANSPOSES, __VA_ARGS__)
#define TYPED(TYPE, WIDTH, SUMS, FACTORS, ADDS, TRANSPOSES, ...)                                   \
    asm volatile("{ .reg .pred adds; setp.ne.b32 adds, " ADDS ", 0;"                               \
                 "wgmma.mma_async.sync.aligned.m64n" WIDTH "k16.f32." TYPE "." TYPE                \
                 " {" SUMS "}, " FACTORS ", adds, 1, 1, " TRANSPOSES "; }" : __VA_ARGS__)

// Starts c[64, 64] = a[64, 16] x b[16, 64], plus c if `adds`. Each warp holds 16 rows of a and c as
// `multiply_add` says. b starts at an address in a slab, whose rows are b's if BY_ROWS, and
// otherwise its columns.
template <class Element, bool BY_ROWS> void start_product(f32 (&c)[32], const u32 (&a)[4], u32 b, bool adds) {
    PRODUCT("64", SUMS_1, "{%32, %33, %34, %35}, %36", "%37", "%38", OF(c)
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(SlabPlace(b).descriptor()), "r"(u32(adds)),
              "n"(int(BY_ROWS)));
}

// The same for c[64, 128]. If BY_ROWS, its right half is in another slab, so many bytes further on.
template <class Element, bool BY_ROWS>
void start_product(f32 (&c)[2][32], const u32 (&a)[4], u32 b, u32 apart, bool adds) {
    const u64 descriptor = SlabPlace(b).descriptor() + (BY_ROWS ? (apart / 16 - 1) << 16 : 0);
    PRODUCT("128", SUMS_2, "{%64, %65, %66, %67}, %68", "%69", "%70", OF(c[0]), OF(c[1])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor), "r"(u32(adds)), "n"(int(BY_ROWS)));
}

// The same for c[64, 64 N], with the rows of a and the columns of b in slabs.
template <class Element, int N> void start_wide_product(f32 (&c)[N][32], SlabPlace a, SlabPlace b, bool adds) {
#define SLABS "l"(a.descriptor()), "l"(b.descriptor()), "r"(u32(adds))
    if constexpr (N == 1) {
        PRODUCT("64", SUMS_1, "%32, %33", "%34", "0, 0", OF(c[0]) : SLABS);
    } else if constexpr (N == 2) {
        PRODUCT("128", SUMS_2, "%64, %65", "%66", "0, 0", OF(c[0]), OF(c[1]) : SLABS);
    } else if constexpr (N == 3) {
        PRODUCT("192", SUMS_3, "%96, %97", "%98", "0, 0", OF(c[0]), OF(c[1]), OF(c[2]) : SLABS);
    } else {
        PRODUCT("256", SUMS_4, "%128, %129", "%130", "0, 0", OF(c[0]), OF(c[1]), OF(c[2]), OF(c[3]) : SLABS);
    }
#undef SLABS
}

#undef EIGHT
#undef OF
#undef PRODUCT
#undef TYPED
