// `fetch_NAME` and `decode_NAME` of a quantised operand, from the table of its blocks.
//
// A fetch only loads the words that a group of lanes needs, and notes where the group is in its
// block. Blocks may start at any byte, so a run of bytes may straddle one more word. A run that
// does not still gets one more: the word before it, or after it where it starts the block.
#set blocks, words = operand.blocks, lanes // 4
#set codes, factors = blocks.codes, blocks.factors
#set aligned, odd = blocks.bytes % 4 == 0, blocks.bytes % 2 == 1
#set group = "(place / " ~ blocks.group ~ "u)"

// The levels of a word of four codes.
{% macro levels(word) %}vec4f(levels_of(vec4u({% for level in blocks.levels | batch(4) %}pack_i8(vec4i({{ level | join(", ") }})), {% endfor %}), unpack_u8({{ word }}))){% endmacro %}

struct {{ name }}_parts {
    numbers: {{ value }},
    scale: f32,
    shift: f32,
}

#if codes.kind == "Grid"
#include "lib/grid.wgsl"
#else
// What is fetched: the runs of bytes, then single bytes and halves.
#set runs = [codes.low] + ([codes.high] if codes.high and codes.high.width > 1 else [])
#set run_words = words if aligned else words + 1
#set singles = namespace(all=[["scale", blocks.scale ~ "u"]])
#if blocks.shift
#set singles.all = singles.all + [["shift", blocks.shift ~ "u"]]
#endif
#if codes.high and codes.high.width == 1
#set singles.all = singles.all + [["top", byte(codes.high, "place")]]
#endif
#if factors.kind == "Scales"
#set singles.all = singles.all + [["a", byte(factors.scales.low, group)]] + ([["b", byte(factors.scales.high, group)]] if factors.scales.high else [])
#elif factors.kind == "Nibbles"
#set singles.all = singles.all + [["a", factors.offset ~ "u + " ~ group]]
#elif factors.kind == "Sixes"
#for single in ["a", "b", "c"]
#set singles.all = singles.all + [[single, (factors.offset + 4 * loop.index0) ~ "u + " ~ group ~ " % 4u"]]
#endfor
#endif
#set first_single = 1 + runs | length * run_words
#set raw_words = first_single + singles.all | length

#if raw_words not in declared.words
#set declared.words = declared.words + [raw_words]
// naga makes a type of each alias of an array, and SPIR-V may not assign one to another.
alias Words{{ raw_words }} = array<u32, {{ raw_words }}>;
#endif
alias {{ name }}_raw = Words{{ raw_words }};
{{ buffer }}: array<u32>;

// The group that lies an even number of blocks `ahead`. Where rows start at whole words, fetches
// from several rows and distances share nearly all of their arithmetic.
fn fetch_ahead_{{ name }}({{ coordinates }}, ahead: u32) -> {{ name }}_raw {
    const GROUPS = {{ blocks.len // lanes }}u;
    const BYTES = {{ blocks.bytes }}u;
    let row = {{ name }}_index({{ outer }}0u) / GROUPS * BYTES;
    let base = {{ "row / 4u + " if operand.word_rows }}ahead * BYTES / 4u;
    let start = {{ "row + " if not operand.word_rows }}last / GROUPS * BYTES{{ " + ahead * BYTES % 4u" if odd }};
    let place = last % GROUPS * {{ lanes }}u;
    return {{ name }}_raw(
        place + start % 4u,
#for plane in runs
#for word in range(run_words)
        {{ name }}_buffer[base + (start + {{ byte(plane, "place") }}{{ " - 1u" if plane.offset and not aligned }}) / 4u + {{ word }}u],
#endfor
#endfor
#for _, offset in singles.all
        {{ name }}_buffer[base + (start + {{ offset }}) / 4u],
#endfor
    );
}

fn split_{{ name }}(raw: {{ name }}_raw) -> {{ name }}_parts {
    let place = raw[0] & ~3u;
    let skew = {{ "0u" if aligned else "raw[0] & 3u" }};
#for single, offset in singles.all
    let {{ single }}_bits = raw[{{ first_single + loop.index0 }}] >> (8u * ((skew + {{ offset }}) % 4u));
#endfor

#if factors.kind == "Sixes"
    let sixes = vec2u(a_bits, b_bits);
    let later = (vec2u(c_bits, c_bits >> 4u) & vec2u(15u)) | ((sixes >> vec2u(2u)) & vec2u(48u));
    let factors = vec2i(select(later, sixes & vec2u(63u), {{ group }} < 4u));
#else
    let factors = {{ factors_of(factors, group, "a_bits", "b_bits") }};
#endif
#if blocks.scale_type == "Exponent"
    let exponent = scale_bits & 0xffu;
    let scale = bitcast<f32>(select((exponent - 1u) << 23u, 0x200000u << exponent, exponent < 2u));
#elif blocks.scale_type == "F32"
    let scale = bitcast<f32>(scale_bits);
#else
    let scale = unpack_f16(scale_bits).x * f32(factors.x);
#endif
#if blocks.shift
    let shift = unpack_f16(shift_bits{{ " ^ 0x8000u" if factors.kind != "None" }}).x * f32(factors.y);
#endif

#for word in range(words)
    var codes{{ word }} = 0u;
#for plane in runs
#set at = 1 + loop.index0 * run_words + word
    {
#if aligned
        let bytes = raw[{{ at }}];
#elif odd
        let skipped = 8u * ((skew + {{ plane.offset - 1 }}u) % 4u);
        let bytes = ((raw[{{ at }}] >> skipped) >> 8u) | (raw[{{ at + 1 }}] << (24u - skipped));
#else
        let bytes = select(raw[{{ at + 1 if plane.offset else at }}], (raw[{{ at }}] >> 16u) | (raw[{{ at + 1 }}] << 16u), skew != {{ plane.offset % 4 }}u);
#endif
        codes{{ word }} |= ((bytes >> {{ bit(plane, "place") }}) & {{ (2 ** plane.bits - 1) * 16843009 }}u) << {{ loop.index0 * codes.low.bits }}u;
    }
#endfor
#if codes.high and codes.high.width == 1
    // The product puts each of four bits at the bottom of a byte.
    codes{{ word }} |= ((extractBits(top_bits, place % 8u + {{ 4 * word }}u, 4u) * 0x204081u) & 0x01010101u) << {{ codes.low.bits }}u;
#endif
#if blocks.levels
    let numbers{{ word }} = {{ levels("codes" ~ word) }};
#elif codes.kind == "Floats"
    let numbers{{ word }} = unpack_e4m3(codes{{ word }});
#elif codes.low.bits == 8
    let numbers{{ word }} = vec4f(unpack_i8(codes{{ word }}));
#else
    let numbers{{ word }} = bytes_less(codes{{ word }}, {{ codes.zero }}.0);
#endif
#endfor
    let numbers = {{ value }}({% for word in range(words) %}numbers{{ word }}, {% endfor %});
    return {{ name }}_parts(numbers, scale, {{ "shift" if blocks.shift else "0.0" }});
}

#endif

fn fetch_{{ name }}({{ coordinates }}) -> {{ name }}_raw {
    return fetch_ahead_{{ name }}({{ outer }}last, 0u);
}

fn decode_{{ name }}(raw: {{ name }}_raw) -> {{ value }} {
    let parts = split_{{ name }}(raw);
    return {{ value }}({% for word in range(words) %}parts.numbers{{ [word] if words > 1 }} * parts.scale{{ " + parts.shift" if blocks.shift }}, {% endfor %});
}
