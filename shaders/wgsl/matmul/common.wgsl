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

#if has_gate
fn gated(gates: vec4f, sums: vec4f) -> vec4f {
    return vec4f({% for lane in "xyzw" %}evaluate(gates.{{ lane }}, sums.{{ lane }}), {% endfor %});
}
#endif

fn epilogue(batch: u32, row: u32, at: u32, sums: out0_value) -> out0_value {
#if has_epilogue
    let others = {{ "load_other(batch, row, at)" if has_other else "sums" }};
    return out0_value({% for lane in "xyzw"[:out_lanes] %}evaluate(others.{{ lane }}, sums.{{ lane }}), {% endfor %});
#else
    return sums;
#endif
}

// Writes the group of neighbouring products at a row and a column of the tile, if the result has it.
fn finish(tile: Tile, tile_row: u32, tile_column: u32, products: out0_value) {
    let row = tile.row + tile_row;
    let column = tile.column + tile_column;
    if row >= params.m || column >= tile.columns {
        return;
    }
    let at = column / {{ out_lanes }}u;
#for addend in addends
#set p = loop.index0
    if tile.part == {{ p }}u {
        let sums = products{{ " + load_addend" ~ p ~ "(tile.batch, row, at)" if addend }};
        store_out{{ p }}(tile.batch, row, at, epilogue(tile.batch, row, at, sums));
    }
#endfor
}
