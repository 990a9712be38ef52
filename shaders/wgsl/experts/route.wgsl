// route: the greatest logits of each token, and their softmax
//
// Tiling: a workgroup takes a token. Each thread finds the rank of an expert by counting those before it.
var<workgroup> keys: array<i32, {{ capacity }}>;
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
    for (var expert = thread; expert < {{ capacity }}u; expert += THREADS) {
        let key = sortable(load_logits(token, min(expert, params.experts - 1u)));
        keys[expert] = select(-0x7fffffff, key, expert < params.experts);
    }
    workgroupBarrier();
    for (var expert = thread; expert < params.experts; expert += THREADS) {
        let key = keys[expert];
        var rank = 0u;
        for (var first = 0u; first < {{ capacity }}u; first += 16u) {
#for i in range(16)
            rank += u32(keys[first + {{ i }}u] > key - i32(first + {{ i }}u < expert));
#endfor
        }
        ranked[rank] = load_logits(token, expert);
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
