// cooperative: a product of f16 tiles, summed in f32, on the device's matrix units
//
// Tiling: `down` × `across` subgroups each keep `high` × `wide` matrices of sums. The workgroup goes
// through k by DEPTH, converting to f16 on the way into workgroup memory, and fetches the next
// step while it multiplies. Rows there have one element of padding, to spread them over the banks.
// With a gate, the right half of the sums holds the gate's products for the columns of the left.
//
// Preconditions:
// - x is f16, and all weights have one format and alignment
// - every subgroup has SUBGROUP threads, and the threads divide each tile evenly
// - with `transposed`, there is one part and no gate, and the weight is bound as [batch, k, n]
#include "product/common.wgsl"
#from "lib/halves.wgsl" import halves, matrix_types
{{ matrix_types() }}
{{ halves("x") }}
{{ halves("weight0") }}

#set columns = across * wide * side
#set pass_rows = threads // (depth // 8)
#set x_passes, weight_passes = tile_rows // pass_rows, columns // pass_rows
const DEPTH = {{ depth }}u;
const COLUMNS = {{ columns }}u;
const PITCH = DEPTH / 8u + 1u;
const WEIGHTS = {{ tile_rows }}u * PITCH;
const WEIGHT_OCTETS = {{ "COLUMNS" if transposed else "DEPTH" }} / 8u;
const WEIGHT_PITCH = WEIGHT_OCTETS + 1u;
const SUMS_PITCH = COLUMNS / 4u + 1u;

// The tile of x, then that of the weights. At the end, one strip of sums at a time.
var<workgroup> memory: array<vec4f, {{ memory }}>;

struct Fetched {
#for i in range(x_passes)
    x{{ i }}: x_raw,
#endfor
#for j in range(weight_passes)
    weight{{ j }}: weight0_raw,
#endfor
}

fn fetch(tile: Tile, first: u32, thread: u32) -> Fetched {
    var fetched = Fetched();
    let row = thread / (DEPTH / 8u);
    let octet = first / 8u + thread % (DEPTH / 8u);
    if 8u * octet < params.k {
#for i in range(x_passes)
        fetched.x{{ i }} = fetch_x(tile.batch, min(tile.row + row + {{ i * pass_rows }}u, params.m - 1u), octet);
#endfor
#for p in range(0 if transposed else addends | length)
        if tile.part == {{ p }}u {
#for j in range(weight_passes)
#set source = "gate" if j * pass_rows >= tile_columns else "weight" ~ p
            fetched.weight{{ j }} = fetch_{{ source }}(tile.batch, min(tile.column + row + {{ j * pass_rows % tile_columns }}u, tile.columns - 1u), octet);
#endfor
        }
#endfor
    }
#if transposed
    let column_octet = min(tile.column / 8u + thread % WEIGHT_OCTETS, (tile.columns - 1u) / 8u);
#for j in range(weight_passes)
    let depth{{ j }} = first + (thread + {{ j }}u * THREADS) / WEIGHT_OCTETS;
    if depth{{ j }} < params.k {
        fetched.weight{{ j }} = fetch_weight0(tile.batch, depth{{ j }}, column_octet);
    }
#endfor
#endif
    return fetched;
}

fn run(group: u32, thread: u32) {
    let tile = find_tile(group);
    let subgroup_row = thread / SUBGROUP / {{ across }}u;
    let first_row = subgroup_row * {{ high }}u * SIDE;
    let first_column = thread / SUBGROUP % {{ across }}u * {{ wide }}u * SIDE;
#for i in range(high)
#for j in range(wide)
    var sums{{ i }}_{{ j }} = Sums();
#endfor
#endfor
    let x_slot = thread + thread / (DEPTH / 8u);
    let weight_slot = WEIGHTS + thread + thread / WEIGHT_OCTETS;
    var fetched = fetch(tile, 0u, thread);
    for (var first = 0u; first < params.k; first += DEPTH) {
#for i in range(x_passes)
        memory[x_slot + {{ i * pass_rows }}u * PITCH] = halves_x(fetched.x{{ i }});
#endfor
#for j in range(weight_passes)
        memory[weight_slot + {{ j }}u * THREADS / WEIGHT_OCTETS * WEIGHT_PITCH] = halves_weight0(fetched.weight{{ j }});
#endfor
        workgroupBarrier();
        fetched = fetch(tile, first + DEPTH, thread);
#for step in range(0, depth, side)
        {
#for i in range(high)
            let left{{ i }} = coopLoadT<Left>(&memory[(first_row + {{ i * side }}u) * PITCH + {{ step // 8 }}u], PITCH);
#endfor
#for j in range(wide)
#if transposed
            let right{{ j }} = coopLoadT<Right>(&memory[WEIGHTS + {{ step }}u * WEIGHT_PITCH + first_column / 8u + {{ j * side // 8 }}u], WEIGHT_PITCH);
#else
            let right{{ j }} = coopLoad<Right>(&memory[WEIGHTS + (first_column + {{ j * side }}u) * PITCH + {{ step // 8 }}u], PITCH);
#endif
#for i in range(high)
            sums{{ i }}_{{ j }} = coopMultiplyAdd(left{{ i }}, right{{ j }}, sums{{ i }}_{{ j }});
#endfor
#endfor
        }
#endfor
        workgroupBarrier();
    }
#for i in range(high)
#for j in range(wide)
    coopStoreT(sums{{ i }}_{{ j }}, &memory[subgroup_row * SIDE * SUMS_PITCH + first_column / 4u + {{ j * side // 4 }}u], SUMS_PITCH);
#endfor
    finish_strip(tile, {{ i }}u, thread);
#endfor
}

// Writes the `strip`th row of matrices of every subgroup.
fn finish_strip(tile: Tile, strip: u32, thread: u32) {
    const QUADS = {{ tile_columns // 4 }}u;
    workgroupBarrier();
    let quad = thread % QUADS;
    for (var row = thread / QUADS; row < {{ down }}u * SIDE; row += THREADS / QUADS) {
        let at = row * SUMS_PITCH + quad;
        let products = memory[at]{{ " * activate(memory[at + QUADS])" if activation }};
        finish(tile, (row / SIDE * {{ high }}u + strip) * SIDE + row % SIDE, 4u * quad, products);
    }
    workgroupBarrier();
}
