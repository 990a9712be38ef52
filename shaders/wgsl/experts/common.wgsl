// What the kernels of a grouped matmul share. With e = ids[t, c] - base, each computes
//
//     out[t, c, j] = gated(x[t, c, :] · gate[e, j, :], x[t, c, :] · weight[e, j, :])
//
// or the second product alone. A pair is a token and one of its choices, counted in that order.
#include "lib/expr.wgsl" if has_gate else "lib/math.wgsl"

#if has_gate
fn gated(gates: out_value, sums: out_value) -> out_value {
    return out_value({% for lane in "xyzw"[:out_lanes] %}evaluate(gates.{{ lane }}, sums.{{ lane }}), {% endfor %});
}
#endif

// Writes neighbouring results of a pair from a column on, if the result has it.
fn finish(pair: u32, expert: u32, column: u32, results: out_value) {
    if column < params.n {
        let kept = results * f32(expert < params.experts);
        store_out(pair / params.choices, pair % params.choices, column / {{ out_lanes }}u, kept);
    }
}

// How far along k to go: nowhere, for an id that names no expert.
fn depth_of(expert: u32) -> u32 {
    return select(0u, params.k, expert < params.experts);
}
