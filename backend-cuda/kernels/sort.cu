// sort: one pass of a merge sort over rows of keys, which leaves runs of `size` in order
//
// Tiling: a block gives TILE keys of the result, and a thread EACH of those. With IN_TILES, a thread
// sorts its own in registers, and then the block merges ever longer runs in shared memory. Otherwise the
// block merges the parts of two runs that end up in its tile. A binary search along the merge path
// finds where a block or a thread starts in each run.
//
// Macros: KEY; IN_TILES, TILE, EACH.
#include "common.cuh"

struct Params {
    View<const KEY, 1> from;
    View<KEY, 1> to;
    u32 count, size;
};

constexpr u32 THREADS = TILE / EACH;
constexpr KEY LAST = ~0ull >> (65 - 8 * sizeof(KEY));

__shared__ KEY tile[TILE];

// The permutation spreads the keys of neighbouring threads over the banks.
inline KEY& held(u32 at) { return tile[at ^ (at / (128 / u32(sizeof(KEY))) & 15)]; }

// How many of the first `rank` keys of a merge in the tile come from its first run, which the second follows.
inline u32 split(u32 start, u32 first_length, u32 second_length, u32 rank) {
    u32 low = rank - min(rank, second_length), high = min(rank, first_length);
    while (low < high) {
        const u32 middle = (low + high) / 2;
        if (held(start + first_length + rank - 1 - middle) < held(start + middle)) high = middle;
        else low = middle + 1;
    }
    return low;
}

// The same for two runs in memory, where a warp tries 32 places at once.
inline u32 split_far(const KEY* keys, u32 length, u32 rank) {
    u32 low = rank - min(rank, length), high = min(rank, length);
    while (low < high) {
        const u32 step = (high - low + WARP - 1) / WARP, at = low + threadIdx.x % WARP * step;
        const u32 passed = __popc(__ballot_sync(ALL_LANES, at < high && keys[at] <= keys[length + rank - 1 - at]));
        high = min(high, low + passed * step);
        if (passed > 0) low += (passed - 1) * step + 1;
    }
    return low;
}

// Takes the keys of a merge in the tile from `rank` on. The greatest key stands for those past a run.
inline void merge(KEY (&own)[EACH], u32 start, u32 first_length, u32 second_length, u32 rank) {
    const u32 taken = split(start, first_length, second_length, rank);
    const u32 first_end = start + first_length, second_end = first_end + second_length;
    u32 first = start + taken, second = first_end + rank - taken;
    KEY a = first < first_end ? held(first) : LAST, b = second < second_end ? held(second) : LAST;
    UNROLL for (KEY& key : own) {
        const bool takes_second = b < a;
        key = takes_second ? b : a;
        const u32 next = takes_second ? ++second : ++first;
        const KEY following = next < (takes_second ? second_end : first_end) ? held(next) : LAST;
        a = takes_second ? a : following, b = takes_second ? following : b;
    }
}

inline void put(const KEY (&own)[EACH]) {
    __syncthreads();
    UNROLL for (u32 i = 0; i < EACH; i++) held(threadIdx.x * EACH + i) = own[i];
    __syncthreads();
}

KERNEL __launch_bounds__(THREADS) sort(PARAMS p) {
    begin_in_order();
    const u32 start = blockIdx.x * TILE, rank = threadIdx.x * EACH;
    KEY own[EACH];
#if IN_TILES
    UNROLL for (u32 i = 0; i < EACH; i++) {
        const u32 at = i * THREADS + threadIdx.x;
        held(at) = start + at < p.count ? p.from.data[start + at] : LAST;
    }
    __syncthreads();
    UNROLL for (u32 i = 0; i < EACH; i++) own[i] = held(rank + i);
    // A bitonic network.
    UNROLL for (u32 size = 2; size <= EACH; size *= 2) {
        UNROLL for (u32 distance = size / 2; distance > 0; distance /= 2) {
            UNROLL for (u32 i = 0; i < EACH; i++) {
                const u32 j = i ^ (distance == size / 2 ? size - 1 : distance);
                const KEY a = own[i], b = own[j];
                if (i < j && size <= p.size && b < a) own[i] = b, own[j] = a;
            }
        }
    }
    put(own);
    _Pragma("unroll 1") for (u32 half = EACH; half < p.size; half *= 2) {
        merge(own, rank & ~(2 * half - 1), half, half, rank & (2 * half - 1));
        put(own);
    }
#else
    const u32 half = p.size / 2, before = start & (p.size - 1), run = start - before;
    __shared__ u32 ends[2];
    if (threadIdx.x < 2 * WARP) {
        const u32 end = split_far(p.from.data + run, half, before + threadIdx.x / WARP * TILE);
        if (threadIdx.x % WARP == 0) ends[threadIdx.x / WARP] = end;
    }
    __syncthreads();
    const u32 length = ends[1] - ends[0], first = run + ends[0], second = run + half + before - ends[1];
    UNROLL for (u32 i = 0; i < EACH; i++) {
        const u32 at = i * THREADS + threadIdx.x;
        own[i] = p.from.data[(at < length ? first : second) + at];
    }
    UNROLL for (u32 i = 0; i < EACH; i++) held(i * THREADS + threadIdx.x) = own[i];
    __syncthreads();
    merge(own, 0, length, TILE - length, rank);
    put(own);
#endif
    UNROLL for (u32 i = 0; i < EACH; i++) {
        const u32 at = i * THREADS + threadIdx.x;
        if (start + at < p.count) p.to.data[start + at] = held(at);
    }
}
