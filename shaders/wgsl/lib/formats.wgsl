// The 8-bit and 16-bit formats, as parts of a word: WGSL has no bytes or bf16, and f16 is optional.

fn unpack_f16(word: u32) -> vec2f {
#if exact_f16
    return unpack2x16float(word);
#else
    // The built-in may flush a subnormal. Its digits count in the last places of a number near 0.5.
    let digits = vec2u(word, word >> 16u) & vec2u(0x7fffu);
    let size = bitcast<vec2u>(bitcast<vec2f>(digits | vec2u(0x3f000000u)) - 0.5);
    let subnormal = size | (vec2u(word << 16u, word) & vec2u(0x80000000u));
    return bitcast<vec2f>(select(bitcast<vec2u>(unpack2x16float(word)), subnormal, digits < vec2u(0x400u)));
#endif
}

fn unpack_bf16(word: u32) -> vec2f {
    return bitcast<vec2f>(vec2u(word << 16u, word & 0xffff0000u));
}

fn unpack_u16(word: u32) -> vec2u {
    return vec2u(word & 0xffffu, word >> 16u);
}

fn unpack_i16(word: u32) -> vec2i {
    return bitcast<vec2i>(vec2u(word << 16u, word)) >> vec2u(16u);
}

fn unpack_u8(word: u32) -> vec4u {
    return (vec4u(word) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(0xffu);
}

fn unpack_i8(word: u32) -> vec4i {
    return bitcast<vec4i>(vec4u(word) << vec4u(24u, 16u, 8u, 0u)) >> vec4u(24u);
}

// Floats with 4 bits of exponent and 3 of fraction. No step is subnormal, which a GPU may flush.
fn unpack_e4m3(word: u32) -> vec4f {
    let digits = unpack_u8(word & 0x7f7f7f7fu);
    let normal = bitcast<vec4f>((digits << vec4u(20u)) + 0x3c000000u);
    let size = select(bitcast<vec4u>(min(normal, 2.0 * normal - 0.015625)), vec4u(0x7fc00000u), digits == vec4u(0x7fu));
    return bitcast<vec4f>(size | (unpack_u8(word & 0x80808080u) << vec4u(24u)));
}

fn pack_i8(bytes: vec4i) -> u32 {
    return dot(bitcast<vec4u>(bytes) & vec4u(0xffu), vec4u(1u, 0x100u, 0x10000u, 0x1000000u));
}

// The signed bytes of a table of 16. An array would be kept in memory.
fn levels_of(table: vec4u, indices: vec4u) -> vec4i {
    let odd = (indices & vec4u(4u)) != vec4u(0u);
    let words = select(select(table.xxxx, table.yyyy, odd), select(table.zzzz, table.wwww, odd), indices > vec4u(7u));
    return bitcast<vec4i>(words << (24u - 8u * (indices % 4u))) >> vec4u(24u);
}

fn bits_u8(value: u32) -> u32 {
    return value & 0xffu;
}

fn bits_i8(value: i32) -> u32 {
    return bitcast<u32>(value) & 0xffu;
}

// Rounds to nearest, ties to even. `pack2x16float` may truncate, and is undefined out of range.
fn bits_f16(value: f32) -> u32 {
#if exact_f16
    return bitcast<u32>(vec2<f16>(vec2f(value, 0.0)));
#else
    let bits = bitcast<u32>(value);
    let size = bits & 0x7fffffffu;
    let normal = min((size - 0x37fff001u + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);
    // The last place of a number near 0.5 is that of a subnormal f16, so the sum does the rounding.
    let subnormal = bitcast<u32>(bitcast<f32>(size) + 0.5) - 0x3f000000u;
    let number = select(normal, subnormal, size < 0x38800000u);
    return select(number, 0x7e00u, size > INFINITE) | ((bits >> 16u) & 0x8000u);
#endif
}

fn bits_bf16(value: f32) -> u32 {
    let bits = bitcast<u32>(value);
    return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fc0u, is_nan(value));
}

fn bits_u16(value: u32) -> u32 {
    return value & 0xffffu;
}

fn bits_i16(value: i32) -> u32 {
    return bitcast<u32>(value) & 0xffffu;
}

// Each byte less `zero`. GPUs convert integers slowly, so a byte is put in the mantissa of a power
// of two, at the place where it counts in ones.
fn bytes_less(bytes: u32, zero: f32) -> vec4f {
    const POWERS = vec2f(0x1p23f, 0x1p15f).xyxy;
    let fields = vec2u(bytes, bytes >> 16u).xxyy & vec2u(0xffu, 0xff00u).xyxy;
    // An instruction has room for one constant. With the powers in registers, one both masks and joins.
    let powers = bitcast<vec2u>(vec2f(opaque(0x4b000000u), opaque(0x47000000u)));
    return bitcast<vec4f>(fields | powers.xyxy) - (POWERS + zero);
}
