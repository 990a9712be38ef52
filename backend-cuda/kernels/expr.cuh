// A generated expression, for VEC neighbours along the last axis.
//
// Macros: OUT, RANK, VEC; INPUTS, which is INPUT(number, type, access) for each input; SIDES, which is
// SIDE(number, type) for each side output; and EXPRESSION, statements that set result[e], and
// result1[e] and so on for the side outputs.
//
// Preconditions, checked by the launcher:
// - the last axis is a multiple of VEC, and the rows of each packed input and side output are aligned to it
#pragma once
#include "scalar.cuh"

struct Counter {
    u32 offset;
    u32 stride[RANK];
};

// The last field of a kernel's parameters.
struct Terms {
    View<const void, RANK> inputs[6];
    View<void, RANK> sides[3];
    u32 constants[16][2];
    Counter counters[4];
    Divisor shape[RANK];  // The last axis counts vectors.
};

inline u32 offset_of(const u32 (&index)[RANK], const u32 (&stride)[RANK]) {
    u32 offset = 0;
    UNROLL for (int axis = 0; axis < RANK; axis++) offset += index[axis] * stride[axis];
    return offset;
}

// How the VEC elements of an input lie.
enum Access { strided, packed, repeated };

template <class T, Access ACCESS>
void fetch(Scalar<T> (&to)[VEC], const View<const void, RANK>& view, const u32 (&index)[RANK]) {
    const T* from = static_cast<const T*>(view.data) + offset_of(index, view.stride);
    if constexpr (ACCESS == packed) {
        const auto pack = load<VEC>(from);
        UNROLL for (int e = 0; e < VEC; e++) to[e] = pack[e];
    } else {
        UNROLL for (int e = 0; e < VEC; e++) to[e] = read(from + (ACCESS == repeated ? 0 : e * view.stride[RANK - 1]));
    }
}

inline u32 count(const Counter& counter, const u32 (&index)[RANK], u32 e) {
    return counter.offset + offset_of(index, counter.stride) + e * counter.stride[RANK - 1];
}

// The index of the first element of a vector.
inline void locate(const Terms& p, u32 vector, u32 (&index)[RANK]) {
    UNROLL for (int axis = RANK - 1; axis > 0; axis--) {
        index[axis] = vector % p.shape[axis];
        vector = vector / p.shape[axis];
    }
    index[0] = vector;
    index[RANK - 1] *= VEC;
}

// `out0` is where a map's results go, which its expression may read.
inline void evaluate(const Terms& p, const u32 (&index)[RANK], const OUT* out0,
                     Scalar<OUT> (&result)[VEC]) {
#define INPUT(number, T, ACCESS) \
    Scalar<T> input##number[VEC]; \
    fetch<T, ACCESS>(input##number, p.inputs[number], index);
    INPUTS

#define SIDE(number, T) \
    const auto& side##number = p.sides[number - 1]; \
    T* out##number = static_cast<T*>(side##number.data) + offset_of(index, side##number.stride); \
    Scalar<T> result##number[VEC];
    SIDES
#undef SIDE

    UNROLL for (int e = 0; e < VEC; e++) {
        EXPRESSION
    }

#define SIDE(number, T) store<VEC>(out##number, result##number);
    SIDES
}
