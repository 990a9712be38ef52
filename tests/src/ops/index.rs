//! Reads and writes at indices, which are the other dtype; and sorts.

use super::inputs::Input::*;
use super::inputs::{On, family, on};
use crate::case::Case;
use crate::table::types::*;
use crate::table::{Row, brief, large, row};

/// Indices are read by one formula whatever they index, so each other kind meets one dtype.
fn indexed(values: &[Types]) -> Vec<Types> {
    [
        pairs(values, &[I64]),
        vec![F32.with(I32), F16.with(U32), U8.with(I8), I32.with(U8), I16.with(U16), F32.with(I16)],
    ]
    .concat()
}

#[rustfmt::skip]
const MOVES: &[Row<On>] = &[
    row("take::middle_axis",                 &[F16.with(I64)],  on!(Any(&[5, 23, 7]), Ids(&[3, 11], 23) =>
        |x| [x[0].take(&x[1], 1)?])),
    brief("take::single_bytes",              &[U8.with(I8)],    on!(Any(&[9, 100]), Ids(&[67], 100) =>
        |x| [x[0].take(&x[1], -1)?])),
    brief("take::from_nothing",              &[F32.with(I64)],  on!(Any(&[2, 0]), Ids(&[3], 0) =>
        |x| [x[0].take(&x[1], 1)?])),
    brief("take_along_axis::first_axis",     &[I64.with(I64)],  on!(Any(&[23, 5, 7]), Ids(&[11, 5, 7], 23) =>
        |x| [x[0].take_along_axis(&x[1], 0)?])),
    brief("take_along_axis::both_broadcast", &[BOOL.with(I64)], on!(Any(&[1, 5, 67]), Ids(&[3, 1, 40], 67) =>
        |x| [x[0].take_along_axis(&x[1], 2)?])),
    row("take_along_axis::long_lines",       &[F16.with(I64), F32.with(I32)], on!(Any(&[3, 701]), Ids(&[3, 600], 701) =>
        |x| [x[0].take_along_axis(&x[1], 1)?])),
    brief("take_along_axis::whole_rows",     &[F32.with(I64)],  on!(Any(&[3, 23, 2, 5]), Ids(&[3, 11, 1, 1], 23) =>
        |x| [x[0].take_along_axis(&x[1], 1)?])),
    brief("scatter::whole_rows",             &[F32.with(I32)],  on!(Any(&[3, 7, 5]), Ids(&[3, 11, 1], 7), Any(&[11, 5]) =>
        |x| [x[0].scatter(&x[1], &x[2], 1)?])),
    row("scatter::last_wins",                &[F16.with(I64)],  on!(Any(&[9, 31]), Ids(&[9, 40], 31), Any(&[9, 40]) =>
        |x| [x[0].scatter(&x[1], &x[2], 1)?])),
    brief("scatter::one_index",              &[I8.with(I64)],   on!(Any(&[31, 9]), Ids(&[1, 9], 31), Any(&[]) =>
        |x| [x[0].scatter(&x[1], &x[2], 0)?])),
    brief("scatter::no_indices",             &[F32.with(I64)],  on!(Any(&[3, 9]), Ids(&[3, 0], 9), Any(&[]) =>
        |x| [x[0].scatter(&x[1], &x[2], 1)?])),
    brief("index_copy::middle_axis",         &[I64.with(I64)],  on!(Any(&[3, 23, 7]), Ids(&[12], 23), Any(&[3, 12, 7]) =>
        |x| [x[0].index_copy(&x[1], &x[2], 1)?])),

    large("take_along_axis::many_lines",     &[F16.with(I32)],  on!(Any(&[70_000, 3]), Ids(&[70_000, 2], 3) =>
        |x| [x[0].take_along_axis(&x[1], 1)?])),
];

