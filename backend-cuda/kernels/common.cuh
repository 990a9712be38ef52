// What all kernels share: views, vector loads and stores, and reductions.
//
// A kernel takes one `Params`, which the launcher fills field by field, and is specialised by the
// macros that its header lists. No pointer is `__restrict__`: that would let the compiler move a
// load above `wait_for_earlier_kernels`.
#pragma once
#include "ptx.cuh"

#define KERNEL extern "C" __global__ void
#define PARAMS const __grid_constant__ Params
#define UNROLL _Pragma("unroll")
#define INFINITE __uint_as_float(0x7f800000u)

constexpr u32 WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;

// The type that elements of T are computed in.
template <class T> struct ScalarOf { using Type = T; };
template <> struct ScalarOf<f16> { using Type = f32; };
template <> struct ScalarOf<bf16> { using Type = f32; };
template <> struct ScalarOf<i16> { using Type = i32; };
template <> struct ScalarOf<u16> { using Type = u32; };
template <> struct ScalarOf<i8> { using Type = i32; };
template <> struct ScalarOf<u8> { using Type = u32; };
template <> struct ScalarOf<bool> { using Type = u32; };
template <class T> using Scalar = typename ScalarOf<T>::Type;

// A strided tensor. `data` is null if an optional operand is absent.
template <class T, int RANK> struct View {
    T* data;
    u32 stride[RANK];

    template <class... Index> T* at(Index... index) const {
        static_assert(sizeof...(Index) == RANK, "one index for each axis");
        u32 offset = 0, axis = 0;
        ((offset += u32(index) * stride[axis++]), ...);
        return data + offset;
    }
};

// A length, with what it takes to divide a number below 2^31 by it in three instructions.
struct Divisor {
    u32 value, multiplier, shift;

    friend u32 operator/(u32 n, const Divisor& d) {
        return (__umulhi(n, d.multiplier) + n) >> d.shift;
    }
    friend u32 operator%(u32 n, const Divisor& d) { return n - n / d * d.value; }
};

// The start of a kernel that has nothing to fetch ahead.
inline void begin_in_order() {
    let_next_kernel_start();
    wait_for_earlier_kernels();
}

// N neighbouring elements in registers, still in their stored type. `{}` holds zeros.
template <class T, int N> struct Pack {
    static constexpr int BYTES = sizeof(T) * N;
    u32 word[(BYTES + 3) / 4];

    Scalar<T> operator[](int i) const {
        if constexpr (same<T, f32>) return __uint_as_float(word[i]);
        else if constexpr (same<T, f16>) return widen(f16{u16(word[i / 2] >> i % 2 * 16)});
        else if constexpr (same<T, bf16>)
            return __uint_as_float(i % 2 ? word[i / 2] & 0xffff0000u : word[i / 2] << 16);
        else if constexpr (same<T, i64>) return i64(u64(word[2 * i + 1]) << 32 | word[2 * i]);
        else if constexpr (sizeof(T) == 2) return T(word[i / 2] >> i % 2 * 16);
        else if constexpr (same<T, i8>) return i8(word[i / 4] >> i % 4 * 8);
        else if constexpr (sizeof(T) == 1) return u8(word[i / 4] >> i % 4 * 8);
        else return T(word[i]);
    }
};

// Loads N elements from an address that is a multiple of their size. STREAMING marks what is read
// only once.
template <int N, bool STREAMING = false, class T> Pack<T, N> load(const T* from) {
    Pack<T, N> pack;
    if constexpr (pack.BYTES == 1) {
        pack.word[0] = *reinterpret_cast<const u8*>(from);
    } else if constexpr (pack.BYTES == 2) {
        pack.word[0] = *reinterpret_cast<const u16*>(from);
    } else if constexpr (pack.BYTES == 4) {
        pack.word[0] = *reinterpret_cast<const u32*>(from);
    } else if constexpr (pack.BYTES == 8) {
        const uint2 words = *reinterpret_cast<const uint2*>(from);
        pack.word[0] = words.x, pack.word[1] = words.y;
    } else {
        UNROLL for (int i = 0; i < pack.BYTES / 16; i++) {
            const uint4* source = reinterpret_cast<const uint4*>(from) + i;
            const uint4 words = STREAMING ? load_streaming(source) : *source;
            u32* word = pack.word + 4 * i;
            word[0] = words.x, word[1] = words.y, word[2] = words.z, word[3] = words.w;
        }
    }
    return pack;
}

