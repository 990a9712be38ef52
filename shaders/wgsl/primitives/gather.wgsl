// gather: out[i, :] = table[ids[i] - base, :], bit for bit, or decoded if it is quantised
//
// Tiling: a thread copies one group of neighbours in a row.
#include "lib/i64.wgsl"

fn run(group: u32, thread: u32) {
    let task = group * THREADS + thread;
    if task >= params.count {
        return;
    }
    let row = task / params.row_groups;
    let at = task % params.row_groups;
    let source = i64_sub(i64_from_{{ id_type }}(load_ids(row)), i64_from_u32(params.base));
    if is_index(source, params.table_rows) {
        store_out(row, at, load_table(source.x, params.skip + at));
    } else if params.keep_missing == 0u {
        // naga's HLSL would define the zero of an alias a second time.
        var zero: out_value;
        store_out(row, at, zero);
    }
}
