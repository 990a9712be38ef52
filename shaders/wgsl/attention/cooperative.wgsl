// attention for many f16 queries, on the device's matrix units
//
// Tiling: each subgroup keeps M queries of one head and their sums in matrices. The workgroup
// goes through the keys by KEYS, and fetches the next keys and values while it works.
//
// A row's peak is raised only when a score passes it by more than SLACK, which is rare after the first keys.
// Where none does and no key is hidden, the scores become weights in their own matrices, element by element.
// Otherwise they pass through workgroup memory, where SHARERS threads have each row.
//
// Preconditions:
// - q, k and v are f16, and WIDTH is a multiple of KEYS, which is a multiple of 2 N and of K
// - every subgroup has SUBGROUP threads, and each thread gets a multiple of 8 scores
// - the queries pass through workgroup memory in `rounds` parts of their width, each a multiple of K
#include "attention/common.wgsl"
#from "lib/halves.wgsl" import factors, halves, matrix_at, matrix_types
#from "lib/reduction_group.wgsl" import group_reduce, group_sum
{{ matrix_types() }}
#include "lib/intrinsics.wgsl"
{{ halves("q") }}
{{ halves("k") }}
{{ halves("v") }}
{{ group_sum("f32", reduction_group) }}
{{ group_reduce("group_max", "f32", "max", reduction_group) }}

#set passes = (keys * width // 8 + threads - 1) // threads
#set own_quads = keys // 4 // reduction_group.size
#set n, k = matrices.n, matrices.k
#set steps, key_steps = width // n, keys // n
#set in_place = half_sums and not bias
const KEYS = {{ keys }}u;
const QUERIES = {{ tile_queries }}u;
const SHARERS = {{ reduction_group.size }}u;
const SLACK = 8.0;
const PITCH = OCTETS + 1u;
const ROUND = OCTETS / {{ rounds }}u;
const VALUES = KEYS * PITCH;
const SCORE_PITCH = KEYS / 4u + 1u;
const WEIGHT_PITCH = KEYS / 8u + 1u;

// The keys, then the values. At the start, the queries.
{{ factors("rows", "max(2u * VALUES, QUERIES * (ROUND + 1u))") }}
// Also holds KEYS columns of the sums on their way out.
var<workgroup> scores: array<vec4f, QUERIES * SCORE_PITCH>;
{{ factors("weights", "QUERIES * WEIGHT_PITCH") }}

struct Fetched {
#for i in range(passes)
    k{{ i }}: k_raw,
    v{{ i }}: v_raw,
#endfor
}

// Past the end of a block it reads the last key again.
fn fetch(tile: Tile, first: u32, thread: u32) -> Fetched {
    var fetched = Fetched();
    if first >= tile.keys {
        return fetched;
    }
#for i in range(passes)
    {
        let at = thread + {{ i }}u * THREADS;
        let row = key_row(tile.batch, min(first + at / OCTETS, tile.keys - 1u));
        fetched.k{{ i }} = fetch_k(tile.batch, row, tile.kv_head, at % OCTETS);
        fetched.v{{ i }} = fetch_v(tile.batch, row, tile.kv_head, at % OCTETS);
    }
#endfor
    return fetched;
}

