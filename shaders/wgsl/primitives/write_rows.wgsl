// write_rows: out[b, start[b] + offset + t] = rows[b, t], bit for bit, where out has that row
//
// Tiling: a thread copies one group of neighbours in a head.
#include "lib/i64.wgsl"

fn run(group: u32, thread: u32) {
    let task = group * THREADS + thread;
    if task >= params.count {
        return;
    }
    let at = task % params.head_groups;
    let head = task / params.head_groups % params.heads;
    let row = task / params.head_groups / params.heads;
    let token = row % params.tokens;
    let batch = row / params.tokens;
    let position = position_after(load_start(batch), params.offset, token);
    if is_index(position, params.capacity) {
        store_out(batch, position.x, head, at, load_rows(batch, token, head, at));
    }
}
