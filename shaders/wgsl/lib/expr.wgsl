// A generated expression, and the functions that it calls.
#include "lib/math.wgsl"
#include "lib/i64.wgsl"

// Conversions from f32 truncate and saturate, and give 0 for NaN.
fn u32_from_f32(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    return select(select(u32(x), 0xffffffffu, bits >= 0x4f800000u), 0u, bits > INFINITE);
}

fn i32_from_f32(x: f32) -> i32 {
    let limit = select(0x7fffffffi, i32(-0x80000000), has_sign(x));
    return select(select(i32(x), limit, size_bits(x) >= 0x4f000000u), 0i, is_nan(x));
}

fn i64_from_f32(x: f32) -> vec2u {
    let high = floor(abs(x) * 0x1p-32f);
    let size = vec2u(u32(abs(x) - high * 0x1p32f), u32(high));
    let limit = select(vec2u(0xffffffffu, 0x7fffffffu), vec2u(0u, 0x80000000u), has_sign(x));
    let value = select(size, i64_sub(vec2u(), size), has_sign(x));
    return select(select(value, limit, size_bits(x) >= 0x5f000000u), vec2u(), is_nan(x));
}

// Compilers take x / x for 1 and x - x for 0, so the cases that give NaN are told by their bits.
fn divide(a: f32, b: f32) -> f32 {
    // Devices multiply by the reciprocal, which is lost as a subnormal for the largest divisors.
    let scale = select(1.0, 0.25, size_bits(b) > 0x7e800000u);
    let sizes = bitcast<vec2u>(vec2f(a, b)) & vec2u(0x7fffffffu);
    let has_none = all(sizes == vec2u()) || all(sizes >= vec2u(INFINITE));
    return bitcast<f32>(select(bitcast<u32>((a * scale) / (b * scale)), 0x7fc00000u, has_none));
}

fn less_itself(a: f32) -> f32 {
    return bitcast<f32>(select(0u, 0x7fc00000u, size_bits(a) >= INFINITE));
}

// Exact: the mantissa of `a` is reduced by that of `b`, eight places of its exponent at a time.
fn truncated_remainder(a: f32, b: f32) -> f32 {
    let bits = bitcast<vec2u>(vec2f(a, b)) & vec2u(0x7fffffffu);
    if bits.y == 0u || bits.x >= INFINITE || bits.y > INFINITE {
        return not_a_number();
    }
    if bits.x < bits.y {
        return a;
    }
    let power = max(bits >> vec2u(23u), vec2u(1u));
    let mantissa = bits - ((power - 1u) << vec2u(23u));
    var rest = mantissa.x % mantissa.y;
    for (var left = power.x - power.y; left > 0u; left -= min(left, 8u)) {
        rest = (rest << min(left, 8u)) % mantissa.y;
    }
    let size = f32(rest) * 0x1p-23f * from_bits(power.y << 23u);
    return from_bits(bitcast<u32>(size) | (bitcast<u32>(a) & 0x80000000u));
}

// A constant expression may not overflow, so literals go through a call.
fn from_bits(bits: u32) -> f32 {
    return bitcast<f32>(bits);
}

#for side in sides
var<private> side{{ loop.index }}: {{ side.type }};
#endfor

fn evaluate({% for argument in arguments %}{{ argument.name }}: {{ argument.type }}, {% endfor %}) -> {{ result }} {
#for node in nodes
    let v{{ loop.index0 }} = {{ node }};
#endfor
#for side in sides
    side{{ loop.index }} = v{{ side.node }};
#endfor
    return v{{ nodes | length - 1 }};
}
