// rms_norm: out[r, c] = x[r, c] * weight[c] / sqrt(mean(x[r, :]^2) + eps)
//
// Tiling: blockDim.x threads share a row, and a block takes blockDim.y rows. The second pass over
// a row finds it in the cache.
//
// Macros: T, WEIGHT, VEC.
//
// Preconditions, checked by the launcher:
// - the rows of x, weight and out are aligned to VEC
// - the block has the shape that `reduce_row` needs
#include "common.cuh"

struct Params {
    View<const T, 2> x;
    View<const WEIGHT, 1> weight;
    View<T, 2> out;
    u32 rows, columns;
    f32 eps;
};

KERNEL __launch_bounds__(1024) rms_norm(PARAMS p) {
    begin_in_order();
    const u32 row = blockIdx.x * blockDim.y + threadIdx.y;
    const u32 end = row < p.rows ? p.columns : 0;
    f32 squares = 0.0f;
    _Pragma("unroll 2") for (u32 c = threadIdx.x * VEC; c < end; c += blockDim.x * VEC) {
        const auto x = load<VEC>(p.x.at(row, c));
        UNROLL for (int e = 0; e < VEC; e++) squares += x[e] * x[e];
    }
    const f32 scale = inverse_rms(reduce_row<Sum>(squares), p.columns, p.eps);
    _Pragma("unroll 1") for (u32 c = threadIdx.x * VEC; c < end; c += blockDim.x * VEC) {
        const auto x = load<VEC>(p.x.at(row, c));
        const auto weight = load<VEC>(p.weight.at(c));
        f32 result[VEC];
        UNROLL for (int e = 0; e < VEC; e++) result[e] = x[e] * scale * weight[e];
        store<VEC>(p.out.at(row, c), result);
    }
}
