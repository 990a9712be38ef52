// delta_rule_chunks: the rule of delta_rule.cuh in its chunked form
//
// A chunk's keys and queries are multiplied by the state at its start, and by the chunk's keys, all at once.
// What each token then adds to the later products is a scalar, so only scalars go token by token.
//
// Tiling: a block is CHUNK groups of LANES lanes. Each group has ROWS rows of the state, and one key of the
// chunk as a further row. The sums leave a lane with one product: of a key in the first half of its group,
// and of a query in the second. A group fetches its own token, a chunk ahead.
//
// Macros: those of delta_rule.cuh; ROWS. VEC is 4.
#include "delta_rule.cuh"

constexpr u32 CHUNK = LANES / 2;

// The keys, then the queries.
__shared__ float4 staged[LANES][HELD][LANES];
__shared__ f32 overlaps[CHUNK][LANES];

struct Fetched {
    Pack<T, VEC> q[HELD], k[HELD];
    Pack<T, 1> v[ROWS];
    Pack<DECAY, 1> decay;
    Pack<BETA, 1> beta;
};

inline void load_staged(u32 which, Row& to) {
    UNROLL for (u32 run = 0; run < HELD; run++) {
        const float4 own = staged[which][run][threadIdx.x % LANES];
        to[run][0] = own.x, to[run][1] = own.y, to[run][2] = own.z, to[run][3] = own.w;
    }
}

inline f32 dot(const Row& a, const Row& b) {
    f32 sum = 0.0f;
    UNROLL for (u32 i = 0; i < HELD * VEC; i++) sum += a[i / VEC][i % VEC] * b[i / VEC][i % VEC];
    return sum;
}

KERNEL __launch_bounds__(CHUNK * LANES) delta_rule_chunks(PARAMS p) {
    begin_in_order();
    const Head head(p);
    const u32 group = threadIdx.x / LANES, lane = threadIdx.x % LANES, place = lane % CHUNK;
    const u32 first_row = (blockIdx.x % p.strips * CHUNK + group) * ROWS;
    UNROLL for (u32 r = 0; r < ROWS; r++) head.zero_padding(first_row + r);
    if (head.padding == p.tokens) return;

    // Past the last token, zeros leave the state alone.
    const auto fetch_chunk = [&](u32 first) {
        Fetched own = {};
        UNROLL for (u32 run = 0; run < HELD; run++) {
            if (first + group >= p.tokens || column_of(run) >= p.width) continue;
            own.q[run] = load<VEC>(head.of_key(p.q, first + group, column_of(run)));
            own.k[run] = load<VEC>(head.of_key(p.k, first + group, column_of(run)));
        }
        if (first + place >= p.tokens) return own;
        UNROLL for (u32 r = 0; r < ROWS; r++) own.v[r] = load<1>(head.of_row(p.v, first + place, min(first_row + r, p.rows - 1)));
        own.decay = load<1>(head.of_head(p.decay, first + place));
        own.beta = load<1>(head.of_head(p.beta, first + place));
        return own;
    };
    Fetched next = fetch_chunk(head.padding);
    Row state[ROWS];
    UNROLL for (u32 r = 0; r < ROWS; r++) head.load_state(first_row + r, state[r]);

    _Pragma("unroll 1") for (u32 first = head.padding; first < p.tokens; first += CHUNK) {
        UNROLL for (u32 run = 0; run < HELD; run++) {
            const auto &k = next.k[run], &q = next.q[run];
            staged[group][run][lane] = {k[0], k[1], k[2], k[3]};
            staged[CHUNK + group][run][lane] = {q[0], q[1], q[2], q[3]};
        }
        const f32 own_kept = expf(next.decay[0]), beta = next.beta[0];
        f32 values[ROWS];
        UNROLL for (u32 r = 0; r < ROWS; r++) values[r] = next.v[r][0];
        __syncthreads();
        next = fetch_chunk(first + CHUNK);

        Row keys[CHUNK], own_key, query;
        f32 parts[ROWS + 1][LANES];
        load_staged(group, own_key);
        UNROLL for (u32 i = 0; i < LANES; i++) {
            Row& other = i < CHUNK ? keys[i] : query;
            load_staged(i, other);
            UNROLL for (u32 r = 0; r <= ROWS; r++) parts[r][i] = dot(r < ROWS ? state[r] : own_key, other);
        }
        overlaps[group][lane] = sum_each<LANES, CHUNK>(parts[ROWS]);
        f32 products[ROWS];
        UNROLL for (u32 r = 0; r < ROWS; r++) products[r] = sum_each<LANES, CHUNK>(parts[r]);
        __syncthreads();

        f32 kept[CHUNK], deltas[ROWS][CHUNK];
        UNROLL for (u32 j = 0; j < CHUNK; j++) {
            kept[j] = __shfl_sync(ALL_LANES, own_kept, j, LANES);
            UNROLL for (u32 r = 0; r < ROWS; r++) {
                const f32 decayed = kept[j] * products[r];
                deltas[r][j] = __shfl_sync(ALL_LANES, beta * (values[r] - decayed), j, LANES);
                if (j <= place) products[r] = fmaf(deltas[r][j], overlaps[j][lane], decayed);
            }
        }
        // Each token's share of the state is what the later ones keep of it.
        f32 later = 1.0f;
        UNROLL for (u32 j = CHUNK; j-- > 0; later *= kept[j]) {
            UNROLL for (u32 r = 0; r < ROWS; r++) deltas[r][j] *= later;
        }
        UNROLL for (u32 r = 0; r < ROWS; r++) {
            if (lane >= CHUNK && first + place < p.tokens && first_row + r < p.rows) {
                write(head.of_row(p.out, first + place, first_row + r), p.scale * products[r]);
            }
            UNROLL for (u32 i = 0; i < HELD * VEC; i++) {
                f32& own = state[r][i / VEC][i % VEC];
                own *= later;
                UNROLL for (u32 j = 0; j < CHUNK; j++) own = fmaf(deltas[r][j], keys[j][i / VEC][i % VEC], own);
            }
        }
    }
    UNROLL for (u32 r = 0; r < ROWS; r++) head.store_state(first_row + r, state[r]);
}
