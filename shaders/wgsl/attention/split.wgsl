// attention for few queries, bound by the speed at which keys and values arrive
//
// Tiling: a workgroup takes one token, `heads` query heads that share a key head, and every
// `splits`th block of the keys that the token sees. A reduction group takes four keys of a block,
// and a thread eight columns. It fetches the next block while it works. Each reduction group keeps its own
// softmax, and they are merged at the end. `parts` is set where `rope_split.wgsl` includes this.
//
// Preconditions: a reduction group has at least WIDTH / 8 threads, and there are at least two reduction groups.
#include "attention/common.wgsl"
#from "lib/reduction_group.wgsl" import group_reduce, group_sum

const REDUCTION_GROUP = {{ reduction_group.size }}u;
const REDUCTION_GROUPS = THREADS / REDUCTION_GROUP;
const BLOCK = 4u * REDUCTION_GROUPS;
{{ group_sum("vec4f", reduction_group) }}
{{ group_reduce("largest_of_groups", "f32", "max", reduction_groups) }}

var<workgroup> group_sums: array<vec4f, 2u * THREADS>;
var<workgroup> group_totals: array<f32, REDUCTION_GROUPS>;

// The softmax of one query so far. Sums are weighted by 2^(score - peak).
struct Softmax {
    sums: mat2x4f,
    peak: f32,
    total: f32,
}

fn merge_groups(batch: u32, token: u32, head: u32, split: u32, own: Softmax, thread: u32) {
    let peak = largest_of_groups(own.peak, thread);
    let weight = exp2(own.peak - peak);
    group_sums[2u * thread] = own.sums[0] * weight;
    group_sums[2u * thread + 1u] = own.sums[1] * weight;
    if thread % REDUCTION_GROUP == 0u {
        group_totals[thread / REDUCTION_GROUP] = own.total * weight;
    }
    workgroupBarrier();
    if thread < QUADS {
        var sums = vec4f();
        var total = 0.0;
#for other in range(threads // reduction_group.size)
        sums += group_sums[{{ 2 * other }}u * REDUCTION_GROUP + thread];
        total += group_totals[{{ other }}];
#endfor
        finish(batch, token, head, split, thread, sums, peak, total);
    }
}

struct Fetched {
#for i in range(4)
    k{{ i }}: k_raw,
    v{{ i }}: v_raw,
#endfor
}

// A reduction group's keys and values, `first` and every REDUCTION_GROUPS-th after it, as far as they are before `end`.
fn fetch(batch: u32, kv_head: u32, octet: u32, first: u32, end: u32) -> Fetched {
    var fetched = Fetched();
#for i in range(4)
    if first + {{ i }}u * REDUCTION_GROUPS < end {
        let row = key_row(batch, first + {{ i }}u * REDUCTION_GROUPS);
        fetched.k{{ i }} = fetch_k(batch, row, kv_head, octet);
        fetched.v{{ i }} = fetch_v(batch, row, kv_head, octet);
    }
#endfor
    return fetched;
}

fn scores_of(products: vec4f, thread: u32) -> vec4f {
    return scaled(group_sum(select(vec4f(), products, thread % REDUCTION_GROUP < OCTETS), thread));
}

fn run(group: u32, thread: u32) {
    const SPLITS = {{ splits }}u;
    let head_groups = params.heads / {{ heads }}u;
    let split = group % SPLITS;
    let head = group / SPLITS % head_groups * {{ heads }}u;
    let token = group / SPLITS / head_groups % params.tokens;
    let batch = group / SPLITS / head_groups / params.tokens;
    let kv_head = head / params.heads_per_kv;
    let octet = min(thread % REDUCTION_GROUP, OCTETS - 1u);
    let reduction_group = thread / REDUCTION_GROUP;
#if parts
    let position = position_after(load_past(batch), params.offset, 0u);
    let has_row = is_index(position, params.keys);
    let end = select(visible_keys(batch, token), position.x, has_row);
#else
    let end = visible_keys(batch, token);
#endif
    let start = window_start(batch, token) + split * BLOCK;
    var next = fetch(batch, kv_head, octet, start + reduction_group, end);
#if parts
    rotate_newest(batch, head, kv_head, position, thread);
    if split == 0u {
        store_newest(batch, head, kv_head, position, thread);
    }
#endif
#for h in range(heads)
    var softmax{{ h }} = Softmax(mat2x4f(), LOWEST, 0.0);
#if parts
    let q{{ h }} = load_newest({{ h }}u, octet);
    let newest_score{{ h }} = scores_of(vec4f(dot8(q{{ h }}, load_newest(NEW_KEY, octet))), thread).x;
    if has_row && split == 0u && reduction_group == 0u {
        let peak = peak_candidates(vec4f(newest_score{{ h }})).x;
        let weight = exp2(newest_score{{ h }} - peak);
        softmax{{ h }} = Softmax(load_newest(NEW_VALUE, octet) * weight, peak, weight);
    }
#else
    let q{{ h }} = load_q(batch, token, head + {{ h }}u, octet);
#endif
#endfor
    for (var first = start; first < end; first += SPLITS * BLOCK) {
        let fetched = next;
        next = fetch(batch, kv_head, octet, first + SPLITS * BLOCK + reduction_group, end);
        let keys = first + reduction_group + vec4u(0u, 1u, 2u, 3u) * REDUCTION_GROUPS;
#for h in range(heads)
        {
            let products = vec4f({% for i in range(4) %}dot8(q{{ h }}, decode_k(fetched.k{{ i }})), {% endfor %});
#if bias
            let terms = {{ bias }}({% for i in range(4) %}load_bias(batch, token, head + {{ h }}u, min(keys[{{ i }}], end - 1u)), {% endfor %});
            let seen = (keys < vec4u(end)) & shows(terms);
            let scores = select(vec4f(LOWEST), biased(scores_of(products, thread), terms), seen);
#else
            let seen = keys < vec4u(end);
            let scores = select(vec4f(LOWEST), scores_of(products, thread), seen);
#endif
            let peak = max(softmax{{ h }}.peak, peak_of(scores));
            let kept = exp2(softmax{{ h }}.peak - peak);
            let weights = select(vec4f(), exp2(scores - peak), seen);
            softmax{{ h }} = Softmax(
                softmax{{ h }}.sums * kept{% for i in range(4) %} + decode_v(fetched.v{{ i }}) * weights[{{ i }}]{% endfor %},
                peak,
                softmax{{ h }}.total * kept + dot(weights, vec4f(1.0)),
            );
        }
#endfor
    }
#for h in range(heads)
#if not loop.first
    workgroupBarrier();
#endif
    merge_groups(batch, token, head + {{ h }}u, split, softmax{{ h }}, thread);
#endfor
}
