// Activations as 16-bit integers, for dot products with the codes of quantised weights.
#pragma once
#include "blocks.cuh"

// Two spans of 16 elements, in a unit of their own.
struct Integers {
    u32 pairs[2][8];
    // The totals keep any NaN.
    f32 totals[2] = {}, unit;

    explicit Integers(const f32 (&h)[2][16]) {
        f32 top = 1e-30f;
        UNROLL for (int i = 0; i < 32; i++) top = fmaxf(top, fabsf(h[i / 16][i % 16]));
        // Adding this leaves an integer in a float's low bits.
        constexpr f32 ROUNDER = 12582912.0f;
        unit = top * (1.0f / 32767.0f);
        const f32 per_unit = 1.0f / unit;
        UNROLL for (int i = 0; i < 16; i++) {
            const f32* const two = h[i / 8] + i % 8 * 2;
            const f32 low = fmaf(two[0], per_unit, ROUNDER), high = fmaf(two[1], per_unit, ROUNDER);
            pairs[i / 8][i % 8] = __byte_perm(__float_as_uint(low), __float_as_uint(high), 0x5410);
            totals[i / 8] += (low - ROUNDER) + (high - ROUNDER);
        }
    }

    // With the pair of spans of a row of weights that starts at `first`.
    template <class Weight> f32 dot(const void* weights, u32 row_start, u32 first) const {
        const auto low = Weight::template span<16>(weights, row_start, first);
        const auto high = Weight::template span<16, Weight::SHARING_DISTANCE>(weights, row_start, first);
        return (low.dot(pairs[0], totals[0]) + high.dot(pairs[1], totals[1])) * unit;
    }
};
