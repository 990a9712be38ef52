// sort: one pass of a merge sort over rows of integer keys, which leaves runs of `size` in order
//
// Tiling: a workgroup gives TILE keys of the result, and a thread EACH of those. With `in_tiles`, a thread
// sorts its own in registers, and then the workgroup merges ever longer runs in its memory. Otherwise it
// merges the parts of two runs that end up in its tile. A binary search along the merge path finds where
// a workgroup or a thread starts in each run.
#include "lib/i64.wgsl"

#set each = tile // threads
const TILE = {{ tile }}u;
const EACH = {{ each }}u;
#if is_wide
alias Key = vec2u;
const LAST = vec2u(0xffffffffu, 0x7fffffffu);
#else
alias Key = i32;
const LAST = 0x7fffffffi;
#endif

var<workgroup> tile: array<Key, TILE>;

fn precedes(a: Key, b: Key) -> bool {
    return {{ "i64_less(a, b)" if is_wide else "a < b" }};
}

// The permutation spreads the keys of neighbouring threads over the banks.
fn slot(at: u32) -> u32 {
    return at ^ ((at >> {{ 4 if is_wide else 5 }}u) & 15u);
}

fn load_tile(at: u32) -> Key {
    return tile[slot(at)];
}

// The greatest key stands for those past the end of a run.
fn head(at: u32, end: u32) -> Key {
    return select(LAST, load_tile(min(at, TILE - 1u)), at < end);
}

// How many of the first `rank` keys of a merge come from its first run, which the second one follows.
fn split(start: u32, lengths: vec2u, rank: u32) -> u32 {
    var low = rank - min(rank, lengths.y);
    var high = min(rank, lengths.x);
    while low < high {
        let middle = (low + high) / 2u;
        let is_past = precedes(load_tile(start + lengths.x + rank - 1u - middle), load_tile(start + middle));
        high = select(high, middle, is_past);
        low = select(middle + 1u, low, is_past);
    }
    return low;
}

#if not in_tiles
fn put_count(at: u32, count: u32) {
    tile[at] = Key({{ "count" if is_wide else "bitcast<i32>(count)" }});
}

fn count_at(at: u32) -> u32 {
    return {{ "tile[at].x" if is_wide else "u32(tile[at])" }};
}

// The same for both ends of the tile, in two runs of the source. Each end has PROBES threads, which try as many
// places at once, and count in `tile` those that the split has passed.
fn split_far(origin: u32, half: u32, before: u32, thread: u32) -> vec2u {
    const PROBES = 16u;
    let side = thread / PROBES % 2u;
    let rank = before + side * TILE;
    var low = rank - min(rank, half);
    let high = min(rank, half);
    // The split is at most `span` places past `low`.
    for (var span = half; span > 0u; span /= PROBES) {
        let step = span / PROBES + 1u;
        let at = low + (thread % PROBES + 1u) * step - 1u;
        if thread < 2u * PROBES {
            put_count(thread, u32(at < high && !precedes(load_source(origin + half + rank - 1u - at), load_source(origin + at))));
        }
        workgroupBarrier();
        if thread < 2u * PROBES {
            low += step * ({% for i in range(16) %}{{ " + " if i }}count_at(side * PROBES + {{ i }}u){% endfor %});
        }
        workgroupBarrier();
    }
    if thread == 0u || thread == PROBES {
        put_count(side, low);
    }
    workgroupBarrier();
    return vec2u(count_at(0u), count_at(1u));
}
#endif

// Puts the keys of a merge, from `rank` on, in a thread's places.
fn merge(thread: u32, start: u32, lengths: vec2u, rank: u32) {
    let taken = split(start, lengths, rank);
    let ends = start + vec2u(lengths.x, lengths.x + lengths.y);
    var at = vec2u(start + taken, ends.x + rank - taken);
    var a = head(at.x, ends.x);
    var b = head(at.y, ends.y);
#for i in range(each)
    let second{{ i }} = precedes(b, a);
    let key{{ i }} = select(a, b, second{{ i }});
    at += select(vec2u(1u, 0u), vec2u(0u, 1u), second{{ i }});
    let next{{ i }} = head(select(at.x, at.y, second{{ i }}), select(ends.x, ends.y, second{{ i }}));
    a = select(next{{ i }}, a, second{{ i }});
    b = select(b, next{{ i }}, second{{ i }});
#endfor
    workgroupBarrier();
#for i in range(each)
    tile[slot(thread * EACH + {{ i }}u)] = key{{ i }};
#endfor
    workgroupBarrier();
}

fn run(group: u32, thread: u32) {
    let start = group * TILE;
    let rank = thread * EACH;
#if in_tiles
    for (var at = thread; at < TILE; at += THREADS) {
        tile[slot(at)] = select(LAST, load_{{ "out" if in_place else "source" }}(min(start + at, params.count - 1u)), start + at < params.count);
    }
    workgroupBarrier();
#for i in range(each)
    var key{{ i }} = load_tile(rank + {{ i }}u);
#endfor
#for size, low, high in network
    {
        let first = key{{ low }};
        let swaps = {{ size }}u <= params.size && precedes(key{{ high }}, first);
        key{{ low }} = select(first, key{{ high }}, swaps);
        key{{ high }} = select(key{{ high }}, first, swaps);
    }
#endfor
#for i in range(each)
    tile[slot(rank + {{ i }}u)] = key{{ i }};
#endfor
    workgroupBarrier();
    for (var half = EACH; half < params.size; half *= 2u) {
        merge(thread, rank & ~(2u * half - 1u), vec2u(half), rank & (2u * half - 1u));
    }
#else
    let half = params.size / 2u;
    let before = start & (params.size - 1u);
    let origin = start - before;
    let ends = split_far(origin, half, before, thread);
    let length = ends.y - ends.x;
#for i in range(each)
    let at{{ i }} = thread + {{ i }}u * THREADS;
    let key{{ i }} = load_source(origin + select(half + before - ends.y, ends.x, at{{ i }} < length) + at{{ i }});
#endfor
    workgroupBarrier();
#for i in range(each)
    tile[slot(at{{ i }})] = key{{ i }};
#endfor
    workgroupBarrier();
    merge(thread, 0u, vec2u(length, TILE - length), rank);
#endif
    for (var at = thread; at < min(TILE, params.count - start); at += THREADS) {
        store_out(start + at, load_tile(at));
    }
}
