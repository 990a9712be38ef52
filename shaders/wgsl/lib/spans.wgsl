// `fetch_NAME` and `decode_NAME` of a quantised operand, for two spans of 16 elements whose codes share
// their bytes. The last coordinate counts such pairs. Codes stay integers, four to a word.
//
// Preconditions: codes have fewer than 8 bits and stand for themselves, and no plane is narrower than 16.
#set blocks = operand.blocks
#set codes, factors = blocks.codes, blocks.factors
#set planes = [codes.low] + ([codes.high] if codes.high else [])
#set apart = codes.low.width
// Such a block is a multiple of 16 bytes, and starts with its scale, its shift and its factors.
#set wide = factors.kind == "Sixes"
#set skewed = blocks.bytes % 4 != 0
#set singles = namespace(all=[["scale", blocks.scale ~ "u"]] + ([["shift", blocks.shift ~ "u"]] if blocks.shift else []))
#for span in range(2)
#set group = "((place + " ~ span * apart ~ "u) / " ~ blocks.group ~ "u)"
#if factors.kind == "Scales"
#set singles.all = singles.all + [["a" ~ span, byte(factors.scales.low, group)]]
#set singles.all = singles.all + ([["b" ~ span, byte(factors.scales.high, group)]] if factors.scales.high else [])
#elif factors.kind == "Nibbles"
#set singles.all = singles.all + [["a" ~ span, factors.offset ~ "u + " ~ group]]
#endif
#endfor

#if not declared.spans
#set declared.spans = true
// An element is its code times the span's scale, plus its shift.
struct Spans {
    codes0: vec4u,
    codes1: vec4u,
    scales: vec2f,
    shifts: vec2f,
}
#endif

struct {{ name }}_raw {
    // The first span's place in its block, and the block's first byte in its word.
    place: u32,
    skew: u32,
#for _ in planes
    plane{{ loop.index0 }}: vec4u,
    // The word after them, if they start in the middle of one.
    rest{{ loop.index0 }}: u32,
#endfor
#if wide
    head: vec4u,
#else
#for single, _ in singles.all
    {{ single }}: u32,
#endfor
#endif
}

{{ buffer }}: array<{{ "vec4u" if wide else "u32" }}>;

// The first element of each span.
fn starts_{{ name }}(pair: u32) -> vec2u {
    return pair / {{ apart // 16 }}u * {{ 2 * apart }}u + pair % {{ apart // 16 }}u * 16u + vec2u(0u, {{ apart }}u);
}

fn fetch_{{ name }}({{ coordinates }}) -> {{ name }}_raw {
    const PAIRS = {{ blocks.len // 32 }}u;
    let block = {{ name }}_index({{ outer }}0u) / PAIRS + last / PAIRS;
    let place = starts_{{ name }}(last % PAIRS).x;
    var raw = {{ name }}_raw();
    raw.place = place;
#if wide
    let first = block * {{ blocks.bytes // 16 }}u;
    raw.head = {{ name }}_buffer[first];
#for plane in planes
    raw.plane{{ loop.index0 }} = {{ name }}_buffer[first + ({{ byte(plane, "place") }}) / 16u];
#endfor
#else
    let start = block * {{ blocks.bytes }}u;
    raw.skew = start % 4u;
#for plane in planes
    {
        let at = start + {{ byte(plane, "place") }};
        raw.plane{{ loop.index0 }} = vec4u({% for word in range(4) %}{{ name }}_buffer[at / 4u + {{ word }}u], {% endfor %});
#if skewed
        raw.rest{{ loop.index0 }} = {{ name }}_buffer[(at + 14u) / 4u];
#endif
    }
#endfor
#for single, offset in singles.all
    raw.{{ single }} = {{ name }}_buffer[(start + {{ offset }}) / 4u];
#endfor
#endif
    return raw;
}

fn decode_{{ name }}(raw: {{ name }}_raw) -> Spans {
    let place = raw.place;
    var spans = Spans();
#for plane in planes
    {
        var bytes = raw.plane{{ loop.index0 }};
#if skewed
        let following = vec4u(bytes.yzw, raw.rest{{ loop.index0 }});
        bytes = select(bytes, (bytes >> vec4u(16u)) | (following << vec4u(16u)), raw.skew != {{ plane.offset % 4 }}u);
#endif
#set low_bits = loop.index0 * codes.low.bits
#for span in range(2)
        spans.codes{{ span }} |= ((bytes >> vec4u({{ bit(plane, "(place + " ~ span * apart ~ "u)") }})) & vec4u({{ (2 ** plane.bits - 1) * 16843009 }}u)) << vec4u({{ low_bits }}u);
#endfor
    }
#endfor

#if wide
    // The two groups are neighbours, so each factor of both is a pair of bytes.
    let words = raw.head.yzw >> vec3u(place / 32u % 4u * 8u);
    let later = (vec2u(words.z, words.z >> 4u) & vec2u(0x0f0fu)) | ((words.xy >> vec2u(2u)) & vec2u(0x3030u));
    let sixes = select(later, words.xy & vec2u(0x3f3fu), place < 128u);
    let head = unpack_f16(raw.head.x);
    spans.scales = head.x * vec2f(vec2u(sixes.x & 0xffu, sixes.x >> 8u));
    spans.shifts = -head.y * vec2f(vec2u(sixes.y & 0xffu, sixes.y >> 8u));
#else
#for single, offset in singles.all
    let {{ single }} = raw.{{ single }} >> (8u * ((raw.skew + {{ offset }}) % 4u));
#endfor
#for span in range(2)
#set group = "((place + " ~ span * apart ~ "u) / " ~ blocks.group ~ "u)"
    let factors{{ span }} = {{ factors_of(factors, group, "a" ~ span, "b" ~ span) }};
#endfor
    spans.scales = unpack_f16(scale).x * vec2f(vec2i(factors0.x, factors1.x));
    spans.shifts = spans.scales * {{ 0 - codes.zero }}.0;
#if blocks.shift
    spans.shifts += unpack_f16(shift{{ " ^ 0x8000u" if factors.kind != "None" }}).x * vec2f(vec2i(factors0.y, factors1.y));
#endif
#endif
    return spans;
}
