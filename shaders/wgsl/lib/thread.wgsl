// The entry point. Kernels that use subgroups need each to be a run of thread numbers, which no spec
// promises of `local_invocation_index`. So their threads are numbered by subgroup.
#if subgroups and not subgroup_ids
var<workgroup> numbered_threads: atomic<u32>;
#endif

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
#if subgroups
    @builtin(subgroup_invocation_id) lane: u32,
#endif
#if subgroups and subgroup_ids
    @builtin(subgroup_id) subgroup: u32,
#if not subgroup
    @builtin(num_subgroups) subgroups: u32,
#endif
#else
    @builtin(local_invocation_index) index: u32,
#endif
) {
#if not subgroups
    let thread = index;
#elif subgroup_ids
    // Some drivers run smaller subgroups than `subgroup_size` says. The remainder only tells the
    // compiler the range, which is worth its cost in the tiles of matrices.
    let thread = (subgroup * {{ subgroup ~ "u" if subgroup else "(THREADS / subgroups)" }} + lane){{ " % THREADS" if matrices }};
#else
    if index == 0u {
        atomicStore(&numbered_threads, 0u);
    }
    workgroupBarrier();
    let size = subgroupAdd(1u);
    var first = 0u;
    if lane == 0u {
        first = atomicAdd(&numbered_threads, size);
    }
    let thread = (subgroupMax(first) + lane) % THREADS;
#endif
    let group = id.y * grid.x + id.x;
    if group < params.groups {
        run(group, thread);
    }
}
