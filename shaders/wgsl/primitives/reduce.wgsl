// reduce: out[row, chunk] = the sum or the maximum of one chunk of x[row, :]
//
// Tiling: a team of threads takes a chunk, four columns a thread at a time. A row of several
// chunks is finished by another launch over their results.
#include "lib/math.wgsl"
#from "lib/team.wgsl" import team_reduce

const TEAM = {{ team.size }}u;

fn combine(a: f32, b: f32) -> f32 {
    return {{ "a + b" if sum else "max_or_nan(a, b)" }};
}
{{ team_reduce("team_combine", "f32", "combine", team) }}

fn run(group: u32, thread: u32) {
    let task = group * (THREADS / TEAM) + thread / TEAM;
    let row = min(task / params.chunks, params.rows - 1u);
    let chunk = task % params.chunks;
    let end = min((chunk + 1u) * params.chunk_quads, ceil_div(params.columns, 4u));
    let neutral = {{ "0.0f" if sum else "minus_infinity()" }};
    var result = neutral;
    for (var quad = chunk * params.chunk_quads + thread % TEAM; quad < end; quad += TEAM) {
        let inside = 4u * quad + vec4u(0u, 1u, 2u, 3u) < vec4u(params.columns);
        let x = select(vec4f(neutral), load_x(row, quad), inside);
        result = combine(result, combine(combine(x.x, x.y), combine(x.z, x.w)));
    }
    result = team_combine(result, thread);
    if thread % TEAM == 0u && task / params.chunks < params.rows {
        store_out(row, chunk, result);
    }
}
