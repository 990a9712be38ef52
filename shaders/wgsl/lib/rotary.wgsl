// What the kernels that rotate heads share. A thread holds two pairs, as (u0, u1, v0, v1). With
// half-split pairs, the last axis of a head's operand is split into [2, width / 2].

#macro load_pairs(name, outer="")
#if interleaved
load_{{ name }}({{ outer }}at).xzyw
#else
vec4f(load_{{ name }}({{ outer }}0u, at), load_{{ name }}({{ outer }}1u, at))
#endif
#endmacro

#macro rotation()
fn rotate(pairs: vec4f, angles: vec2f) -> vec4f {
    let first = sin_cos(angles.x);
    let second = sin_cos(angles.y);
    let sines = vec2f(first.x, second.x);
    let cosines = vec2f(first.y, second.y);
    return vec4f(pairs.xy * cosines - pairs.zw * sines, pairs.zw * cosines + pairs.xy * sines);
}
#endmacro
