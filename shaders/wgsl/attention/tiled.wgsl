// attention for many queries, in f32, with no optional feature
//
// Tiling: 8 × 16 threads take 32 queries of one head, and go through the keys 64 at a time. A
// thread scores 4 queries against 4 keys, shares the weights through workgroup memory, and sums
// every 16th group of four columns for the same queries. Each vector of scores, weights, peaks or
// totals holds those 4 queries.
//
// Preconditions: `unroll` divides OCTETS and 16.
#include "attention/common.wgsl"

#set strips = (width + 63) // 64
var<workgroup> peaks: array<vec4f, THREADS>;
var<workgroup> weights: array<vec4f, 4u * THREADS>;

fn run(group: u32, thread: u32) {
    let tile = find_tile(group);
    let lane = thread % 16u;
    let reduction_group = thread / 16u;
    let first_token = tile.token + 4u * reduction_group;
    let tokens = min(first_token + vec4u(0u, 1u, 2u, 3u), vec4u(params.tokens - 1u));
    let visible = vec4u({% for i in range(4) %}visible_keys(tile.batch, tokens[{{ i }}]), {% endfor %});
    let start = vec4u({% for i in range(4) %}window_start(tile.batch, tokens[{{ i }}]), {% endfor %});
    var peak = vec4f(LOWEST);
    var total = vec4f();
#for s in range(strips)
#for i in range(4)
    var sums{{ s }}_{{ i }} = vec4f();
#endfor
#endfor
    for (var first = tile.first_key; first < tile.keys; first += 64u) {
#for j in range(4)
        let key{{ j }} = first + lane + {{ 16 * j }}u;
        let row{{ j }} = key_row(tile.batch, min(key{{ j }}, tile.keys - 1u));
        var scores{{ j }} = vec4f();
#endfor
        for (var octet = 0u; octet < OCTETS; octet += {{ unroll }}u) {
#for u in range(unroll)
            {
#for i in range(4)
                let q{{ i }} = load_q(tile.batch, tokens[{{ i }}], tile.head, octet + {{ u }}u);
#endfor
#for j in range(4)
                let k{{ j }} = load_k(tile.batch, row{{ j }}, tile.kv_head, octet + {{ u }}u);
                scores{{ j }} += vec4f({% for i in range(4) %}dot8(q{{ i }}, k{{ j }}), {% endfor %});
#endfor
            }
#endfor
        }
#for j in range(4)
        var seen{{ j }} = vec4u(key{{ j }}) < visible;
        scores{{ j }} = scaled(scores{{ j }});
#if window
        seen{{ j }} &= vec4u(key{{ j }}) >= start;
#endif
#if bias
        let terms{{ j }} = {{ bias }}({% for i in range(4) %}load_bias(tile.batch, tokens[{{ i }}], tile.head, min(key{{ j }}, params.keys - 1u)), {% endfor %});
        seen{{ j }} &= shows(terms{{ j }});
        scores{{ j }} = biased(scores{{ j }}, terms{{ j }});
#endif
        scores{{ j }} = select(vec4f(LOWEST), scores{{ j }}, seen{{ j }});
#endfor
        peaks[thread] = max(
            max(peak_candidates(scores0), peak_candidates(scores1)),
            max(peak_candidates(scores2), peak_candidates(scores3)),
        );
        workgroupBarrier();
        let old_peak = peak;
#for other in range(16)
        peak = max(peak, peaks[16u * reduction_group + {{ other }}u]);
#endfor
#for j in range(4)
        weights[64u * reduction_group + lane + {{ 16 * j }}u] = select(vec4f(), exp2(scores{{ j }} - peak), seen{{ j }});
#endfor
        workgroupBarrier();
        let kept = exp2(old_peak - peak);
        total *= kept;
#for s in range(strips)
#for i in range(4)
        sums{{ s }}_{{ i }} *= kept[{{ i }}];
#endfor
#endfor
        for (var step = 0u; step < min(64u, tile.keys - first); step += {{ 4 * unroll }}u) {
#for j in range(4 * unroll)
            {
                let weight = weights[64u * reduction_group + step + {{ j }}u];
                let row = key_row(tile.batch, min(first + step + {{ j }}u, tile.keys - 1u));
                total += weight;
#for s in range(strips)
                let v{{ s }} = load_v(tile.batch, row, tile.kv_head, min(lane + {{ 16 * s }}u, QUADS - 1u));
#for i in range(4)
                sums{{ s }}_{{ i }} += weight[{{ i }}] * v{{ s }};
#endfor
#endfor
            }
#endfor
        }
    }
#for s in range(strips)
#for i in range(4)
    finish(tile.batch, first_token + {{ i }}u, tile.head, 0u, lane + {{ 16 * s }}u, sums{{ s }}_{{ i }}, peak[{{ i }}], total[{{ i }}]);
#endfor
#endfor
}
