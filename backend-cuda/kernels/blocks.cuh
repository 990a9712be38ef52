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
        // The factors of two neighbouring groups come at once, as a pair of spans has both.
        const u32 two = group / 2, bytes = __byte_perm(head.y, head.z, 0x5410 + 0x2222 * (two % 2));
        const u32 halves = __byte_perm(head.w, head.w >> 4, 0x5410 + 0x2222 * (two % 2));
        const u32 sixes = two < 2 ? bytes & 0x3f3f3f3f : (halves & 0x0f0f0f0f) | (bytes >> 2 & 0x30303030);
        return {f32(__byte_perm(sixes, 0, 0x4440 + group % 2)), -f32(__byte_perm(sixes, 0, 0x4442 + group % 2))};
    }
};

// Each type of scale reads one.
struct F16 {
    static f32 at(const u8* from) { return read(reinterpret_cast<const f16*>(from)); }
};

struct Exponent {
    static f32 at(const u8* from) { return __uint_as_float(*from < 2 ? 0x200000u << *from : (*from - 1u) << 23); }
};

// SHIFT is 0 where there is none. LEVELS are four words of bytes, if there are any.
template <u32 LEN, u32 BYTES, class Codes, class Scale, u32 SCALE, u32 SHIFT, u32 GROUP, class Factors, u32... LEVELS>
struct Blocks {
    // Codes are unsigned, so signed bytes get their top bit flipped.
    static constexpr bool SIGNED = Codes::Low::BITS == 8 || sizeof...(LEVELS) > 0;

    // From an element to the next whose code is in the same byte, or else to the next span.
    static constexpr u32 SHARING_DISTANCE = Codes::Low::BITS < 8 ? Codes::Low::WIDTH : 16;

    // The first element of each pair of spans of 16 that are so far apart.
    static u32 first_of_pair(u32 pair) {
        return pair / (SHARING_DISTANCE / 16) * 2 * SHARING_DISTANCE | pair % (SHARING_DISTANCE / 16) * 16;
    }

    static constexpr u32 BLOCK_BYTES = BYTES, GROUP_LEN = GROUP;
    static constexpr bool HAS_SHIFT = SHIFT;

    static u32 bytes(u32 elements) { return elements / LEN * BYTES; }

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

        // Two elements in 16 bits. A code in the mantissa of a power of two costs one multiply-add.
        template <class Half> u32 rounded_pair(int pair) const {
            constexpr f32 ORIGIN = SIGNED ? 32768.0f + 128 : 128.0f + Codes::ZERO;
            const f32 rest = fmaf(-ORIGIN, scale, SHIFT ? shift : 0.0f);
            const auto element = [&](int i) {
                const u32 raised = SIGNED ? __byte_perm(codes[i / 4], 0x47000000u, 0x7604 + i % 4 * 0x10)
                                          : __byte_perm(codes[i / 4], 0x43000000u, 0x7054 + i % 4 * 0x100);
                return fmaf(__uint_as_float(raised), scale, rest);
            };
            return round_pair<Half>(element(2 * pair), element(2 * pair + 1));
        }