#[rustfmt::skip]
const SUMS: &[Row<On>] = &[
    row("scatter_add::many_to_one",   &[F32.with(I32)],  on!(Any(&[11, 3]), Ids(&[301, 3], 11), Any(&[301, 3]) =>
        |x| [x[0].scatter_add(&x[1], &x[2], 0)?])),
    brief("index_add::ones_in_f32",   &[BF16.with(I64)], on!(Any(&[2, 5]), Ids(&[700], 2), Whole(&[5], 1, 1) =>
        |x| [x[0].index_add(&x[1], &x[2], 0)?])),

    brief("index_add::long_segments", &[F16.with(I64)],  on!(Any(&[3, 24]), Ids(&[1500], 3), Any(&[1500, 24]) =>
        |x| [x[0].index_add(&x[1], &x[2], 0)?])),

    large("index_add::long_and_wide", &[F32.with(I64)],  on!(Any(&[2, 40, 130]), Ids(&[9001], 40), Any(&[2, 9001, 130]) =>
        |x| [x[0].index_add(&x[1], &x[2], -2)?])),
    large("scatter_add::histogram",   &[I32.with(I64)],  on!(Any(&[1000]), Ids(&[140_001], 1000), Any(&[140_001]) =>
        |x| [x[0].scatter_add(&x[1], &x[2], 0)?])),
];

#[rustfmt::skip]
const SORTS: &[Row<On>] = &[
    row("sort::nan_last",                         &[F32, F16], on!(Ties(&[9, 131]) => |x| [x[0].sort(-1, false)?])),
    brief("sort::keys_that_just_fit_a_word",      &[F16],      on!(Any(&[1, 4096]), Ties(&[1, 4097]) =>
        |x| [x[0].sort(1, true)?, x[0].argsort(1, false)?, x[1].sort(1, true)?, x[1].argsort(1, false)?])),
    brief("sort::one_and_none",                   &[U32],      on!(Any(&[1, 70]), Any(&[3, 0]) =>
        |x| [x[0].sort(0, true)?, x[1].sort(1, true)?, x[1].sort(0, true)?])),
    row("argsort::ties_keep_their_order",         &[F16, I64], on!(Ties(&[64, 5]) => |x| [x[0].argsort(0, true)?])),
    row("argsort::longer_than_a_tile",            &[U32],      on!(Any(&[2, 4100]) => |x| [x[0].argsort(1, false)?])),
    row("top_k::of_many_tiles",                   &[BF16],     on!(Any(&[2, 5000]) =>
        |x| <[_; 2]>::from(x[0].top_k(40, -1)?))),
    brief("top_k::ties_between_runs",             &[F16],      on!(Ties(&[3, 2003]), Rare(&[2, 2083], 700) =>
        |x| [x[0].top_k(9, 1)?.1, x[1].top_k(5, 1)?.1])),
    brief("top_k::one_and_none",                  &[I8],       on!(Ties(&[30, 9]) =>
        |x| [x[0].top_k(1, 0)?.1, x[0].top_k(0, 0)?.0])),
    brief("searchsorted::ties_and_nan",           &[F32],      on!(Ties(&[3, 11]), Ties(&[3, 67]) =>
        |x| { let sorted = x[0].sort(1, false)?; [sorted.searchsorted(&x[1], false)?, sorted.searchsorted(&x[1], true)?] })),
    brief("searchsorted::one_line",               &[I32],      on!(Ties(&[4]), Ties(&[5, 33]) =>
        |x| [x[0].sort(0, false)?.searchsorted(&x[1], true)?, x[0].narrow(0, 0, 0)?.searchsorted(&x[1], true)?])),

    large("sort::long",                           &[F32, I64], on!(Any(&[140_001]) => |x| [x[0].sort(0, true)?])),
    large("argsort::more_rows_than_one_dispatch", &[F16],      on!(Any(&[70_000, 3]) =>
        |x| [x[0].argsort(1, false)?])),
    large("top_k::vocabulary",                    &[F32],      on!(Any(&[2, 151_936]) =>
        |x| <[_; 2]>::from(x[0].top_k(50, 1)?))),
];

pub fn cases() -> Vec<Case> {
    family("index", &[(&indexed(EVERY), MOVES), (&indexed(NUMBERS), SUMS), (EVERY, SORTS)])
}
