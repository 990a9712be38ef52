//! The gated delta rule and the causal convolution, over two steps that share a state.

use heapwise_core::DType;
use heapwise_core::nn::DeltaRuleOptions;

use crate::case::Case;
use crate::table::types::*;
use crate::table::{Operand, Problem, Row, SHARDED, Slope, Table, formula, large, row};

/// `[batch, tokens, key_heads, key_width]`, the heads and the width of V, and each row's past.
#[derive(Clone, Copy)]
struct Delta([usize; 4], [usize; 2], &'static [i64]);

/// `[batch, tokens, channels]`, the taps, and each row's past.
#[derive(Clone, Copy)]
struct Convolution([usize; 3], usize, &'static [i64]);

const EXTREMES: &[i64] = &[i32::MAX as i64, i32::MIN as i64, -1];

#[rustfmt::skip]
const DELTAS: &[Row<Delta>] = &[
    row("one_token",             &[F16_BF16, F32], Delta([1, 1, 2, 128], [4, 24], &[7])),
    row("starts_after_padding",  &[F32, BF16],     Delta([4, 6, 1, 16], [2, 8], &[0, -2, -6, 9])).also(&SHARDED),
    row("odd_widths",            &[F16],           Delta([2, 3, 3, 7], [3, 5], &[4, -1])),
    row("position_does_not_wrap", &[F32],          Delta([3, 2, 1, 4], [1, 3], EXTREMES)),
    row("ragged_chunks",         &[F16, F32],      Delta([3, 19, 1, 72], [2, 21], &[5, -3, -18])),
    row("no_tokens",             &[F32],           Delta([2, 0, 1, 4], [2, 4], &[0])),

    large("prefill", FLOATS, Delta([1, 200, 2, 128], [4, 128], &[0])),
];

const TILED: &[Row<Delta>] = &[row("six_heads", &[F16], Delta([2, 3, 2, 8], [6, 4], &[3, -1]))];

#[rustfmt::skip]
const CONVOLUTIONS: &[Row<Convolution>] = &[
    row("one_token",              &[F16_BF16, F32], Convolution([3, 1, 40], 4, &[5, 0, -1])),
    row("starts_after_padding",   &[BF16],          Convolution([4, 6, 9], 4, &[0, -4, -6, 2])),
    row("position_does_not_wrap", &[F32],           Convolution([3, 2, 4], 3, EXTREMES)),
    row("one_tap",                &[F16],           Convolution([2, 3, 5], 1, &[1, -1])),
    row("several_runs",           &[F16, F32],      Convolution([3, 19, 12], 4, &[3, -9, -18])).also(&SHARDED),
    row("more_taps_than_tokens",  &[BF16],          Convolution([2, 2, 520], 9, &[3, -1])),
    row("past_every_kernel",      &[F32],           Convolution([3, 3, 2], 70, &[1, -1, -3])),
    row("no_tokens",              &[F32],           Convolution([2, 0, 4], 3, &[1, -1])),
];

pub fn cases() -> Vec<Case> {
    let (is_fusion, types) = (false, WITH_WEIGHTS);
    let deltas = Table {
        name: "gated_delta_rule",
        is_fusion,
        types,
        rows: DELTAS,
        random: None,
        pose: delta::<false>,
    };
    let tiled = Table {
        name: "gated_delta_rule_tiled",
        is_fusion: true,
        rows: TILED,
        pose: delta::<true>,
        ..deltas
    };
    let (name, pose) = ("causal_conv1d", convolution::<false>);
    let plain = Table { name, is_fusion, types, rows: CONVOLUTIONS, random: None, pose };
    let (name, pose) = ("causal_conv1d_activated", convolution::<true>);
    let activated = Table { name, is_fusion: true, pose, ..plain };
    [deltas.cases(), tiled.cases(), plain.cases(), activated.cases()]
        .into_iter()
        .flatten()
        .collect()
}

fn delta<const TILES_HEADS: bool>(
    Delta(keys, [heads, width], past): Delta,
    Types { main, other }: Types,
) -> Problem {
    let [batch, tokens, _, key_width] = keys;
    let gates = [batch, tokens, heads];
    let inputs = [
        // It has no gradient.
        Operand::random(main, &keys).with_slope(Slope::Kinked),
        Operand::spread(main, &keys, 0.0, (key_width as f64).powf(-0.5)),
        Operand::random(main, &[batch, tokens, heads, width]),
        Operand::reals(other, &gates, |_, rng| -rng.f64()),
        Operand::reals(main, &gates, |_, rng| rng.f64()),
        Operand::per_row(batch, past),
    ];
    let mut options = DeltaRuleOptions::new(0.25);
    options.tiles_heads = TILES_HEADS;
    let formula = formula!(|nn, x, state| {
        [nn::gated_delta_rule(&mut state[0], [&x[0], &x[1], &x[2]], &x[3], &x[4], &x[5], options)?]
    });
    let state = Operand::random(DType::F32, &[batch, heads, width, key_width]);
    Problem::new(inputs, formula).with_state([state], 2)
}

fn convolution<const ACTIVATED: bool>(
    Convolution(shape, taps, past): Convolution,
    Types { main, other }: Types,
) -> Problem {
    let [batch, _, channels] = shape;
    let weight = Operand::weight(other, channels, taps);
    let inputs = [Operand::random(main, &shape), weight, Operand::per_row(batch, past)];
    let formula = formula!(|nn, x, state| {
        let sums = nn::causal_conv1d(&mut state[0], &x[0], &x[1], &x[2])?;
        [if ACTIVATED { sums.silu()? } else { sums }]
    });
    Problem::new(inputs, formula)
        .with_state([Operand::random(main, &[batch, taps - 1, channels])], 2)
}
