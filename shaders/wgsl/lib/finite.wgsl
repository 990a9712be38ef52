// Floats that may be infinite or NaN. A compiler may assume that none is, and so fold a comparison,
// `min` or `max` that meets one. These functions tell them by their bits.

const INFINITE = 0x7f800000u;

// Stands in for -∞ where it is subtracted from itself.
const LOWEST = -3.4e38f;

fn size_bits(value: f32) -> u32 {
    return bitcast<u32>(value) & 0x7fffffffu;
}

fn is_nan(value: f32) -> bool {
    return size_bits(value) > INFINITE;
}

fn has_sign(value: f32) -> bool {
    return bitcast<i32>(value) < 0;
}

// A float that the compiler cannot reason about, since it does not know that no dispatch has 2^31
// workgroups. It might fold a constant that is not finite, or regroup a sum.
fn opaque(bits: u32) -> f32 {
    return bitcast<f32>(bits | (params.groups >> 31u));
}

fn minus_infinity() -> f32 {
    return opaque(0xff800000u);
}

fn not_a_number() -> f32 {
    return opaque(0x7fc00000u);
}

// Turns the bits of a float into an integer of the same order, and back.
fn ordered(bits: i32) -> i32 {
    return bits ^ ((bits >> 31u) & 0x7fffffff);
}

// Finite values are left to the device, so that one which flushes subnormals does so here too.
fn is_less(a: f32, b: f32) -> bool {
    let size = max(size_bits(a), size_bits(b));
    let by_bits = ordered(bitcast<i32>(a)) < ordered(bitcast<i32>(b));
    return select((size == INFINITE) & by_bits, a < b, size < INFINITE);
}

fn is_equal(a: f32, b: f32) -> bool {
    let size = max(size_bits(a), size_bits(b));
    return select((size == INFINITE) & (bitcast<u32>(a) == bitcast<u32>(b)), a == b, size < INFINITE);
}

// As signed integers floats keep their order, unless both are negative. Only a negative NaN would lose.
fn max_or_nan(a: f32, b: f32) -> f32 {
    let bits = bitcast<vec2u>(vec2(a, b));
    let as_signed = max(bitcast<i32>(a), bitcast<i32>(b));
    let larger = select(bitcast<u32>(as_signed), min(bits.x, bits.y), as_signed < 0);
    let as_unsigned = max(bits.x, bits.y);
    return bitcast<f32>(select(larger, as_unsigned, as_unsigned > 0xff800000u));
}

// Scores as `max` may take them for the peak of a softmax: -∞ becomes the least finite number.
// +∞ and NaN may stay, since the result is then NaN whatever the peak is.
fn peak_candidates(scores: vec4f) -> vec4f {
    return bitcast<vec4f>(min(bitcast<vec4u>(scores), vec4u(0xff7fffffu)));
}
