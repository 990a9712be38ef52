// segment_sum: out[targets[i]] += rows[order[i]], where equal targets are neighbours
//
// Tiling: a thread takes four columns. With `are_leads`, it sums the rows at the start of one chunk that go
// on with the last chunk's segment, into `leads`. Otherwise it takes the segment that starts at its place, if
// one does: the rows up to the end of the chunk, and then the leads of the chunks that follow.
//
// Preconditions: `chunk` is a power of two.

fn run(group: u32, thread: u32) {
    let task = group * THREADS + thread;
    if task >= params.count {
        return;
    }
    let quad = task % params.quads;
    let first = task / params.quads{{ " * params.chunk" if are_leads }};
    let row = load_targets(first);
    let goes_on = first > 0u && load_targets(max(first, 1u) - 1u) == row;
    if row < 0 || {{ "!" if are_leads }}goes_on {
        return;
    }
    let end = min((first | (params.chunk - 1u)) + 1u, params.length);
    var sums = vec4f();
    var at = first;
    for (; at < end && load_targets(at) == row; at++) {
        sums += load_rows(u32(load_order(at)), quad);
    }
#if are_leads
    store_leads(task / params.quads, quad, sums);
#else
    for (; at >= end && at < params.length && load_targets(at) == row; at += params.chunk) {
        sums += load_leads(at / params.chunk, quad);
    }
    store_out(u32(row), quad, sums + load_out(u32(row), quad));
#endif
}
