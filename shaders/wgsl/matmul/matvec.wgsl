// matvec: a product with few rows, bound by the speed at which the weights arrive
//
// Tiling: a reduction group takes `tile_rows` rows by `out_lanes` columns, and splits k among its
// threads in groups of eight. A thread starts `unroll` loads of each weight row before it uses one.
// The norm needs no pass of its own: a reduction group reads all of x anyway, so it sums the squares on the
// way and scales the result.
//
// Preconditions: at most 4 rows, and 4 columns or 2 with a gate.
#include "matmul/common.wgsl"
#from "lib/reduction_group.wgsl" import lead_memory, lead_sums

const REDUCTION_GROUP = {{ reduction_group.size }}u;

// What a reduction group adds up. A row has a sum for each column, and with a gate, the gate's start at z.
#set width = 4 if has_gate else out_lanes
#set totals = namespace(all=[])
#for r in range(tile_rows)
#set totals.all = totals.all + [["sums" ~ r, "vec" ~ width ~ "f"]] + ([["squares" ~ r, "f32"]] if norm else [])
#endfor
{{ lead_memory(totals.all, reduction_group) }}

fn chained_dot(a: mat2x4f, b: mat2x4f) -> f32 {
    var sum = a[0].x * b[0].x;
#for i in range(1, 8)
    sum = fma(a[{{ i // 4 }}][{{ i % 4 }}], b[{{ i // 4 }}][{{ i % 4 }}], sum);
#endfor
    return sum;
}

#for operand in operands if operand.name == "gate" or "weight" in operand.name
fn dot_{{ operand.name }}(raw: {{ operand.name }}_raw, x: mat2x4f) -> f32 {
#if operand.blocks
    // All columns share the sum of x, so a shift costs one product rather than eight.
    let parts = split_{{ operand.name }}(raw);
    return chained_dot(parts.numbers, x) * parts.scale{{ " + parts.shift * dot(x[0] + x[1], vec4f(1.0))" if operand.blocks.shift }};
#else
    return chained_dot(decode_{{ operand.name }}(raw), x);
#endif
}
#endfor

#for p in range(addends | length)
#set weights = ["weight" ~ p, "gate"] if has_gate else ["weight" ~ p]
fn run_part{{ p }}(tile: Tile, thread: u32) {
    let tile_column = thread / REDUCTION_GROUP * {{ out_lanes }}u;
#for c in range(out_lanes)
    let column{{ c }} = min(tile.column + tile_column + {{ c }}u, tile.columns - 1u);
#endfor
#for r in range(tile_rows)
    let row{{ r }} = min(tile.row + {{ r }}u, params.m - 1u);
#if addends[p]
    let addend{{ r }} = fetch_addend{{ p }}(tile.batch, row{{ r }}, column0 / {{ out_lanes }}u);
#endif
#endfor
#for name, type in totals.all
    var {{ name }} = {{ type }}();
#endfor
    let octets = ceil_div(params.k, 8u);
    for (var first = thread % REDUCTION_GROUP; first < octets; first += {{ unroll }}u * REDUCTION_GROUP) {
#for u in range(unroll)
        let wanted{{ u }} = first + {{ u }}u * REDUCTION_GROUP;
        let at{{ u }} = {{ "min(wanted" ~ u ~ ", octets - 1u)" if ragged else "wanted" ~ u }};
#for weight in weights
#set blocks = (operands | selectattr("name", "eq", weight) | first).blocks
#for c in range(out_lanes)
#if blocks and not ragged and (8 * reduction_group.size) is divisibleby(2 * blocks.len)
        let {{ weight }}_{{ c }}_{{ u }} = fetch_ahead_{{ weight }}(tile.batch, column{{ c }}, first, {{ u * 8 * reduction_group.size // blocks.len }}u);
#else
        let {{ weight }}_{{ c }}_{{ u }} = fetch_{{ weight }}(tile.batch, column{{ c }}, at{{ u }});
#endif
#endfor
#endfor
#endfor
#for u in range(unroll)
#for r in range(tile_rows)
        {
            let inside = {{ "wanted" ~ u ~ " < octets" if ragged else "true" }};
            var x = load_x(tile.batch, row{{ r }}, at{{ u }});
#if norm
            squares{{ r }} += select(0.0, dot8(x, x), inside);
            let scales = load_norm(at{{ u }});
            x = mat2x4f(x[0] * scales[0], x[1] * scales[1]);
#endif
#for weight in weights
#set first_sum = 2 * loop.index0
#for c in range(out_lanes)
            sums{{ r }}[{{ first_sum + c }}] += select(0.0, dot_{{ weight }}({{ weight }}_{{ c }}_{{ u }}, x), inside);
#endfor
#endfor
        }
#endfor
#endfor
    }
{{ lead_sums(totals.all, reduction_group) }}
#for r in range(tile_rows)
    if thread % REDUCTION_GROUP == 0u && tile.row + {{ r }}u < params.m && tile.column + tile_column < tile.columns {
#if norm
        sums{{ r }} *= inverseSqrt(squares{{ r }} / f32(params.k) + params.eps);
#endif
#if has_gate
        sums{{ r }} = gated(sums{{ r }}.zwzw, sums{{ r }}.xyxy);
#endif
        let result = sums{{ r }}.{{ "xyzw"[:out_lanes] }}{{ " + decode_addend" ~ p ~ "(addend" ~ r ~ ")" if addends[p] }};
        let at = column0 / {{ out_lanes }}u;
        store_out{{ p }}(tile.batch, row{{ r }}, at, epilogue({{ "load_other(tile.batch, row" ~ r ~ ", at)" if has_other else "result" }}, result));
    }
#endfor
}
#endfor

fn run(group: u32, thread: u32) {
    let tile = find_tile(group);
#for p in range(addends | length)
    if tile.part == {{ p }}u {
        run_part{{ p }}(tile, thread);
    }
#endfor
}
