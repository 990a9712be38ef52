// Activations as the high and the low bytes of 16-bit integers, for dot products with the codes of `spans.wgsl`.

// The bits of 2^-100, which keeps a unit and its reciprocal normal.
const SMALLEST = 0x0d800000u;

struct Integers {
    high: vec4u,
    low: vec4u,
    total: f32,
}

fn sizes_of(values: vec4f) -> vec4u {
    return bitcast<vec4u>(values) & vec4u(0x7fffffffu);
}

// Sizes are compared by their bits, so a NaN or an infinity reaches the unit, and through it the sums.
fn unit_of(sizes: vec4u) -> f32 {
    return bitcast<f32>(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w))) * (1.0 / 32512.0);
}

fn pack_bytes(words: vec4u) -> u32 {
    return insertBits(insertBits(insertBits(words.x, words.y, 8u, 8u), words.z, 16u, 8u), words.w, 24u, 8u);
}

// Adding ROUNDER leaves an integer in a float's low bits. It is 128 more, so that the low byte can be signed.
fn integers(h: mat4x4f, per_unit: f32) -> Integers {
    const ROUNDER = 12583040.0;
    var own = Integers();
    var sum = vec4u();
#for i in range(4)
    let bits{{ i }} = bitcast<vec4u>(fma(h[{{ i }}], vec4f(per_unit), vec4f(ROUNDER)));
    own.high[{{ i }}] = pack_bytes(bits{{ i }} >> vec4u(8u));
    own.low[{{ i }}] = pack_bytes(bits{{ i }}) ^ 0x80808080u;
    sum += bits{{ i }};
#endfor
    own.total = f32(bitcast<i32>(sum.x + sum.y + sum.z + sum.w - 16u * bitcast<u32>(f32(ROUNDER))));
    return own;
}

fn span_dot(codes: vec4u, x: Integers) -> f32 {
    let high = {% for i in range(4) %}{{ " + " if i }}dot4I8Packed(codes[{{ i }}], x.high[{{ i }}]){% endfor %};
    return f32(high * 256{% for i in range(4) %} + dot4I8Packed(codes[{{ i }}], x.low[{{ i }}]){% endfor %});
}

fn pair_dot(spans: Spans, x0: Integers, x1: Integers) -> f32 {
    let dots = vec2f(span_dot(spans.codes0, x0), span_dot(spans.codes1, x1));
    return dot(spans.scales, dots) + dot(spans.shifts, vec2f(x0.total, x1.total));
}
