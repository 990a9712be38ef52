// triples: y[i] += scale * the sum of x[3 i .. 3 i + 3], with a thread for each i below count.
//
// The vectors are 12 bytes apart, which takes scalar block layout. naga refuses that.
#version 450
#extension GL_EXT_scalar_block_layout : require

layout(local_size_x = 64) in;
layout(binding = 0, scalar) readonly buffer X { vec3 x[]; };
layout(binding = 1) buffer Y { float y[]; };
layout(push_constant) uniform Constants { float scale; uint count; };

void main() {
    const uint i = gl_GlobalInvocationID.x;
    if (i < count) y[i] += scale * (x[i].x + x[i].y + x[i].z);
}
