// map: out[i] = expression(inputs[i], counters[i], constants)
//
// Tiling: a thread takes `lanes` neighbours along the last axis.
//
// Preconditions: the last axis is a multiple of the lanes. With 4, no operand is i64; with 8, all are
// floats and there is no counter.
#include "lib/expr.wgsl"

fn run(group: u32, thread: u32) {
    var rest = group * THREADS + thread;
    if rest >= params.count {
        return;
    }
#include "lib/terms.wgsl"
    store_out({% for axis in range(rank) %}c{{ axis }}, {% endfor %}out_value({% for lane in range(lanes) %}term{{ lane }}, {% endfor %}));
#for side in sides
#set number = loop.index
    store_out{{ number }}({% for axis in range(rank) %}c{{ axis }}, {% endfor %}out{{ number }}_value({% for lane in range(lanes) %}side{{ number }}_{{ lane }}, {% endfor %}));
#endfor
}
