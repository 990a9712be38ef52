// The functions that a generated expression calls.
#pragma once
#include "common.cuh"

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
