// What the kernels that slide a window over channels-last images share: their parameters and epilogue.
//
// Macros: T, OUT; OUT_ACCESS; OPERANDS, which is OPERAND(number, type, access) for each of the
// epilogue's; SUMS, the name of its last input; and EPILOGUE, statements that set result[e].
#pragma once
#include "scalar.cuh"

// The channels that a thread takes at a time.
constexpr u32 VEC = 8;

// How a window moves along an axis of the input.
struct Slide {
    u32 length, stride, padding, dilation;
    Divisor taps, places;

    i32 start(u32 place) const { return i32(place * stride - padding); }
    bool holds(i32 index) const { return u32(index) < length; }
};

// Images are [batch, rows, columns, channels].
struct Windows {
    View<const T, 4> x;
    View<const T, 2> weight;
    View<const void, 4> operands[5];
    View<OUT, 4> out;
    Slide down, across;
    u32 pixels;
};

struct Pixel {
    u32 image, row, column;
    bool is_inside;

    Pixel() = default;

    // Pixels past the end stand for the last one.
    Pixel(const Windows& p, u32 number) : is_inside(number < p.pixels) {
        number = min(number, p.pixels - 1);
        column = number % p.across.places;
        row = number / p.across.places % p.down.places;
        image = number / p.across.places / p.down.places;
    }
};

// `by_channel` is packed, and the same in every pixel.
enum Access { strided, packed, by_channel };

template <class Element, Access ACCESS> struct Channels {
    Pack<Element, ACCESS == strided ? 1 : VEC> packs[ACCESS == strided ? VEC : 1];

    void fetch(const View<const void, 4>& view, const Pixel& at, u32 channel, u32 end) {
        const Element* from = static_cast<const Element*>(view.data);
        if (ACCESS != by_channel) from += at.image * view.stride[0] + at.row * view.stride[1] + at.column * view.stride[2];
        if constexpr (ACCESS == strided) {
            UNROLL for (u32 e = 0; e < VEC; e++) packs[e] = load<1>(from + min(channel + e, end - 1) * view.stride[3]);
        } else {
            packs[0] = load<VEC>(from + channel);
        }
    }

    f32 operator[](int e) const { return ACCESS == strided ? packs[e][0] : packs[0][e]; }
};

// Stores the results of N pixels, from `channel` up to a vector or to `end`. Every load comes before the
// first store, so they are in flight together, and what the pixels share is computed once.
template <int N> void finish(const Windows& p, const Pixel (&at)[N], u32 channel, u32 end, const f32 (&sums)[N][VEC]) {
#define OPERAND(number, Element, ACCESS) \
    Channels<Element, ACCESS> operand##number[N]; \
    UNROLL for (int i = 0; i < N; i++) operand##number[i].fetch(p.operands[number], at[i], channel, end);
    OPERANDS
#undef OPERAND

    UNROLL for (int i = 0; i < N; i++) {
#define OPERAND(number, Element, ACCESS) const auto& input##number = operand##number[i];
        OPERANDS
#undef OPERAND
        const auto& SUMS = sums[i];
        f32 result[VEC];
        UNROLL for (int e = 0; e < VEC; e++) {
            result[e] = SUMS[e];
            EPILOGUE
        }
        OUT* const out = p.out.at(at[i].image, at[i].row, at[i].column, 0) + channel;
        if (OUT_ACCESS != strided && at[i].is_inside) store<VEC>(out, result);
        UNROLL for (u32 e = 0; e < VEC && OUT_ACCESS == strided; e++) {
            if (at[i].is_inside && channel + e < end) write(out + e, result[e]);
        }
    }
}
