// The epilogue of a gated linear layer.
//
// Macros: GATE, the statements of the gate's expression.
#pragma once
#include "scalar.cuh"

inline f32 gated(f32 gate, f32 sum) {
    const f32 input0[] = {gate}, input1[] = {sum};
    constexpr int e = 0;
    f32 result[] = {sum};
    GATE
    return result[e];
}
