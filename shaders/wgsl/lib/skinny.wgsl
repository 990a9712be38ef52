// A skinny GEMM on the device's matrix units: a few rows of f16 by weights that are read once.
//
// Tiling: `across` subgroups lie along the rows of the weights, and `along` share k. Each keeps `high`
// pairs of matrices of sums, one from each half of the tile's weights. With a gate, the second half is the
// gate's. A thread fetches whole pieces of `piece` elements, two steps before it converts them to f16 in
// workgroup memory. A sum does not depend on the order of its terms, so they go where they meet in no
// bank, and those of x go to the same places.
//
// The kernel sets `parts` to the names of each part's weights, and defines `Tile`, with its `part`, and:
// - `strip_of(tile)`
// - `row_of_x(tile, row)`, the first two coordinates of x
// - `finish_quad(tile, row, column, products)`
//
// Preconditions:
// - unless it is `ragged`, k is a multiple of two steps
// - x is f16, and every subgroup has SUBGROUP threads
// - the threads divide the pieces of a step evenly, and those of each half if there is a gate
// - with pieces of 32, a gate has the type of the weight
#from "lib/halves.wgsl" import factors, halves, matrix_at, matrix_types, spans_as_halves
{{ matrix_types() }}
{{ halves("x") }}
#if piece == 32
{{ spans_as_halves() }}
#endif

#set m, n, k, ahead = matrices.m, matrices.n, matrices.k, 2
#set weight_rows, pieces, octets = 2 * across * n, depth // piece, depth // 8
#set lines, x_lines = threads // pieces, threads // octets
#set x_passes = (high * m + x_lines - 1) // x_lines
const DEPTH = {{ depth }}u;
const PIECES = {{ pieces }}u;
const PITCH = DEPTH / 8u + 1u;
const WEIGHTS = {{ high }}u * M * PITCH;
const HALF = {{ across }}u * N;
const PAIR_PITCH = N / 2u + 1u;

// The tile of x, then that of the weights.
{{ factors("staged", "WEIGHTS + 2u * HALF * PITCH") }}
// One pair of matrices from each subgroup, on their way out.
var<workgroup> pairs: array<vec4f, THREADS / SUBGROUP * M * PAIR_PITCH>;

// What a workgroup multiplies: `rows` of x by the weights of one matrix, from a row of those on.
struct Strip {
    rows: u32,
    depth: u32,
    matrix: u32,
    column: u32,
    columns: u32,
}

#for source in parts + (["gate"] if has_gate else []) if piece == 8
{{ halves(source) }}
#endfor

#macro source_of(weight, pass)
{{- "gate" if pass * lines >= tile_columns else weight -}}
#endmacro
#for weight in parts
struct Fetched{{ loop.index0 }} {
#for i in range(x_passes)
    x{{ i }}: x_raw,
#endfor
#for j in range(weight_rows // lines)
    weight{{ j }}: {{ source_of(weight, j) }}_raw,
#endfor
}
#endfor

