// copy_rows: out[targets[i], :] = table[ids[i], :], bit for bit, where there are both rows
//
// Tiling: a thread copies one group of neighbours in a row.

fn run(group: u32, thread: u32) {
    let task = group * THREADS + thread;
    if task >= params.count {
        return;
    }
    let row = task / params.row_groups;
    let at = task % params.row_groups;
    // A negative index wraps to a number above any row.
    let source = u32(load_ids(row));
    let place = u32(load_targets(row));
    if source < params.table_rows && place < params.capacity {
        store_out(place, at, load_table(source, at));
    }
}
