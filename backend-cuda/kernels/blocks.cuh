// Quantised weights. A `Blocks` type spells out the engine's table for one dtype, and `fetch` gives
// N neighbours of a row, whether its elements are quantised or not.
#pragma once
#include "common.cuh"

template <u32 OFFSET_, u32 WIDTH_, u32 BITS_> struct Plane {
    static constexpr u32 OFFSET = OFFSET_, WIDTH = WIDTH_, BITS = BITS_, MASK = (1 << BITS) - 1;

    static u32 byte(u32 index) { return OFFSET + index / (WIDTH * 8 / BITS) * WIDTH + index % WIDTH; }
    static u32 bit(u32 index) { return index / WIDTH % (8 / BITS) * BITS; }
    static u32 number(const u8* block, u32 index) { return block[byte(index)] >> bit(index) & MASK; }
};

// `High` is void where there is one plane.
template <class Low_, class High_, i32 ZERO_> struct Field {
    using Low = Low_;
    using High = High_;
    static constexpr i32 ZERO = ZERO_;
};

// Each kind of factors gives those of a group's scale and shift.
struct NoFactors {
    static float2 of(const u8*, u32) { return {1.0f, 1.0f}; }
};

template <class F> struct Scales {
    static float2 of(const u8* block, u32 group) {
        u32 bits = F::Low::number(block, group);
        if constexpr (!same<typename F::High, void>) bits |= F::High::number(block, group) << F::Low::BITS;
        return {f32(i8(bits) - F::ZERO), 0.0f};
    }
};

template <u32 OFFSET> struct Nibbles {
    static float2 of(const u8* block, u32 group) {
        const u32 both = block[OFFSET + group];
        return {f32(both & 15), -f32(both >> 4)};
    }
};

// Its block is a multiple of 16 bytes, and starts with the scale and the shift.
template <u32 OFFSET> struct Sixes {
    static_assert(OFFSET == 4);
    static float2 of(const u8* block, u32 group) {
        const uint4 head = *reinterpret_cast<const uint4*>(block);
        const u32 pair = __byte_perm(head.y, head.z, 0x40 + 0x11 * (group % 4));
        const u32 halves = head.w >> group % 4 * 8;
        const u32 sixes = group < 4 ? pair : (halves & 0xf) | (halves << 4 & 0xf00) | (pair >> 2 & 0x3030);
        return {f32(sixes & 63), -f32(sixes >> 8 & 63)};
    }
};

// SHIFT is 0 where there is none. LEVELS are four words of bytes, if there are any.
template <u32 LEN, u32 BYTES, class Codes, u32 SCALE, u32 SHIFT, u32 GROUP, class Factors, u32... LEVELS>
struct Blocks {
    // Codes are unsigned, so signed bytes get their top bit flipped.
    static constexpr bool SIGNED = Codes::Low::BITS == 8 || sizeof...(LEVELS) > 0;

    // N elements, from 4 to 16, as a byte each.
    template <int N> struct Span {
        u32 codes[N / 4];
        f32 scale, shift;

        f32 code(int i) const {
            // A byte in the last places of 2^23 is a float with no conversion, which is slow.
            const f32 raised = __uint_as_float(__byte_perm(codes[i / 4], 0x4b000000u, 0x7650 + i % 4));
            return raised - (8388608.0f + (SIGNED ? 128 : Codes::ZERO));
        }

        f32 operator[](int i) const { return SHIFT ? fmaf(scale, code(i), shift) : scale * code(i); }

        // With no shift, one product by the scale serves them all.
        friend void add_products(f32& sum, const f32 (&x)[N], const Span& span) {
            f32 own = SHIFT ? sum : 0.0f;
            UNROLL for (int i = 0; i < N; i++) own += x[i] * (SHIFT ? span[i] : span.code(i));
            sum = SHIFT ? own : fmaf(own, span.scale, sum);
        }
    };

