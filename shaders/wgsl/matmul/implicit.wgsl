// Makes a matmul of a convolution, as an implicit GEMM: its batch is the groups, a row is a pixel, and a
// term is a channel under a tap.
#include "lib/windows.wgsl"

// The image, and the row and the column of x under the first tap.
alias Row = vec3u;

// The row and the column of a tap, and a vector of channels.
alias Term = vec3u;

// These two divide, which takes longer than a load. So a kernel calls them before its loop.
fn find_row(pixel: u32) -> Row {
    let own = locate(pixel);
    return vec3u(own.x, tap_at(own.yz, vec2u()));
}

fn find_term(at: u32) -> Term {
    let tap = at / params.vectors;
    return vec3u(tap / params.across_taps, tap % params.across_taps, at % params.vectors);
}

fn add_terms(a: Term, b: Term) -> Term {
    var sum = a + b;
    sum += select(vec3u(), vec3u(0u, 1u, 0u - params.vectors), sum.z >= params.vectors);
    return sum + select(vec3u(), vec3u(1u, 0u - params.across_taps, 0u), sum.y >= params.across_taps);
}

fn fetch_terms(group: u32, window: Row, term: Term) -> x_raw {
    let place = window.yz + term.xy * vec2u(params.down_dilation, params.across_dilation);
    // naga's HLSL would define the zero value of an alias a second time, beside that of its type.
    var raw: x_raw;
    if is_inside(place) {
        raw = fetch_x(window.x, place.x, place.y, group * params.vectors + term.z);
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
