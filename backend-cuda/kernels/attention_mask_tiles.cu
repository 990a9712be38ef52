// attention_mask_tiles: for each tile of 64 queries and 64 keys, whether a mask shows none (0), some (1) or all (2)
//
// Tiling: a block takes a tile, and a thread 16 keys of one query.
//
// Macros: PACKED.
//
// Preconditions, checked by the launcher:
// - with PACKED, the rows of the mask are aligned to 16
#include "common.cuh"

struct Params {
    View<const u8, 4> mask;
    View<u32, 4> tiles;  // [batch, queries, heads, keys], as the mask is.
    Divisor across, heads, down;
    u32 tokens, keys;
};

KERNEL __launch_bounds__(256) attention_mask_tiles(PARAMS p) {
    begin_in_order();
    const u32 column = blockIdx.x % p.across, head = blockIdx.x / p.across % p.heads;
    const u32 row = blockIdx.x / p.across / p.heads % p.down, b = blockIdx.x / p.across / p.heads / p.down;
    const u32 token = row * 64 + threadIdx.x / 4, first = column * 64 + threadIdx.x % 4 * 16;
    bool shows = false, hides = false;
    if (token < p.tokens && first < p.keys) {
        const auto pack = PACKED ? load<16>(p.mask.at(b, token, head, first)) : Pack<u8, 16>{};
        UNROLL for (u32 e = 0; e < 16; e++) {
            const bool is_shown = PACKED ? pack[e] : *p.mask.at(b, token, head, min(first + e, p.keys - 1));
            shows |= is_shown, hides |= !is_shown;
        }
    }
    shows = __syncthreads_or(shows), hides = __syncthreads_or(hides);
    if (threadIdx.x == 0) *p.tiles.at(b, row, head, column) = shows ? 2 - hides : 0;
}
