// cooperative: a product of f16 tiles, summed in f32, on the device's matrix units
//
// Tiling: `down` × `across` subgroups each keep `high` × `wide` matrices of sums. The workgroup goes
// through k by DEPTH, converting to f16 on the way into workgroup memory, and fetches the next
// step while it multiplies. Rows there are padded, to spread them over the banks. A subgroup's
// matrices come in pairs, which are neighbours. With a gate, a pair has one from each half of the
// columns instead, and the right half holds the gate's products for the columns of the left.
//
// Preconditions:
// - x is f16, and all weights have one format and alignment
// - every subgroup has SUBGROUP threads, and the threads divide each tile evenly
// - with `transposed`, there is one part and no gate, and the weight is bound as [batch, k, n]
// - with `x_transposed`, x is bound as [batch, k, m]
#include "matmul/common.wgsl"
#from "lib/halves.wgsl" import factors, halves, matrix_at, matrix_types
{{ matrix_types() }}
{{ halves("x") }}
{{ halves("weight0") }}

#set m, n, k = matrices.m, matrices.n, matrices.k
#set columns = across * wide * n
#set pair_columns, second = (n, columns // 2) if has_gate else (2 * n, n)
#set pass_rows = threads // (depth // 8)
#set x_passes, weight_passes = tile_rows // pass_rows, columns // pass_rows
const DEPTH = {{ depth }}u;
const COLUMNS = {{ columns }}u;
const PITCH = DEPTH / 8u + 1u;
const X_OCTETS = {{ tile_rows if x_transposed else depth }}u / 8u;
const X_PITCH = X_OCTETS + 1u;
const WEIGHTS = {{ depth if x_transposed else tile_rows }}u * X_PITCH;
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

// The rows of x that a thread fetches.
alias Rows = array<Row, {{ x_passes }}>;

fn fetch(tile: Tile, first: u32, thread: u32, rows: Rows, term: Term) -> Fetched {
    var fetched = Fetched();
    let row = thread / (DEPTH / 8u);
    let octet = first / 8u + thread % (DEPTH / 8u);
    if 8u * octet < params.k {
#for i in range(0 if x_transposed else x_passes)
        fetched.x{{ i }} = fetch_terms(tile.batch, rows[{{ i }}], term);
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
#if x_transposed
    let row_octet = min(tile.row / 8u + thread % X_OCTETS, (params.m - 1u) / 8u);
#for i in range(x_passes)
    let x_depth{{ i }} = first + (thread + {{ i }}u * THREADS) / X_OCTETS;
    if x_depth{{ i }} < params.k {
        fetched.x{{ i }} = fetch_x(tile.batch, x_depth{{ i }}, row_octet);
    }
#endfor
#endif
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
    let first_column = thread / SUBGROUP % {{ across }}u * {{ wide // 2 * pair_columns }}u;
#for i in range(high)
#for j in range(wide)
    var sums{{ i }}_{{ j }} = Sums();
#endfor
#endfor
    let x_slot = thread + thread / X_OCTETS;
    let weight_slot = WEIGHTS + thread + thread / WEIGHT_OCTETS;
    let row = tile.row + thread / (DEPTH / 8u);
    let rows = Rows({% for i in range(x_passes) %}find_row(min(row + {{ i * pass_rows }}u, params.m - 1u)), {% endfor %});
    let step = find_term(DEPTH / 8u);
    var term = find_term(thread % (DEPTH / 8u));
    var fetched = fetch(tile, 0u, thread, rows, term);
    for (var first = 0u; first < params.k; first += DEPTH) {
#for i in range(x_passes)
        put_tiles(x_slot + {{ i }}u * THREADS / X_OCTETS * X_PITCH, halves_x(fetched.x{{ i }}));
#endfor
#for j in range(weight_passes)
        put_tiles(weight_slot + {{ j }}u * THREADS / WEIGHT_OCTETS * WEIGHT_PITCH, halves_weight0(fetched.weight{{ j }}));
#endfor
        workgroupBarrier();
        term = add_terms(term, step);
        fetched = fetch(tile, first + DEPTH, thread, rows, term);
#for step in range(0, depth, k)
        {
            const STEP = {{ step }}u;
#for i in range(high)
            let row{{ i }} = first_row + {{ i * m }}u;
#if x_transposed
            let left{{ i }} = coopLoad<Left>({{ matrix_at("tiles", "STEP * X_PITCH + row" ~ i ~ " / 8u", "X_PITCH") }});
#else
            let left{{ i }} = coopLoadT<Left>({{ matrix_at("tiles", "row" ~ i ~ " * PITCH + STEP / 8u", "PITCH") }});
#endif
#endfor
#for j in range(wide)
            let column{{ j }} = first_column + {{ j // 2 * pair_columns + j % 2 * second }}u;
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

    // A thread finishes `turns` quads of each pair, and fetches their other terms a pair ahead.
#set row_quads = pair_columns // 4
#set quads = m * row_quads
#set turns = (quads + subgroup - 1) // subgroup
#set pair_count = high * wide // 2
    const QUADS = N / 4u;
    let own = thread / SUBGROUP * M * PAIR_PITCH;
    var corner = vec2u(first_row, first_column);
    // Where all turns have one column, they share the loads of a bias.
#for i in range(turns)
    let quad{{ i }} = (thread % SUBGROUP + {{ i * subgroup % row_quads }}u) % {{ row_quads }}u;
    let place{{ i }} = vec2u((thread % SUBGROUP + {{ i }}u * SUBGROUP) / {{ row_quads }}u, 4u * quad{{ i }});
    var next{{ i }} = fetch_epilogue(tile, corner + place{{ i }});
#endfor
    for (var pair = 0u; pair < {{ pair_count }}u; pair++) {
#for pair in range(pair_count)
        if pair == {{ pair }}u {
#for half in range(2)
            coopStoreT(sums{{ pair // (wide // 2) }}_{{ 2 * pair % wide + half }}, &pairs[own + {{ half }}u * QUADS], PAIR_PITCH);
#endfor
        }
#endfor
        let following = min(pair + 1u, {{ pair_count - 1 }}u);
        let here = corner;
        corner = vec2u(first_row + following / {{ wide // 2 }}u * M, first_column + following % {{ wide // 2 }}u * {{ pair_columns }}u);
#for i in range(turns)
        let terms{{ i }} = next{{ i }};
        next{{ i }} = fetch_epilogue(tile, corner + place{{ i }});
#endfor
        workgroupBarrier();
#for i in range(turns)
        if thread % SUBGROUP + {{ i }}u * SUBGROUP < {{ quads }}u {
            let slot = own + place{{ i }}.x * PAIR_PITCH + quad{{ i }};
            finish_with(tile, here + place{{ i }}, {{ "gated(pairs[slot + QUADS], pairs[slot])" if has_gate else "pairs[slot]" }}, terms{{ i }});
        }
#endfor
        workgroupBarrier();
    }
}
