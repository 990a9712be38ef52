//! Slices, joins, repeats, margins and triangles, which keep every bit.

use super::inputs::Input::*;
use super::inputs::{On, family, on};
use crate::case::Case;
use crate::table::types::*;
use crate::table::{Row, brief, large, row};

#[rustfmt::skip]
const ROWS: &[Row<On>] = &[
    brief("slice::steps",                        &[U8],        on!(Any(&[9, 21, 34]) =>
        |x| [x[0].slice([Slice::from(-2isize), Slice::new(Some(1), Some(-1), 3), Slice::step(2)])?])),
    brief("slice::backwards",                    &[F16],       on!(Any(&[21, 34]) =>
        |x| [x[0].slice([Slice::new(Some(-2), Some(3), -4), Slice::step(-1)])?])),
    brief("slice::past_the_ends",                &[F32],       on!(Any(&[30, 7]) =>
        |x| [x[0].slice([Slice::new(Some(-99), Some(99), 7), Slice::new(Some(99), Some(-99), -5)])?, x[0].slice([Slice::new(Some(5), Some(2), 1)])?])),
    row("assign::every_third_byte",              &[U8, F16],   on!(Any(&[21, 34]), Any(&[11]) =>
        |x| { let mut y = x[0].clone(); y.assign([Slice::step(2), Slice::new(Some(1), None, 3)], &x[1])?; [y, x[0].clone()] })),
    brief("assign::a_number_in_place",           &[I64],       on!(Any(&[21, 34]) =>
        |x| { let mut y = x[0].flip(0)?; y.assign([Slice::step(1), Slice::from(-1isize)], 1i64)?; [y] })),
    brief("assign::its_own_reverse",             &[F32],       on!(Any(&[301]) =>
        |x| { let mut y = x[0].clone(); y.assign([Slice::step(-1)], &x[0])?; [y] })),
    brief("as_strided::overlapping_windows",     &[F16],       on!(Any(&[9, 31]) =>
        |x| [x[0].as_strided(&[20, 2, 7], &[3, 0, 29], 5)?, x[0].as_strided(&[0, 4], &[1, 1], 0)?])),
    row("assign_strided::across_the_rows",       &[U8, F32],   on!(Any(&[21, 34]), Any(&[5, 13]) =>
        |x| { let mut y = x[0].clone(); y.assign_strided(&[3, 50], 7, &x[1])?; [y, x[0].clone()] })),
    brief("expand_dims::at_the_end",             &[I8],        on!(Any(&[9, 31]) =>
        |x| [x[0].expand_dims(-1)?, x[0].expand_dims(1)?])),
    brief("squeeze::two_axes",                   &[BOOL],      on!(Any(&[1, 301, 1]) =>
        |x| [x[0].squeeze([0, -1])?])),
    row("concat::odd_lengths",                   &[F16, BOOL], on!(Any(&[9, 3, 5]), Any(&[9, 0, 5]), Any(&[9, 14, 5]) =>
        |x| [Values::concat(x, 1)?])),
    brief("concat::more_than_the_bindings",      &[F32],       on!(Any(&[40, 9, 1]) =>
        |x| [Values::concat(&x[0].unstack(0)?, -1)?])),
    brief("stack::one_tensor_twice",             &[BF16],      on!(Any(&[9, 31]) =>
        |x| [Values::stack(&[x[0].clone(), x[0].clone()], -1)?])),
    brief("split::with_an_empty_part",           &[I32],       on!(Any(&[9, 31]) =>
        |x| x[0].split(&[3, 0, 28], -1)?)),
    brief("unstack::middle_axis",                &[I64],       on!(Any(&[9, 3, 31]) => |x| x[0].unstack(1)?)),
    brief("repeat::middle_axis",                 &[I8],        on!(Any(&[5, 7, 9]) =>
        |x| [x[0].repeat(3, 1)?, x[0].repeat(0, 0)?])),
    brief("tile::more_counts_than_axes",         &[F16],       on!(Any(&[7, 19]) => |x| [x[0].tile(&[2, 1, 3])?])),
    brief("flip::two_axes",                      &[I64],       on!(Any(&[5, 7, 9]) => |x| [x[0].flip([0, -1])?])),
    brief("roll::both_ways",                     &[BF16],      on!(Any(&[9, 31]) =>
        |x| [x[0].roll(-33, 1)?, x[0].roll(2, 0)?])),
    brief("pad::last_two_axes",                  &[U8],        on!(Any(&[3, 7, 13]) =>
        |x| [x[0].pad(&[[1, 0], [2, 3]], 1i64)?])),
    brief("pad::empty",                          &[F32],       on!(Any(&[0, 3]) =>
        |x| [x[0].pad(&[[1, 1], [0, 0]], 1i64)?])),
    brief("pad_edge::last_two_axes",             &[F16],       on!(Any(&[3, 7, 13]) =>
        |x| [x[0].pad_edge(&[[9, 0], [2, 3]])?])),
    brief("pad_reflect::last_two_axes",          &[F32],       on!(Any(&[3, 7, 13]) =>
        |x| [x[0].pad_reflect(&[[2, 1], [0, 3]])?])),
    brief("pad_reflect::many_planes",            &[F16],       on!(Any(&[9, 7, 37]) =>
        |x| [x[0].pad_reflect(&[[2, 1], [1, 3]])?, x[0].pad_edge(&[[1, 0], [0, 2], [20, 1]])?])),
    brief("permute_dims::few_channels_last",     &[F32],       on!(Any(&[2, 21, 67]) =>
        |x| [2, 3, 4, 5, 9, 21].into_iter().map(|count| x[0].narrow(1, 0, count)?.permute_dims(&[0, 2, 1])?.contiguous()).collect::<Result<Vec<_>, _>>()?)),
    brief("tril::hides_nan",                     &[F32],       on!(Ties(&[3, 17, 21]) => |x| [x[0].tril(-1)?])),
    row("tril::long_rows",                       &[F32, I64],  on!(Ties(&[2, 70, 67]) =>
        |x| [x[0].tril(-2)?, x[0].triu(3)?, x[0].tril(isize::MAX)?, x[0].triu(-80)?, x[0].tril(-80)?])),
    brief("triu::above_the_diagonal",            &[BOOL],      on!(Any(&[33, 21]) => |x| [x[0].triu(2)?])),

    large("flip::more_rows_than_one_dispatch",   &[U8],        on!(Any(&[70_000, 3]) => |x| [x[0].flip(..)?])),
    large("concat::more_rows_than_one_dispatch", &[F16],       on!(Any(&[70_000, 3]), Any(&[70_000, 2]) =>
        |x| [Values::concat(x, 1)?])),
];

pub fn cases() -> Vec<Case> {
    family("rearrange", &[(EVERY, ROWS)])
}
