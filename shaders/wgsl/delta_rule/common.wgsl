// What the kernels of the gated delta rule share. Each computes, for each token in turn,
//
//     S = exp(decay) S; S += beta (v - S k) kᵀ; out = scale S q
//
// The rows of a state do not depend on each other. LANES threads keep one in their registers through all
// the tokens, `held` groups of four elements each. A workgroup takes one strip of a head's rows.
#include "lib/padding.wgsl"

const LANES = {{ lanes }}u;

struct Head {
    batch: u32,
    key_head: u32,
    member: u32,
    padding: u32,
}

fn find_head(group: u32) -> Head {
    let head = group / params.strips;
    let batch = head / params.members / params.key_heads;
    return Head(batch, head / params.members % params.key_heads, head % params.members, padding_of(batch));
}

fn zero_padding(head: Head, row: u32, lane: u32) {
    for (var token = lane; token < head.padding && row < params.rows; token += LANES) {
        store_out(head.batch, token, head.key_head, head.member, row, 0.0);
    }
}

fn old_state(head: Head, row: u32, quad: u32) -> vec4f {
    if row < params.rows && quad < params.quads && !starts_afresh(head.batch) {
        return load_state(head.batch, head.key_head, head.member, row, quad);
    }
    return vec4f();
}

fn keep_state(head: Head, row: u32, quad: u32, value: vec4f) {
    if row < params.rows && quad < params.quads {
        store_state(head.batch, head.key_head, head.member, row, quad, value);
    }
}

// The bound keeps an infinity from the device's function.
fn kept_by(decay: f32) -> f32 {
    return exp(max(decay, -200.0));
}
