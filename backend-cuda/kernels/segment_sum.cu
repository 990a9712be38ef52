// segment_sum: out[targets[i]] += rows[order[i]], where equal targets are neighbours
//
// Tiling: a thread takes VEC columns. With LEADS, it sums the rows at the start of one chunk that go on with
// the last chunk's segment, into `leads`. Otherwise it takes the segment that starts at its place, if one
// does: the rows up to the end of the chunk, and then the leads of the chunks that follow.
//
// Macros: T, VEC, LEADS.
//
// Preconditions, checked by the launcher:
// - the rows of every matrix are aligned to VEC, and `chunk` is a power of two
#include "common.cuh"

struct Params {
    View<const T, 2> rows;
    View<const i32, 1> order, targets;
    View<f32, 2> leads;
    View<T, 2> out;
    Divisor vectors;
    u32 tasks, count, chunk;
};

KERNEL __launch_bounds__(256) segment_sum(PARAMS p) {
    begin_in_order();
    const u32 task = blockIdx.x * blockDim.x + threadIdx.x;
    if (task >= p.tasks) return;
    const u32 column = task % p.vectors * VEC, first = task / p.vectors * (LEADS ? p.chunk : 1);
    const i32 target = p.targets.data[first];
    const bool goes_on = first > 0 && p.targets.data[first - 1] == target;
    if (target < 0 || goes_on != LEADS) return;

    Pack<T, VEC> old = {};
    if (!LEADS) old = load<VEC>(p.out.at(target, column));
    f32 sums[VEC] = {};
    const auto add = [&](const auto& pack) {
        UNROLL for (int e = 0; e < VEC; e++) sums[e] += pack[e];
    };
    const u32 end = min((first | (p.chunk - 1)) + 1, p.count);
    u32 at = first;
    do add(load<VEC>(p.rows.at(p.order.data[at], column)));
    while (++at < end && p.targets.data[at] == target);
    if (LEADS) return store<VEC>(p.leads.at(task / p.vectors, column), sums);

    for (u32 chunk = end / p.chunk; at >= end && at < p.count && p.targets.data[at] == target; at += p.chunk) {
        add(load<VEC>(p.leads.at(chunk++, column)));
    }
    add(old);
    store<VEC>(p.out.at(target, column), sums);
}
