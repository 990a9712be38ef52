// What the matmul kernels share. Each computes, for up to three parts,
//
//     out[b, r, c] = gated(x[b, r, :] · gate[b, c, :], x[b, r, :] · weight[b, c, :]) + addend[b, r, c]
//
// or, with no gate, epilogue(other[b, r, c], x[b, r, :] · weight[b, c, :] + addend[b, r, c]),
// less what is absent. A workgroup takes one tile of one part's result. Neighbouring workgroups
// take the same columns, so that they find the weights in the cache.
#include "lib/expr.wgsl" if has_gate or has_epilogue else "lib/math.wgsl"

struct Tile {
    part: u32,
    batch: u32,
    row: u32,
    column: u32,
    // The columns of the whole part.
    columns: u32,
}

fn find_tile(group: u32) -> Tile {
#if one_row_tile
    let block = group;
    var tile = Tile(0u, 0u, 0u, block * {{ tile_columns }}u, params.n0);
#else
    let block = group / params.row_tiles % params.blocks;
    let batch = group / params.row_tiles / params.blocks;
    var tile = Tile(0u, batch, group % params.row_tiles * {{ tile_rows }}u, block * {{ tile_columns }}u, params.n0);
#endif
#for p in range(1, addends | length)
    if block >= params.first_block{{ p }} {
        tile.part = {{ p }}u;
        tile.column = (block - params.first_block{{ p }}) * {{ tile_columns }}u;
        tile.columns = params.n{{ p }};
    }
#endfor
    return tile;
}

#if implicit
#include "matmul/implicit.wgsl"
#else
// A row of x, and a group of terms in it.
alias Row = u32;
alias Term = u32;

fn find_row(row: u32) -> Row {
    return row;
}

fn find_term(at: u32) -> Term {
    return at;
}

fn add_terms(a: Term, b: Term) -> Term {
    return a + b;
}

fn fetch_terms(batch: u32, row: Row, term: Term) -> x_raw {
    return fetch_x(batch, row, term);
}

#if has_gate
fn gated(gates: vec4f, sums: vec4f) -> vec4f {
    return vec4f({% for lane in "xyzw" %}evaluate(gates.{{ lane }}, sums.{{ lane }}), {% endfor %});
}
#endif

fn epilogue(others: out0_value, sums: out0_value) -> out0_value {
#if has_epilogue
    return out0_value({% for lane in "xyzw"[:out_lanes] %}evaluate(others.{{ lane }}, sums.{{ lane }}), {% endfor %});
#else
    return sums;
#endif
}

// What the epilogue reads for a group of neighbouring products.
struct Terms {
#for addend in addends
    addend{{ loop.index0 }}: {{ "addend" ~ loop.index0 ~ "_raw" if addend else "u32" }},
#endfor
#if has_other
    other: other_raw,
#endif
}

// A place is a row and a column of the tile, which the result need not have.
fn fetch_epilogue(tile: Tile, place: vec2u) -> Terms {
    let row = min(tile.row + place.x, params.m - 1u);
    let at = min(tile.column + place.y, tile.columns - 1u) / {{ out_lanes }}u;
    var terms = Terms();
#for addend in addends
#if addend
    if tile.part == {{ loop.index0 }}u {
        terms.addend{{ loop.index0 }} = fetch_addend{{ loop.index0 }}(tile.batch, row, at);
    }
#endif
#endfor
#if has_other
    terms.other = fetch_other(tile.batch, row, at);
#endif
    return terms;
}

fn finish_with(tile: Tile, place: vec2u, products: out0_value, terms: Terms) {
    let row = tile.row + place.x;
    let column = tile.column + place.y;
    if row >= params.m || column >= tile.columns {
        return;
    }
#for addend in addends
#set p = loop.index0
    if tile.part == {{ p }}u {
        let sums = products{{ " + decode_addend" ~ p ~ "(terms.addend" ~ p ~ ")" if addend }};
        store_out{{ p }}(tile.batch, row, column / {{ out_lanes }}u, epilogue({{ "decode_other(terms.other)" if has_other else "sums" }}, sums));
    }
#endfor
}
#endif

// Writes the group of neighbouring products at a row and a column of the tile, if the result has it.
fn finish(tile: Tile, tile_row: u32, tile_column: u32, products: {{ "vec4f" if implicit else "out0_value" }}) {
    let place = vec2u(tile_row, tile_column);
    finish_with(tile, place, products, fetch_epilogue(tile, place));
}
