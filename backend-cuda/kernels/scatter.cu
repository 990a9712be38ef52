// scatter: out[ids[i] - base, :] = rows[i, :], where out has that row
//
// Tiling: each thread moves one UNIT, which is VEC elements.
//
// Macros: T (an unsigned integer as wide as an element), UNIT, VEC.
//
// Preconditions, checked by the launcher:
// - the rows of `rows` and out are aligned to VEC
#include "common.cuh"

struct Params {
    View<const T, 2> rows;
    View<const i32, 1> ids;
    View<T, 2> out;
    u32 units, units_in_row, capacity, base;
};

KERNEL __launch_bounds__(256) scatter(PARAMS p) {
    begin_in_order();
    const u32 unit = blockIdx.x * blockDim.x + threadIdx.x;
    if (unit >= p.units) return;
    const u32 i = unit / p.units_in_row, column = unit % p.units_in_row * VEC;
    const i64 row = i64(*p.ids.at(i)) - p.base;
    if (row < 0 || row >= p.capacity) return;
    *reinterpret_cast<UNIT*>(p.out.at(row, column)) =
        *reinterpret_cast<const UNIT*>(p.rows.at(i, column));
}
