// axpy: y[i] += scale * x[i], with a thread for each i below count.

struct Constants { scale: f32, count: u32 }

@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
var<immediate> constants: Constants;

@compute @workgroup_size(64)
fn axpy(@builtin(global_invocation_id) id: vec3u) {
    if id.x < constants.count {
        y[id.x] += constants.scale * x[id.x];
    }
}
