// tiled: a grouped matmul in f32, over the tiles of `sort.wgsl`
//
// Tiling: 8 × 16 threads take up to 32 pairs of one expert by 64 rows of weights, of which the second
// half is the gate's if there is one. A thread keeps 4 × 4 sums. They go through k 32 at a time, by way
// of workgroup memory.
#include "experts/common.wgsl"

// Groups of four along k. The padding spreads the rows over the banks.
const PITCH = 9u;
var<workgroup> x_tile: array<vec4f, 32u * PITCH>;
var<workgroup> weight_tile: array<vec4f, 64u * PITCH>;

fn run(group: u32, thread: u32) {
    let tile = load_tiles(group % params.most_tiles, 0u);
    let expert = tile.x;
    let count = tile.z;
    if count == 0u {
        return;
    }
    let first_column = group / params.most_tiles * {{ tile_columns }}u;
    let line = thread / 8u;
#for i in range(2)
    let pair{{ i }} = load_order(tile.y + min(line + {{ 16 * i }}u, count - 1u));
#endfor
    let row = thread / 16u * 4u;
    let column = thread % 16u * 2u;
#for r in range(4)
    var sums{{ r }} = vec4f();
#endfor
    for (var first = 0u; first < depth_of(expert); first += 32u) {
        let wanted = first / 4u + thread % 8u;
        let inside = 4u * wanted < params.k;
        let quad = select(0u, wanted, inside);
        let slot = line * PITCH + thread % 8u;
#for i in range(2)
        x_tile[slot + {{ 16 * i }}u * PITCH] = select(vec4f(), load_x(pair{{ i }} / params.choices, pair{{ i }} % params.choices, quad), inside);
#endfor
#for j in range(4)
#set source = "gate" if 16 * j >= tile_columns else "weight"
        let own{{ j }} = min(first_column + line + {{ 16 * j % tile_columns }}u, params.n - 1u);
        weight_tile[slot + {{ 16 * j }}u * PITCH] = select(vec4f(), load_{{ source }}(expert, own{{ j }}, quad), inside);
#endfor
        workgroupBarrier();
        for (var at = 0u; at < 8u && row < count; at++) {
            let weights = mat4x4f({% for c in [0, 1, 32, 33] %}weight_tile[(column + {{ c }}u) * PITCH + at], {% endfor %});
#for r in range(4)
            sums{{ r }} += x_tile[(row + {{ r }}u) * PITCH + at] * weights;
#endfor
        }
        workgroupBarrier();
    }
#for r in range(4)
    if row + {{ r }}u < count {
        let pair = load_order(tile.y + row + {{ r }}u);
#if has_gate
        finish(pair, expert, first_column + column, gated(sums{{ r }}.zw, sums{{ r }}.xy));
#else
        finish(pair, expert, first_column + column, sums{{ r }}.xy);
        finish(pair, expert, first_column + column + 32u, sums{{ r }}.zw);
#endif
    }
#endfor
}
