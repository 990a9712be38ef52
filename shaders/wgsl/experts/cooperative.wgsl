// cooperative: a grouped matmul of f16 on the device's matrix units, over the tiles of `sort.wgsl`
//
// Tiling: that of `lib/skinny.wgsl`. A workgroup takes the pairs of one tile, which have one expert.
#include "experts/common.wgsl"
#set parts = ["weight"]
#include "lib/skinny.wgsl"

struct Tile {
    expert: u32,
    first: u32,
    count: u32,
    column: u32,
}

fn strip_of(tile: Tile) -> Strip {
    return Strip(tile.count, depth_of(tile.expert), tile.expert, tile.column, params.n);
}

fn row_of_x(tile: Tile, row: u32) -> vec2u {
    let pair = load_order(tile.first + row);
    return vec2u(pair / params.choices, pair % params.choices);
}

fn finish_quad(tile: Tile, row: u32, column: u32, products: vec4f) {
    finish(load_order(tile.first + row), tile.expert, tile.column + column, products);
}

fn run(group: u32, thread: u32) {
    let dealt = load_tiles(group / params.blocks, 0u);
    if dealt.z > 0u {
        multiply(Tile(dealt.x, dealt.y, dealt.z, group % params.blocks * {{ tile_columns }}u), thread);
    }
}
