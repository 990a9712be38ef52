// scatter: out[ids[i] - base, :] = rows[i, :], bit for bit, where out has that row
//
// Tiling: a thread copies one group of neighbours in a row.

fn run(group: u32, thread: u32) {
    let task = group * THREADS + thread;
    if task >= params.count {
        return;
    }
    let row = task / params.row_groups;
    let at = task % params.row_groups;
    let id = load_ids(row);
    // An id below the base wraps to a number above any row.
    let place = u32(id) - params.base;
    if id >= 0i && place < params.capacity {
        store_out(place, at, load_rows(row, at));
    }
}
