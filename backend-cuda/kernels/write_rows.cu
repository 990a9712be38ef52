// write_rows: out[b, start[b] + offset + t] = rows[b, t], skipping what falls outside out
//
// Tiling: each thread moves one UNIT, which is VEC elements.
//
// Macros: T (an unsigned integer as wide as an element), UNIT, VEC.
//
// Preconditions, checked by the launcher:
// - the last axes of rows and out are aligned to VEC
#include "common.cuh"

struct Params {
    View<const T, 4> rows;
    View<const i32, 1> start;
    View<T, 4> out;
    u32 batch, tokens, heads, units_in_head, capacity;
    i32 offset;
};

KERNEL __launch_bounds__(256) write_rows(PARAMS p) {
    begin_in_order();
    u32 rest = blockIdx.x * blockDim.x + threadIdx.x;
    const u32 column = rest % p.units_in_head * VEC;
    rest /= p.units_in_head;
    const u32 head = rest % p.heads;
    rest /= p.heads;
    const u32 token = rest % p.tokens, b = rest / p.tokens;
    if (b >= p.batch) return;
    const i64 row = i64(*p.start.at(b)) + p.offset + token;
    if (row < 0 || row >= p.capacity) return;
    *reinterpret_cast<UNIT*>(p.out.at(b, row, head, column)) =
        *reinterpret_cast<const UNIT*>(p.rows.at(b, token, head, column));
}
