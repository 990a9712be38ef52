// map: out[index] = formula(inputs[index], counters(index), constants)
//
// Tiling: each thread computes VEC neighbours along the last axis.
//
// Macros: OUT, RANK, VEC; INPUTS, which is INPUT(number, type, packed) for each input; and FORMULA,
// statements that set result[e] with the functions below.
//
// Preconditions, checked by the launcher:
// - the rows of `out`, and of each packed input, are aligned to VEC
#include "common.cuh"

struct Counter {
    u32 offset;
    u32 stride[RANK];
};

struct Params {
    View<OUT, RANK> out;
    View<const void, RANK> inputs[4];
    u32 constants[16][2];
    Counter counters[2];
    Divisor shape[RANK];  // The last axis counts vectors.
    u32 vectors;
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

inline f32 sine(f32 x) {
    f32 sine, cosine;
    sine_and_cosine(x, sine, cosine);
    return sine;
}

inline f32 cosine(f32 x) {
    f32 sine, cosine;
    sine_and_cosine(x, sine, cosine);
    return cosine;
}

KERNEL __launch_bounds__(256) map(PARAMS p) {
    begin_in_order();
    u32 rest = blockIdx.x * blockDim.x + threadIdx.x;
    if (rest >= p.vectors) return;
    u32 index[RANK];
    UNROLL for (int axis = RANK - 1; axis > 0; axis--) {
        index[axis] = rest % p.shape[axis];
        rest = rest / p.shape[axis];
    }
    index[0] = rest;
    index[RANK - 1] *= VEC;

#define INPUT(number, T, packed) \
    Scalar<T> input##number[VEC]; \
    fetch<T, packed>(input##number, p.inputs[number], index);
    INPUTS

    OUT* out = p.out.data + offset_of(index, p.out.stride);
    Scalar<OUT> result[VEC];
    UNROLL for (int e = 0; e < VEC; e++) {
        FORMULA
    }
    store<VEC>(out, result);
}
