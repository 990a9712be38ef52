//! Reductions over any axes, and running totals.

use super::inputs::Input::*;
use super::inputs::{On, family, on};
use crate::case::Case;
use crate::table::types::*;
use crate::table::{Row, brief, heavy, large, only, row};

#[rustfmt::skip]
const ON_ALL: &[Row<On>] = &[
    row("sum::rows",                          &[F16, I32],  on!(Any(&[37, 301]) => |x| [x[0].sum(-1, false)?])),
    row("sum::columns",                       &[F32],       on!(Any(&[301, 67]) => |x| [x[0].sum(0, true)?])),
    row("sum::columns_in_vectors",            &[F16, I32],  on!(Any(&[3, 2, 350, 72]) => |x| [x[0].sum(2, false)?])),
    brief("sum::columns_of_a_batch",          &[F32],       on!(Any(&[5, 19, 450]), Ties(&[3, 9, 21]) => |x| [x[0].sum(1, false)?, x[1].max(1, false)?])),
    brief("sum::many_short_rows",             &[F32],       on!(Any(&[37, 2, 49]) =>
        |x| [x[0].sum(2, false)?, x[0].narrow(2, 1, 32)?.sum([1, 2], false)?, x[0].min(2, false)?])),
    brief("sum::axes_apart",                  &[I64],       on!(Any(&[5, 6, 7, 9]) =>
        |x| [x[0].sum([0, -2], false)?])),
    brief("sum::empty",                       &[F32],       on!(Any(&[3, 0]) =>
        |x| [x[0].sum(1, false)?, x[0].sum(0, false)?])),
    brief("sum::no_axes",                     &[BOOL],      on!(Any(&[]) => |x| [x[0].sum(.., true)?])),
    only("sum::ones_in_f32",                  &[F16, BF16], on!(Whole(&[5000], 1, 1) => |x| [x[0].sum(0, false)?])),
    brief("prod::columns",                    &[F32],       on!(Factors(&[41, 5, 3]) => |x| [x[0].prod(0, false)?])),
    row("max::nan_wins",                      &[F32, I64],  on!(Ties(&[67, 65]) => |x| [x[0].max(1, false)?])),
    brief("max::all_negative",                &[I32],       on!(Whole(&[9, 70], -9, -3) => |x| [x[0].max(1, true)?])),
    brief("min::nan_wins",                    &[BF16],      on!(Ties(&[65, 3, 22]) => |x| [x[0].min(0, false)?])),
    row("min::of_both_infinities",            &[F32],       on!(Listed(&[19, 37], &[1.0, f64::INFINITY, -2.0, 3.0, f64::NEG_INFINITY]), Ties(&[35, 17]) =>
        |x| [x[0].min(1, false)?, x[1].min(1, false)?])),
    brief("min::high_bit_set",                &[U32],       on!(Whole(&[3, 200], 4_000_000_001, 4_294_967_295) =>
        |x| [x[0].min(.., false)?])),
    row("argmax::first_of_ties",              &[F32],       on!(Ties(&[67, 130]) => |x| [x[0].argmax(-1, false)?])),
    brief("argmax::all_the_least",            &[F16],       on!(Listed(&[2, 300], &[f64::NEG_INFINITY]) =>
        |x| [x[0].argmax(1, true)?])),
    brief("argmax::over_two_axes",            &[U8],        on!(Any(&[7, 9, 11]) =>
        |x| [x[0].argmax([0, 2], false)?])),
    brief("argmin::first_of_ties",            &[I64],       on!(Ties(&[30, 67]) => |x| [x[0].argmin(0, false)?])),
    brief("any::rare",                        &[F16],       on!(Rare(&[40, 100], 100) => |x| [x[0].any(1, false)?])),
    brief("all::rare",                        &[BOOL],      on!(Rare(&[100, 40], -100) => |x| [x[0].all(0, false)?])),
    brief("cumulative_sum::odd_halves",       &[F32],       on!(Any(&[3, 1003]) => |x| [x[0].cumulative_sum(-1)?])),
    brief("cumulative_sum::short",            &[I32],       on!(Any(&[3, 19, 5]) => |x| [x[0].cumulative_sum(1)?])),
    brief("cumulative_sum::several_passes",   &[F16],       on!(Any(&[2, 4104]) => |x| [x[0].cumulative_sum(-1)?])),
    brief("cumulative_prod::rows",            &[F32],       on!(Factors(&[3, 300]) => |x| [x[0].cumulative_prod(1)?])),
    brief("cumulative_sum::nan_goes_forward", &[F16],       on!(Ties(&[100, 9]) => |x| [x[0].cumulative_sum(0)?])),
    brief("cumulative_sum::empty",            &[F32],       on!(Any(&[2, 0]) =>
        |x| [x[0].cumulative_sum(1)?, x[0].cumulative_sum(0)?])),
    brief("cumulative_prod::columns",         &[F32],       on!(Factors(&[131, 7]) =>
        |x| [x[0].cumulative_prod(0)?])),

    heavy("sum::past_a_driver_loop_limit",    &[F16],       on!(Any(&[300_001]) => |x| [x[0].sum(0, false)?])),
    heavy("argmax::long_row",                 &[F32],       on!(Whole(&[2, 150_001], 0, 40_000) =>
        |x| [x[0].argmax(1, false)?])),
    heavy("max::more_rows_than_one_dispatch", &[I8],        on!(Any(&[70_000, 3]) => |x| [x[0].max(1, false)?])),
    large("sum::long_columns",                &[F32, I64],  on!(Any(&[140_001, 9]) => |x| [x[0].sum(0, false)?])),
    large("cumulative_sum::long",             &[F32, BOOL], on!(Any(&[300_001]) => |x| [x[0].cumulative_sum(0)?])),
];

#[rustfmt::skip]
const ON_FLOATS: &[Row<On>] = &[
    brief("mean::sum_past_f16",            &[F16],  on!(Around(&[3, 4096], 100.0, 1.0) =>
        |x| [x[0].mean(1, false)?])),
    brief("mean::empty_is_nan",            &[F32],  on!(Any(&[3, 0]) => |x| [x[0].mean(1, false)?])),
    brief("var::large_mean",               &[F32],  on!(Around(&[5, 3, 67], 1000.0, 1.0) =>
        |x| [x[0].var([0, 2], 1.0, true)?])),
    row("var::of_each_channel",            &[F32],  on!(Around(&[3, 18, 37], 100.0, 1.0) =>
        |x| [x[0].var([0, 2], 0.0, false)?, x[0].min([0, 2], false)?, x[0].min(1, false)?])),
    brief("std::columns",                  &[BF16], on!(Any(&[67, 21]) => |x| [x[0].std(0, 0.0, false)?])),
    brief("vector_norm::squares_past_f16", &[F16],  on!(Around(&[5, 300], 0.0, 1000.0) =>
        |x| [x[0].vector_norm(1, 2.0, false)?])),
    row("vector_norm::rows_past_a_block",  &[F32],  on!(Any(&[18, 2053]) =>
        |x| [x[0].vector_norm(1, 2.0, false)?, x[0].vector_norm(1, 1.0, false)?])),
    brief("vector_norm::other_orders",     &[F32],  on!(Any(&[5, 67]) =>
        |x| [x[0].vector_norm(0, 1.0, true)?, x[0].vector_norm(1, 3.0, false)?, x[0].vector_norm(.., f32::INFINITY, false)?])),
];

pub fn cases() -> Vec<Case> {
    family("reduce", &[(EVERY, ON_ALL), (FLOATS, ON_FLOATS)])
}
