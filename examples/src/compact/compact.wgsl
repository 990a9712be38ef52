// keep: appends each x[i] above the threshold to kept, in any order, and raises grid[0] to the
// workgroups that cover them. A thread takes an element.
//
// root: replaces each of the first count[0] elements of kept with its square root.

struct Constants { threshold: f32, length: u32 }

@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> kept: array<f32>;
@group(0) @binding(2) var<storage, read_write> count: atomic<u32>;
@group(0) @binding(3) var<storage, read_write> grid: array<atomic<u32>>;
var<immediate> constants: Constants;

@compute @workgroup_size(64)
fn keep(@builtin(global_invocation_id) id: vec3u) {
    if id.x < constants.length && x[id.x] > constants.threshold {
        let place = atomicAdd(&count, 1u);
        kept[place] = x[id.x];
        atomicMax(&grid[0], place / 64u + 1u);
    }
}

@group(0) @binding(0) var<storage, read> total: u32;

@compute @workgroup_size(64)
fn root(@builtin(global_invocation_id) id: vec3u) {
    if id.x < total {
        kept[id.x] = sqrt(kept[id.x]);
    }
}
