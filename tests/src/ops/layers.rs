//! Softmax, the norms that centre their input, and products that have no table of their own.

use super::inputs::Input::*;
use super::inputs::{On, family, on};
use crate::case::Case;
use crate::table::types::*;
use crate::table::{Row, brief, heavy, large, row};

#[rustfmt::skip]
const SOFTMAX: &[Row<On>] = &[
    row("softmax::rows",                          &[F32, F16], on!(Around(&[9, 301], 0.0, 5.0) =>
        |nn, x| [nn::softmax(&x[0], -1)?])),
    brief("softmax::middle_axis",                 &[BF16],     on!(Around(&[3, 67, 9], -20_000.0, 100.0) =>
        |nn, x| [nn::softmax(&x[0], 1)?])),
    brief("softmax::hidden_columns",              &[F32],      on!(Listed(&[30, 3], &[f64::NEG_INFINITY, 0.0, 1.0]) =>
        |nn, x| [nn::softmax(&x[0], 1)?])),
    brief("softmax::empty",                       &[F16],      on!(Any(&[2, 0]) => |nn, x| [nn::softmax(&x[0], 1)?])),
    brief("log_softmax::stays_finite",            &[F32],      on!(Around(&[9, 301], 0.0, 100.0) =>
        |nn, x| [nn::log_softmax(&x[0], 1)?])),
    brief("softmax::row_past_the_registers",      &[F16],      on!(Around(&[2, 9000], 0.0, 5.0) =>
        |nn, x| [nn::softmax(&x[0], 1)?])),

    heavy("softmax::large_rows_of_halves",        &[F16],      on!(Around(&[1100, 72], 0.0, 3.0) =>
        |nn, x| [nn::softmax(&x[0], 1)?, nn::softmax(&x[0], 0)?, x[0].sum(1, false)?])),
    heavy("softmax::more_rows_than_one_dispatch", &[F32],      on!(Any(&[70_000, 4]) =>
        |nn, x| [nn::softmax(&x[0], 1)?])),
    large("log_softmax::vocabulary",              FLOATS,      on!(Any(&[3, 151_936]) =>
        |nn, x| [nn::log_softmax(&x[0], 1)?])),
];

#[rustfmt::skip]
const WEIGHTED: &[Row<On>] = &[
    row("layer_norm::large_mean",         &[F32],      on!(Around(&[2, 5, 131], 100.0, 1.0), Weight(&[131], 1.0, 0.25), Weight(&[131], 0.0, 1.0) =>
        |nn, x| [nn::layer_norm(&x[0], Some(&x[1]), Some(&x[2]), 1e-5)?])),
    brief("layer_norm::squares_past_f16", &[F16],      on!(Listed(&[1, 4096], &[1e4, -1e4]) =>
        |nn, x| [nn::layer_norm(&x[0], None, None, 1e-5)?])),
    brief("group_norm::three_groups",     &[F16_BF16], on!(Any(&[2, 6, 5, 7]), Weight(&[6], 1.0, 0.25), Weight(&[6], 0.0, 1.0) =>
        |nn, x| [nn::group_norm(&x[0], 3, Some(&x[1]), Some(&x[2]), 0.01)?])),
    brief("group_norm::blocks_of_large_mean", &[F32], on!(Around(&[2, 4, 5000], 1000.0, 1.0) =>
        |nn, x| [nn::group_norm(&x[0], 2, None, None, 1e-5)?])),
    brief("group_norm::few_pixels",       &[BF16], on!(Any(&[3, 8]), Weight(&[8], 1.0, 0.25) =>
        |nn, x| [nn::group_norm(&x[0], 2, Some(&x[1]), None, 0.01)?])),
    brief("group_norm::no_pixels",        &[F32], on!(Any(&[2, 4, 0]) =>
        |nn, x| [nn::group_norm(&x[0], 2, None, None, 0.01)?])),
    brief("batch_norm::by_channel",       &[F32_BF16], on!(Any(&[2, 6, 5, 7]), Weight(&[6], 0.0, 1.0), Weight(&[6], 1.0, 0.25), Weight(&[6], 1.0, 0.25), Weight(&[6], 0.0, 1.0) =>
        |nn, x| [nn::batch_norm(&x[0], &x[1], &x[2], Some(&x[3]), Some(&x[4]), 0.01)?])),
    row("linear_with_bias::tiles",        &[F16_BF16], on!(Any(&[2, 20, 72]), Weight(&[40, 72], 0.0, 0.1), Weight(&[40], 0.0, 1.0) =>
        |nn, x| [nn::linear_with_bias(&x[0], &x[1], &x[2])?])),
    row("linear_to_f32::a_batch",         &[F16_BF16, BF16], on!(Any(&[2, 7, 96]), Weight(&[41, 96], 0.0, 0.1) =>
        |nn, x| [nn::linear_to_f32(&x[0], &x[1])?])),
    brief("linear_to_f32::tiles_beside_a_rounded_product", &[F16], on!(Any(&[70, 72]), Weight(&[40, 72], 0.0, 0.1) =>
        |nn, x| [nn::linear_to_f32(&x[0], &x[1])?, nn::linear(&x[0], &x[1])?])),
    row("linear_to_f32::one_row_beside_a_rounded_product", &[BF16], on!(Any(&[72]), Weight(&[41, 72], 0.0, 0.1) =>
        |nn, x| [nn::linear_to_f32(&x[0], &x[1])?, nn::linear(&x[0], &x[1])?])),
    heavy("layer_norm::rows_that_fill_a_large_gpu", &[F16_BF16], on!(Around(&[1100, 200], 3.0, 1.0), Weight(&[200], 1.0, 0.25), Weight(&[200], 0.0, 1.0) =>
        |nn, x| [nn::layer_norm(&x[0], Some(&x[1]), Some(&x[2]), 1e-5)?])),
    brief("linear_with_bias::no_inputs",  &[F32],      on!(Any(&[3, 0]), Weight(&[5, 0], 0.0, 1.0), Weight(&[5], 0.0, 1.0) =>
        |nn, x| [nn::linear_with_bias(&x[0], &x[1], &x[2])?])),
];

