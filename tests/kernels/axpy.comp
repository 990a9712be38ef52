// axpy: y[i] += scale * x[i], with a thread for each i below count.
#version 450

layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) buffer Y { float y[]; };
layout(push_constant) uniform Constants { float scale; uint count; };

float term(uint i) { return scale * x[i]; }

void main() {
    const uint i = gl_GlobalInvocationID.x;
    if (i < count) y[i] += term(i);
}
