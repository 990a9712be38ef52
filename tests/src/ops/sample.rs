//! Greedy and random sampling.

use std::num::NonZeroUsize;

use fastrand::Rng;
use heapwise_core::DType;
use heapwise_core::nn::Sampling;

use crate::case::Case;
use crate::oracle::MIXED;
use crate::table::types::*;
use crate::table::{Operand, Problem, Row, SHARDED, Slope, Table, formula, heavy, large, row};

/// The logits' `[rows, columns]`, the temperature, and the logit of a column.
#[derive(Clone, Copy)]
struct Draw([usize; 2], f32, fn(usize, &mut Rng) -> f64);

const VOCABULARY: usize = 151_936;

#[rustfmt::skip]
const ROWS: &[Row<Draw>] = &[
    row("greedy_over_a_vocabulary",   FLOATS,      Draw([1, VOCABULARY], 0.0, usual)),
    row("random_over_a_vocabulary",   &[F16, F32], Draw([2, VOCABULARY], 0.8, usual)),
    row("each_row_has_its_own_noise", FLOATS,      Draw([40, 257], 1.5, usual)).also(&SHARDED),
    row("first_of_a_tie_wins",        &[F32],      Draw([2, 5000], 0.0, |i, _| if i % 1900 == 300 { 7.0 } else { 0.0 })),
    row("last_column_wins",           &[BF16],     Draw([3, 4099], 0.0, |i, _| if i == 4098 { -1.0 } else { -3.0 })),
    row("first_nan_wins",             &[F16],      Draw([2, 3000], 0.0, |i, rng| if i % 1000 == 501 { f64::NAN } else { usual(i, rng) })),
    row("nan_beats_noise",            &[F32],      Draw([2, 4], 1.0, |i, _| [2.0, f64::NAN, 9.0, f64::NAN][i])),
    row("masked_columns_never_win",   &[F32],      Draw([9, 6000], 2.0, |i, rng| if i < 5000 { f64::NEG_INFINITY } else { usual(i, rng) })),
    row("all_masked_gives_the_first", &[F32],      Draw([2, 700], 0.0, |_, _| f64::NEG_INFINITY)),
    row("logits_past_exp",            &[F32],      Draw([3, 999], 0.0, |i, rng| usual(i, rng) + 200.0)),
    row("logits_far_below_zero",      &[F16],      Draw([3, 2], 0.0, |_, _| -20_000.0)),
    row("one_column",                 &[BF16],     Draw([5, 1], 1.0, usual)),
    row("tiny_temperature_is_greedy", &[F32],      Draw([6, 300], 1e-38, usual)),
    row("huge_temperature_and_masks", &[F32],      Draw([6, 300], 3e38, |i, rng| if i % 2 == 0 { f64::NEG_INFINITY } else { usual(i, rng) })),
    row("no_rows",                    &[F32],      Draw([0, 10], 0.0, usual)),

    heavy("more_rows_than_one_dispatch", &[F16],  Draw([66_000, 3], 1.0, usual)),
    large("batch_over_a_vocabulary",     FLOATS,  Draw([16, VOCABULARY], 1.0, usual)),
    large("four_million_columns",        &[BF16], Draw([1, (1 << 22) + 1], 1.0, usual)),
];

/// A draw with `top_k`, or 0 for none, and `top_p`.
type Cut = (Draw, usize, Option<f32>);

#[rustfmt::skip]
const CUTS: &[Row<Cut>] = &[
    row("top_k",                   &[F32],  (Draw([30, 300], 9.0, usual), 3, None)),
    row("top_k_keeps_ties",        &[F16],  (Draw([30, 40], 9.0, |i, _| (i % 8) as f64), 2, None)),
    row("top_p",                   &[F32],  (Draw([30, 70], 4.0, usual), 0, Some(0.3))),
    row("top_p_of_0_is_greedy",    &[BF16], (Draw([5, 9], 9.0, |i, _| -(i as f64)), 0, Some(0.0))),
    row("top_p_among_the_top_k",   &[F32],  (Draw([8, 5000], 30.0, usual), 20, Some(0.5))),
    row("cut_at_tiny_temperature", &[F32],  (Draw([5, 90], 1e-40, usual), 20, Some(0.9))),
    row("masked_columns_stay_out", &[F32],  (Draw([9, 30], 2.0, |i, rng| if i > 3 { f64::NEG_INFINITY } else { usual(i, rng) }), 10, Some(0.99))),

    large("top_p_of_a_vocabulary", &[F32],  (Draw([3, VOCABULARY], 0.7, usual), 0, Some(0.9))),
];

/// A draw, and the settings that it changes. Those of greedy rows leave every logit exact.
type Steered = (Draw, fn(&mut Sampling));

#[rustfmt::skip]
const STEERED: &[Row<Steered>] = &[
    row("min_p",                 &[F32],  (Draw([30, 70], 4.0, usual), |s| s.min_p = Some(0.4))),
    row("min_p_after_top_k",     &[F16],  (Draw([30, 70], 4.0, usual), |s| (s.min_p, s.top_k) = (Some(0.6), NonZeroUsize::new(9)))),
    row("temperature_last",      &[F32],  (Draw([30, 70], 6.0, usual), |s| (s.min_p, s.top_p, s.temperature_last) = (Some(0.05), Some(0.9), true))),
    row("repetition_penalty",    &[F16],  (Draw([30, 12], 0.0, usual), |s| s.repetition_penalty = Some(4.0))),
    row("repetition_below_zero", &[F32],  (Draw([30, 12], 0.0, |i, rng| usual(i, rng) - 20.0), |s| s.repetition_penalty = Some(2.0))),
    row("repetition_window",     &[F32],  (Draw([30, 12], 0.0, usual), |s| (s.repetition_penalty, s.repetition_window) = (Some(4.0), Some(3)))),
    row("presence_and_frequency", &[BF16], (Draw([30, 40], 1.0, usual), |s| (s.presence_penalty, s.frequency_penalty) = (2.0, -0.75))),
];

