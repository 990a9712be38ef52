// gradient: half of the backward pass of flash attention, for f16, on the device's matrix units
//
// With w = exp(scale * q · k - lse) and d = w * (cotangent · v - expected), the gradient of a query is
// scale * Σ d k, that of a key scale * Σ d q, and that of a value Σ w cotangent.
//
// Tiling: each subgroup keeps M rows of one head of both `own` operands, and their sums, in matrices. The
// workgroup goes through the rows of the `others` that they meet by STEP, and fetches the next while it
// works. Both kinds of dot product pass through workgroup memory, where SHARERS threads turn each row into
// f16 factors. With `by_keys`, the own rows are keys and values, and meet the queries of every head in
// their group.
//
// Preconditions:
// - WIDTH is a multiple of STEP, which is one of N and K, and ROWS is at most 2 STEP
// - every subgroup has SUBGROUP threads, and each thread gets a multiple of 8 scores
#include "lib/math.wgsl"
#from "lib/halves.wgsl" import factors, halves, matrix_at, matrix_types
{{ matrix_types() }}
#for side in range(2)
{{ halves("own" ~ side) }}
{{ halves("others" ~ side) }}
#endfor

#set n, k = matrices.n, matrices.k
#set passes = (step * width // 8 + threads - 1) // threads
#set own_quads = step // 4 // sharers
#set outputs = range(2 if by_keys else 1)
const OCTETS = {{ width // 8 }}u;
const ROWS = {{ rows }}u;
const STEP = {{ step }}u;
const SHARERS = {{ sharers }}u;
const PITCH = OCTETS + 1u;
const SIDE = STEP * PITCH;
const DOT_PITCH = STEP / 4u + 1u;
const FACTOR_PITCH = STEP / 8u + 1u;

// The rows of both others. At the start, each of the own.
{{ factors("rows", "2u * SIDE") }}
// The scores, then the products of cotangents and values. At the end, STEP columns of the sums.
var<workgroup> dots: array<vec4f, 2u * ROWS * DOT_PITCH>;
// Each d, then each w.
{{ factors("weights", (outputs | length) ~ "u * ROWS * FACTOR_PITCH") }}
#if by_keys
// The log-sum-exp of the others' rows, then what they expect.
var<workgroup> statistics: array<vec4f, STEP / 2u>;
#endif

struct Fetched {
#for i in range(passes)
    first{{ i }}: others0_raw,
    second{{ i }}: others1_raw,
#endfor
    statistics: vec4f,
}

fn fetch(batch: u32, head: u32, first: u32, end: u32, thread: u32) -> Fetched {
    var fetched = Fetched();
#for i in range(passes)
    {
        let at = thread + {{ i }}u * THREADS;
        let row = first + at / OCTETS;
        if row < end {
            fetched.first{{ i }} = fetch_others0(batch, row, head, at % OCTETS);
            fetched.second{{ i }} = fetch_others1(batch, row, head, at % OCTETS);
        }
    }
#endfor
#if by_keys
    let quad = min(first / 4u + thread % (STEP / 4u), (end - 1u) / 4u);
    if thread < STEP / 4u {
        fetched.statistics = load_lse(batch, head, quad);
    } else if thread < STEP / 2u {
        fetched.statistics = load_expected(batch, head, quad);
    }
#endif
    return fetched;
}

// A row of the others, from an own row and a distance.
fn clamped(row: u32, distance: i32) -> u32 {
    let size = u32(abs(distance));
    return min(select(row + size, row - min(row, size), distance < 0), params.length);
}

#macro dot_matrix(side, j)
&dots[({{ side }}u * ROWS + first_row) * DOT_PITCH + {{ j * n // 4 }}u], DOT_PITCH
#endmacro

fn run(group: u32, thread: u32) {
    // The tiles that meet the most rows of a causal mask go first.
    let block = {{ "group" if by_keys else "params.groups - 1u - group" }};
    let head = block % params.heads;
    let batch = block / params.heads % params.batch;
    let tile_row = block / params.heads / params.batch * ROWS;
    let first_row = thread / SUBGROUP * M;
    let row = thread / SHARERS;
    let own_row = min(tile_row + row, params.rows - 1u);
    let own_quad = thread % SHARERS * {{ own_quads }}u;
    let seen = vec2u(clamped(own_row, params.least), clamped(own_row + 1u, params.most));
    let begin = clamped(tile_row, params.least) & ~3u;
    let end = clamped(min(tile_row + ROWS, params.rows), params.most);
    let first_head = head {{ "*" if by_keys else "/" }} params.group;
    let end_head = first_head + select(0u, {{ "params.group" if by_keys else "1u" }}, begin < end);

#for side in range(2)
    for (var at = thread; at < ROWS * OCTETS; at += THREADS) {
        put_rows(at + at / OCTETS, halves_own{{ side }}(fetch_own{{ side }}(batch, min(tile_row + at / OCTETS, params.rows - 1u), head, at % OCTETS)));
    }
    workgroupBarrier();
#for s in range(width // k)
    let own{{ side }}_{{ s }} = coopLoadT<Left>({{ matrix_at("rows", "first_row * PITCH + " ~ (s * k // 8), "PITCH") }});
#endfor
    workgroupBarrier();
#endfor
#if not by_keys
    let lse = vec4f(load_lse(batch, head, own_row));
    let expected = vec4f(load_expected(batch, head, own_row));
#endif
#for side in outputs
#for s in range(width // n)
    var sums{{ side }}_{{ s }} = Sums();
#endfor
#endfor

    var other_head = first_head;
    var first = begin;
    var fetched = fetch(batch, other_head, first, max(end, 1u), thread);
    while other_head < end_head {
#for i in range(passes)
        if thread + {{ i }}u * THREADS < STEP * OCTETS {
            let at = thread + {{ i }}u * THREADS;
            put_rows(at + at / OCTETS, halves_others0(fetched.first{{ i }}));
            put_rows(SIDE + at + at / OCTETS, halves_others1(fetched.second{{ i }}));
        }
#endfor
#if by_keys
        if thread < STEP / 2u {
            statistics[thread] = fetched.statistics;
        }
#endif
        workgroupBarrier();
        let is_last = first + STEP >= end;
        let next_head = other_head + u32(is_last);
        let next = select(first + STEP, begin, is_last);
        fetched = fetch(batch, min(next_head, end_head - 1u), next, end, thread);
#for i in range(own_quads if masked else 0)
        let shown{{ i }} = load_mask(batch, own_row, {{ "other_head" if by_keys else "head" }}, min(first / 4u + own_quad + {{ i }}u, (end - 1u) / 4u));
#endfor
#for side in range(2)
#for j in range(step // n)
        {
            var own = Sums();
#for s in range(width // k)
            own = coopMultiplyAdd(own{{ side }}_{{ s }}, coopLoad<Right>({{ matrix_at("rows", side ~ " * SIDE + " ~ (j * n) ~ " * PITCH + " ~ (s * k // 8), "PITCH") }}), own);
#endfor
            coopStoreT(own, {{ dot_matrix(side, j) | trim }});
        }
#endfor
#endfor
        workgroupBarrier();

#for i in range(own_quads)
        let at{{ i }} = row * DOT_PITCH + own_quad + {{ i }}u;
        let others{{ i }} = first + 4u * (own_quad + {{ i }}u) + vec4u(0u, 1u, 2u, 3u);
        let is_seen{{ i }} = (others{{ i }} >= seen.xxxx) & (others{{ i }} < seen.yyyy){{ " & (shown" ~ i ~ " != vec4u())" if masked }};
        let exponents{{ i }} = dots[at{{ i }}] * params.scale - {{ "statistics[own_quad + " ~ i ~ "u]" if by_keys else "lse" }};
        let weights{{ i }} = select(vec4f(), exp(select(vec4f(), exponents{{ i }}, is_seen{{ i }})), is_seen{{ i }});
        let slopes{{ i }} = weights{{ i }} * (dots[ROWS * DOT_PITCH + at{{ i }}] - {{ "statistics[STEP / 4u + own_quad + " ~ i ~ "u]" if by_keys else "expected" }});
#endfor
#for side in outputs
#set name = ["slopes", "weights"][side]
#for i in range(own_quads // 2)
        put_weights(({{ side }}u * ROWS + row) * FACTOR_PITCH + own_quad / 2u + {{ i }}u, pack_halves(mat2x4f({{ name }}{{ 2 * i }}, {{ name }}{{ 2 * i + 1 }})));
#endfor
#endfor
        workgroupBarrier();

#for side in outputs
#for j in range(step // k)
        let left{{ side }}_{{ j }} = coopLoadT<Left>({{ matrix_at("weights", "(" ~ side ~ " * ROWS + first_row) * FACTOR_PITCH + " ~ (j * k // 8), "FACTOR_PITCH") }});
#for s in range(width // n)
        sums{{ side }}_{{ s }} = coopMultiplyAdd(left{{ side }}_{{ j }}, coopLoadT<Right>({{ matrix_at("rows", side ~ " * SIDE + " ~ (j * k) ~ " * PITCH + " ~ (s * n // 8), "PITCH") }}), sums{{ side }}_{{ s }});
#endfor
#endfor
#endfor
        workgroupBarrier();
        other_head = next_head;
        first = next;
    }

#for strip in range(0, width // n, step // n)
#for side in outputs
#for j in range(step // n)
    coopStoreT(sums{{ side }}_{{ strip + j }}, {{ dot_matrix(side, j) | trim }});
#endfor
#endfor
    workgroupBarrier();
    for (var quad = thread % SHARERS; quad < STEP / 4u && tile_row + row < params.rows; quad += SHARERS) {
#for side in outputs
        store_out{{ side }}(batch, own_row, head, {{ strip * n // 4 }}u + quad, dots[({{ side }}u * ROWS + row) * DOT_PITCH + quad]{{ " * params.scale" if side == 0 }});
#endfor
    }
    workgroupBarrier();
#endfor
}
