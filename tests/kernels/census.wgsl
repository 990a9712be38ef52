// census: counts the threads in seen[0], and keeps the highest x, y and z of one, plus 1, in the rest.

@group(0) @binding(0) var<storage, read_write> seen: array<atomic<u32>>;

@compute @workgroup_size(4, 2, 3)
fn census(@builtin(global_invocation_id) id: vec3u) {
    atomicAdd(&seen[0], 1u);
    for (var axis = 0; axis < 3; axis++) {
        atomicMax(&seen[1 + axis], id[axis] + 1);
    }
}
