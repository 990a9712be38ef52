// sum_words: sums[i] is the sum of 32 vectors of x, which lie a workgroup apart.
// The grid has no spare thread.

@group(0) @binding(0) var<storage, read> x: array<vec4u>;
@group(0) @binding(1) var<storage, read_write> sums: array<u32>;

@compute @workgroup_size(256)
fn sum_words(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) t: u32) {
    var sum = vec4u();
    for (var i = 0u; i < 32u; i += 4u) {
        let at = (group.x * 32u + i) * 256u + t;
        sum += x[at] + x[at + 256u] + x[at + 512u] + x[at + 768u];
    }
    sums[group.x * 256u + t] = sum.x + sum.y + sum.z + sum.w;
}
