// cooperative: a grouped matmul of f16 on the device's matrix units, over the tiles of `sort.wgsl`
//
// Tiling: four subgroups take up to 32 pairs of one expert, and 32 rows of weights each. The second half
// of those is the gate's if there is one. They go through k 32 at a time, converting to f16 on the way
// into workgroup memory, and fetch the next 32 while they multiply.
//
// Preconditions: x is f16, every subgroup has SUBGROUP threads, and that and each side is at most 32.
#include "experts/common.wgsl"
#from "lib/halves.wgsl" import factors, halves, matrix_at, matrix_types
{{ matrix_types() }}
{{ halves("x") }}
{{ halves("weight") }}
#if has_gate
{{ halves("gate") }}
#endif

#set m, n, k = matrices.m, matrices.n, matrices.k
#set lines = threads // 4
const PITCH = 5u;
const WEIGHTS = 32u * PITCH;
const SUMS_PITCH = 33u;

// The tile of x, then that of the weights.
{{ factors("staged", "WEIGHTS + 128u * PITCH") }}
var<workgroup> results: array<vec4f, 32u * SUMS_PITCH>;

#macro fetch(first)
    octet = {{ first }} / 8u + thread % 4u;
    if 8u * octet < depth {
#for i in range(32 // lines)
        x{{ i }} = fetch_x(pair{{ i }} / params.choices, pair{{ i }} % params.choices, octet);
#endfor
#for j in range(0, 128, lines)
        weights{{ j }} = fetch_{{ "gate" if j >= tile_columns else "weight" }}(expert, min(first_column + line + {{ j % tile_columns }}u, params.n - 1u), octet);
#endfor
    }
#endmacro

fn run(group: u32, thread: u32) {
    let tile = load_tiles(group % params.most_tiles, 0u);
    let expert = tile.x;
    let count = tile.z;
    if count == 0u {
        return;
    }
    let depth = depth_of(expert);
    let first_column = group / params.most_tiles * {{ tile_columns }}u;
    let line = thread / 4u;
    let own = thread / SUBGROUP * 32u;
#for i in range(32 // lines)
    let pair{{ i }} = load_order(tile.y + min(line + {{ i * lines }}u, count - 1u));
    var x{{ i }}: x_raw;
#endfor
#for j in range(0, 128, lines)
    var weights{{ j }}: {{ "gate" if j >= tile_columns else "weight" }}_raw;
#endfor
#for i in range(0, 32, m)
#for j in range(0, 32, n)
    var sums{{ i }}_{{ j }} = Sums();
#endfor
#endfor
    var octet: u32;
{{ fetch("0u") }}
    for (var first = 0u; first < depth; first += 32u) {
        let slot = line * PITCH + thread % 4u;
        let inside = 8u * octet < depth;
#for i in range(32 // lines)
        put_staged(slot + {{ i * lines }}u * PITCH, select(vec4u(), halves_x(x{{ i }}), inside));
#endfor
#for j in range(0, 128, lines)
        put_staged(WEIGHTS + slot + {{ j }}u * PITCH, select(vec4u(), halves_{{ "gate" if j >= tile_columns else "weight" }}(weights{{ j }}), inside));
#endfor
        workgroupBarrier();
{{ fetch("(first + 32u)") }}
#for step in range(0, 32, k)
        {
#for i in range(0, 32, m)
            let left{{ i }} = coopLoadT<Left>({{ matrix_at("staged", i ~ "u * PITCH + " ~ step // 8 ~ "u", "PITCH") }});
#endfor
#for j in range(0, 32, n)
            let right{{ j }} = coopLoad<Right>({{ matrix_at("staged", "WEIGHTS + (own + " ~ j ~ "u) * PITCH + " ~ step // 8 ~ "u", "PITCH") }});
#for i in range(0, 32, m)
            sums{{ i }}_{{ j }} = coopMultiplyAdd(left{{ i }}, right{{ j }}, sums{{ i }}_{{ j }});
#endfor
#endfor
        }
#endfor
        workgroupBarrier();
    }

#for i in range(0, 32, m)
#for j in range(0, 32, n)
    coopStoreT(sums{{ i }}_{{ j }}, &results[{{ i }}u * SUMS_PITCH + (own + {{ j }}u) / 4u], SUMS_PITCH);
#endfor
#endfor
    workgroupBarrier();
    const QUADS = {{ tile_columns // 4 }}u;
    for (var at = thread; at < count * QUADS; at += THREADS) {
        let slot = at / QUADS * SUMS_PITCH + at % QUADS;
        let products = {{ "gated(results[slot + QUADS], results[slot])" if has_gate else "results[slot]" }};
        finish(load_order(tile.y + at / QUADS), expert, first_column + at % QUADS * 4u, products);
    }
}
