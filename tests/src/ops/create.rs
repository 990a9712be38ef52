//! Fills, ranges and random numbers. A row's input only tells its device and dtype.

use super::inputs::Input::*;
use super::inputs::{On, family, on};
use crate::case::Case;
use crate::table::types::*;
use crate::table::{Row, brief, only};

const LIKE: super::inputs::Input = Any(&[300]);
const SEED: u64 = 0x1234_5678_9abc_def0;

#[rustfmt::skip]
const ON_ALL: &[Row<On>] = &[
    brief("zeros::odd_length",     &[BOOL], on!(LIKE => |x| [Values::zeros(x[0].device(), x[0].dtype(), &[3, 67])?])),
    brief("ones::odd_length",      &[I8],   on!(LIKE => |x| [Values::ones(x[0].device(), x[0].dtype(), &[3, 67])?])),
    brief("full::no_axes",         &[I64],  on!(LIKE => |x| [Values::full(x[0].device(), x[0].dtype(), &[], 1i64)?])),
    brief("eye::off_the_diagonal", &[F16],  on!(LIKE =>
        |x| [Values::eye(x[0].device(), x[0].dtype(), [17, 21], -2)?])),
];

#[rustfmt::skip]
const ON_NUMBERS: &[Row<On>] = &[
    brief("arange::downwards", &[U8],  on!(LIKE =>
        |x| [Values::arange(x[0].device(), x[0].dtype(), 120.0, -1.0, -7.0)?])),
    brief("arange::empty",     &[I64], on!(LIKE =>
        |x| [Values::arange(x[0].device(), x[0].dtype(), 3.0, 3.0, 2.0)?])),
];

#[rustfmt::skip]
const ON_FLOATS: &[Row<On>] = &[
    brief("arange::fractions",           &[F32],  on!(LIKE =>
        |x| [Values::arange(x[0].device(), x[0].dtype(), -1.5, 30.05, 0.1)?])),
    brief("linspace::ends_are_exact",    &[F32],  on!(LIKE =>
        |x| [Values::linspace(x[0].device(), x[0].dtype(), -0.3, 7.1, 301)?])),
    brief("linspace::one",               &[F16],  on!(LIKE =>
        |x| [Values::linspace(x[0].device(), x[0].dtype(), 2.0, 5.0, 1)?])),
    brief("random_uniform::same_bits",   &[BF16], on!(LIKE =>
        |x| [Values::random_uniform(x[0].device(), x[0].dtype(), &[9, 131], SEED)?])),
    brief("random_normal::same_numbers", &[F32],  on!(LIKE =>
        |x| [Values::random_normal(x[0].device(), x[0].dtype(), &[9, 131], SEED)?])),
];

#[rustfmt::skip]
const ON_INTEGERS: &[Row<On>] = &[
    brief("random_integers::same_numbers", &[I32], on!(LIKE =>
        |x| [Values::random_integers(x[0].device(), x[0].dtype(), &[301], 3..100, SEED)?])),
    only("random_integers::past_32_bits",  &[I64], on!(LIKE =>
        |x| [Values::random_integers(x[0].device(), x[0].dtype(), &[67], -5..1 << 61, 0)?])),
];

pub fn cases() -> Vec<Case> {
    family(
        "create",
        &[(EVERY, ON_ALL), (NUMBERS, ON_NUMBERS), (FLOATS, ON_FLOATS), (INTEGERS, ON_INTEGERS)],
    )
}
