// sum_words: each thread sums 8 vectors of x, which lie a workgroup apart. sums[g] is that of the
// first thread of workgroup g, or of any whose words are not all 1. The grid has no spare thread.

@group(0) @binding(0) var<storage, read> x: array<vec4u>;
@group(0) @binding(1) var<storage, read_write> sums: array<u32>;

@compute @workgroup_size(256)
fn sum_words(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) t: u32) {
    let at = group.x * 2048u + t;
    let low = x[at] + x[at + 256u] + x[at + 512u] + x[at + 768u];
    let high = x[at + 1024u] + x[at + 1280u] + x[at + 1536u] + x[at + 1792u];
    let sum = dot(low + high, vec4u(1u));
    if t == 0u || sum != 32u {
        sums[group.x] = sum;
    }
}
