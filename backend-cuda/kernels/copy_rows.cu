// copy_rows: out[targets[i], :] = table[ids[i], :], where there are both rows
//
// Tiling: each thread moves one UNIT, which is VEC elements.
//
// Macros: T (an unsigned integer as wide as an element), UNIT, VEC, EARLY.
//
// Preconditions, checked by the launcher:
// - the rows of table and out are aligned to VEC
// - with EARLY, a copy_rows without it comes before, and no kernel from that one on uses out or writes an operand
#include "common.cuh"

struct Params {
    View<const T, 2> table;
    View<const i32, 1> ids, targets;
    View<T, 2> out;
    u32 units, units_in_row, rows, capacity;
};

KERNEL __launch_bounds__(256) copy_rows(PARAMS p) {
    if (!EARLY) wait_for_earlier_kernels();
    let_next_kernel_start();
    const u32 unit = blockIdx.x * blockDim.x + threadIdx.x;
    if (unit < p.units) {
        const u32 i = unit / p.units_in_row, column = unit % p.units_in_row * VEC;
        // A negative index wraps to a number above any row.
        const u32 from = *p.ids.at(i), to = *p.targets.at(i);
        if (from < p.rows && to < p.capacity) {
            *reinterpret_cast<UNIT*>(p.out.at(to, column)) = *reinterpret_cast<const UNIT*>(p.table.at(from, column));
        }
    }
    // The next kernel waits for this one alone.
    if (EARLY && unit == 0) wait_for_earlier_kernels();
}
