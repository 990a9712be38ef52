// normalize: out[r, :] = form(x[r, :]) * weight + bias, for a softmax or a norm
//
// Tiling: a reduction group takes a row, eight columns a thread at a time. A thread keeps its first
// `held` groups in registers, and reads any others again for each pass, from the cache.
#include "lib/math.wgsl"
#from "lib/reduction_group.wgsl" import group_reduce, group_sum

const REDUCTION_GROUP = {{ reduction_group.size }}u;
{{ group_sum("f32", reduction_group) }}
#set exponential = "softmax" in form
#if exponential
{{ group_reduce("group_max", "i32", "max", reduction_group) }}
#endif

// The terms that a pass combines, with `other` in place of those past the end of the row.
fn inside(terms: vec4f, column: u32, other: f32) -> vec4f {
    return select(vec4f(other), terms, column{{ " + vec4u(0u, 1u, 2u, 3u)" if ragged }} < {{ "vec4u" if ragged }}(params.columns));
}

// The largest, as an `ordered` integer, since any may be infinite.
fn top_of(x: vec4f, column: u32) -> i32 {
    let bits = bitcast<vec4i>(inside(x, column, minus_infinity()));
    return max(max(ordered(bits.x), ordered(bits.y)), max(ordered(bits.z), ordered(bits.w)));
}

fn sum_of(x: mat2x4f, octet: u32) -> f32 {
    return dot(inside(x[0], 8u * octet, 0.0) + inside(x[1], 8u * octet + 4u, 0.0), vec4f(1.0));
}

fn spread_of(x: mat2x4f, octet: u32, centre: f32) -> f32 {
    let low = x[0] - centre;
    let high = x[1] - centre;
    return sum_of(mat2x4f({{ "exp(low), exp(high)" if exponential else "low * low, high * high" }}), octet);
}

fn finish(x: mat2x4f, octet: u32, row: u32, centre: f32, factor: f32) {
    var y = mat2x4f(x[0] - centre, x[1] - centre);
#if form == "softmax"
    y = mat2x4f(exp(y[0]), exp(y[1]));
#endif
    y = {{ "mat2x4f(y[0] - factor, y[1] - factor)" if form == "log_softmax" else "y * factor" }};
#if weight
    let weights = load_weight(octet);
    y = mat2x4f(y[0] * weights[0], y[1] * weights[1]);
#endif
#if bias
    y += load_bias(octet);
#endif
    store_out(row, octet, y);
}

// A mean is taken of the distances from the row's first element, so a large one loses no digits.
fn distances(x: mat2x4f, origin: f32) -> mat2x4f {
    return {{ "mat2x4f(x[0] - origin, x[1] - origin)" if form == "layer_norm" else "x" }};
}

// Repeats a statement for each of the thread's groups, `x`, and its place, `octet`.
#macro each(statement)
#for i in range(held)
    if first + {{ i }}u * REDUCTION_GROUP < octets {
        let octet = first + {{ i }}u * REDUCTION_GROUP;
        let x = {{ "distances" ~ i if form == "layer_norm" else "decode_x(held" ~ i ~ ")" }};
        {{ statement }};
    }
#endfor
#if loops
    for (var octet = first + {{ held }}u * REDUCTION_GROUP; octet < octets; octet += REDUCTION_GROUP) {
        let x = distances(load_x(row, octet), origin);
        {{ statement }};
    }
#endif
#endmacro

fn run(group: u32, thread: u32) {
    let row = group * (THREADS / REDUCTION_GROUP) + thread / REDUCTION_GROUP;
    let octets = select(0u, ceil_div(params.columns, 8u), row < params.rows);
    let first = thread % REDUCTION_GROUP;
#for i in range(held)
    let held{{ i }} = fetch_x(min(row, params.rows - 1u), min(first + {{ i }}u * REDUCTION_GROUP, (params.columns - 1u) / 8u));
#endfor

    let origin = {{ "load_x(min(row, params.rows - 1u), 0u)[0].x" if form == "layer_norm" else "0.0" }};
#for i in range(held) if form == "layer_norm"
    let distances{{ i }} = distances(decode_x(held{{ i }}), origin);
#endfor
    var centre = 0.0;
#if exponential
    var top = i32(-0x80000000);
{{ each("top = max(top, max(top_of(x[0], 8u * octet), top_of(x[1], 8u * octet + 4u)))") }}
    centre = bitcast<f32>(ordered(group_max(top, thread)));
#elif form == "layer_norm"
{{ each("centre += sum_of(x, octet)") }}
    centre = group_sum(centre, thread) / f32(params.columns);
#endif

    var spread = 0.0;
{{ each("spread += spread_of(x, octet, centre)") }}
    spread = group_sum(spread, thread);
#if exponential
    let factor = {{ "1.0 / spread" if form == "softmax" else "precise_log(spread)" }};
#else
    let factor = inverseSqrt(spread / f32(params.columns) + params.eps);
#endif
{{ each("finish(x, octet, row, centre, factor)") }}
}
