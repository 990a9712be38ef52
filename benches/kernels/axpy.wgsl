// axpy: y[i] += scale * x[i], with a thread for each i. The grid has no spare thread.

@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
var<immediate> scale: f32;

@compute @workgroup_size(64)
fn axpy(@builtin(global_invocation_id) id: vec3u) {
    y[id.x] += scale * x[id.x];
}
