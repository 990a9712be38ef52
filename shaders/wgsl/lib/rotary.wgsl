// What the kernels that rotate heads share. A thread holds two pairs, as (u0, u1, v0, v1). With
// half-split pairs, the last axis of a head's operand is split into [2, width / 2].

#macro load_pairs(name, outer="")
#if interleaved
load_{{ name }}({{ outer }}at).xzyw
#else
vec4f(load_{{ name }}({{ outer }}0u, at), load_{{ name }}({{ outer }}1u, at))
#endif
#endmacro

// `load_angles` comes early, so that its loads are in flight beside those of the head.
#macro rotation(has_table)
#if has_table
fn load_angles(batch: u32, token: u32, at: u32) -> mat2x4f {
    return mat2x4f(
        vec4f(load_sines(batch, token, 0u, at), load_sines(batch, token, 1u, at)),
        vec4f(load_cosines(batch, token, 0u, at), load_cosines(batch, token, 1u, at)),
    );
}

fn rotate(pairs: vec4f, angles: mat2x4f, position: vec2u) -> vec4f {
    let sines = angles[0];
    let cosines = angles[1];
#else
fn load_angles(batch: u32, token: u32, at: u32) -> vec2f {
    return load_frequencies(at);
}

fn rotate(pairs: vec4f, frequencies: vec2f, position: vec2u) -> vec4f {
    let angles = f32_from_i64(position) * frequencies;
    let first = sin_cos(angles.x);
    let second = sin_cos(angles.y);
    let sines = vec2f(first.x, second.x).xyxy;
    let cosines = vec2f(first.y, second.y).xyxy;
#endif
    return vec4f(pairs.xy * cosines.xy - pairs.zw * sines.xy, pairs.zw * cosines.zw + pairs.xy * sines.zw);
}
#endmacro
