// skinny: the product of a batch of f16 rows with large weights, on the device's matrix units
//
// Tiling: that of `lib/skinny.wgsl`.
//
// Preconditions: there is no norm.
#include "matmul/common.wgsl"
#set parts = ["weight0", "weight1", "weight2"][:addends | length]
#include "lib/skinny.wgsl"

fn strip_of(tile: Tile) -> Strip {
    return Strip(min(params.m - tile.row, {{ tile_rows }}u), params.k, tile.batch, tile.column, tile.columns);
}

fn row_of_x(tile: Tile, row: u32) -> vec2u {
    return vec2u(tile.batch, tile.row + row);
}

fn finish_quad(tile: Tile, row: u32, column: u32, products: vec4f) {
    finish(tile, row, column, products);
}

fn run(group: u32, thread: u32) {
    multiply(find_tile(group), thread);
}