#[rustfmt::skip]
const PRODUCTS: &[Row<On>] = &[
    brief("matmul::integers_wrap", &[I32], on!(Any(&[2, 1, 9, 33]), Any(&[3, 33, 7]) => |x| [x[0].matmul(&x[1])?])),
    brief("matmul::vectors",       &[F32], on!(Any(&[67]), Any(&[2, 67, 67]) =>
        |x| [x[0].matmul(&x[1])?, x[1].matmul(&x[0])?, x[0].matmul(&x[0])?])),
];

#[rustfmt::skip]
const MASKS: &[Row<On>] = &[
    brief("attention::bools_that_may_hide_every_key", &[F32],  on!(Any(&[2, 19, 4, 16]), Any(&[2, 7, 2, 16]), Any(&[2, 7, 2, 16]), Truths(&[2, 1, 19, 7], 4) =>
        |nn, x| [nn::attention(&x[0], &x[1], &x[2], nn::Mask::Tensor(&x[3]), 0.3)?])),
    brief("attention::a_bias_for_each_head",          &[F16],  on!(Any(&[2, 9, 6, 20]), Any(&[2, 33, 2, 20]), Any(&[2, 33, 2, 20]), Around(&[6, 1, 33], 0.0, 3.0) =>
        |nn, x| [nn::attention(&x[0], &x[1], &x[2], nn::Mask::Tensor(&x[3]), 0.3)?])),
    brief("attention::values_of_another_width",       &[BF16], on!(Any(&[1, 9, 2, 24]), Any(&[1, 13, 1, 24]), Any(&[1, 13, 1, 10]) =>
        |nn, x| [nn::attention(&x[0], &x[1], &x[2], nn::Mask::Causal, 0.3)?])),
];

#[rustfmt::skip]
const LOSSES: &[Row<On>] = &[
    row("cross_entropy::rows",                     &[F16, F32], on!(Around(&[3, 7, 301], 0.0, 5.0), Targets(&[3, 7], 301) =>
        |nn, x| [nn::cross_entropy(&x[0], &x[1])?])),
    brief("cross_entropy::no_rows",                &[F32],      on!(Any(&[0, 3]), Targets(&[0], 3) =>
        |nn, x| [nn::cross_entropy(&x[0], &x[1])?])),
    brief("linear_cross_entropy::one_part",        &[F16_BF16], on!(Any(&[2, 5, 32]), Weight(&[41, 32], 0.0, 0.3), Targets(&[2, 5], 41) =>
        |nn, x| [nn::linear_cross_entropy(&x[0], &x[1], &x[2])?])),
    brief("linear_cross_entropy::a_ragged_second", &[F32],      on!(Any(&[12, 4]), Weight(&[12_001, 4], 0.0, 1.0), Targets(&[12], 12_001) =>
        |nn, x| [nn::linear_cross_entropy(&x[0], &x[1], &x[2])?])),

    large("cross_entropy::of_padded_logits",       &[F16],      on!(Any(&[1030, 16]), Weight(&[1027, 16], 0.0, 0.1), Targets(&[1030], 1027) => |nn, x| {
        let logits = nn::linear(&x[0], &x[1])?;
        [nn::cross_entropy(&logits, &x[2])?, logits.max(1, false)?, logits.tanh()?]
    })),
];

pub fn cases() -> Vec<Case> {
    family(
        "layers",
        &[
            (FLOATS, SOFTMAX),
            (WITH_WEIGHTS, WEIGHTED),
            (NUMBERS, PRODUCTS),
            (FLOATS, MASKS),
            (WITH_WEIGHTS, LOSSES),
        ],
    )
}
