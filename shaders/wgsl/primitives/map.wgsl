// map: out[i] = formula(inputs[i], counters[i], constants)
//
// Tiling: a thread takes `lanes` neighbours along the last axis.
//
// Preconditions: with 4 lanes, the last axis is a multiple of 4 and no operand is i64.
#include "lib/formula.wgsl"

fn run(group: u32, thread: u32) {
    var rest = group * THREADS + thread;
    if rest >= params.count {
        return;
    }
#include "lib/terms.wgsl"
    store_out({% for axis in range(rank) %}c{{ axis }}, {% endfor %}out_value({% for lane in range(lanes) %}term{{ lane }}, {% endfor %}));
}
