// causal_convolution: out[b, t, c] = epilogue(Σ weight[j, c] x[b, t + j - (taps - 1), c])
//
// Tiling: a thread takes four channels of `run` tokens. The one with the first run alone reads the state, and
// then moves it on.
//
// Preconditions:
// - `run` is at least taps - 1
#include "lib/expr.wgsl" if has_epilogue else "lib/math.wgsl"
#include "lib/padding.wgsl"

const KEPT = {{ taps - 1 }}u;

struct Strip {
    batch: u32,
    quad: u32,
    starts: bool,
    // The tokens before position 0.
    padding: u32,
}

// `at` counts from the first token of the state.
fn seen(strip: Strip, at: u32) -> vec4f {
    if at < KEPT && !strip.starts {
        return load_state(strip.batch, at, strip.quad);
    }
    if at >= KEPT + strip.padding {
        return load_x(strip.batch, at - KEPT, strip.quad);
    }
    return vec4f();
}

fn run(group: u32, thread: u32) {
    let item = group * THREADS + thread;
    if item >= params.count {
        return;
    }
    let quad = item % params.quads;
    let start = item / params.quads % params.runs * {{ run }}u;
    let batch = item / params.quads / params.runs;
    let strip = Strip(batch, quad, starts_afresh(batch), padding_of(batch));

#for tap in range(taps)
    let factors{{ tap }} = load_weight({{ tap }}u, quad);
    var window{{ tap }} = {{ "seen(strip, start + " ~ (tap - 1) ~ "u)" if tap else "vec4f()" }};
#endfor
    for (var token = start; token < min(start + {{ run }}u, params.tokens); token++) {
        var sums = vec4f();
#for tap in range(taps)
        window{{ tap }} = {{ "seen(strip, token + KEPT)" if loop.last else "window" ~ (tap + 1) }};
        sums += window{{ tap }} * factors{{ tap }};
#endfor
#if has_epilogue
        sums = vec4f({% for lane in "xyzw" %}evaluate(0.0, sums.{{ lane }}), {% endfor %});
#endif
        store_out(batch, token, quad, sums);
    }
    if start == 0u && strip.padding < params.tokens {
#for at in range(taps - 1)
        let last{{ at }} = seen(strip, params.tokens + {{ at }}u);
#endfor
#for at in range(taps - 1)
        store_state(batch, {{ at }}u, quad, last{{ at }});
#endfor
    }
}
