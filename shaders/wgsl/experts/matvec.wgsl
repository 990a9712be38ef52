// matvec: a grouped matmul in which few pairs share an expert, bound by the speed at which its weights arrive
//
// Tiling: a workgroup takes one pair. A reduction group takes four rows of weights, of which two are the
// gate's if there is one, and splits k among its threads in groups of eight. A thread starts `unroll`
// loads of each row before it uses one.
#include "experts/common.wgsl"
#from "lib/reduction_group.wgsl" import lead_memory, lead_sums

const REDUCTION_GROUP = {{ reduction_group.size }}u;
#set sources = ["weight", "weight", "gate", "gate"] if has_gate else ["weight"] * 4
{{ lead_memory([["sums", "vec4f"]], reduction_group) }}

#for operand in operands if operand.name in ["weight", "gate"]
fn dot_{{ operand.name }}(raw: {{ operand.name }}_raw, x: mat2x4f) -> f32 {
#if operand.blocks
    let parts = split_{{ operand.name }}(raw);
    return dot8(parts.numbers, x) * parts.scale{{ " + parts.shift * dot(x[0] + x[1], vec4f(1.0))" if operand.blocks.shift }};
#else
    return dot8(decode_{{ operand.name }}(raw), x);
#endif
}
#endfor

fn run(group: u32, thread: u32) {
#include "experts/pair.wgsl"
    let column = (group % params.blocks * THREADS + thread) / REDUCTION_GROUP * {{ out_lanes }}u;
    let octets = ceil_div(depth_of(expert), 8u);
    var sums = vec4f();
    for (var first = thread % REDUCTION_GROUP; first < octets; first += {{ unroll }}u * REDUCTION_GROUP) {
#for u in range(unroll)
        let at{{ u }} = min(first + {{ u }}u * REDUCTION_GROUP, octets - 1u);
#for source in sources
        let raw{{ u }}_{{ loop.index0 }} = fetch_{{ source }}(expert, min(column + {{ loop.index0 % out_lanes }}u, params.n - 1u), at{{ u }});
#endfor
#endfor
#for u in range(unroll)
        let x{{ u }} = load_x(token, choice, at{{ u }});
        let products{{ u }} = vec4f({% for source in sources %}dot_{{ source }}(raw{{ u }}_{{ loop.index0 }}, x{{ u }}), {% endfor %});
        sums += select(vec4f(), products{{ u }}, first + {{ u }}u * REDUCTION_GROUP < octets);
#endfor
    }
{{ lead_sums([["sums", "vec4f"]], reduction_group) }}
    if thread % REDUCTION_GROUP == 0u {
        finish(pair, expert, column, {{ "gated(sums.zw, sums.xy)" if has_gate else "sums" }});
    }
}
