// integers: a grouped matmul by integer dot products, for weights of under 8 bits that few pairs share
//
// Tiling: a workgroup takes one pair. A reduction group takes four or eight `rows` of weights, of which half
// are the gate's if there is one. Its threads lie along k, each with two spans of 16 at a turn. Where it
// `combines`, a workgroup takes one token, and the threads lie along the k of all the choices.
//
// Preconditions:
// - the rows of the weights are aligned to 32, and the gate has the type of the weight
#include "experts/common.wgsl"
#include "lib/integers.wgsl"
#from "lib/reduction_group.wgsl" import lead_memory, lead_sums

const REDUCTION_GROUP = {{ reduction_group.size }}u;
#set sources = ["weight"] * (rows // 2) + ["gate" if has_gate else "weight"] * (rows // 2)
#set columns = rows // 2 if has_gate else rows
#set quads = ["front", "back"][:rows // 4]
#set totals = [["front", "vec4f"], ["back", "vec4f"]][:rows // 4] + ([["squares", "f32"]] if has_norm else [])
{{ lead_memory(totals, reduction_group) }}

fn run(group: u32, thread: u32) {
#if combines
    let token = group / params.blocks;
#else
#include "experts/pair.wgsl"
#endif
    let column = (group % params.blocks * THREADS + thread) / REDUCTION_GROUP * {{ columns }}u;
    var front = vec4f();
    var back = vec4f();
    var squares = 0.0;
#if combines
    let terms = params.k / 32u;
    for (var item = thread % REDUCTION_GROUP; item < params.choices * terms; item += REDUCTION_GROUP) {
        let choice = item / terms;
        let at = item % terms;
        let expert = bitcast<u32>(load_ids(token, choice)) - params.base;
        if expert >= params.experts {
            continue;
        }
#else
    for (var at = thread % REDUCTION_GROUP; at < depth_of(expert) / 32u; at += REDUCTION_GROUP) {
#endif
#for source in sources
        let raw{{ loop.index0 }} = fetch_{{ source }}(expert, min(column + {{ loop.index0 % columns }}u, params.n - 1u), at);
#endfor
        let octets = starts_weight(at) / 8u;
        var sizes = vec4u(SMALLEST);
#for i in range(4)
        var h{{ i }} = load_x(token, choice, octets[{{ i // 2 }}] + {{ i % 2 }}u);
#if has_norm
        squares += dot8(h{{ i }}, h{{ i }});
        let gains{{ i }} = load_norm(octets[{{ i // 2 }}] + {{ i % 2 }}u);
        h{{ i }} = mat2x4f(h{{ i }}[0] * gains{{ i }}[0], h{{ i }}[1] * gains{{ i }}[1]);
#endif
        sizes = max(sizes, max(sizes_of(h{{ i }}[0]), sizes_of(h{{ i }}[1])));
#endfor
        let unit = unit_of(sizes);
        let x0 = integers(mat4x4f(h0[0], h0[1], h1[0], h1[1]), 1.0 / unit);
        let x1 = integers(mat4x4f(h2[0], h2[1], h3[0], h3[1]), 1.0 / unit);
        let factor = unit{{ " * load_weights(token, choice)" if combines }};
#for source in sources
        {{ totals[loop.index0 // 4][0] }}[{{ loop.index0 % 4 }}] += factor * pair_dot(decode_{{ source }}(raw{{ loop.index0 }}), x0, x1);
#endfor
    }
{{ lead_sums(totals, reduction_group) }}
    if thread % REDUCTION_GROUP == 0u {
#if has_norm
        let scale = select(0.0, inverseSqrt(squares / f32(params.k) + params.eps), expert < params.experts);
        front *= scale;
        back *= scale;
#endif
#if combines
#for sums in quads
        if column + {{ 4 * loop.index0 }}u < params.n {
            let quad = column / 4u + {{ loop.index0 }}u;
            store_out(token, 0u, quad, {{ sums }}{{ " + load_addend(token, 0u, quad)" if has_addend }});
        }
#endfor
#elif has_gate
        finish(pair, expert, column, gated({{ "back, front" if rows == 8 else "front.zw, front.xy" }}));
#else
#for sums in quads
        finish(pair, expert, column + {{ 4 * loop.index0 }}u, {{ sums }});
#endfor
#endif
    }
}
