// Functions whose built-in forms are too inexact, or undefined at the ends of their range.

fn sigmoid(x: f32) -> f32 {
    let small = exp(-abs(x));
    return select(select(1.0, small, has_sign(x)) / (1.0 + small), x, is_nan(x));
}

// Near 1, `log` is exact only in absolute terms, so there this sums the series of 2 atanh z.
fn precise_log(x: f32) -> f32 {
    let z = (x - 1.0) / (x + 1.0);
    let s = z * z;
    let tail = 1.0 / 7.0 + s * (1.0 / 9.0 + s * (1.0 / 11.0 + s / 13.0));
    let series = 2.0 * z * (1.0 + s * (1.0 / 3.0 + s * (0.2 + s * tail)));
    return select(select(log(x), series, is_less(0.5, x) & is_less(x, 2.0)), minus_infinity(), is_equal(x, 0.0));
}

// The high word of the product of a 24-bit number and a word.
fn high_word(short: u32, word: u32) -> u32 {
    let halves = vec2u(word & 0xffffu, word >> 16u);
    let low = (short & 0xffffu) * halves;
    let high = (short >> 16u) * halves;
    let middle = (low.x >> 16u) + (low.y & 0xffffu) + high.x;
    return high.y + (low.y >> 16u) + (middle >> 16u);
}

// The fraction of a turn in an angle from 0.5 up, in 64 bits, the high word first. Integers do the
// reduction, because a compiler may reorder the float sums that usually do it.
fn turns(angle: f32) -> vec2u {
    let bits = bitcast<u32>(angle);
    let mantissa = (bits & 0x7fffffu) | 0x800000u;
    let place = (bits >> 23u) - 118u;
    // The digits of 1 / 2π, from where the exponent makes them a fraction.
    var digits = vec4u(0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u);
    digits = select(digits, vec4u(digits.yzw, 0x7d4d3770u), place >= 32u);
    digits = select(digits, vec4u(digits.yzw, 0x36d8a566u), place >= 64u);
    digits = select(digits, vec4u(digits.yzw, 0x4f10e410u), place >= 96u);
    digits = select(digits, vec4u(digits.yzw, 0x7f9458eau), place >= 128u);
    let shift = vec3u(place & 31u);
    let window = (digits.xyz << shift) | ((digits.yzw >> vec3u(1u)) >> (31u - shift));
    let carried = high_word(mantissa, window.z);
    let low = mantissa * window.y + carried;
    return vec2u(mantissa * window.x + high_word(mantissa, window.y) + u32(low < carried), low);
}

// (sin, cos). The built-ins promise 11 bits, and only between -π and π.
fn sin_cos(angle: f32) -> vec2f {
    let bits = size_bits(angle);
    let size = bitcast<f32>(bits);
    let is_small = bits < 0x3f000000u;
    let turn = select(turns(size), vec2u(), is_small);
    let quadrant = (turn.x + 0x20000000u) >> 30u;
    let units = f32(bitcast<i32>(turn.x - (quadrant << 30u))) + f32(turn.y) * 0x1p-32f;
    let rest = units * (6.283185307179586 / 4294967296.0);
    let x = select(rest, size, is_small);
    let s = x * x;
    let sine = x + x * s * (-1.0 / 6.0 + s * (1.0 / 120.0 + s * (-1.0 / 5040.0 + s * (1.0 / 362880.0))));
    let cosine = 1.0 + s * (-0.5 + s * (1.0 / 24.0 + s * (-1.0 / 720.0 + s * (1.0 / 40320.0))));
    var result = select(vec2f(sine, cosine), vec2f(cosine, -sine), (quadrant & 1u) != 0u);
    result = select(result, -result, quadrant >= 2u);
    result.x = select(result.x, -result.x, has_sign(angle));
    return select(result, vec2f(bitcast<f32>(bits | 0x400000u)), bits >= INFINITE);
}

fn dot8(a: mat2x4f, b: mat2x4f) -> f32 {
    return dot(a[0], b[0]) + dot(a[1], b[1]);
}

fn peak_of(scores: vec4f) -> f32 {
    let values = peak_candidates(scores);
    return max(max(values.x, values.y), max(values.z, values.w));
}

fn ceil_div(count: u32, size: u32) -> u32 {
    return (count + size - 1u) / size;
}
