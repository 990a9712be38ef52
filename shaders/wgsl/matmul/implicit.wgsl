// Makes a matmul of a convolution, as an implicit GEMM: its batch is the groups, a row is a pixel, and a
// term is a channel under a tap.
#include "lib/windows.wgsl"

fn fetch_terms(group: u32, pixel: u32, at: u32) -> x_raw {
    let own = locate(pixel);
    let tap = at / params.vectors;
    let place = tap_at(own.yz, vec2u(tap / params.across_taps, tap % params.across_taps));
    // naga's HLSL would define the zero value of an alias a second time, beside that of its type.
    var raw: x_raw;
    if is_inside(place) {
        raw = fetch_x(own.x, place.x, place.y, group * params.vectors + at % params.vectors);
    }
    return raw;
}

fn fetch_epilogue(tile: Tile, place: vec2u) -> Terms {
    let column = min(tile.column + place.y, tile.columns - 1u);
    return fetch_operands(min(tile.row + place.x, params.m - 1u), (tile.batch * tile.columns + column) / 4u);
}

fn finish_with(tile: Tile, place: vec2u, products: vec4f, terms: Terms) {
    let pixel = tile.row + place.x;
    let column = tile.column + place.y;
    if pixel < params.m && column < tile.columns {
        finish_pixel(pixel, (tile.batch * tile.columns + column) / 4u, products, terms);
    }
}
