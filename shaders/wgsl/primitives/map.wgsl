// map: out[i] = formula(inputs[i], counters[i], constants)
//
// Tiling: a thread takes `lanes` neighbours along the last axis.
//
// Preconditions: with 4 lanes, the last axis is a multiple of 4 and no operand is i64.
#include "lib/math.wgsl"
#include "lib/i64.wgsl"

// Conversions from f32 truncate and saturate, and give 0 for NaN.
fn u32_from_f32(x: f32) -> u32 {
    return select(select(u32(max(x, 0.0)), 0xffffffffu, x >= 0x1p32f), 0u, is_nan(x));
}

fn i32_from_f32(x: f32) -> i32 {
    return select(select(i32(max(x, -0x1p31f)), 0x7fffffffi, x >= 0x1p31f), 0i, is_nan(x));
}

fn i64_from_f32(x: f32) -> vec2u {
    let high = floor(abs(x) * 0x1p-32f);
    let size = vec2u(u32(abs(x) - high * 0x1p32f), u32(high));
    let limit = select(vec2u(0xffffffffu, 0x7fffffffu), vec2u(0u, 0x80000000u), x < 0.0);
    let value = select(size, i64_sub(vec2u(), size), x < 0.0);
    return select(select(value, limit, abs(x) >= 0x1p63f), vec2u(), is_nan(x));
}

// Devices multiply by the reciprocal, which is lost as a subnormal for the largest divisors.
fn divide(a: f32, b: f32) -> f32 {
    let scale = select(1.0, 0.25, abs(b) > 0x1p126f);
    return (a * scale) / (b * scale);
}

fn formula({% for argument in arguments %}{{ argument.name }}: {{ argument.type }}, {% endfor %}) -> {{ result }} {
#for node in nodes
    let v{{ loop.index0 }} = {{ node }};
#endfor
    return v{{ nodes | length - 1 }};
}

fn run(group: u32, thread: u32) {
    var rest = group * THREADS + thread;
    if rest >= params.count {
        return;
    }
#for axis in range(1, rank) | reverse
    let c{{ axis }} = rest % params.length{{ axis }};
    rest /= params.length{{ axis }};
#endfor
    let c0 = rest;
#set at = range(rank) | map("string") | join(", c")
#for argument in arguments
#if argument.counter
    let {{ argument.name }} = params.{{ argument.name }}_offset
#for axis in range(rank)
        + c{{ axis }} * params.{{ argument.name }}_stride{{ axis }}{{ " * 4u" if loop.last and lanes == 4 }}
#endfor
#if lanes == 4
        + vec4u(0u, 1u, 2u, 3u) * params.{{ argument.name }}_stride{{ rank - 1 }}
#endif
    ;
#else
    let {{ argument.name }} = load_{{ argument.name }}(c{{ at }});
#endif
#endfor
    store_out(c{{ at }}, out_value(
#for lane in ([".x", ".y", ".z", ".w"] if lanes == 4 else [""])
        formula({% for argument in arguments %}{{ argument.name }}{{ lane }}, {% endfor %}),
#endfor
    ));
}