fn multiply(tile: Tile, thread: u32) {
    let strip = strip_of(tile);
    let own_piece = thread % PIECES;
    // Eight neighbouring threads store to eight banks.
    const SHARING = max(8u / PIECES, 1u);
    let turn = thread / PIECES;
    let line = {{ "turn" if pieces >= 8 or lines < 8 else "turn / 8u * 8u + turn % SHARING * PIECES + turn / SHARING % PIECES" }};
    let x_line = thread / {{ octets }}u;
    let x_slot = thread % {{ octets }}u;
#for i in range(x_passes)
    let has_row{{ i }} = x_line + {{ i * x_lines }}u < strip.rows;
    let row{{ i }} = row_of_x(tile, min(x_line + {{ i * x_lines }}u, strip.rows - 1u));
#endfor
    let own_weights = WEIGHTS + thread / SUBGROUP % {{ across }}u * N * PITCH;
    let own_octets = thread / SUBGROUP / {{ across }}u * {{ octets // along }}u;
#for i in range(high)
    var sums{{ i }}_0 = Sums();
    var sums{{ i }}_1 = Sums();
#endfor

#for weight in parts
#set p = loop.index0
// One branch keeps a compiler from moving the loads to their uses, and more would have it wait for them at
// once. So past the end of k or of the rows, it reads the last again.
#macro fetch(into, first)
        {{ into }} = Fetched{{ p }}();
        if {{ first }} < strip.depth {
            let last = (strip.depth - 1u) / {{ piece }}u;
#for j in range(weight_rows // lines)
            {{ into }}.weight{{ j }} = fetch_{{ source_of(weight, j) }}(strip.matrix, min(strip.column + line + {{ j * lines % tile_columns }}u, strip.columns - 1u), min({{ first }} / {{ piece }}u + own_piece, last));
#endfor
            let x_piece = min({{ first }} / {{ piece }}u + x_slot % PIECES, last);
#if piece == 8
            let octet = x_piece;
#else
            let starts = starts_{{ weight }}(x_piece);
            let octet = select(starts.x, starts.y, x_slot >= 2u * PIECES) / 8u + x_slot / PIECES % 2u;
#endif
#for i in range(x_passes)
            {{ into }}.x{{ i }} = fetch_x(row{{ i }}.x, row{{ i }}.y, octet);
#endfor
        }
#endmacro
    if strip.depth > 0u{{ " && tile.part == " ~ p ~ "u" if parts | length > 1 }} {
#for a in range(ahead)
        var fetched{{ a }}: Fetched{{ p }};
{{ fetch("fetched" ~ a, a * depth ~ "u") }}
#endfor
        for (var first = 0u; first < strip.depth; first += {{ ahead }}u * DEPTH) {
#for a in range(ahead)
        {
            let pieces = first / {{ piece }}u + {{ a }}u * PIECES + vec2u(x_slot % PIECES, own_piece);
            let inside = {{ piece ~ "u * pieces < vec2u(strip.depth)" if ragged else "vec2(true)" }};
#for i in range(x_passes)
            if has_row{{ i }} {
                put_staged((x_line + {{ i * x_lines }}u) * PITCH + x_slot, select(vec4u(), halves_x(fetched{{ a }}.x{{ i }}), inside.x));
            }
#endfor
#for j in range(weight_rows // lines)
            {
                let slot = WEIGHTS + (line + {{ j * lines }}u) * PITCH + own_piece;
#if piece == 8
                put_staged(slot, select(vec4u(), halves_{{ source_of(weight, j) }}(fetched{{ a }}.weight{{ j }}), inside.y));
#else
                let spans = decode_{{ source_of(weight, j) }}(fetched{{ a }}.weight{{ j }});
                let factors = select(vec4f(), vec4f(spans.scales, spans.shifts), inside.y);
#for o in range(4)
                put_staged(slot + {{ o }}u * PIECES, span_halves(spans.codes{{ o // 2 }}.{{ ["xy", "zw"][o % 2] }}, factors.{{ ["xz", "yw"][o // 2] }}));
#endfor
#endif
            }
#endfor
            workgroupBarrier();
{{ fetch("fetched" ~ a, "(first + " ~ (a + ahead) * depth ~ "u)") }}
#for step in range(0, depth // along, k)
#for half in range(2)
            let right{{ step }}_{{ half }} = coopLoad<Right>({{ matrix_at("staged", "own_weights + " ~ half ~ "u * HALF * PITCH + own_octets + " ~ step // 8 ~ "u", "PITCH") }});
#endfor
#endfor
#for i in range(high)
            if {{ "strip.rows > " ~ i * m ~ "u" if i else "true" }} {
#for step in range(0, depth // along, k)
                let left{{ step }} = coopLoadT<Left>({{ matrix_at("staged", i * m ~ "u * PITCH + own_octets + " ~ step // 8 ~ "u", "PITCH") }});
#for half in range(2)
                sums{{ i }}_{{ half }} = coopMultiplyAdd(left{{ step }}, right{{ step }}_{{ half }}, sums{{ i }}_{{ half }});
#endfor
#endfor
            }
#endfor
            workgroupBarrier();
        }
#endfor
        }
    }
#endfor

    const QUADS = {{ tile_columns // 4 }}u;
    for (var first_row = 0u; first_row < strip.rows; first_row += M) {
#for i in range(high)
        if first_row == {{ i * m }}u {
#for half in range(2)
            coopStoreT(sums{{ i }}_{{ half }}, &pairs[thread / SUBGROUP * M * PAIR_PITCH + {{ half * n // 4 }}u], PAIR_PITCH);
#endfor
        }
#endfor
        workgroupBarrier();
        for (var at = thread; at < min(M, strip.rows - first_row) * QUADS; at += THREADS) {
            let column = at % QUADS * 4u;
            let slot = (column % HALF / N * M + at / QUADS) * PAIR_PITCH + (column / HALF * N + column % N) / 4u;
            let products = {{ "gated(total(slot + N / 4u), total(slot))" if has_gate else "total(slot)" }};
            finish_quad(tile, first_row + at / QUADS, column, products);
        }
        workgroupBarrier();
    }
}

fn total(slot: u32) -> vec4f {
    return pairs[slot]{% for l in range(1, along) %} + pairs[slot + {{ l * across }}u * M * PAIR_PITCH]{% endfor %};
}
