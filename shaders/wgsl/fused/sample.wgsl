// sample: tokens[r] = the first column with the highest score; logprobs[r] = its log-softmax
//
// Tiling: a workgroup summarises one chunk of a row, four columns a thread at a time. If a row has
// several chunks, a second launch with `merges` set combines their summaries.
#include "lib/math.wgsl"
#from "lib/reduction_group.wgsl" import group_reduce

// The best score as `rank` orders it, its column, the largest logit, and the sum of
// exp(logit - largest). The last two are the bits of floats.
alias Summary = vec4u;

fn combine(a: Summary, b: Summary) -> Summary {
    let best = select(a.xy, b.xy, b.x > a.x || (b.x == a.x && b.y < a.y));
    let peaks = bitcast<vec2f>(vec2u(a.z, b.z));
    let peak = max_or_nan(peaks.x, peaks.y);
    let total = dot(bitcast<vec2f>(vec2u(a.w, b.w)), exp(peaks - peak));
    return Summary(best, bitcast<u32>(peak), bitcast<u32>(total));
}
{{ group_reduce("group_combine", "Summary", "combine", reduction_group) }}

#if not merges
// Orders scores as unsigned integers above 0, with NaN highest and the two zeros equal.
fn rank(score: f32) -> u32 {
    let bits = bitcast<u32>(score);
    let ordered = select(bits | 0x80000000u, ~bits, bits > 0x80000000u);
    return select(ordered, 0xffffffffu, is_nan(score));
}

fn scramble(word: u32) -> u32 {
    let first = (word ^ (word >> 16u)) * 0x85ebca6bu;
    let second = (first ^ (first >> 13u)) * 0xc2b2ae35u;
    return second ^ (second >> 16u);
}

fn summarise(logit: f32, column: u32, key: u32) -> Summary {
#if greedy
    let score = logit;
#else
    let chance = (f32(scramble(key ^ scramble(column)) >> 9u) + 0.5) * 0x1p-23f;
    let score = logit * params.logit_scale - precise_log(-precise_log(chance)) * params.noise_scale;
#endif
    let counts = is_less(LOWEST, logit);
    let summary = Summary(rank(score), column, bitcast<u32>(select(LOWEST, logit, counts)), bitcast<u32>(f32(counts)));
    return select(nothing(), summary, column < params.columns);
}
#endif

fn nothing() -> Summary {
    return Summary(0u, 0u, bitcast<u32>(LOWEST), 0u);
}

fn run(group: u32, thread: u32) {
    var summary = nothing();
#if merges
    let row = group;
    for (var chunk = thread; chunk < params.chunks; chunk += THREADS) {
        summary = combine(summary, load_summaries(row, chunk));
    }
#else
    let row = group / params.chunks;
    let chunk = group % params.chunks;
#if greedy
    let key = 0u;
#else
    let key = load_keys(row);
#endif
    let end = min((chunk + 1u) * params.chunk_quads, ceil_div(params.columns, 4u));
    for (var quad = chunk * params.chunk_quads + thread; quad < end; quad += THREADS) {
        let logits = load_logits(row, quad);
#for i in range(4)
        summary = combine(summary, summarise(logits[{{ i }}], 4u * quad + {{ i }}u, key));
#endfor
    }
#endif
    summary = group_combine(summary, thread);
    if thread == 0u {
#if finishes
        let logit = load_logits(row, summary.y / 4u)[summary.y % 4u];
        store_tokens(row, i32(summary.y));
        store_logprobs(row, logit - bitcast<f32>(summary.z) - precise_log(bitcast<f32>(summary.w)));
#else
        store_summaries(row, chunk, summary);
#endif
    }
}
