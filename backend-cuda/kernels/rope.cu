// rope: norms, rotates and stores the heads of up to three tensors, each perhaps into a cache
//
// Tiling: blockDim.x lanes share a head, and a block takes blockDim.y heads. A lane keeps CHUNKS
// times VEC pairs in registers, each chunk as two vectors of VEC elements.
//
// Macros: T, NORM, POSITION, TABLE; VEC, CHUNKS, INTERLEAVED, HAS_TABLE, PAGED.
//
// Preconditions, checked by the launcher:
// - the last axes of all float operands but the tables are aligned to VEC, and `pairs` is a multiple of it
// - blockDim.x is a power of two up to 32, and blockDim.x * VEC * CHUNKS >= pairs
#include "common.cuh"

struct Part {
    View<const T, 4> x;
    View<const NORM, 1> norm;
    View<T, 4> out;
    f32 eps;
    u32 first_head, rotate;
    u32 capacity;  // 0 unless `out` is a cache.
};

struct Params {
    View<const POSITION, 2> positions;
    View<const i32, 2> slots;
    View<const f32, 1> frequencies;
    View<const TABLE, 4> cos, sin;
    Divisor tokens, heads;
    u32 batch, pairs, fetch_early;
    // Token t is at positions[b, t] + offset + t * advance.
    i32 offset, advance;
    Part parts[3];
};

KERNEL __launch_bounds__(128) rope(PARAMS p) {
    let_next_kernel_start();
    const u32 item = blockIdx.x * blockDim.y + threadIdx.y;
    const u32 any_head = item % p.heads, token = item / p.heads % p.tokens;
    const u32 b = item / p.heads / p.tokens;
    const Part& part =
        p.parts[(any_head >= p.parts[1].first_head) + (any_head >= p.parts[2].first_head)];
    const u32 head = any_head - part.first_head;

    const auto first_pair = [&](int chunk) { return (chunk * blockDim.x + threadIdx.x) * VEC; };
    const auto present = [&](int chunk) { return b < p.batch && first_pair(chunk) < p.pairs; };
    const auto column = [&](int chunk, int half) {
        const u32 pair = first_pair(chunk);
        return INTERLEAVED ? 2 * pair + half * VEC : pair + half * p.pairs;
    };

    if (!p.fetch_early) wait_for_earlier_kernels();
    Pack<f32, VEC> frequencies[CHUNKS] = {};
    Pack<NORM, VEC> norm[CHUNKS][2] = {};
    UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
        if (!present(chunk)) continue;
        if (!HAS_TABLE) frequencies[chunk] = load<VEC>(p.frequencies.at(first_pair(chunk)));
        UNROLL for (int half = 0; half < 2; half++) {
            if (part.norm.data) norm[chunk][half] = load<VEC>(part.norm.at(column(chunk, half)));
        }
    }
    if (p.fetch_early) wait_for_earlier_kernels();

    const POSITION start =
        b < p.batch && (!HAS_TABLE || p.positions.data) ? *p.positions.at(b, token) : 0;
    const i32 slot = PAGED && b < p.batch ? *p.slots.at(b, token) : -1;
    Pack<T, VEC> x[CHUNKS][2] = {};
    UNROLL for (int i = 0; i < 2 * CHUNKS; i++) {
        if (!present(i / 2)) continue;
        x[i / 2][i % 2] = load<VEC>(part.x.at(b, token, head, column(i / 2, i % 2)));
    }
    f32 squares = 0.0f;
    UNROLL for (int i = 0; i < 2 * CHUNKS; i++) {
        UNROLL for (int e = 0; e < VEC; e++) squares += x[i / 2][i % 2][e] * x[i / 2][i % 2][e];
    }
    const f32 scale = inverse_rms(reduce_lanes<Sum>(squares, blockDim.x), 2 * p.pairs, part.eps);

    const i64 position = i64(start) + p.offset + token * p.advance;
    const i64 place = PAGED ? i64(slot) : position;
    if (part.capacity && (place < 0 || place >= part.capacity)) return;
    const u32 row = part.capacity ? u32(place) : token;
    UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
        if (!present(chunk)) continue;
        f32 values[2 * VEC];
        UNROLL for (int e = 0; e < 2 * VEC; e++) {
            values[e] = x[chunk][e / VEC][e % VEC];
            if (part.norm.data) values[e] = values[e] * scale * norm[chunk][e / VEC][e % VEC];
        }
        if (part.rotate) {
            UNROLL for (int i = 0; i < VEC; i++) {
                const int first = INTERLEAVED ? 2 * i : i, second = first + (INTERLEAVED ? 1 : VEC);
                const f32 u = values[first], v = values[second];
                f32 sine[2], cosine[2];
                if constexpr (HAS_TABLE) {
                    UNROLL for (int member = 0; member < 2; member++) {
                        cosine[member] = read(p.cos.at(b, token, member, first_pair(chunk) + i));
                        sine[member] = read(p.sin.at(b, token, member, first_pair(chunk) + i));
                    }
                } else {
                    sine_and_cosine(f32(position) * frequencies[chunk][i], sine[0], cosine[0]);
                    sine[1] = sine[0], cosine[1] = cosine[0];
                }
                values[first] = u * cosine[0] - v * sine[0];
                values[second] = v * cosine[1] + u * sine[1];
            }
        }
        UNROLL for (int half = 0; half < 2; half++) {
            store<VEC>(part.out.at(b, row, head, column(chunk, half)), values + half * VEC);
        }
    }
}
