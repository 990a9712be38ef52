// reduce: out[row, chunk] = the sum, product or maximum of an expression over one chunk of a row
//
// Tiling: a reduction group takes a chunk, `lanes` columns a thread at a time. With `across`, the
// last axis is one that is kept, and a reduction group is one thread with `lanes` rows, which count as one. A
// row of several chunks is finished by another launch over their results.
#include "lib/expr.wgsl"
#from "lib/reduction_group.wgsl" import group_reduce

const REDUCTION_GROUP = {{ reduction_group.size }}u;

fn combine(v0: {{ result }}, v1: {{ result }}) -> {{ result }} {
    return {{ combine }};
}
{{ group_reduce("group_combine", result, "combine", reduction_group) }}

fn run(group: u32, thread: u32) {
    let wanted = group * (THREADS / REDUCTION_GROUP) + thread / REDUCTION_GROUP;
    let task = min(wanted, params.rows * params.chunks - 1u);
    var row = task {{ "% params.rows" if across else "/ params.chunks" }};
    let chunk = task {{ "/ params.rows" if across else "% params.chunks" }};
    let end = min((chunk + 1u) * params.chunk_groups, params.row_groups);
#set results = range(lanes if across else 1)
#for i in results
    var result{{ i }} = {{ identity }};
#endfor
    let step = {{ "params.length" ~ (rank - 1) if across else "1u" }};
    let first = row / step * params.row_groups * step + row % step;
    for (var at = chunk * params.chunk_groups + thread % REDUCTION_GROUP; at < end; at += REDUCTION_GROUP) {
        var rest = first + at * step;
#include "lib/terms.wgsl"
#set quad = "combine(combine(term0, term1), combine(term2, term3))"
#set all = {1: "term0", 4: quad, 8: "combine(" ~ quad ~ ", combine(combine(term4, term5), combine(term6, term7)))"}[lanes]
#for i in results
        result{{ i }} = combine(result{{ i }}, {{ "term" ~ i if across else all }});
#endfor
    }
    result0 = group_combine(result0, thread);
    if thread % REDUCTION_GROUP == 0u && wanted == task {
#if across
        let last = row % step * {{ lanes }}u;
        row /= step;
#endif
#set outer = kept - 1 if across else kept
#for axis in range(1, outer) | reverse
        let c{{ axis }} = row % params.length{{ axis }};
        row /= params.length{{ axis }};
#endfor
        let c0 = row;
#for i in results
        store_out({% for axis in range(outer) %}c{{ axis }}, {% endfor %}{{ "last + " ~ i ~ "u, " if across }}chunk, result{{ i }});
#endfor
    }
}
