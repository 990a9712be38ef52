// integers: the product of a few rows with weights of under 8 bits, by integer dot products
//
// Tiling: a workgroup takes `tile_rows` rows of x by `tile_columns` columns, four rows of weights at a time
// (two of them the gate's, if there is one). Its threads lie along k. Each keeps two spans of 16 elements of a
// row of x as the high and the low bytes of 16-bit integers, in a unit of its own. A TEAM of threads adds its
// sums by shuffles, and the teams meet in workgroup memory at the end.
//
// Preconditions:
// - the rows of every weight are aligned to 32, and 32 THREADS >= k
// - the gate has the type of the weight
#include "matmul/common.wgsl"
#include "lib/integers.wgsl"

#set turn = 2 if has_gate else 4
const TURN = {{ turn }}u;
const TURNS = {{ tile_columns }}u / TURN;
const TEAM = {{ team }}u;
const TEAMS = THREADS / TEAM;

// For each row of x: each team's sum for each row of weights, and then its sum of squares.
const SUMS = 4u * TURNS + 1u;
var<workgroup> partial: array<f32, {{ tile_rows }}u * SUMS * TEAMS>;

// Adds four sums over the team. Each of the first two rounds gives half of them away.
fn hand_in(sums: vec4f, first: u32, thread: u32) {
    let halves = select(sums, sums.zwxy, thread % 4u >= 2u);
    let two = halves.xy + subgroupShuffleXor(halves.zw, 2u);
    let ones = select(two, two.yx, thread % 2u == 1u);
    var sum = ones.x + subgroupShuffleXor(ones.y, 1u);
#for distance in [4, 8, 16] if distance < team
    sum += subgroupShuffleXor(sum, {{ distance }}u);
#endfor
    if thread % TEAM < 4u {
        partial[(first + thread % 4u) * TEAMS + thread / TEAM] = sum;
    }
}

fn total(row: u32) -> f32 {
    var sum = 0.0;
    for (var team = 0u; team < TEAMS; team++) {
        sum += partial[row * TEAMS + team];
    }
    return sum;
}

#for p in range(addends | length)
#set weights = ["weight" ~ p, "weight" ~ p, "gate", "gate"] if has_gate else ["weight" ~ p] * 4
#macro fetch_turn(first)
#for weight in weights
    raw{{ loop.index0 }} = fetch_{{ weight }}(tile.batch, min({{ first }} + {{ loop.index0 % turn }}u, tile.columns - 1u), pair);
#endfor
#endmacro
fn run_part{{ p }}(tile: Tile, thread: u32) {
    let has_terms = thread < params.k / 32u;
    let pair = select(0u, thread, has_terms);
#for weight in weights
    var raw{{ loop.index0 }} = {{ weight }}_raw();
#endfor
{{ fetch_turn("tile.column") }}
    let octets = starts_weight{{ p }}(pair) / 8u;
#for r in range(tile_rows)
    var squares{{ r }} = 0.0;
    var sizes{{ r }} = vec4u(SMALLEST);
#for i in range(4)
    var h{{ r }}_{{ i }} = load_x(tile.batch, min(tile.row + {{ r }}u, params.m - 1u), octets[{{ i // 2 }}] + {{ i % 2 }}u);
#set h = "h" ~ r ~ "_" ~ i
#if norm
    squares{{ r }} += dot8({{ h }}, {{ h }});
    let gains{{ r }}_{{ i }} = load_norm(octets[{{ i // 2 }}] + {{ i % 2 }}u);
    {{ h }} = mat2x4f({{ h }}[0] * gains{{ r }}_{{ i }}[0], {{ h }}[1] * gains{{ r }}_{{ i }}[1]);
#endif
    sizes{{ r }} = max(sizes{{ r }}, max(sizes_of({{ h }}[0]), sizes_of({{ h }}[1])));
#endfor
    let step{{ r }} = unit_of(sizes{{ r }});
    let unit{{ r }} = select(0.0, step{{ r }}, has_terms);
#for span in range(2)
#set low, high = "h" ~ r ~ "_" ~ 2 * span, "h" ~ r ~ "_" ~ (2 * span + 1)
    let x{{ r }}_{{ span }} = integers(mat4x4f({{ low }}[0], {{ low }}[1], {{ high }}[0], {{ high }}[1]), 1.0 / step{{ r }});
#endfor
#if norm
    squares{{ r }} = select(0.0, squares{{ r }}, has_terms);
#for distance in [1, 2, 4, 8, 16] if distance < team
    squares{{ r }} += subgroupShuffleXor(squares{{ r }}, {{ distance }}u);
#endfor
    if thread % TEAM == 0u {
        partial[({{ r }}u * SUMS + 4u * TURNS) * TEAMS + thread / TEAM] = squares{{ r }};
    }
#endif
#endfor

    for (var turn = 0u; turn < TURNS; turn++) {
#for weight in weights
        let spans{{ loop.index0 }} = decode_{{ weight }}(raw{{ loop.index0 }});
#endfor
#for r in range(tile_rows)
        let sums{{ r }} = unit{{ r }} * vec4f({% for i in range(4) %}pair_dot(spans{{ i }}, x{{ r }}_0, x{{ r }}_1), {% endfor %});
#endfor
        if turn + 1u < TURNS {
{{ fetch_turn("tile.column + (turn + 1u) * TURN") }}
        }
#for r in range(tile_rows)
        hand_in(sums{{ r }}, {{ r }}u * SUMS + 4u * turn, thread);
#endfor
    }
    workgroupBarrier();

    for (var at = thread; at < {{ tile_rows * tile_columns // 2 }}u; at += THREADS) {
        let row = at / {{ tile_columns // 2 }}u;
        let column = at % {{ tile_columns // 2 }}u * 2u;
        let first = row * SUMS + column / TURN * 4u + column % TURN;
        let scale = {{ "inverseSqrt(total(row * SUMS + 4u * TURNS) / f32(params.k) + params.eps)" if norm else "1.0" }};
        var sums = vec2f(total(first), total(first + 1u)) * scale;
#if has_gate
        sums = gated(vec2f(total(first + 2u), total(first + 3u)).xyxy * scale, sums.xyxy).xy;
#endif
        finish(tile, row, column, sums);
    }
}
#endfor

fn run(group: u32, thread: u32) {
    let tile = find_tile(group);
#for p in range(addends | length)
    if tile.part == {{ p }}u {
        run_part{{ p }}(tile, thread);
    }
#endfor
}
