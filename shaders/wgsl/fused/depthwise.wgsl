// depthwise: a convolution that mixes no channels, or a pool, over channels-last images
//
// Tiling: a thread takes four channels of `run` neighbouring pixels of one row. A narrow window is
// `unrolled`, so that those pixels share their loads.
//
// Preconditions: the weight is bound as [taps, channels].
#include "lib/expr.wgsl" if has_epilogue else "lib/math.wgsl"
#include "lib/windows.wgsl"

// Four channels under a tap, or what the padding holds.
fn load_tap(image: u32, at: vec2u, quad: u32) -> vec4f {
    let near = min(at, vec2u(params.down_length, params.across_length) - 1u);
    let bits = bitcast<vec4u>(load_x(image, near.x, near.y, quad));
    return bitcast<vec4f>(select(vec4u({{ "0xff800000u" if kind == "greatest" }}), bits, is_inside(at)));
}

fn combine(total: vec4f, term: vec4f) -> vec4f {
#if kind == "greatest"
    return vec4f({% for lane in "xyzw" %}max_or_nan(total.{{ lane }}, term.{{ lane }}), {% endfor %});
#else
    return total + term;
#endif
}

fn run(group: u32, thread: u32) {
    let task = group * THREADS + thread;
    if task >= params.count {
        return;
    }
    let quad = task % params.quads;
    let column = task / params.quads % params.runs * {{ run }}u;
    let line = task / params.quads / params.runs;
    let image = line / params.rows;
#for i in range(run)
    var total{{ i }} = vec4f({{ "minus_infinity()" if kind == "greatest" }});
#endfor
    for (var down = 0u; down < params.down_taps; down++) {
#if unrolled
        let start = tap_at(vec2u(line % params.rows, column), vec2u(down, 0u));
#for distance in unrolled.distances
        let x{{ distance }} = load_tap(image, start + vec2u(0u, {{ distance }}u), quad);
#endfor
#for tap in unrolled.taps
#if kind == "weighted"
        let weight{{ loop.index0 }} = load_weight(down * params.across_taps + {{ loop.index0 }}u, quad);
#endif
#set factor = " * weight" ~ loop.index0 if kind == "weighted" else ""
#for distance in tap
        total{{ loop.index0 }} = combine(total{{ loop.index0 }}, x{{ distance }}{{ factor }});
#endfor
#endfor
#else
        for (var across = 0u; across < params.across_taps; across++) {
#for i in range(run)
            let x{{ i }} = load_tap(image, tap_at(vec2u(line % params.rows, column + {{ i }}u), vec2u(down, across)), quad);
            total{{ i }} = combine(total{{ i }}, x{{ i }}{{ " * load_weight(down * params.across_taps + across, quad)" if kind == "weighted" }});
#endfor
        }
#endif
    }
#for i in range(run)
    let pixel{{ i }} = line * params.columns + min(column + {{ i }}u, params.columns - 1u);
    let terms{{ i }} = fetch_operands(pixel{{ i }}, quad);
#endfor
#for i in range(run)
    if column + {{ i }}u < params.columns {
        let result = total{{ i }}{{ " / f32(params.down_taps * params.across_taps)" if kind == "mean" }};
        finish_pixel(pixel{{ i }}, quad, result, terms{{ i }});
    }
#endfor
}
