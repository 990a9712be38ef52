// rms_norm: out[r, c] = x[r, c] * weight[c] / sqrt(mean(x[r, :]²) + eps)
//
// Tiling: a team of threads takes a row, four columns a thread at a time. It reads the row twice,
// the second time from the cache.
#from "lib/team.wgsl" import team_sum

const TEAM = {{ team.size }}u;
{{ team_sum("f32", team) }}

fn run(group: u32, thread: u32) {
    let row = group * (THREADS / TEAM) + thread / TEAM;
    let quads = select(0u, (params.columns + 3u) / 4u, row < params.rows);
    var squares = 0.0;
    for (var quad = thread % TEAM; quad < quads; quad += TEAM) {
        let x = load_x(row, quad);
        squares += dot(x, x);
    }
    let scale = inverseSqrt(team_sum(squares, thread) / f32(params.columns) + params.eps);
    for (var quad = thread % TEAM; quad < quads; quad += TEAM) {
        store_out(row, quad, load_x(row, quad) * scale * load_weight(quad));
    }
}
