// stride: y[i] += 3 i + 1 for every i below count, whatever the size of the grid.

@group(0) @binding(0) var<storage, read_write> y: array<u32>;
var<immediate> count: u32;

@compute @workgroup_size(64)
fn stride(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {
    for (var i = id.x; i < count; i += 64 * grid.x) {
        y[i] += 3 * i + 1;
    }
}
