// reduce: out[row, chunk] = the sum, product or maximum of a formula over one chunk of a row
//
// Tiling: a team of threads takes a chunk, `lanes` columns a thread at a time. With `across`, a team
// is one thread, and its neighbours take the next rows. A row of several chunks is finished by
// another launch over their results.
#include "lib/formula.wgsl"
#from "lib/team.wgsl" import team_reduce

const TEAM = {{ team.size }}u;

fn combine(v0: {{ result }}, v1: {{ result }}) -> {{ result }} {
    return {{ combine }};
}
{{ team_reduce("team_combine", result, "combine", team) }}

fn combined_terms(index: u32) -> {{ result }} {
    var rest = index;
#include "lib/terms.wgsl"
#set quad = "combine(combine(term0, term1), combine(term2, term3))"
    return {{ {1: "term0", 4: quad, 8: "combine(" ~ quad ~ ", combine(combine(term4, term5), combine(term6, term7)))"}[lanes] }};
}

fn run(group: u32, thread: u32) {
    let wanted = group * (THREADS / TEAM) + thread / TEAM;
    let task = min(wanted, params.rows * params.chunks - 1u);
    var row = task {{ "% params.rows" if across else "/ params.chunks" }};
    let chunk = task {{ "/ params.rows" if across else "% params.chunks" }};
    let end = min((chunk + 1u) * params.chunk_groups, params.row_groups);
    var result = {{ identity }};
    for (var at = chunk * params.chunk_groups + thread % TEAM; at < end; at += TEAM) {
        result = combine(result, combined_terms(row * params.row_groups + at));
    }
    result = team_combine(result, thread);
    if thread % TEAM == 0u && wanted == task {
#for axis in range(1, kept) | reverse
        let c{{ axis }} = row % params.length{{ axis }};
        row /= params.length{{ axis }};
#endfor
        let c0 = row;
        store_out({% for axis in range(kept) %}c{{ axis }}, {% endfor %}chunk, result);
    }
}
