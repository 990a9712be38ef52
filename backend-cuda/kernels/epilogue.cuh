// What a linear layer makes of a sum and of one other value: its gate's sum, or an operand.
//
// Macros: EPILOGUE, the statements of its expression.
#pragma once
#include "scalar.cuh"

inline f32 epilogue(f32 other, f32 sum) {
    const f32 input0[] = {other}, input1[] = {sum};
    constexpr int e = 0;
    f32 result[] = {sum};
    EPILOGUE
    return result[e];
}