// Rounds and stores N elements at an address that is a multiple of their size.
template <int N, class T> void store(T* to, const Scalar<T>* values) {
    Pack<T, N> pack;
    UNROLL for (int i = 0; i < (pack.BYTES + 3) / 4; i++) {
        if constexpr (same<T, f32>) pack.word[i] = __float_as_uint(values[i]);
        else if constexpr (same<T, i64>) pack.word[i] = u32(u64(values[i / 2]) >> i % 2 * 32);
        else if constexpr (sizeof(T) == 4) pack.word[i] = u32(values[i]);
        else if constexpr (same<T, i16> || same<T, u16>)
            pack.word[i] = u16(values[2 * i]) | u32(values[N > 1 ? 2 * i + 1 : 0]) << 16;
        else if constexpr (sizeof(T) == 2)
            pack.word[i] = round_pair<T>(values[2 * i], values[N > 1 ? 2 * i + 1 : 0]);
        else {
            pack.word[i] = 0;
            UNROLL for (int e = 4 * i; e < 4 * i + 4 && e < N; e++) {
                pack.word[i] |= u32(u8(values[e])) << e % 4 * 8;
            }
        }
    }
    if constexpr (pack.BYTES == 1) {
        *reinterpret_cast<u8*>(to) = u8(pack.word[0]);
    } else if constexpr (pack.BYTES == 2) {
        *reinterpret_cast<u16*>(to) = u16(pack.word[0]);
    } else if constexpr (pack.BYTES == 4) {
        *reinterpret_cast<u32*>(to) = pack.word[0];
    } else if constexpr (pack.BYTES == 8) {
        *reinterpret_cast<uint2*>(to) = uint2{pack.word[0], pack.word[1]};
    } else {
        UNROLL for (int i = 0; i < pack.BYTES / 16; i++) {
            const u32* word = pack.word + 4 * i;
            reinterpret_cast<uint4*>(to)[i] = uint4{word[0], word[1], word[2], word[3]};
        }
    }
}

template <class T> Scalar<T> read(const T* from) { return load<1>(from)[0]; }
template <class T> void write(T* to, Scalar<T> value) { store<1>(to, &value); }

// The factor that normalises `count` numbers with this sum of squares.
inline f32 inverse_rms(f32 squares, u32 count, f32 eps) {
    return rsqrtf(__fdividef(squares, f32(count)) + eps);
}

inline f32 sigmoid(f32 x) { return __fdividef(1.0f, 1.0f + expf(-x)); }

// Within 1e-6 for angles up to 2^28, without the branches and local memory of sincosf. The angle is
// divided by pi as a sum of two floats, so that taking off the whole turns loses nothing.
inline void sine_and_cosine(f32 angle, f32& sine, f32& cosine) {
    constexpr f32 INVERSE_PI = 0.318309873342514038f, INVERSE_PI_REST = 1.28412766e-8f;
    const f32 high = __fmul_rn(angle, INVERSE_PI);
    const f32 low = fmaf(angle, INVERSE_PI_REST, fmaf(angle, INVERSE_PI, -high));
    sincospif(fmaf(rintf(0.5f * high), -2.0f, high) + low, &sine, &cosine);
}

struct Sum {
    static f32 identity() { return 0.0f; }
    static f32 combine(f32 a, f32 b) { return a + b; }
};

// NaN wins.
struct Max {
    static f32 identity() { return -INFINITE; }
    static f32 combine(f32 a, f32 b) { return a > b || a != a ? a : b; }
};

// Combines each aligned group of `lanes` lanes, a power of two. The whole warp must call it.
template <class Op, class T> T reduce_lanes(T value, u32 lanes = WARP) {
    UNROLL for (u32 distance = WARP / 2; distance > 0; distance /= 2) {
        if (distance >= lanes) continue;
        value = Op::combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

// Sums N values over the warp, and gives lane l the sum of values[l / (32 / N)]. Each round gives
// half of the values away, so it takes about N shuffles instead of 5 N.
template <int N, u32 DISTANCE = WARP / 2> f32 sum_each(const f32 (&values)[N]) {
    if constexpr (N == 1) {
        return reduce_lanes<Sum>(values[0], 2 * DISTANCE);
    } else {
        const bool upper = threadIdx.x & DISTANCE;
        f32 kept[N / 2];
        UNROLL for (int i = 0; i < N / 2; i++) {
            const f32 low = values[i], high = values[i + N / 2];
            const f32 received = __shfl_xor_sync(ALL_LANES, upper ? low : high, DISTANCE);
            kept[i] = (upper ? high : low) + received;
        }
        return sum_each<N / 2, DISTANCE / 2>(kept);
    }
}

// Combines the threads that share a threadIdx.y, and gives each the result. blockDim.x is a power
// of two, and above a warp only if blockDim.y is 1. The whole block must call it.
template <class Op, class T> T reduce_row(T value) {
    value = reduce_lanes<Op>(value, blockDim.x);
    if (blockDim.x <= WARP) return value;
    __shared__ T of_warp[WARP];
    const u32 lane = threadIdx.x % WARP;
    if (lane == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = lane < blockDim.x / WARP ? of_warp[lane] : Op::identity();
    __syncthreads();
    return reduce_lanes<Op>(value);
}
