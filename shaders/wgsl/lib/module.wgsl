// The frame of every kernel: its parameters, its operands and its entry point, which calls the
// kernel's `run(group, thread)` with the number of the workgroup and of the thread in it.
#if matrices or exact_f16
enable f16;
#endif
#if matrices
enable wgpu_cooperative_matrix;
// naga files the uniformity of matrix operations under this rule, and takes any variable for
// divergent.
diagnostic(off, derivative_uniformity);
#endif
#if subgroups and browser
enable subgroups;
#endif

const THREADS = {{ threads }}u;

struct Params {
#for name, type in params
    {{ name }}: {{ type }},
#endfor
}

#if immediate
var<immediate> params: Params;
#else
@group(0) @binding({{ operands | length }}) var<uniform> params: Params;
#endif

#include "lib/finite.wgsl"
#include "lib/formats.wgsl"
#set declared = namespace(words=[], spans=false)
#for operand in operands
#include "lib/operand.wgsl"
#endfor
#include kernel
#include "lib/thread.wgsl"
