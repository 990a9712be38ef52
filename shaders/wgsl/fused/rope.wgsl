// rope: normalises and rotates the heads of up to three tensors, and writes them out or to caches
//
// Tiling: a workgroup takes some heads of one tensor, a reduction group one head, and a thread two
// pairs.
//
// Preconditions: a reduction group has at least width / 4 threads.
#include "lib/math.wgsl"
#include "lib/i64.wgsl"
#from "lib/rotary.wgsl" import load_pairs, rotation
#from "lib/reduction_group.wgsl" import group_sum

const REDUCTION_GROUP = {{ reduction_group.size }}u;
{{ group_sum("f32", reduction_group) }}

{{ rotation(has_table) }}

#for part in parts
#set p = loop.index0
fn run_part{{ p }}(block: u32, thread: u32) {
    let task = block * (THREADS / REDUCTION_GROUP) + thread / REDUCTION_GROUP;
    let row = min(task / params.heads{{ p }}, params.rows - 1u);
    let head = task % params.heads{{ p }};
    let token = row % params.tokens;
    let batch = row / params.tokens;
    let at = min(thread % REDUCTION_GROUP, (params.width - 1u) / 4u);
    let inside = at == thread % REDUCTION_GROUP && row == task / params.heads{{ p }};
#if has_no_positions
    let position = i64_from_u32(token);
#elif id_type is defined
    let position = i64_from_{{ id_type }}(load_positions(batch, token));
#else
    let position = position_after(load_positions(batch), params.offset, token);
#endif
    let angles = load_angles(batch, token, at);
    var pairs = {{ load_pairs("x" ~ p, "batch, token, head, ") | trim }};
#if part.norm
    let weight = {{ load_pairs("weight" ~ p) | trim }};
    let squares = group_sum(select(0.0, dot(pairs, pairs), inside), thread);
    pairs *= inverseSqrt(squares / f32(params.width) + params.eps{{ p }}) * weight;
#endif
#if part.rotate
    pairs = rotate(pairs, angles, position);
#endif
#if part.cached and has_slots
    let out_row = i64_from_i32(load_slots(batch, token));
#else
    let out_row = {{ "position" if part.cached else "i64_from_u32(token)" }};
#endif
    if inside && is_index(out_row, params.out_rows{{ p }}) {
#if interleaved
        store_out{{ p }}(batch, out_row.x, head, at, pairs.xzyw);
#else
        store_out{{ p }}(batch, out_row.x, head, 0u, at, pairs.xy);
        store_out{{ p }}(batch, out_row.x, head, 1u, at, pairs.zw);
#endif
    }
}
#endfor

fn run(group: u32, thread: u32) {
#for p in range(parts | length) | reverse
    if group >= params.first_block{{ p }} {
        run_part{{ p }}(group - params.first_block{{ p }}, thread);
        return;
    }
#endfor
}
