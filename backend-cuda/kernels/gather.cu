// gather: out[i, :] = table[ids[i] - base, :], or zeros (or nothing) where there is no such row
//
// Tiling: each thread moves one UNIT, which is VEC elements.
//
// Macros: T (an unsigned integer as wide as an element), UNIT, VEC, ID.
//
// Preconditions, checked by the launcher:
// - the rows of table and out are aligned to VEC
#include "common.cuh"

struct Params {
    View<const T, 2> table;
    View<const ID, 1> ids;
    View<T, 2> out;
    u32 units, units_in_row, rows, base, keep_missing;
};

KERNEL __launch_bounds__(256) gather(PARAMS p) {
    begin_in_order();
    const u32 unit = blockIdx.x * blockDim.x + threadIdx.x;
    if (unit >= p.units) return;
    const u32 i = unit / p.units_in_row, column = unit % p.units_in_row * VEC;
    // An id below the base wraps to a number above any row.
    const u64 row = u64(i64(*p.ids.at(i))) - p.base;
    UNIT* to = reinterpret_cast<UNIT*>(p.out.at(i, column));
    if (row < p.rows) *to = *reinterpret_cast<const UNIT*>(p.table.at(row, column));
    else if (!p.keep_missing) *to = UNIT{};
}
