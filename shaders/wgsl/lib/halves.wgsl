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
