// Defines `halves_NAME(raw)`: eight elements of an operand as f16, for a cooperative matrix.
// Tiles are arrays of vec4f whatever they hold, so that f32 results can reuse their memory.
#macro halves(name)
#set operand = operands | selectattr("name", "eq", name) | first
fn halves_{{ name }}(raw: {{ name }}_raw) -> vec4f {
#if operand.packed and operand.format == "f16"
    return bitcast<vec4f>(raw);
#else
    return pack_halves(decode_{{ name }}(raw));
#endif
}
#endmacro

#macro matrix_types()
const SIDE = {{ side }}u;
const SUBGROUP = {{ subgroup }}u;
alias Left = coop_mat{{ side }}x{{ side }}<f16, A>;
alias Right = coop_mat{{ side }}x{{ side }}<f16, B>;
alias Sums = coop_mat{{ side }}x{{ side }}<f32, C>;

fn pack_halves(values: mat2x4f) -> vec4f {
    return bitcast<vec4f>(vec4u(
        pack2x16float(values[0].xy),
        pack2x16float(values[0].zw),
        pack2x16float(values[1].xy),
        pack2x16float(values[1].zw),
    ));
}
#endmacro
