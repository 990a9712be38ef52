// A generated expression, for VEC neighbours along the last axis.
//
// Macros: OUT, RANK, VEC; INPUTS, which is INPUT(number, type, packed) for each input; and EXPRESSION,
// statements that set result[e] with the functions below.
//
// Preconditions, checked by the launcher:
// - the last axis is a multiple of VEC, and the rows of each packed input are aligned to it
#pragma once
#include "common.cuh"

struct Counter {
    u32 offset;
    u32 stride[RANK];
};

// The last field of a kernel's parameters.
struct Terms {
    View<const void, RANK> inputs[6];
    u32 constants[16][2];
    Counter counters[4];
    Divisor shape[RANK];  // The last axis counts vectors.
};

inline u32 offset_of(const u32 (&index)[RANK], const u32 (&stride)[RANK]) {
    u32 offset = 0;
    UNROLL for (int axis = 0; axis < RANK; axis++) offset += index[axis] * stride[axis];
    return offset;
}

template <class T, bool PACKED>
void fetch(Scalar<T> (&to)[VEC], const View<const void, RANK>& view, const u32 (&index)[RANK]) {
    const T* from = static_cast<const T*>(view.data) + offset_of(index, view.stride);
    if constexpr (PACKED) {
        const auto pack = load<VEC>(from);
        UNROLL for (int e = 0; e < VEC; e++) to[e] = pack[e];
    } else {
        UNROLL for (int e = 0; e < VEC; e++) to[e] = read(from + e * view.stride[RANK - 1]);
    }
}

inline u32 count(const Counter& counter, const u32 (&index)[RANK], u32 e) {
    return counter.offset + offset_of(index, counter.stride) + e * counter.stride[RANK - 1];
}

template <class T> T constant(const u32 (&words)[2]) {
    return Pack<T, 8 / sizeof(T)>{{words[0], words[1]}}[0];
}

template <class T> T from_bits(u64 bits) { return constant<T>({u32(bits), u32(bits >> 32)}); }

inline u32 bits_of(f32 x) { return __float_as_uint(x); }
inline u32 bits_of(i32 x) { return x; }
inline u32 bits_of(u32 x) { return x; }

template <class T> f32 rounded_to(f32 x) { return Pack<T, 2>{{round_pair<T>(x, x)}}[0]; }

// The hardware's conversions saturate, but turn NaN into 0 only at 32 bits.
template <class To, class From> To cast(From x) {
    if constexpr (!same<From, f32> || same<To, f32>) return To(x);
    else if constexpr (same<To, i32>) return __float2int_rz(x);
    else if constexpr (same<To, u32>) return __float2uint_rz(x);
    else return x != x ? 0 : __float2ll_rz(x);
}

// Integers wrap, and floats round after every op instead of contracting.
template <class T> T add(T a, T b) { return T(u64(a) + u64(b)); }
template <class T> T sub(T a, T b) { return T(u64(a) - u64(b)); }
template <class T> T mul(T a, T b) { return T(u64(a) * u64(b)); }
inline f32 add(f32 a, f32 b) { return __fadd_rn(a, b); }
inline f32 sub(f32 a, f32 b) { return __fsub_rn(a, b); }
inline f32 mul(f32 a, f32 b) { return __fmul_rn(a, b); }

template <class T> T shift_left(T a, T b) { return T(u64(a) << b); }

// NaN wins.
template <class T> T larger(T a, T b) { return a > b || a != a ? a : b; }

// The index of the first element of a vector.
inline void locate(const Terms& p, u32 vector, u32 (&index)[RANK]) {
    UNROLL for (int axis = RANK - 1; axis > 0; axis--) {
        index[axis] = vector % p.shape[axis];
        vector = vector / p.shape[axis];
    }
    index[0] = vector;
    index[RANK - 1] *= VEC;
}

// `out` is where a map's results go, which its expression may read.
inline void evaluate(const Terms& p, const u32 (&index)[RANK], const OUT* out,
                     Scalar<OUT> (&result)[VEC]) {
#define INPUT(number, T, packed) \
    Scalar<T> input##number[VEC]; \
    fetch<T, packed>(input##number, p.inputs[number], index);
    INPUTS

    UNROLL for (int e = 0; e < VEC; e++) {
        EXPRESSION
    }
}