        // Two codes in 16 bits, which hold them exactly.
        template <class Half> u32 code_pair(int pair) const {
            constexpr u32 ZERO = SIGNED ? 128 : Codes::ZERO;
            if constexpr (same<Half, bf16> && SIGNED) return round_pair<Half>(code(2 * pair), code(2 * pair + 1));
            // They go in the last places of the power of two whose unit is 1, and `ORIGIN` is what stands for 0.
            constexpr u32 RAISED = same<Half, f16> ? 0x6400 : 0x4300, ORIGIN = (RAISED + ZERO) * 0x10001;
            u32 both = __byte_perm(codes[pair / 2], RAISED, 0x5150 + pair % 2 * 0x202);
            if constexpr (same<Half, f16>) asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(both) : "r"(ORIGIN));
            else asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(both) : "r"(0x3f803f80u), "r"(ORIGIN ^ 0x80008000u));
            return both;
        }

        // The sum of the elements times pairs of 16-bit integers, which add up to `total`.
        f32 dot(const u32 (&pairs)[N / 2], f32 total) const {
            i32 sum = 0;
            UNROLL for (int w = 0; w < N / 4; w++) sum = add_dot(sum, pairs[2 * w], pairs[2 * w + 1], codes[w]);
            constexpr f32 ZERO = SIGNED ? 128 : Codes::ZERO;
            const f32 scaled = scale * (ZERO || !SHIFT ? fmaf(-ZERO, total, f32(sum)) : f32(sum));
            return SHIFT ? fmaf(shift, total, scaled) : scaled;
        }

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
        } else if constexpr (ALIGNMENT == 2 && N == 4) {
            to[0] = __byte_perm(load<2>(from).word[0], load<2>(from + 2).word[0], 0x5410);
        } else {
            const u32 skew = u32(u64(from)) & (4 - ALIGNMENT);
            const u32* words = reinterpret_cast<const u32*>(from - skew);
            UNROLL for (int w = 0; w < N / 4; w++) {
                // The last word is read again where the next one may lie outside the buffer.
                const u32 next = w + 1 < N / 4 ? words[w + 1] : words[w + (skew + 3) / 4];
                to[w] = __funnelshift_r(words[w], next, 8 * skew);
            }
        }
    }

    template <class P, int N, u32 FURTHER> static void load_plane(const u8* block, u32 near, u32 (&to)[N / 4]) {
        const u32 place = near | FURTHER;
        if constexpr (P::WIDTH == 1) {
            const u32 bits = *reinterpret_cast<const u16*>(block + P::OFFSET + place / 16 * 2) >> place % 16;
            // The product puts each of four bits at the bottom of a byte.
            UNROLL for (int w = 0; w < N / 4; w++) to[w] = (bits >> 4 * w & 15) * 0x204081u & 0x01010101u;
        } else {
            constexpr bool SHARES = FURTHER % P::WIDTH == 0 && 2 * FURTHER <= P::WIDTH * 8 / P::BITS;
            load_bytes<N, P::OFFSET>(block + P::byte(SHARES ? near : place), to);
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

    // It may start SHARING_DISTANCE further on, from a column that lacks that bit. The compiler then sees
    // which loads the two spans have in common.
    template <int N, u32 FURTHER = 0> static Span<N> span(const void* data, u32 row_start, u32 column) {
        const u8* block = static_cast<const u8*>(data) + (row_start / LEN + column / LEN) * BYTES;
        const u32 place = column % LEN;
        Span<N> span;
        load_plane<typename Codes::Low, N, FURTHER>(block, place, span.codes);
        if constexpr (!same<typename Codes::High, void>) {
            u32 top[N / 4];
            load_plane<typename Codes::High, N, FURTHER>(block, place, top);
            UNROLL for (int w = 0; w < N / 4; w++) span.codes[w] |= top[w] << Codes::Low::BITS;
        }
        UNROLL for (int w = 0; w < N / 4; w++) {
            if constexpr (sizeof...(LEVELS) > 0) span.codes[w] = look_up(span.codes[w]);
            if constexpr (SIGNED) span.codes[w] ^= 0x80808080u;
        }
        const float2 factors = Factors::of(block, (place | FURTHER) / GROUP);
        if constexpr (SHIFT) {
            static_assert(SHIFT == SCALE + 2 && (BYTES | SCALE) % 4 == 0);
            const auto both = load<2>(reinterpret_cast<const f16*>(block + SCALE));
            span.scale = both[0] * factors.x, span.shift = both[1] * factors.y;
        } else {
            span.scale = Scale::at(block + SCALE) * factors.x;
        }
        return span;
    }
};

// Numbers that lie in at most two bytes. All its lengths count bits.
template <u32 OFFSET, u32 BITS_, u32 STEP, u32 PERIOD> struct Run {
    static constexpr u32 BITS = BITS_;

    static u32 number(const u8* block, u32 index) {
        const u32 bit = OFFSET + index / 4 * PERIOD + index % 4 * STEP;
        u32 pair = block[bit / 8];
        if constexpr (8 % BITS != 0) pair |= block[(bit + BITS - 1) / 8] << 8;
        return pair >> bit % 8 & (1 << BITS) - 1;
    }
};

template <class R, u32 DIVISOR> struct Odd {
    static float2 of(const u8* block, u32 group) { return {f32(1 + 2 * R::number(block, group)) * (1.0f / DIVISOR), 0.0f}; }
};

// Codes of 4 bits: three from a point of a grid, under a sign. `High` may be void.
template <u32 DIMENSION, class Low, class High, class Signs, u32... POINTS> struct Grid {
    // The four from a place, as a byte each.
    static u32 codes(const u8* block, u32 place) {
        static const u32 points[] = {POINTS...};
        u32 index = Low::number(block, place / DIMENSION), signs = Signs::number(block, place / 8);
        if constexpr (!same<High, void>) index |= High::number(block, place / DIMENSION) << Low::BITS;
        if constexpr (Signs::BITS == 7) signs |= (__popc(signs) & 1) << 7;
        // The product puts each of four bits in the top bit of a code.
        return (points[index] >> place % DIMENSION & 0x07070707u) | ((signs >> place % 8 & 15) * 0x1020408u & 0x08080808u);
    }
};

// To a kernel, these are blocks of signed bytes.
template <u32 LEN> using Bytes = Field<Plane<0, LEN, 8>, void, 0>;

template <u32 LEN, u32 BYTES, class Codes, u32 GROUP, class Factors, u32... LEVELS>
struct GridBlocks : Blocks<LEN, BYTES, Bytes<LEN>, F16, 0, 0, GROUP, Factors, LEVELS...> {
    template <int N, u32 FURTHER = 0> static auto span(const void* data, u32 row_start, u32 column) {
        const u8* block = static_cast<const u8*>(data) + (row_start / LEN + column / LEN) * BYTES;
        const u32 place = column % LEN | FURTHER;
        typename GridBlocks::template Span<N> span;
        UNROLL for (int w = 0; w < N / 4; w++) span.codes[w] = GridBlocks::look_up(Codes::codes(block, place + 4 * w)) ^ 0x80808080u;
        span.scale = F16::at(block) * Factors::of(block, place / GROUP).x;
        return span;
    }
};

// An f32 scale, then floats with 4 bits of exponent and 3 of fraction.
template <u32 LEN> struct FloatBlocks : Blocks<LEN, LEN + 4, Bytes<LEN>, void, 0, 0, LEN, NoFactors> {
    template <int N> struct Span {
        u32 codes[N / 4];
        f32 scale;

        // Its bits are those of an f16 that is 256 times smaller, but for the NaN.
        f32 code(int i) const {
            const u32 byte = codes[i / 4] >> i % 4 * 8, digits = byte & 0x7f;
            return 256.0f * widen(f16{u16((byte & 0x80) << 8 | digits << 7 | (digits + 1 & 0x80) << 7)});
        }

        f32 operator[](int i) const { return scale * code(i); }

        friend void add_products(f32& sum, const f32 (&x)[N], const Span& span) {
            f32 own = 0.0f;
            UNROLL for (int i = 0; i < N; i++) own += x[i] * span.code(i);
            sum = fmaf(own, span.scale, sum);
        }
    };

    template <int N, u32 FURTHER = 0> static Span<N> span(const void* data, u32 row_start, u32 column) {
        const u32* block = static_cast<const u32*>(data) + (row_start / LEN + column / LEN) * (LEN / 4 + 1);
        Span<N> span;
        UNROLL for (int w = 0; w < N / 4; w++) span.codes[w] = block[1 + (column % LEN | FURTHER) / 4 + w];
        span.scale = __uint_as_float(block[0]);
        return span;
    }
};

template <class T, int N> void add_products(f32& sum, const f32 (&x)[N], const Pack<T, N>& pack) {
    UNROLL for (int i = 0; i < N; i++) sum += x[i] * pack[i];
}

// Eight values in a 16-bit type, as tensor cores take them.
template <class T, class Values> Pack<T, 8> rounded(const Values& values) {
    if constexpr (same<Values, Pack<T, 8>>) {
        return values;
    } else {
        Pack<T, 8> pack;
        UNROLL for (int i = 0; i < 4; i++) pack.word[i] = round_pair<T>(values[2 * i], values[2 * i + 1]);
        return pack;
    }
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