#macro score_matrix(j)
&scores[first_query * SCORE_PITCH + {{ j * n // 4 }}u], SCORE_PITCH
#endmacro

fn run(group: u32, thread: u32) {
    let tile = find_tile(group);
    let first_query = thread / SUBGROUP * M;
    let query = thread / SHARERS;
    let own_quad = thread % SHARERS * {{ own_quads }}u;
    let own_scores = query * SCORE_PITCH + own_quad;
    let own_token = min(tile.token + query, params.tokens - 1u);
    let visible = visible_keys(tile.batch, own_token);
    let start = window_start(tile.batch, own_token);
    var fetched = fetch(tile, tile.first_key, thread);
#for round in range(rounds)
    for (var at = thread; at < QUERIES * ROUND; at += THREADS) {
        let token = min(tile.token + at / ROUND, params.tokens - 1u);
        put_rows(at + at / ROUND, halves_q(fetch_q(tile.batch, token, tile.head, {{ round }}u * ROUND + at % ROUND)));
    }
    workgroupBarrier();
#for s in range(width // k // rounds)
    let q{{ round * width // k // rounds + s }} = coopLoadT<Left>({{ matrix_at("rows", "first_query * (ROUND + 1u) + " ~ (s * k // 8), "(ROUND + 1u)") }});
#endfor
    workgroupBarrier();
#endfor
#for s in range(steps)
    var sums{{ s }} = Sums();
#endfor
    var peak = LOWEST;
    var total = 0.0;
#if in_place
    // Every query of the subgroup sees the keys between these.
    let open = vec2u(subgroupMax(start), subgroupMin(visible));
    var has_peaks = false;
    var peaks = Sums();
    var totals = Sums();
#endif
    for (var first = tile.first_key; first < tile.keys; first += KEYS) {
        keep_rolled();
#for i in range(passes)
        if thread + {{ i }}u * THREADS < KEYS * OCTETS {
            let at = thread + {{ i }}u * THREADS;
            put_rows(at + at / OCTETS, halves_k(fetched.k{{ i }}));
            put_rows(VALUES + at + at / OCTETS, select(vec4u(), halves_v(fetched.v{{ i }}), first + at / OCTETS < tile.keys));
        }
#endfor
        workgroupBarrier();
        fetched = fetch(tile, first + KEYS, thread);
#for i in range(own_quads if bias else 0)
        let terms{{ i }} = load_bias(tile.batch, own_token, tile.head, min(first / 4u + own_quad + {{ i }}u, (params.keys - 1u) / 4u));
#endfor
#for j in range(key_steps)
        var dots{{ j }} = Sums();
#endfor
#for s in range(width // k)
#for j in range(key_steps)
        dots{{ j }} = coopMultiplyAdd(q{{ s }}, coopLoad<Right>({{ matrix_at("rows", (j * n) ~ " * PITCH + " ~ (s * k // 8), "PITCH") }}), dots{{ j }});
#endfor
#endfor

#if in_place
        var excess = LOWEST;
#for j in range(key_steps)
#if score
        var powers{{ j }}: Sums = dots{{ j }};
        for (var i = 0u; i < element_count(peaks); i++) {
            set_element(&powers{{ j }}, i, scaled(vec4f(element_of(&powers{{ j }}, i))).x);
        }
        powers{{ j }} -= peaks;
#else
        var powers{{ j }}: Sums = dots{{ j }} * params.scale - peaks;
#endif
        for (var i = 0u; i < element_count(peaks); i++) {
            excess = max(excess, element_of(&powers{{ j }}, i));
        }
#endfor
        let by_rows = !has_peaks || first < open.x || first + KEYS > open.y || subgroupMax(u32(excess > SLACK)) != 0u;
        if !by_rows {
#for j in range(key_steps)
            for (var i = 0u; i < element_count(peaks); i++) {
                set_element(&powers{{ j }}, i, exp2(element_of(&powers{{ j }}, i)));
            }
            totals += powers{{ j }};
            coopStoreT(narrowed(powers{{ j }}), {{ matrix_at("weights", "first_query * WEIGHT_PITCH + " ~ (j * n // 8), "WEIGHT_PITCH") }});
#endfor
        }
#else
        let by_rows = true;
#endif
        // Every subgroup meets every barrier, since lavapipe takes each for one of the whole workgroup.
        if by_rows {
#for j in range(key_steps)
            coopStoreT(dots{{ j }}, {{ score_matrix(j) | trim }});
#endfor
        }
        subgroupBarrier();
        if by_rows {
            var highest = LOWEST;
#for i in range(own_quads)
            let keys{{ i }} = first + 4u * (own_quad + {{ i }}u) + vec4u(0u, 1u, 2u, 3u);
            var seen{{ i }} = keys{{ i }} < vec4u(visible);
            var scores{{ i }} = scaled(scores[own_scores + {{ i }}u]);
#if window
            seen{{ i }} &= keys{{ i }} >= vec4u(start);
#endif
#if bias
            seen{{ i }} &= shows(terms{{ i }});
            scores{{ i }} = biased(scores{{ i }}, terms{{ i }});
#endif
            scores{{ i }} = select(vec4f(LOWEST), scores{{ i }}, seen{{ i }});
            highest = max(highest, peak_of(scores{{ i }}));
#endfor
            highest = group_max(highest, thread);
            var kept = 1.0;
            if highest > peak + SLACK {
                kept = exp2(peak - highest);
                peak = highest;
            }
            total *= kept;
#for i in range(own_quads)
            let weights{{ i }} = select(vec4f(), exp2(scores{{ i }} - peak), seen{{ i }});
            total += dot(weights{{ i }}, vec4f(1.0));
#endfor
#for i in range(own_quads // 2)
            put_weights(query * WEIGHT_PITCH + own_quad / 2u + {{ i }}u, pack_halves(mat2x4f(weights{{ 2 * i }}, weights{{ 2 * i + 1 }})));
#endfor
            // The first matrix of scores gets what each row keeps of its sums, and the second its peak.
#for i in range(own_quads)
            scores[own_scores + {{ i }}u] = vec4f(select(peak, kept, own_quad + {{ i }}u < N / 4u));
#endfor
        }
        subgroupBarrier();
        // The sums are scaled even where no peak rose. With a vote on that, NVIDIA's driver 580 left rows unscaled.
        if by_rows {
            let kept = coopLoadT<Sums>({{ score_matrix(0) | trim }});
#for s in range(steps)
            sums{{ s }} = times(sums{{ s }}, kept);
#endfor
#if in_place
            totals = times(totals, kept);
            peaks = coopLoadT<Sums>({{ score_matrix(1) | trim }});
            has_peaks = subgroupMin(u32(peak > LOWEST)) != 0u;
#endif
        }

#for j in range(keys // k)
        let left{{ j }} = coopLoadT<Left>({{ matrix_at("weights", "first_query * WEIGHT_PITCH + " ~ (j * k // 8), "WEIGHT_PITCH") }});
#for s in range(steps)
        sums{{ s }} = coopMultiplyAdd(left{{ j }}, coopLoadT<Right>({{ matrix_at("rows", "VALUES + " ~ (j * k) ~ " * PITCH + " ~ (s * n // 8), "PITCH") }}), sums{{ s }});
#endfor
#endfor
        workgroupBarrier();
    }
#if in_place
    coopStoreT(totals, {{ score_matrix(0) | trim }});
    subgroupBarrier();
    for (var quad = thread % SHARERS; quad < N / 4u; quad += SHARERS) {
        total += dot(scores[query * SCORE_PITCH + quad], vec4f(1.0));
    }
    subgroupBarrier();
#endif
    total = group_sum(total, thread);
#for strip in range(0, steps, key_steps)
#for j in range(key_steps)
    coopStoreT(sums{{ strip + j }}, {{ score_matrix(j) | trim }});
#endfor
    subgroupBarrier();
    for (var quad = thread % SHARERS; quad < KEYS / 4u; quad += SHARERS) {
        let sums = scores[query * SCORE_PITCH + quad];
        finish(tile.batch, tile.token + query, tile.head, 0u, {{ strip * n // 4 }}u + quad, sums, peak, total);
    }
    subgroupBarrier();
#endfor
}
