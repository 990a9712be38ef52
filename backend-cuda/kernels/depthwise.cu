// depthwise: a convolution that mixes no channels, or a pool, over channels-last images
//
// Tiling: a thread takes a vector of channels in RUN neighbouring pixels of one row. A narrow window
// is unrolled, so that those pixels share their loads.
//
// Macros: those of windows.cuh; KIND; RUN; and TAPS, STRIDE and DILATION, across the width.
//
// Preconditions, checked by the launcher:
// - the weight is bound as [taps, channels], with rows that are aligned to a vector
#include "windows.cuh"

struct Params {
    Windows windows;
    Divisor vectors, runs;
    u32 count;
};

enum Kind { weighted, mean, greatest };
constexpr int UNROLLED = TAPS <= 8 ? TAPS : 1;

KERNEL __launch_bounds__(256) depthwise(PARAMS all) {
    begin_in_order();
    const Windows& p = all.windows;
    const u32 task = blockIdx.x * blockDim.x + threadIdx.x;
    if (task >= all.count) return;
    const u32 channel = task % all.vectors * VEC, run = task / all.vectors;
    const u32 column = run % all.runs * RUN, row = run / all.runs % p.down.places, image = run / all.runs / p.down.places;
    const i32 top = p.down.start(row), left = p.across.start(column);

    f32 sums[RUN][VEC];
    UNROLL for (int i = 0; i < RUN * VEC; i++) sums[i / VEC][i % VEC] = KIND == greatest ? -INFINITE : 0.0f;
    for (u32 down = 0; down < p.down.taps.value; down++) {
        const i32 y = top + down * p.down.dilation;
        if (KIND != weighted && !p.down.holds(y)) continue;
#pragma unroll UNROLLED
        for (u32 across = 0; across < TAPS; across++) {
            Pack<T, VEC> weight = {};
            if (KIND == weighted) weight = load<VEC>(p.weight.at(down * TAPS + across, 0) + channel);
            UNROLL for (u32 i = 0; i < RUN; i++) {
                const i32 x = left + (i * STRIDE + across * DILATION);
                const bool is_inside = p.down.holds(y) && p.across.holds(x);
                Pack<T, VEC> pixel = {};
                if (is_inside) pixel = load<VEC>(p.x.at(image, y, x, 0) + channel);
                UNROLL for (int e = 0; e < VEC; e++) {
                    if (KIND == weighted) sums[i][e] += pixel[e] * weight[e];
                    else if (KIND == mean) sums[i][e] += pixel[e];
                    else if (is_inside) sums[i][e] = Max::combine(sums[i][e], pixel[e]);
                }
            }
        }
    }

    Pixel at[RUN];
    UNROLL for (u32 i = 0; i < RUN; i++) {
        const u32 columns = p.across.places.value;
        at[i].image = image, at[i].row = row, at[i].column = min(column + i, columns - 1);
        at[i].is_inside = column + i < columns;
        UNROLL for (int e = 0; e < VEC && KIND == mean; e++) sums[i][e] /= f32(p.down.taps.value * TAPS);
    }
    finish(p, at, channel, channel + VEC, sums);
}
