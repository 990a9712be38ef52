// 64-bit integers in two's complement, as (low word, high word).

fn i64_from_i32(value: i32) -> vec2u {
    return bitcast<vec2u>(vec2i(value, value >> 31u));
}

fn i64_from_u32(value: u32) -> vec2u {
    return vec2u(value, 0u);
}

fn i64_from_i64(value: vec2u) -> vec2u {
    return value;
}

fn i64_add(a: vec2u, b: vec2u) -> vec2u {
    let low = a.x + b.x;
    return vec2u(low, a.y + b.y + u32(low < a.x));
}

fn i64_sub(a: vec2u, b: vec2u) -> vec2u {
    return vec2u(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}

fn i64_mul(a: vec2u, b: vec2u) -> vec2u {
    let p = unpack_u16(a.x);
    let q = unpack_u16(b.x);
    let first = p.y * q.x + ((p.x * q.x) >> 16u);
    let second = p.x * q.y + (first & 0xffffu);
    let carry = p.y * q.y + (first >> 16u) + (second >> 16u);
    return vec2u(a.x * b.x, carry + a.x * b.y + a.y * b.x);
}

fn i64_less(a: vec2u, b: vec2u) -> bool {
    return select(bitcast<i32>(a.y) < bitcast<i32>(b.y), a.x < b.x, a.y == b.y);
}

fn f32_from_i64(value: vec2u) -> f32 {
    let negative = value.y >= 0x80000000u;
    let size = select(value, i64_sub(vec2u(), value), negative);
    var result = f32(size.x);
    if size.y != 0u {
        // The top 32 bits, with the lowest set if any was dropped, round as all 64 would.
        let zeros = countLeadingZeros(size.y);
        let top = (size.y << zeros) | ((size.x >> 1u) >> (31u - zeros));
        result = f32(top | u32((size.x << zeros) != 0u)) * bitcast<f32>((159u - zeros) << 23u);
    }
    return select(result, -result, negative);
}

// past + offset + token, which may not fit in 32 bits.
fn position_after(past: i32, offset: i32, token: u32) -> vec2u {
    return i64_add(i64_add(i64_from_i32(past), i64_from_i32(offset)), i64_from_u32(token));
}

fn is_index(value: vec2u, count: u32) -> bool {
    return value.y == 0u && value.x < count;
}
