// The fetch and the split of blocks whose codes come from a grid. A fetch looks up the points, so
// what it gives is a word of four codes for each four lanes, and their scale. The operands of one format share
// the operand `FORMAT_points`.
#set grid = codes
alias {{ name }}_raw = vec3u;
{{ buffer }}: array<u32>;

// A number of a run, in the block that starts at a byte.
{% macro number(run, index) %}bits_of_{{ name }}(start, {{ run.offset }}u + {{ index }} / 4u * {{ run.period }}u + {{ index }} % 4u * {{ run.step }}u, {{ run.bits }}u, {{ "true" if run.bits == 7 and run.step == 7 else "false" }}){% endmacro %}

fn bits_of_{{ name }}(start: u32, bit: u32, count: u32, may_straddle: bool) -> u32 {
    let byte = start + bit / 8u;
    var bits = {{ name }}_buffer[byte / 4u] >> (byte % 4u * 8u);
    if may_straddle {
        let last = start + (bit + count - 1u) / 8u;
        bits = (bits & 0xffu) | (({{ name }}_buffer[last / 4u] >> (last % 4u * 8u)) << 8u);
    }
    return extractBits(bits, bit % 8u, count);
}

fn fetch_ahead_{{ name }}({{ coordinates }}, ahead: u32) -> {{ name }}_raw {
    const GROUPS = {{ blocks.len // lanes }}u;
    let start = ({{ name }}_index({{ outer }}0u) / GROUPS + last / GROUPS + ahead) * {{ blocks.bytes }}u;
    let place = last % GROUPS * {{ lanes }}u;
    var signs = {{ number(grid.signs, "(place / 8u)") }};
#if grid.signs.bits == 7
    signs |= (countOneBits(signs) & 1u) << 7u;
#endif
    var raw = vec3u();
#for word in range(words)
    {
        let at = place + {{ 4 * word }}u;
        let point = at / {{ grid.dimension }}u;
        let index = {{ number(grid.low, "point") }}{{ " | (" ~ number(grid.high, "point") ~ " << " ~ grid.low.bits ~ "u)" if grid.high }};
        let sizes = ({{ format }}_points_buffer[index] >> (at % {{ grid.dimension }}u)) & 0x07070707u;
        // The product puts each of four bits in the top bit of a code.
        raw[{{ word }}] = sizes | ((extractBits(signs, at % 8u, 4u) * 0x1020408u) & 0x08080808u);
    }
#endfor
    let factor = f32(1u + 2u * {{ number(factors.scales, group) }}) / {{ factors.divisor }}.0;
    raw.z = bitcast<u32>(unpack_f16(bits_of_{{ name }}(start, 0u, 16u, false)).x * factor);
    return raw;
}

fn split_{{ name }}(raw: {{ name }}_raw) -> {{ name }}_parts {
    let numbers = {{ value }}({% for word in range(words) %}{{ levels("raw[" ~ word ~ "]") }}, {% endfor %});
    return {{ name }}_parts(numbers, bitcast<f32>(raw.z), 0.0);
}
