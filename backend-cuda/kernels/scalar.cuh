// The functions that a generated expression calls.
#pragma once
#include "common.cuh"

template <class Number> Number constant(const u32 (&words)[2]) {
    return Pack<Number, 8 / sizeof(Number)>{{words[0], words[1]}}[0];
}

template <class Number> Number from_bits(u64 bits) { return constant<Number>({u32(bits), u32(bits >> 32)}); }

inline u32 bits_of(f32 x) { return __float_as_uint(x); }
inline u32 bits_of(i32 x) { return x; }
inline u32 bits_of(u32 x) { return x; }

template <class Number> f32 rounded_to(f32 x) { return Pack<Number, 2>{{round_pair<Number>(x, x)}}[0]; }

// The hardware's conversions saturate, but turn NaN into 0 only at 32 bits.
template <class To, class From> To cast(From x) {
    if constexpr (!same<From, f32> || same<To, f32>) return To(x);
    else if constexpr (same<To, i32>) return __float2int_rz(x);
    else if constexpr (same<To, u32>) return __float2uint_rz(x);
    else return x != x ? 0 : __float2ll_rz(x);
}

// Integers wrap, and floats round after every op instead of contracting.
template <class Number> Number add(Number a, Number b) { return Number(u64(a) + u64(b)); }
template <class Number> Number sub(Number a, Number b) { return Number(u64(a) - u64(b)); }
template <class Number> Number mul(Number a, Number b) { return Number(u64(a) * u64(b)); }
inline f32 add(f32 a, f32 b) { return __fadd_rn(a, b); }
inline f32 sub(f32 a, f32 b) { return __fsub_rn(a, b); }
inline f32 mul(f32 a, f32 b) { return __fmul_rn(a, b); }

template <class Number> Number shift_left(Number a, Number b) { return Number(u64(a) << b); }

// GELU as the engine spells it out, but with fused multiply-adds and the fast functions. It takes the
// coefficients of the fit of erfc.
template <int N> f32 gelu(f32 x, const f32 (&fit)[N]) {
    const f32 t = fast_reciprocal(fmaf(fabsf(x), 0.35355339f, 1.0f)), u = fmaf(t, 2.0f, -1.0f);
    f32 sum = 0.5f * fit[0];
    UNROLL for (int i = 1; i < N; i++) sum = fmaf(sum, u, 0.5f * fit[i]);
    const f32 tail = t * sum * fast_exp2(x * x * -0.72134752f);
    return x * (x > 0.0f ? 1.0f - tail : tail);
}

// NaN wins.
template <class Number> Number larger(Number a, Number b) { return a > b || a != a ? a : b; }
