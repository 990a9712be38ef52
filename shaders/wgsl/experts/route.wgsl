// route: the greatest logits of each token, and their softmax
//
// Tiling: a workgroup takes a token. Each thread finds the rank of an expert by counting those before it.
var<workgroup> keys: array<vec4i, {{ capacity // 4 }}>;
// The logits, the greatest first.
var<workgroup> ranked: array<f32, {{ capacity }}>;

// Rises in the order of a sort, in which NaN is the greatest and the two zeros are equal.
fn sortable(value: f32) -> i32 {
    let size = i32(size_bits(value));
    return select(select(size, -size, has_sign(value)), 0x7fffffff, is_nan(value));
}

// e^(logit - top), which is 0 at -∞ whatever the device's own function makes of that.
fn share(rank: u32) -> f32 {
    let logit = ranked[rank];
    return select(exp(logit - ranked[0]), 0.0, bitcast<u32>(logit) == 0xff800000u);
}

fn run(token: u32, thread: u32) {
    for (var quad = thread; quad < {{ capacity // 4 }}u; quad += THREADS) {
        let experts = 4u * quad + vec4u(0u, 1u, 2u, 3u);
        let at = min(experts, vec4u(params.experts - 1u));
        let own = vec4i({% for lane in "xyzw" %}sortable(load_logits(token, at.{{ lane }})), {% endfor %});
        keys[quad] = select(vec4i(-0x7fffffff), own, experts == at);
    }
    workgroupBarrier();
    for (var expert = thread; expert < params.experts; expert += THREADS) {
        let logit = load_logits(token, expert);
        let key = sortable(logit);
        // An equal key comes first only if its expert does.
        var counts = vec4u(keys[expert / 4u] == vec4i(key)) & vec4u(vec4u(0u, 1u, 2u, 3u) < vec4u(expert % 4u));
        // A constant bound would be unrolled, and code that runs once takes longer to fetch than to run.
        for (var first = 0u; 4u * first < params.experts; first += 4u) {
#for i in range(4)
            counts += vec4u(keys[first + {{ i }}u] > vec4i(key - i32(first + {{ i }}u < expert / 4u)));
#endfor
        }
        let rank = counts.x + counts.y + counts.z + counts.w;
        ranked[rank] = logit;
        if rank < params.choices {
            store_ids(token, rank, i32(expert));
        }
    }
    workgroupBarrier();
    for (var choice = thread; choice < params.choices; choice += THREADS) {
        var total = 0.0;
        for (var rank = 0u; rank < params.{{ "choices" if normalize else "experts" }}; rank++) {
            total += share(rank);
        }
        let is_finite = size_bits(ranked[0]) < INFINITE;
        store_weights(token, choice, select(not_a_number(), share(choice) / total, is_finite));
    }
}
