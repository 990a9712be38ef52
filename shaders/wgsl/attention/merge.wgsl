// attention_merge: combines the results of the splits of the keys, by their log-sum-exp
//
// Tiling: a thread takes four columns of one query, and has all its loads in flight at once.
#include "attention/common.wgsl"

fn run(group: u32, thread: u32) {
    let task = group * THREADS + thread;
    if task >= params.count {
        return;
    }
    let quad = task % QUADS;
    let head = task / QUADS % params.heads;
    let token = task / QUADS / params.heads % params.tokens;
    let batch = task / QUADS / params.heads / params.tokens;
    var peak = LOWEST;
#for s in range(splits)
    let lse{{ s }} = load_split_lse(batch, token, head, {{ s }}u);
    let has_keys{{ s }} = bitcast<u32>(lse{{ s }}) != 0xff800000u;
    let score{{ s }} = select(LOWEST, lse{{ s }} * 1.4426950408889634, has_keys{{ s }});
    let result{{ s }} = load_split_out(batch, token, head, {{ s }}u, quad);
    peak = max(peak, score{{ s }});
#endfor
    var sums = vec4f();
    var total = 0.0;
#for s in range(splits)
    let weight{{ s }} = select(0.0, exp2(score{{ s }} - peak), has_keys{{ s }});
    sums += result{{ s }} * weight{{ s }};
    total += weight{{ s }};
#endfor
    finish(batch, token, head, 0u, quad, sums, peak, total);
}
