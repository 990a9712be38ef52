// What the kernels on cooperative matrices share.
//
// A matrix in memory must start at a multiple of 16 bytes, and a driver aligns a workgroup variable
// only to its own type. So in these kernels the size of every such variable is a multiple of 16.

#macro matrix_types()
const SIDE = {{ side }}u;
const SUBGROUP = {{ subgroup }}u;
alias Left = coop_mat{{ side }}x{{ side }}<f16, A>;
alias Right = coop_mat{{ side }}x{{ side }}<f16, B>;
alias Sums = coop_mat{{ side }}x{{ side }}<f32, C>;

fn pack_halves(values: mat2x4f) -> vec4u {
    return vec4u(
        pack2x16float(values[0].xy),
        pack2x16float(values[0].zw),
        pack2x16float(values[1].xy),
        pack2x16float(values[1].zw),
    );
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
