// delta_rule: S = exp(decay) S; S += beta (v - S k) kᵀ; out = scale S q, token by token
//
// Tiling: the rows of a state do not depend on each other. A reduction group keeps one in its registers
// through all the tokens, `held` groups of four elements to a thread. The result follows from the old
// row, S q + delta (k · q), so a token needs one exchange of sums.
#from "lib/reduction_group.wgsl" import group_sum
{{ group_sum("vec3f", reduction_group) }}

const REDUCTION_GROUP = {{ reduction_group.size }}u;

fn run(group: u32, thread: u32) {
    let head = group / params.strips;
    let member = head % params.members;
    let key_head = head / params.members % params.key_heads;
    let batch = head / params.members / params.key_heads;
    let wanted_row = (group % params.strips * THREADS + thread) / REDUCTION_GROUP;
    let row = min(wanted_row, params.rows - 1u);
    let writes = wanted_row < params.rows && thread % REDUCTION_GROUP == 0u;

    // The tokens before position 0, in a form that cannot wrap.
    let past = load_past(batch);
    let starts = past <= -params.offset;
    let padding = select(0u, min(bitcast<u32>(-params.offset) - bitcast<u32>(past), params.tokens), starts);
    for (var token = 0u; token < padding && writes; token++) {
        store_out(batch, token, key_head, member, row, 0.0);
    }
    if padding == params.tokens {
        return;
    }

#for i in range(held)
    let inside{{ i }} = thread % REDUCTION_GROUP + {{ i }}u * REDUCTION_GROUP < params.quads;
    let at{{ i }} = min(thread % REDUCTION_GROUP + {{ i }}u * REDUCTION_GROUP, params.quads - 1u);
    var state{{ i }} = vec4f();
    if inside{{ i }} && wanted_row < params.rows && !starts {
        state{{ i }} = load_state(batch, key_head, member, row, at{{ i }});
    }
#endfor
    for (var token = padding; token < params.tokens; token++) {
        let kept = exp(max(load_decay(batch, token, key_head, member), -200.0));
        let beta = load_beta(batch, token, key_head, member);
        let value = load_v(batch, token, key_head, member, row);
        var sums = vec3f();
#for i in range(held)
        let q{{ i }} = load_q(batch, token, key_head, at{{ i }});
        let k{{ i }} = select(vec4f(), load_k(batch, token, key_head, at{{ i }}), inside{{ i }});
        state{{ i }} *= kept;
        sums += vec3f(dot(state{{ i }}, k{{ i }}), dot(state{{ i }}, q{{ i }}), dot(k{{ i }}, q{{ i }}));
#endfor
        sums = group_sum(sums, thread);
        let delta = beta * (value - sums.x);
#for i in range(held)
        state{{ i }} += delta * k{{ i }};
#endfor
        if writes {
            store_out(batch, token, key_head, member, row, params.scale * (sums.y + delta * sums.z));
        }
    }
#for i in range(held)
    if inside{{ i }} && wanted_row < params.rows {
        store_state(batch, key_head, member, row, at{{ i }}, state{{ i }});
    }
#endfor
}
