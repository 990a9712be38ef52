// tiled: a product in f32 that needs no optional feature
//
// Tiling: 16 × 16 threads take `row_blocks` × `column_blocks` blocks of 64 × 64, and a thread keeps
// 4 × 4 sums of each block in registers. They go through k sixteen at a time, by way of workgroup
// memory, and fetch the next sixteen while they multiply. With a gate, the second column block
// holds the gate's products for the columns of the first.
//
// Preconditions: all weights have one format and alignment.
#include "matmul/common.wgsl"

const X_ROWS = {{ 64 * row_blocks }}u;
const WEIGHT_ROWS = {{ 64 * column_blocks }}u;

// Four neighbours along k in each element.
var<workgroup> x_tile: array<vec4f, 4u * X_ROWS>;
var<workgroup> weight_tile: array<vec4f, 4u * WEIGHT_ROWS>;

// Permutes neighbouring rows so that neither writers nor readers meet in a memory bank.
fn slot(quad: u32, row: u32, rows: u32) -> u32 {
    return quad * rows + (row ^ ((row >> 3u) & 3u) ^ (quad << 1u));
}

// The (row, quad) of a block that a thread fetches, so that neighbours read neighbouring memory.
fn share(thread: u32, along_k: bool) -> vec2u {
    return select(vec2u(thread % 64u, thread / 64u), vec2u(thread / 4u, thread % 4u), along_k);
}

struct Fetched {
#for i in range(row_blocks)
    x{{ i }}: x_raw,
#endfor
#for j in range(column_blocks)
    weight{{ j }}: weight0_raw,
#endfor
}

// The rows of x that a thread fetches.
alias Rows = array<Row, {{ row_blocks }}>;

fn fetch(tile: Tile, first_quad: u32, x_share: vec2u, weight_share: vec2u, rows: Rows, term: Term) -> Fetched {
    var fetched = Fetched();
    if 4u * (first_quad + x_share.y) < params.k {
#for i in range(row_blocks)
        fetched.x{{ i }} = fetch_terms(tile.batch, rows[{{ i }}], term);
#endfor
    }
    let quad = first_quad + weight_share.y;
    let column = tile.column + weight_share.x;
#for p in range(addends | length)
    if tile.part == {{ p }}u && 4u * quad < params.k {
#for j in range(column_blocks)
#set source, skip = ("gate", 0) if has_gate and j == 1 else ("weight" ~ p, 64 * j)
        fetched.weight{{ j }} = fetch_{{ source }}(tile.batch, min(column + {{ skip }}u, tile.columns - 1u), quad);
#endfor
    }
#endfor
    return fetched;
}

fn run(group: u32, thread: u32) {
    let tile = find_tile(group);
    let x_share = share(thread, params.x_along_k != 0u);
    let weight_share = share(thread, params.weight_along_k != 0u);
    let row = thread / 16u * 4u;
    let column = thread % 16u * 4u;
#for r in range(4 * row_blocks)
#for j in range(column_blocks)
    var sums{{ r }}_{{ j }} = vec4f();
#endfor
#endfor
    let rows = Rows({% for i in range(row_blocks) %}find_row(min(tile.row + {{ 64 * i }}u + x_share.x, params.m - 1u)), {% endfor %});
    let step = find_term(4u);
    var term = find_term(x_share.y);
    var fetched = fetch(tile, 0u, x_share, weight_share, rows, term);
    for (var first_quad = 0u; 4u * first_quad < params.k; first_quad += 4u) {
#for i in range(row_blocks)
        x_tile[slot(x_share.y, x_share.x, X_ROWS) + {{ 64 * i }}u] = decode_x(fetched.x{{ i }});
#endfor
#for j in range(column_blocks)
        weight_tile[slot(weight_share.y, weight_share.x, WEIGHT_ROWS) + {{ 64 * j }}u] = decode_weight0(fetched.weight{{ j }});
#endfor
        workgroupBarrier();
        term = add_terms(term, step);
        fetched = fetch(tile, first_quad + 4u, x_share, weight_share, rows, term);
        for (var quad = 0u; quad < 4u; quad++) {
#for j in range(column_blocks)
            let weights{{ j }} = transpose(mat4x4f(
#for c in range(4)
                weight_tile[slot(quad, column + {{ c }}u, WEIGHT_ROWS) + {{ 64 * j }}u],
#endfor
            ));
#endfor
#for r in range(4 * row_blocks)
            let x{{ r }} = x_tile[slot(quad, row + {{ r % 4 }}u, X_ROWS) + {{ r // 4 * 64 }}u];
#for j in range(column_blocks)
#for i in range(4)
            sums{{ r }}_{{ j }} += x{{ r }}[{{ i }}] * weights{{ j }}[{{ i }}];
#endfor
#endfor
#endfor
        }
        workgroupBarrier();
    }
#for r in range(4 * row_blocks)
#set tile_row = "row + " ~ (r // 4 * 64 + r % 4) ~ "u"
#if has_gate
    finish(tile, {{ tile_row }}, column, gated(sums{{ r }}_1, sums{{ r }}_0));
#else
#for j in range(column_blocks)
    finish(tile, {{ tile_row }}, column + {{ 64 * j }}u, sums{{ r }}_{{ j }});
#endfor
#endif
#endfor
}
