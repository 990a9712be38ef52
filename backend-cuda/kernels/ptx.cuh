// The instructions that C++ cannot spell. Kernels include no toolkit header, as users need none.
#pragma once

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using u32 = unsigned;
using i32 = int;
using u64 = unsigned long long;
using i64 = long long;
using f32 = float;
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

// Lets the next kernel start while this one runs.
inline void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Waits for the kernels before this one. Until then a kernel may write nothing, and may read only
// what no step of its plan writes, unless the schedule has found that it shares nothing with those that
// may still run. Every kernel calls it, which is what orders the whole chain.
inline void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    // No grid has a third axis. The branch keeps the assembler from hoisting the wait above the
    // arithmetic that was meant to overlap with it.
    if (gridDim.z == 1) asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Makes the compiler finish a value here, and start nothing that uses it any sooner.
inline void compute_now(u32& value) { asm volatile("" : "+r"(value)); }
template <class T> void compute_now(T*& pointer) {
    asm volatile("" : "+l"(pointer));
    __builtin_assume(__isGlobal(pointer));
}

// Loads 16 bytes that will not be needed again soon, so that they leave the caches first.
inline uint4 load_streaming(const uint4* from) {
    uint4 value;
    asm volatile("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
                 : "l"(from)
                 : "memory");
    return value;
}

// Starts to bring bytes into the L2 cache, where one instruction can.
inline void prefetch_run(const u8* at, u32 bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(u64(at) & ~15ull), "r"(bytes & ~15u));
#endif
}

// Adds the products of two pairs of signed 16-bit integers with four unsigned bytes.
inline i32 add_dot(i32 sum, u32 low, u32 high, u32 bytes) {
    asm("dp2a.lo.s32.u32 %0, %1, %3, %0; dp2a.hi.s32.u32 %0, %2, %3, %0;" : "+r"(sum) : "r"(low), "r"(high), "r"(bytes));
    return sum;
}

// 2^x within two units in the last place; results below the normal range are 0.
inline f32 fast_exp2(f32 x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Within a unit in the last place, with the same rule for small results.
inline f32 fast_reciprocal(f32 x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

inline f32 widen(f16 x) {
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
}

// Rounds two numbers to nearest, ties to even, into the halves of a word.
template <class T> u32 round_pair(f32 low, f32 high);

template <> inline u32 round_pair<f16>(f32 low, f32 high) {
    u32 pair;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
#else
    asm("{ .reg .b16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b}; }"
        : "=r"(pair)
        : "f"(low), "f"(high));
#endif
    return pair;
}

template <> inline u32 round_pair<bf16>(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 800
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    return pair;
#else
    const auto round = [](f32 x) {
        const u32 bits = __float_as_uint(x);
        return x != x ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
    };
    return round(low) | round(high) << 16;
#endif
}

#if __CUDA_ARCH__ >= 750

inline u32 shared_address(const void* pointer) {
    return u32(__cvta_generic_to_shared(pointer));
}

// Starts a copy of 16 bytes to shared memory. Unless `present`, it reads nothing and writes zeros.
// Before sm_80 the copy is an ordinary one, and the two functions below have nothing to do.
inline void copy_async(u32 to, const void* from, bool present) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(to), "l"(from), "r"(present ? 16 : 0)
                 : "memory");
#else
    *static_cast<uint4*>(__cvta_shared_to_generic(to)) =
        present ? *static_cast<const uint4*>(from) : uint4{};
#endif
}

// Ends a group of this thread's copies, which may be empty.
inline void end_copy_group() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of this thread's groups of copies but the latest few.
template <int LATEST = 1> void wait_for_older_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(LATEST) : "memory");
#endif
}

// Loads four 8 x 8 matrices of 16-bit elements. Lane l gives the address of row l % 8 of matrix
// l / 8, and gets of each matrix the elements 2 (l % 4) and the next of row (or column) l / 4.
template <bool TRANSPOSED> void load_matrices(u32 (&to)[4], const void* row) {
    if constexpr (TRANSPOSED) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(shared_address(row))
                     : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(shared_address(row))
                     : "memory");
    }
}

// c[16, 8] += a[16, 16] x b[16, 8] on tensor cores. With g = lane / 4 and t = 2 (lane % 4), a lane
// holds pairs that start at: a[g, t], a[g + 8, t], a[g, t + 8], a[g + 8, t + 8];
// b[t, g], b[t + 8, g]; and c[g, t], c[g + 8, t].
template <class T> void multiply_add(f32 (&c)[4], const u32 (&a)[4], u32 b0, u32 b1);

#if __CUDA_ARCH__ >= 800
#define MULTIPLY_ADD(T)                                                                        \
    template <> inline void multiply_add<T>(f32 (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {  \
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." #T "." #T ".f32 "                \
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"         \
                     : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                          \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));          \
    }
MULTIPLY_ADD(f16)
MULTIPLY_ADD(bf16)
#undef MULTIPLY_ADD
#else
// sm_75 takes f16 alone, and half of the depth at a time.
template <> inline void multiply_add<f16>(f32 (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};"
                 "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
#endif

#endif
