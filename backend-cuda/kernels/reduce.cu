// reduce: out[r, s] = the sum or the maximum of span s of x[r, :]
//
// Tiling: blockDim.x threads share a span, and a block takes blockDim.y rows. The launcher cuts
// long rows into several spans, along gridDim.y, and then reduces the results.
//
// Macros: T, OP (Sum or Max), VEC.
//
// Preconditions, checked by the launcher:
// - the rows of x are aligned to VEC, and `span` is a multiple of it
// - the block has the shape that `reduce_row` needs
#include "common.cuh"

struct Params {
    View<const T, 2> x;
    View<f32, 2> out;
    u32 rows, columns, span;
};

KERNEL __launch_bounds__(1024) reduce(PARAMS p) {
    begin_in_order();
    const u32 row = blockIdx.x * blockDim.y + threadIdx.y;
    const u32 begin = blockIdx.y * p.span;
    const u32 end = row < p.rows ? min(begin + p.span, p.columns) : 0;
    f32 value = OP::identity();
    _Pragma("unroll 4") for (u32 c = begin + threadIdx.x * VEC; c < end; c += blockDim.x * VEC) {
        const auto x = load<VEC>(p.x.at(row, c));
        f32 part = x[0];
        UNROLL for (int e = 1; e < VEC; e++) part = OP::combine(part, x[e]);
        value = OP::combine(value, part);
    }
    value = reduce_row<OP>(value);
    if (threadIdx.x == 0 && row < p.rows) *p.out.at(row, blockIdx.y) = value;
}