/// Logits, and the places in `MIXED` of the settings that their rows take in turn.
type Mixed = ([usize; 2], &'static [usize]);

const EVERY_PLACE: &[usize] = &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9];

#[rustfmt::skip]
const OWN_SETTINGS: &[Row<Mixed>] = &[
    row("own_temperatures",       &[F32], ([12, 70], &[0, 1, 2])),
    row("own_top_k_beside_none",  &[F16], ([24, 70], &[0, 1, 3])),
    row("own_top_k_of_few",       &[F32], ([24, 4], &[1, 3])),
    row("own_top_p_within_top_k", &[F32], ([32, 70], &[1, 3, 4, 5])),
    row("own_penalties",          &[F32], ([20, 12], &[0, 7])),
    row("own_everything",         &[F32], ([60, 40], EVERY_PLACE)).also(&SHARDED),
];

pub fn cases() -> Vec<Case> {
    let (name, is_fusion, types) = ("sample", false, FLOATS);
    let whole = Table {
        name,
        is_fusion,
        types,
        rows: ROWS,
        random: None,
        pose: |draw, types| pose((draw, 0, None), types),
    };
    let cut = Table { name, is_fusion, types, rows: CUTS, random: None, pose };
    let steered = Table { name, is_fusion, types, rows: STEERED, random: None, pose: steer };
    let mixed = Table { name, is_fusion, types, rows: OWN_SETTINGS, random: None, pose: mix };
    [whole.cases(), cut.cases(), steered.cases(), mixed.cases()].into_iter().flatten().collect()
}

/// The logits, the counter, the streams, the last positions and the counts.
fn with_history(shape: [usize; 2], main: DType, logit: fn(usize, &mut Rng) -> f64) -> Vec<Operand> {
    vec![
        Operand::reals(main, &shape, move |index, rng| logit(index[1], rng))
            .with_slope(Slope::Kinked),
        Operand::integers(DType::I32, &shape[..1], |_, rng| rng.i64(8..10)),
        Operand::integers(DType::I32, &shape[..1], |_, rng| rng.i64(-99..99)),
        Operand::integers(DType::I32, &shape, |_, rng| rng.i64(-6..8)),
        Operand::integers(DType::I32, &shape, |_, rng| rng.i64(0..4)),
    ]
}

fn mix((shape, places): Mixed, Types { main, .. }: Types) -> Problem {
    let mut inputs = with_history(shape, main, usual);
    inputs.push(Operand::integers(DType::U32, &[shape[0], Sampling::WORDS], |index, _| {
        MIXED[places[index[0] % places.len()]].words()[index[1]].into()
    }));
    let formula = formula!(|nn, x| {
        let cover = Sampling::covering(places.iter().map(|&at| &MIXED[at]));
        let mut history = nn::History::default();
        (history.streams, history.last_seen, history.counts, history.settings) =
            (Some(&x[2]), Some(&x[3]), Some(&x[4]), Some(&x[5]));
        let (tokens, logprobs) = nn::sample_with_history(&x[0], &x[1], &cover, history)?;
        [tokens, logprobs]
    });
    Problem::new(inputs, formula)
}

fn steer((Draw(shape, temperature, logit), adjust): Steered, Types { main, .. }: Types) -> Problem {
    let formula = formula!(|nn, x| {
        let (mut sampling, mut history) = (Sampling::default(), nn::History::default());
        (sampling.temperature, sampling.seed) = (temperature, 1 << 40);
        adjust(&mut sampling);
        (history.streams, history.last_seen, history.counts) =
            (Some(&x[2]), Some(&x[3]), Some(&x[4]));
        let (tokens, logprobs) = nn::sample_with_history(&x[0], &x[1], &sampling, history)?;
        [tokens, logprobs]
    });
    Problem::new(with_history(shape, main, logit), formula)
}

fn usual(_column: usize, rng: &mut Rng) -> f64 {
    3.0 * Operand::bell(rng)
}

fn pose(
    (Draw(shape, temperature, logit), top_k, top_p): Cut,
    Types { main, .. }: Types,
) -> Problem {
    let logits = Operand::reals(main, &shape, move |index, rng| logit(index[1], rng))
        .with_slope(Slope::Kinked);
    let counter = Operand::integers(DType::I32, &shape[..1], |_, rng| rng.i64(-1..3));
    let formula = formula!(|nn, x| {
        let mut sampling = Sampling::default();
        (sampling.temperature, sampling.seed) = (temperature, 0x9e37_79b9);
        (sampling.top_k, sampling.top_p) = (NonZeroUsize::new(top_k), top_p);
        let (tokens, logprobs) = nn::sample(&x[0], &x[1], &sampling)?;
        [tokens, logprobs]
    });
    Problem::new([logits, counter], formula)
}
