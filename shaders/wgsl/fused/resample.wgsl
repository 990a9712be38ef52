// resample: out[b, o, n, i] = the sum over t of weights[b, t, n] * x[b, o, ids[b, t, n], i]
//
// Tiling: a thread makes four neighbours along `i`, or along `n` if there is no axis `i`.

fn run(group: u32, thread: u32) {
    let task = group * THREADS + thread;
    if task >= params.count {
        return;
    }
    let at = task % params.row_groups;
    let row = task / params.row_groups;
#if has_inner
    let element = row % params.elements;
    let plane = row / params.elements;
#else
    let plane = row;
#endif
    let outer = plane % params.outer;
    let batch = plane / params.outer;
    var sum = vec4f();
    for (var tap = 0u; tap < params.taps; tap++) {
#if has_inner
        let id = load_ids(batch, tap, element);
        if id < params.length {
            sum += load_weights(batch, tap, element) * load_x(batch, outer, id, at);
        }
#else
        let ids = load_ids(batch, tap, at);
        let inside = min(ids, vec4(params.length - 1u));
        let values = vec4f(
#for lane in "xyzw"
            load_x(batch, outer, inside.{{ lane }}),
#endfor
        );
        sum += load_weights(batch, tap, at) * select(vec4f(), values, ids == inside);
#endif
    }
    store_out(batch, outer, {{ "element, " if has_inner }}at, sum);
}
