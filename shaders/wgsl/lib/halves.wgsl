// What the kernels on cooperative matrices share.
//
// A matrix in memory must start at a multiple of 16 bytes, and a driver aligns a workgroup variable
// only to its own type. So in these kernels the size of every such variable is a multiple of 16.

#macro matrix_types()
// The units multiply [M, K] by [K, N]. WGSL has only square matrices, so each of these types gets
// its real sides in the SPIR-V.
#set side = 8 if matrices.k == 8 else 16
const M = {{ matrices.m }}u;
const N = {{ matrices.n }}u;
const K = {{ matrices.k }}u;
const SUBGROUP = {{ subgroup }}u;
alias Left = coop_mat{{ side }}x{{ side }}<f16, A>;
alias Right = coop_mat{{ side }}x{{ side }}<f16, B>;
alias Sums = coop_mat{{ side }}x{{ side }}<f32, C>;

// `pack2x16float` may truncate, which would bias the sums.
fn pack_pair(pair: vec2f) -> u32 {
#if exact_f16
    return bitcast<u32>(vec2<f16>(pair));
#else
    return bits_f16(pair.x) | (bits_f16(pair.y) << 16u);
#endif
}

fn pack_halves(values: mat2x4f) -> vec4u {
    return vec4u(pack_pair(values[0].xy), pack_pair(values[0].zw), pack_pair(values[1].xy), pack_pair(values[1].zw));
}
#endmacro

// Defines `halves_NAME(raw)`: eight elements of an operand as f16.
#macro halves(name)
#set operand = operands | selectattr("name", "eq", name) | first
fn halves_{{ name }}(raw: {{ name }}_raw) -> vec4u {
#if operand.packed and operand.format == "f16"
    return raw;
#else
    return pack_halves(decode_{{ name }}(raw));
#endif
}
#endmacro

// Defines `span_halves`: eight elements as f16, from the codes of `spans.wgsl`.
#macro spans_as_halves()
fn span_halves(codes: vec2u, factors: vec2f) -> vec4u {
    // A code in the last places of the f16 1024 is a float with no conversion, which is slow.
    let bytes = vec4u(codes, codes >> vec2u(8u)).xzyw & vec4u(0x00ff00ffu);
    let raised = bytes | vec4u(bitcast<u32>(opaque(0x64006400u)));
    let rest = fma(-1024.0, factors.x, factors.y);
#for i in range(4)
    let pair{{ i }} = fma(unpack2x16float(raised[{{ i }}]), vec2f(factors.x), vec2f(rest));
#endfor
    return pack_halves(mat2x4f(vec4f(pair0, pair1).xzyw, vec4f(pair2, pair3).xzyw));
}
#endmacro

// Declares workgroup memory for f16 factors, and `put_NAME` to fill it. Sizes, places and pitches
// count groups of eight elements.
#macro factors(name, octets)
var<workgroup> {{ name }}: array<vec4<f16>, 2u * ({{ octets }})>;

fn put_{{ name }}(at: u32, halves: vec4u) {
    {{ name }}[2u * at] = bitcast<vec4<f16>>(halves.xy);
    {{ name }}[2u * at + 1u] = bitcast<vec4<f16>>(halves.zw);
}
#endmacro

// The arguments that load a matrix from such memory.
{% macro matrix_at(name, at, pitch) %}&{{ name }}[2u * ({{ at }})], 2u * {{ pitch }}{% endmacro %}
