// recurrent: the rule of `common.wgsl`, token by token
//
// Tiling: a reduction group has one row. The result follows from the old row, S q + delta (k · q), so a token
// needs one exchange of sums.
#include "delta_rule/common.wgsl"
#from "lib/reduction_group.wgsl" import group_sum
{{ group_sum("vec3f", reduction_group) }}

fn run(group: u32, thread: u32) {
    let head = find_head(group);
    let row = (group % params.strips * THREADS + thread) / LANES;
    let lane = thread % LANES;
    zero_padding(head, row, lane);
    if head.padding == params.tokens {
        return;
    }

#for i in range(held)
    let quad{{ i }} = lane + {{ i }}u * LANES;
    var state{{ i }} = old_state(head, row, quad{{ i }});
#endfor
    for (var token = head.padding; token < params.tokens; token++) {
        let kept = kept_by(load_decay(head.batch, token, head.key_head, head.member));
        let beta = load_beta(head.batch, token, head.key_head, head.member);
        let value = load_v(head.batch, token, head.key_head, head.member, min(row, params.rows - 1u));
        var sums = vec3f();
#for i in range(held)
        let at{{ i }} = min(quad{{ i }}, params.quads - 1u);
        let q{{ i }} = load_q(head.batch, token, head.key_head, at{{ i }});
        let k{{ i }} = select(vec4f(), load_k(head.batch, token, head.key_head, at{{ i }}), quad{{ i }} < params.quads);
        state{{ i }} *= kept;
        sums += vec3f(dot(state{{ i }}, k{{ i }}), dot(state{{ i }}, q{{ i }}), dot(k{{ i }}, q{{ i }}));
#endfor
        sums = group_sum(sums, thread);
        let delta = beta * (value - sums.x);
#for i in range(held)
        state{{ i }} += delta * k{{ i }};
#endfor
        if row < params.rows && lane == 0u {
            store_out(head.batch, token, head.key_head, head.member, row, params.scale * (sums.y + delta * sums.z));
        }
    }
#for i in range(held)
    keep_state(head, row, quad{{ i }}, state{{ i }});
#endfor
}
