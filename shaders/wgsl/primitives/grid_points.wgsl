// grid_points: copies the points of a format's grid to a buffer, one for each thread
var<private> points: array<u32, {{ points | length }}> = array(
#for line in points | batch(16)
    {% for point in line %}{{ point }}u, {% endfor %}
#endfor
);

fn run(group: u32, thread: u32) {
    let at = group * THREADS + thread;
    if at < params.count {
        store_out(at, points[at]);
    }
}
