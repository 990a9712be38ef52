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

fn i64_max(a: vec2u, b: vec2u) -> vec2u {
    return select(a, b, i64_less(a, b));
}

fn i64_shift_left(a: vec2u, count: u32) -> vec2u {
    let by = count & 31u;
    let near = vec2u(a.x << by, (a.y << by) | ((a.x >> 1u) >> (31u - by)));
    return select(near, vec2u(0u, near.x), count >= 32u);
}

fn i64_shift_right(a: vec2u, count: u32) -> vec2u {
    let by = count & 31u;
    let high = bitcast<i32>(a.y);
    let near = vec2u((a.x >> by) | ((a.y << 1u) << (31u - by)), bitcast<u32>(high >> by));
    return select(near, vec2u(near.y, bitcast<u32>(high >> 31u)), count >= 32u);
}

fn i64_negated_if(a: vec2u, word: u32) -> vec2u {
    return select(a, i64_sub(vec2u(), a), word >= 0x80000000u);
}

// Truncates. The dividend's bits move into the remainder one at a time, and the quotient's take
// their place.
fn i64_div(a: vec2u, b: vec2u) -> vec2u {
    var quotient = i64_negated_if(a, a.y);
    let divisor = i64_negated_if(b, b.y);
    if (quotient.y | divisor.y) == 0u {
        quotient.x /= divisor.x;
    } else {
        var rest = vec2u();
        for (var bit = 0u; bit < 64u; bit++) {
            rest = i64_add(rest, rest) | vec2u(quotient.y >> 31u, 0u);
            let goes = select(rest.y > divisor.y, rest.x >= divisor.x, rest.y == divisor.y);
            rest = select(rest, i64_sub(rest, divisor), goes);
            quotient = i64_add(quotient, quotient) | vec2u(u32(goes), 0u);
        }
    }
    return i64_negated_if(quotient, a.y ^ b.y);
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
