// chunks: the rule of `common.wgsl` in its chunked form
//
// A chunk's keys and queries are multiplied by the state at its start, and by the chunk's keys, all at once.
// What each token then adds to the later products is a scalar, so only scalars go token by token.
//
// Tiling: a workgroup is CHUNK teams of LANES threads. Each team has two rows of the state, and one key of the
// chunk as a third. The sums leave a thread with one product: of a key in the first half of its team, and of
// a query in the second. A team fetches its own token, a chunk ahead.
//
// Preconditions: no subgroup is smaller than a team, or larger than the workgroup.
#include "delta_rule/common.wgsl"

#set chunk = lanes // 2
const CHUNK = {{ chunk }}u;

// The keys, then the queries.
var<workgroup> staged: array<array<vec4f, {{ held }}u * LANES>, LANES>;
var<workgroup> overlaps: array<f32, THREADS>;

struct Fetched {
#for i in range(held)
    q{{ i }}: q_raw,
    k{{ i }}: k_raw,
#endfor
    values: vec2f,
    decay: f32,
    beta: f32,
}

// Past the last token, zeros leave the state alone.
fn fetch(head: Head, first: u32, row: u32, thread: u32) -> Fetched {
    var own = Fetched();
#for i in range(held)
    let quad{{ i }} = thread % LANES + {{ i }}u * LANES;
    if first + thread / LANES < params.tokens && quad{{ i }} < params.quads {
        own.q{{ i }} = fetch_q(head.batch, first + thread / LANES, head.key_head, quad{{ i }});
        own.k{{ i }} = fetch_k(head.batch, first + thread / LANES, head.key_head, quad{{ i }});
    }
#endfor
    let token = first + thread % CHUNK;
    if token < params.tokens {
#for r in range(2)
        own.values[{{ r }}] = load_v(head.batch, token, head.key_head, head.member, min(row + {{ r }}u, params.rows - 1u));
#endfor
        own.decay = load_decay(head.batch, token, head.key_head, head.member);
        own.beta = load_beta(head.batch, token, head.key_head, head.member);
    }
    return own;
}

// Keeps one of two sums, with a neighbour's share of it, and gives that neighbour the other.
#macro halve(low, distance)
#set pair = "sums" ~ low ~ ", sums" ~ (low + distance)
#set is_upper = "(lane & " ~ distance ~ "u)"
        sums{{ low }} = select({{ pair }}, {{ is_upper }} != 0u) + subgroupShuffleXor(select({{ pair }}, {{ is_upper }} == 0u), {{ distance }}u);
#endmacro

fn run(group: u32, thread: u32) {
    let head = find_head(group);
    let team = thread / LANES;
    let lane = thread % LANES;
    let row = (group % params.strips * CHUNK + team) * 2u;
    let first_lane = (thread - lane) % {{ subgroup ~ "u" if subgroup else "subgroupAdd(1u)" }};
    zero_padding(head, row, lane);
    zero_padding(head, row + 1u, lane);
    if head.padding == params.tokens {
        return;
    }

    var next = fetch(head, head.padding, row, thread);
#for i in range(held)
    let quad{{ i }} = lane + {{ i }}u * LANES;
    var state{{ i }} = mat2x4f(old_state(head, row, quad{{ i }}), old_state(head, row + 1u, quad{{ i }}));
#endfor
    for (var first = head.padding; first < params.tokens; first += CHUNK) {
#for i in range(held)
        staged[team][quad{{ i }}] = decode_k(next.k{{ i }});
        staged[CHUNK + team][quad{{ i }}] = decode_q(next.q{{ i }});
#endfor
        let own_kept = kept_by(next.decay);
        let beta = next.beta;
        let values = next.values;
        workgroupBarrier();
        next = fetch(head, first + CHUNK, row, thread);

#for i in range(held)
        let rows{{ i }} = mat3x4f(state{{ i }}[0], state{{ i }}[1], staged[team][quad{{ i }}]);
#endfor
#for j in range(chunk)
#for t in [j, chunk + j]
#for i in range(held)
        let other{{ t }}_{{ i }} = staged[{{ t }}][quad{{ i }}];
#endfor
        var sums{{ t }} = {% for i in range(held) %}{{ " + " if i }}other{{ t }}_{{ i }} * rows{{ i }}{% endfor %};
#endfor
{{ halve(j, chunk) }}
#endfor
#for distance in [4, 2, 1] if distance < chunk
#for j in range(distance)
{{ halve(j, distance) }}
#endfor
#endfor
        overlaps[thread] = sums0.z;
        var products = sums0.xy;
        workgroupBarrier();

#for j in range(chunk)
        let kept{{ j }} = subgroupShuffle(own_kept, first_lane + {{ j }}u);
        let decayed{{ j }} = kept{{ j }} * products;
        let deltas{{ j }} = subgroupShuffle(beta * (values - decayed{{ j }}), first_lane + {{ j }}u);
        products = select(products, deltas{{ j }} * overlaps[{{ j }}u * LANES + lane] + decayed{{ j }}, {{ j }}u <= lane % CHUNK);
#endfor
#for r in range(2)
        if lane >= CHUNK && first + lane - CHUNK < params.tokens && row + {{ r }}u < params.rows {
            store_out(head.batch, first + lane - CHUNK, head.key_head, head.member, row + {{ r }}u, params.scale * products[{{ r }}]);
        }
#endfor
        // Each token's share of the state is what the later ones keep of it.
        var later = 1.0;
#for j in range(chunk) | reverse
        let shares{{ j }} = deltas{{ j }} * later;
        later *= kept{{ j }};
#endfor
#for i in range(held)
#for r in range(2)
        state{{ i }}[{{ r }}] = state{{ i }}[{{ r }}] * later{% for j in range(chunk) %} + shares{{ j }}[{{ r }}] * other{{ j }}_{{ i }}{% endfor %};
#endfor
#endfor
    }
#for i in range(held)
    keep_state(head, row, quad{{ i }}, state{{ i }}[0]);
    keep_state(head, row + 1u, quad{{ i }}, state{{ i }}[1]);
#endfor
}
