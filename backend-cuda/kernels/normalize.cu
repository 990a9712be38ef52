// normalize: out[r, :] = form(x[r, :]) * weight + bias, for a softmax or a norm
//
// Tiling: blockDim.x threads share a row, and a block takes blockDim.y rows. A thread keeps its
// CHUNKS vectors of the row in registers.
//
// Macros: T, WEIGHT, BIAS, VEC, CHUNKS, FORM.
//
// Preconditions, checked by the launcher:
// - the rows of every operand are aligned to VEC, and blockDim.x * CHUNKS * VEC >= columns
// - the block has the shape that `reduce_row` needs
#include "common.cuh"

struct Params {
    View<const T, 2> x;
    View<const WEIGHT, 1> weight;
    View<const BIAS, 1> bias;
    View<T, 2> out;
    u32 rows, columns;
    f32 eps;
};

enum Form { softmax, log_softmax, layer_norm, rms_norm };
constexpr bool EXPONENTIAL = FORM == softmax || FORM == log_softmax;

KERNEL __launch_bounds__(1024) normalize(PARAMS p) {
    begin_in_order();
    const u32 row = blockIdx.x * blockDim.y + threadIdx.y, end = row < p.rows ? p.columns : 0;
    const auto each = [&](auto visit) {
        UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
            const u32 column = (chunk * blockDim.x + threadIdx.x) * VEC;
            if (column < end) visit(chunk, column);
        }
    };
    Pack<T, VEC> x[CHUNKS];
    each([&](int chunk, u32 column) { x[chunk] = load<VEC>(p.x.at(row, column)); });

    // A mean is taken of the distances from the row's first element, so a large one loses no digits.
    const f32 origin = FORM == layer_norm && end > 0 ? read(p.x.at(row, 0)) : 0.0f;
    const auto at = [&](int chunk, int e) { return FORM == layer_norm ? x[chunk][e] - origin : x[chunk][e]; };
    f32 centre = EXPONENTIAL ? -INFINITE : 0.0f;
    if constexpr (FORM != rms_norm) {
        each([&](int chunk, u32) {
            UNROLL for (int e = 0; e < VEC; e++) {
                centre = EXPONENTIAL ? fmaxf(centre, at(chunk, e)) : centre + at(chunk, e);
            }
        });
        centre = EXPONENTIAL ? reduce_row<Max>(centre) : reduce_row<Sum>(centre) / f32(p.columns);
    }

    const auto exponential = [](f32 shifted) { return fast_exp2(shifted * 1.44269504089f); };
    f32 spread = 0.0f;
    each([&](int chunk, u32) {
        UNROLL for (int e = 0; e < VEC; e++) {
            const f32 shifted = at(chunk, e) - centre;
            spread += EXPONENTIAL ? exponential(shifted) : shifted * shifted;
        }
    });
    spread = reduce_row<Sum>(spread);
    const f32 factor = !EXPONENTIAL      ? inverse_rms(spread, p.columns, p.eps)
                       : FORM == softmax ? 1.0f / spread
                                         : logf(spread);

    each([&](int chunk, u32 column) {
        f32 result[VEC];
        UNROLL for (int e = 0; e < VEC; e++) {
            const f32 shifted = at(chunk, e) - centre;
            result[e] = !EXPONENTIAL      ? shifted * factor
                        : FORM == softmax ? exponential(shifted) * factor
                                          : shifted - factor;
        }
        if (!EXPONENTIAL && p.weight.data) {
            const auto weight = load<VEC>(p.weight.at(column));
            UNROLL for (int e = 0; e < VEC; e++) result[e] *= weight[e];
        }
        if (FORM == layer_norm && p.bias.data) {
            const auto bias = load<VEC>(p.bias.at(column));
            UNROLL for (int e = 0; e < VEC; e++) result[e] += bias[e];
        }
        store<VEC>(p.out.at(row, column), result);
    });
}
