// Expressions that find the parts of a quantised block, from the table of its type.

// The byte of a block that holds a number of a plane, and its lowest bit there.
{% macro byte(plane, index) %}{{ plane.offset }}u + {{ index }} / {{ plane.width * 8 // plane.bits }}u * {{ plane.width }}u + {{ index }} % {{ plane.width }}u{% endmacro %}
{% macro bit(plane, index) %}({{ index }} / {{ plane.width }}u % {{ 8 // plane.bits }}u * {{ plane.bits }}u){% endmacro %}

// A `vec2i` of what a group multiplies its block's scale and shift by, from words that start at its bytes.
#macro factors_of(factors, group, a, b)
#if factors.kind == "Scales" and factors.scales.low.bits == 8
vec2i(unpack_i8({{ a }}).x, 0)
#elif factors.kind == "Scales"
#set low, high = factors.scales.low, factors.scales.high
vec2i(i32(extractBits({{ a }}, {{ bit(low, group) }}, {{ low.bits }}u) | (extractBits({{ b }}, {{ bit(high, group) }}, {{ high.bits }}u) << {{ low.bits }}u)) - {{ factors.scales.zero }}, 0)
#elif factors.kind == "Nibbles"
vec2i(i32({{ a }} & 15u), i32(({{ a }} >> 4u) & 15u))
#else
vec2i(1)
#endif
#endmacro
