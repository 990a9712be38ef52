// resample: out[b, o, n, i] = the sum over t of weights[b, t, n] * x[b, o, ids[b, t, n], i]
// Without weights, it takes the greatest of the taps.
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
    let element = at;
    let plane = row;
#endif
    let outer = plane % params.outer;
    let batch = plane / params.outer;
    var total = vec4f();
    for (var tap = 0u; tap < params.taps; tap++) {
        let ids = vec4u(load_ids(batch, tap, element));
        let inside = min(ids, vec4(params.length - 1u));
#if has_inner
        let loaded = load_x(batch, outer, inside.x, at);
#else
        let loaded = vec4f(
#for lane in ["x", "y", "z", "w"]
            load_x(batch, outer, inside.{{ lane }}),
#endfor
        );
#endif
        let values = select(vec4f(), loaded, ids == inside);
#if is_weighted
        total += load_weights(batch, tap, element) * values;
#else
        if tap == 0u {
            total = values;
        } else {
            total = vec4f(
#for lane in ["x", "y", "z", "w"]
                max_or_nan(total.{{ lane }}, values.{{ lane }}),
#endfor
            );
        }
#endif
    }
    store_out(batch, outer, {{ "element, " if has_inner }}at, total);
}