    // N bytes from a place that is a multiple of N after `offset` in a block.
    template <int N, u32 OFFSET> static void load_bytes(const u8* from, u32 (&to)[N / 4]) {
        constexpr u32 SIZES = BYTES | OFFSET | N, ALIGNMENT = SIZES & -SIZES;
        if constexpr (ALIGNMENT >= 4) {
            UNROLL for (int i = 0; i < N; i += ALIGNMENT) {
                const auto part = load<ALIGNMENT>(from + i);
                UNROLL for (int w = 0; w < ALIGNMENT / 4; w++) to[i / 4 + w] = part.word[w];
            }
        } else {
            const u32 skew = u32(u64(from)) & 2;
            const u32* words = reinterpret_cast<const u32*>(from - skew);
            UNROLL for (int w = 0; w < N / 4; w++) {
                // The last word is read again where the next one may lie outside the buffer.
                const u32 next = w + 1 < N / 4 ? words[w + 1] : words[w + skew / 2];
                to[w] = __funnelshift_r(words[w], next, 8 * skew);
            }
        }
    }

    template <class P, int N> static void load_plane(const u8* block, u32 place, u32 (&to)[N / 4]) {
        if constexpr (P::WIDTH == 1) {
            const u32 bits = *reinterpret_cast<const u16*>(block + P::OFFSET + place / 16 * 2) >> place % 16;
            // The product puts each of four bits at the bottom of a byte.
            UNROLL for (int w = 0; w < N / 4; w++) to[w] = (bits >> 4 * w & 15) * 0x204081u & 0x01010101u;
        } else {
            load_bytes<N, P::OFFSET>(block + P::byte(place), to);
            UNROLL for (int w = 0; w < N / 4; w++) to[w] = to[w] >> P::bit(place) & P::MASK * 0x01010101u;
        }
    }

    static u32 look_up(u32 codes) {
        constexpr u32 WORDS[] = {LEVELS...};
        // A permutation takes its four indices as the low digits of a word, and among eight bytes.
        const u32 digits = __byte_perm(codes | codes >> 4, 0, 0x4420);
        const u32 low = __byte_perm(WORDS[0], WORDS[1], digits & 0x7777);
        const u32 high = __byte_perm(WORDS[2], WORDS[3], digits & 0x7777);
        return __byte_perm(low, high, 0x3210 | (digits >> 1 & 0x4444));
    }

    template <int N> static Span<N> span(const void* data, u32 row_start, u32 column) {
        const u8* block = static_cast<const u8*>(data) + (row_start / LEN + column / LEN) * BYTES;
        const u32 place = column % LEN;
        Span<N> span;
        load_plane<typename Codes::Low, N>(block, place, span.codes);
        if constexpr (!same<typename Codes::High, void>) {
            u32 top[N / 4];
            load_plane<typename Codes::High, N>(block, place, top);
            UNROLL for (int w = 0; w < N / 4; w++) span.codes[w] |= top[w] << Codes::Low::BITS;
        }
        UNROLL for (int w = 0; w < N / 4; w++) {
            if constexpr (sizeof...(LEVELS) > 0) span.codes[w] = look_up(span.codes[w]);
            if constexpr (SIGNED) span.codes[w] ^= 0x80808080u;
        }
        const float2 factors = Factors::of(block, place / GROUP);
        if constexpr (SHIFT) {
            static_assert(SHIFT == SCALE + 2 && (BYTES | SCALE) % 4 == 0);
            const auto both = load<2>(reinterpret_cast<const f16*>(block + SCALE));
            span.scale = both[0] * factors.x, span.shift = both[1] * factors.y;
        } else {
            span.scale = read(reinterpret_cast<const f16*>(block + SCALE)) * factors.x;
        }
        return span;
    }
};

template <class T, int N> void add_products(f32& sum, const f32 (&x)[N], const Pack<T, N>& pack) {
    UNROLL for (int i = 0; i < N; i++) sum += x[i] * pack[i];
}

template <class T> constexpr bool is_float = same<T, f32> || same<T, f16> || same<T, bf16>;

// The elements of T from a column that is a multiple of N. They will not be read again soon.
template <class T, int N> auto fetch(const View<const void, 2>& matrix, u32 row, u32 column) {
    if constexpr (is_float<T>) {
        const u32 index = row * matrix.stride[0] + column * matrix.stride[1];
        return load<N, true>(static_cast<const T*>(matrix.data) + index);
    } else {
        return T::template span<N>(matrix.data, row * matrix.stride[0], column);
    }
}
