// The binding of one operand, and its `load_NAME`, `store_NAME`, `fetch_NAME` and `decode_NAME`.
//
// They take its coordinates, and move a group of `lanes` neighbours along the last axis. The last
// coordinate counts such groups. Where the axis ends inside one, the rest reads as zeros and is not
// written. A `packed` group is one vector in memory; any other moves an element at a time.
// `load` is `fetch` then `decode`, which a kernel may call apart to keep a load in flight.
#set name, format, lanes, rank = operand.name, operand.format, operand.lanes, operand.rank
#set in_word = {"f16": 2, "bf16": 2, "u16": 2, "i16": 2, "u8": 4, "i8": 4}[format] or 1
#set narrow, width = in_word > 1, 32 // in_word
#set scalar = {"i32": "i32", "u32": "u32", "u16": "u32", "i16": "i32", "u8": "u32", "i8": "i32", "i64": "vec2u"}[format] or "f32"
#set value = {1: scalar, 2: "vec2<" ~ scalar ~ ">", 4: "vec4<" ~ scalar ~ ">", 8: "mat2x4f", 32: "Spans"}[lanes]
#set octet = ["[0].x", "[0].y", "[0].z", "[0].w", "[1].x", "[1].y", "[1].z", "[1].w"]
#set lane = {1: [""], 8: octet}[lanes] or [".x", ".y", ".z", ".w"]
#set outer = "c0, c1, c2, c3, c4, c5, c6, "[:4 * (rank - 1)]
#set coordinates = outer | replace(",", ": u32,") ~ "last: u32"
#set space = "var<storage, read_write> " if operand.writes else "var<storage, read> "
#set buffer = "@group(0) @binding(" ~ operand.binding ~ ") " ~ space ~ name ~ "_buffer"

alias {{ name }}_value = {{ value }};

fn {{ name }}_index({{ coordinates }}) -> u32 {
    return params.{{ name }}_offset
#for axis in range(rank - 1)
        + c{{ axis }} * params.{{ name }}_stride{{ axis }}
#endfor
        + last{{ "" if operand.packed else " * params." ~ name ~ "_stride" ~ (rank - 1) }};
}

#from "lib/planes.wgsl" import bit, byte, factors_of
#if operand.blocks and lanes == 32
#include "lib/spans.wgsl"
#elif operand.blocks
#include "lib/blocks.wgsl"
#elif operand.packed
#set words = lanes // in_word
#set word = [""] if words == 1 else [".x", ".y", ".z", ".w"]
alias {{ name }}_raw = {{ {1: "u32", 2: "vec2u", 4: "vec4u"}[words] if narrow else value }};
{{ buffer }}: array<{{ name }}_raw>;

fn fetch_{{ name }}({{ coordinates }}) -> {{ name }}_raw {
    return {{ name }}_buffer[{{ name }}_index({{ outer }}last)];
}

fn decode_{{ name }}(raw: {{ name }}_raw) -> {{ value }} {
#if not narrow
    return raw;
#elif lanes == 8
    return mat2x4f(
        vec4f(unpack_{{ format }}(raw.x), unpack_{{ format }}(raw.y)),
        vec4f(unpack_{{ format }}(raw.z), unpack_{{ format }}(raw.w)),
    );
#else
    return {{ value }}({% for i in range(words) %}unpack_{{ format }}(raw{{ word[i] }}), {% endfor %});
#endif
}

#if operand.writes
fn store_{{ name }}({{ coordinates }}, value: {{ value }}) {
#if narrow
    {{ name }}_buffer[{{ name }}_index({{ outer }}last)] = {{ name }}_raw(
#for i in range(words)
        bits_{{ format }}(value{{ lane[in_word * i] }})
#for part in range(1, in_word)
            | (bits_{{ format }}(value{{ lane[in_word * i + part] }}) << {{ width * part }}u)
#endfor
        ,
#endfor
    );
#else
    {{ name }}_buffer[{{ name }}_index({{ outer }}last)] = value;
#endif
}
#endif
#else
alias {{ name }}_raw = {{ value }};
#set native = matrices and format == "f16" and operand.writes
#if native
// naga's SPIR-V is invalid if it has both cooperative matrices and storage atomics.
{{ buffer }}: array<f16>;
#else
{{ buffer }}: array<{{ scalar if not narrow else ("atomic<u32>" if operand.writes else "u32") }}>;
#endif

fn read_{{ name }}(index: u32) -> {{ scalar }} {
#if native
    return unpack_f16(bitcast<u32>(vec2({{ name }}_buffer[index]))).x;
#elif narrow
    let word = {{ "atomicLoad(&" if operand.writes else "(" }}{{ name }}_buffer[index / {{ in_word }}u]);
    return unpack_{{ format }}(word >> ({{ width }}u * (index % {{ in_word }}u))).x;
#else
    return {{ name }}_buffer[index];
#endif
}

fn fetch_{{ name }}({{ coordinates }}) -> {{ value }} {
#if lanes == 1
    return read_{{ name }}({{ name }}_index({{ outer }}last));
#elif operand.repeats
    let element = read_{{ name }}({{ name }}_index({{ outer }}0u));
    return {{ value }}({{ "element, " * lanes }});
#else
    let first = last * {{ lanes }}u;
    let end = params.{{ name }}_length - 1u;
    return {{ value }}(
#for i in range(lanes)
        select({{ scalar }}(), read_{{ name }}({{ name }}_index({{ outer }}min(first + {{ i }}u, end))), first + {{ i }}u <= end),
#endfor
    );
#endif
}

fn decode_{{ name }}(raw: {{ value }}) -> {{ value }} {
    return raw;
}

#if operand.writes
fn write_{{ name }}(index: u32, value: {{ scalar }}) {
#if native
    {{ name }}_buffer[index] = bitcast<vec2<f16>>(bits_f16(value)).x;
#elif narrow
    // Another thread may be writing another part of the word.
    let shift = {{ width }}u * (index % {{ in_word }}u);
    atomicAnd(&{{ name }}_buffer[index / {{ in_word }}u], ~({{ 2 ** width - 1 }}u << shift));
    atomicOr(&{{ name }}_buffer[index / {{ in_word }}u], bits_{{ format }}(value) << shift);
#else
    {{ name }}_buffer[index] = value;
#endif
}

fn store_{{ name }}({{ coordinates }}, value: {{ value }}) {
    let first = last * {{ lanes }}u;
    write_{{ name }}({{ name }}_index({{ outer }}first), value{{ lane[0] }});
#for i in range(1, lanes)
    if first + {{ i }}u < params.{{ name }}_length {
        write_{{ name }}({{ name }}_index({{ outer }}first + {{ i }}u), value{{ lane[i] }});
    }
#endfor
}
#endif
#endif

fn load_{{ name }}({{ coordinates }}) -> {{ value }} {
    return decode_{{ name }}(fetch_{{ name }}({{ outer }}last));
}
