// resample: out[b, o, n, i] = the sum over t of weights[b, t, n] * x[b, o, ids[b, t, n], i]
// Unless it is WEIGHTED, it takes the greatest of the taps.
//
// Tiling: a thread makes VEC neighbours along `i`.
//
// Macros: T, OUT, VEC, WEIGHTED.
//
// Preconditions, checked by the launcher:
// - the last axes of x and out are aligned to VEC
#include "common.cuh"

struct Params {
    View<const T, 4> x;
    View<const u32, 3> ids;
    View<const f32, 3> weights;
    View<OUT, 4> out;
    Divisor vectors, elements, outer;
    u32 count, taps, length;
};

KERNEL __launch_bounds__(256) resample(PARAMS p) {
    begin_in_order();
    const u32 task = blockIdx.x * blockDim.x + threadIdx.x;
    if (task >= p.count) return;
    const u32 column = task % p.vectors * VEC, row = task / p.vectors;
    const u32 element = row % p.elements, plane = row / p.elements;
    const u32 outer = plane % p.outer, b = plane / p.outer;
    f32 sums[VEC] = {};
    for (u32 tap = 0; tap < p.taps; tap++) {
        const u32 id = *p.ids.at(b, tap, element);
        const auto x = id < p.length ? load<VEC>(p.x.at(b, outer, id, column)) : Pack<T, VEC>{};
        if constexpr (WEIGHTED) {
            const f32 weight = *p.weights.at(b, tap, element);
            UNROLL for (int e = 0; e < VEC; e++) sums[e] = fmaf(x[e], weight, sums[e]);
        } else {
            UNROLL for (int e = 0; e < VEC; e++) sums[e] = tap == 0 ? x[e] : Max::combine(sums[e], x[e]);
        }
    }
    store<VEC>(p.out.at(b, outer, element, column), sums);
}
