// decode: out[i, :] = table[ids[i] - base, :] of a quantised table, or table[i, :] if ids is null
//
// Tiling: each thread decodes 8 elements.
//
// Macros: TABLE, OUT, ID; ALIGNED, if the rows of out are aligned to 8.
#include "blocks.cuh"

struct Params {
    View<const void, 2> table;
    View<const ID, 1> ids;
    View<OUT, 2> out;
    u32 octets, rows, base, keep_missing, skip;
    Divisor octets_in_row;
};

KERNEL __launch_bounds__(256) decode(PARAMS p) {
    begin_in_order();
    const u32 octet = blockIdx.x * blockDim.x + threadIdx.x;
    if (octet >= p.octets) return;
    const u32 i = octet / p.octets_in_row, column = octet % p.octets_in_row * 8;
    // An id below the base wraps to a number above any row.
    const u64 row = p.ids.data ? u64(i64(*p.ids.at(i))) - p.base : i;
    f32 values[8] = {};
    if (row < p.rows) {
        const auto span = fetch<TABLE, 8>(p.table, row, p.skip + column);
        UNROLL for (int e = 0; e < 8; e++) values[e] = span[e];
    } else if (p.keep_missing) {
        return;
    }
    if (ALIGNED) return store<8>(p.out.at(i, column), values);
    UNROLL for (int e = 0; e < 8; e++) write(p.out.at(i, column + e), values[e]);
}
