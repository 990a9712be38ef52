// cooperative: a product of f16 tiles, summed in f32, on the device's matrix units
//
// Tiling: `down` × `across` subgroups each keep `high` × `wide` matrices of sums. The workgroup goes
// through k by DEPTH, converting to f16 on the way into workgroup memory, and fetches the next
// step while it multiplies. Rows there are padded, to spread them over the banks. A subgroup's
// matrices come in pairs, one from each half of the columns. With a gate, the right half holds the
// gate's products for the columns of the left.
//
// Preconditions:
// - x is f16, and all weights have one format and alignment
// - every subgroup has SUBGROUP threads, and the threads divide each tile evenly
// - with `transposed`, there is one part and no gate, and the weight is bound as [batch, k, n]
#include "matmul/common.wgsl"
#from "lib/halves.wgsl" import factors, halves, matrix_at, matrix_types
{{ matrix_types() }}
{{ halves("x") }}
{{ halves("weight0") }}

#set m, n, k = matrices.m, matrices.n, matrices.k
#set columns = across * wide * n
#set pass_rows = threads // (depth // 8)
#set x_passes, weight_passes = tile_rows // pass_rows, columns // pass_rows
const DEPTH = {{ depth }}u;
const COLUMNS = {{ columns }}u;
const PITCH = DEPTH / 8u + 1u;
const WEIGHTS = {{ tile_rows }}u * PITCH;
const WEIGHT_OCTETS = {{ "COLUMNS" if transposed else "DEPTH" }} / 8u;
const WEIGHT_PITCH = WEIGHT_OCTETS + 1u;
const PAIR_PITCH = N / 2u + 1u;

// The tile of x, then that of the weights.
{{ factors("tiles", "WEIGHTS + " ~ ("DEPTH" if transposed else "COLUMNS") ~ " * WEIGHT_PITCH") }}
// One pair of matrices from each subgroup, on their way out.
var<workgroup> pairs: array<vec4f, THREADS / SUBGROUP * M * PAIR_PITCH>;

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
    let first_row = thread / SUBGROUP / {{ across }}u * {{ high }}u * M;
    let first_column = thread / SUBGROUP % {{ across }}u * {{ wide // 2 }}u * N;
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
        put_tiles(x_slot + {{ i * pass_rows }}u * PITCH, halves_x(fetched.x{{ i }}));
#endfor
#for j in range(weight_passes)
        put_tiles(weight_slot + {{ j }}u * THREADS / WEIGHT_OCTETS * WEIGHT_PITCH, halves_weight0(fetched.weight{{ j }}));
#endfor
        workgroupBarrier();
        fetched = fetch(tile, first + DEPTH, thread);
#for step in range(0, depth, k)
        {
            const STEP = {{ step }}u;
#for i in range(high)
            let row{{ i }} = first_row + {{ i * m }}u;
            let left{{ i }} = coopLoadT<Left>({{ matrix_at("tiles", "row" ~ i ~ " * PITCH + STEP / 8u", "PITCH") }});
#endfor
#for j in range(wide)
            let column{{ j }} = first_column + {{ j // 2 * n + j % 2 * columns // 2 }}u;
#if transposed
            let right{{ j }} = coopLoadT<Right>({{ matrix_at("tiles", "WEIGHTS + STEP * WEIGHT_PITCH + column" ~ j ~ " / 8u", "WEIGHT_PITCH") }});
#else
            let right{{ j }} = coopLoad<Right>({{ matrix_at("tiles", "WEIGHTS + column" ~ j ~ " * PITCH + STEP / 8u", "PITCH") }});
#endif
#for i in range(high)
            sums{{ i }}_{{ j }} = coopMultiplyAdd(left{{ i }}, right{{ j }}, sums{{ i }}_{{ j }});
#endfor
#endfor
        }
#endfor
        workgroupBarrier();
    }

    const QUADS = N / 4u;
    let own = thread / SUBGROUP * M * PAIR_PITCH;
    for (var pair = 0u; pair < {{ high * wide // 2 }}u; pair++) {
#for pair in range(high * wide // 2)
        if pair == {{ pair }}u {
#for half in range(2)
            coopStoreT(sums{{ pair // (wide // 2) }}_{{ 2 * pair % wide + half }}, &pairs[own + {{ half }}u * QUADS], PAIR_PITCH);
#endfor
        }
#endfor
        workgroupBarrier();
        let pair_row = first_row + pair / {{ wide // 2 }}u * M;
        let pair_column = first_column + pair % {{ wide // 2 }}u * N;
        for (var at = thread % SUBGROUP; at < {{ 1 if has_gate else 2 }}u * M * QUADS; at += SUBGROUP) {
            let quad = at % QUADS;
            let row = at / QUADS % M;
            let half = at / QUADS / M;
            let slot = own + row * PAIR_PITCH + half * QUADS + quad;
            let products = {{ "gated(pairs[slot + QUADS], pairs[slot])" if has_gate else "pairs[slot]" }};
            finish(tile, pair_row + row, pair_column + half * COLUMNS / 2u + 4u * quad, products);
        }
        workgroupBarrier();
    }
}
