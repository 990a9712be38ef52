// prefix_scan: out[r, j] = the sum or the product of x[r, ..=j]
//
// Tiling: a workgroup goes along one row, eight elements to a thread at a time. A thread totals its
// own, and `rounds` of doubling distances in workgroup memory then total the threads'.
//
// Preconditions: THREADS is 2 to the power of `rounds`.
#set op, identity = ("*", "1.0") if multiplies else ("+", "0.0")

// Each round reads one half and writes the other.
var<workgroup> totals: array<f32, 2u * THREADS>;

fn running(before: f32, values: vec4f) -> vec4f {
    let x = before {{ op }} values.x;
    let y = x {{ op }} values.y;
    let z = y {{ op }} values.z;
    return vec4f(x, y, z, z {{ op }} values.w);
}

fn run(row: u32, thread: u32) {
    var carried = {{ identity }};
    for (var first = 0u; first < params.octets; first += THREADS) {
        // What a thread past the end holds reaches no result.
        let x = load_x(row, min(first + thread, params.octets - 1u));
        let low = running({{ identity }}, x[0]);
        let high = running(low.w, x[1]);
        var through = high.w;
#for round in range(rounds)
        totals[{{ round % 2 }}u * THREADS + thread] = through;
        workgroupBarrier();
        if thread >= {{ 2 ** round }}u {
            through {{ op }}= totals[{{ round % 2 }}u * THREADS + thread - {{ 2 ** round }}u];
        }
#endfor
        let last = {{ rounds % 2 }}u * THREADS;
        totals[last + thread] = through;
        workgroupBarrier();
        let before = carried {{ op }} select({{ identity }}, totals[last + max(thread, 1u) - 1u], thread > 0u);
        carried {{ op }}= totals[last + THREADS - 1u];
        workgroupBarrier();
        if first + thread < params.octets {
            store_out(row, first + thread, mat2x4f(before {{ op }} low, before {{ op }} high));
        }
    }
}
