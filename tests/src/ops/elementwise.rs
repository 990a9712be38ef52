//! Elementwise ops that take integers too, at every pair of special values.

use super::inputs::Input::*;
use super::inputs::{On, family, on};
use crate::case::Case;
use crate::table::types::*;
use crate::table::{Row, brief};

#[rustfmt::skip]
const ON_NUMBERS: &[Row<On>] = &[
    brief("add::edges",                &[I8],   on!(Edges(0), Edges(1) => |x| [x[0].add(&x[1])?])),
    brief("subtract::edges",           &[U8],   on!(Edges(0), Edges(1) => |x| [x[0].subtract(&x[1])?])),
    brief("multiply::of_16_bits",      &[I16],  on!(Edges(0), Edges(1) => |x| [x[0].multiply(&x[1])?])),
    brief("multiply::edges",           &[I8],   on!(Edges(0), Edges(1) => |x| [x[0].multiply(&x[1])?])),
    brief("floor_divide::edges",       &[I64],  on!(Edges(0), Edges(1) => |x| [x[0].floor_divide(&x[1])?])),
    brief("remainder::edges",          &[F32],  on!(Edges(0), Edges(1) => |x| [x[0].remainder(&x[1])?])),
    brief("trunc_divide::edges",       &[I32],  on!(Edges(0), Edges(1) => |x| [x[0].trunc_divide(&x[1])?])),
    brief("fmod::edges",               &[F32],  on!(Edges(0), Edges(1) => |x| [x[0].fmod(&x[1])?])),
    brief("pow::edges",                &[F32],  on!(Edges(0), Edges(1) => |x| [x[0].pow(&x[1])?])),
    brief("negative::edges",           &[I64],  on!(Edges(0) => |x| [x[0].negative()?])),
    brief("abs::edges",                &[I32],  on!(Edges(0) => |x| [x[0].abs()?])),
    brief("sign::edges",               &[F16],  on!(Edges(0) => |x| [x[0].sign()?])),
    brief("square::edges",             &[U8],   on!(Edges(0) => |x| [x[0].square()?])),
    brief("floor::edges",              &[F32],  on!(Edges(0) => |x| [x[0].floor()?])),
    brief("ceil::edges",               &[BF16], on!(Edges(0) => |x| [x[0].ceil()?])),
    brief("trunc::edges",              &[F32],  on!(Edges(0) => |x| [x[0].trunc()?])),
    brief("round::edges",              &[F32],  on!(Edges(0) => |x| [x[0].round()?])),
    brief("relu::edges",               &[I8],   on!(Edges(0) => |x| [x[0].relu()?])),
    brief("isnan::edges",              &[F32],  on!(Edges(0) => |x| [x[0].isnan()?])),
    brief("isinf::edges",              &[F16],  on!(Edges(0) => |x| [x[0].isinf()?])),
    brief("isfinite::edges",           &[BF16], on!(Edges(0) => |x| [x[0].isfinite()?])),
    brief("clip::edges",               &[F32],  on!(Edges(0), Edges(1) => |x| [x[0].clip(&x[1], 7i64)?])),
    brief("floor_divide::by_a_number", &[F32],  on!(Edges(0) => |x| [x[0].floor_divide(3i64)?])),
    brief("remainder::by_a_number",    &[I64],  on!(Edges(0) => |x| [x[0].remainder(7i64)?])),
    brief("pow::small_exponents",      &[I32],  on!(Edges(0), Whole(&[33], -2, 40) => |x| [x[0].pow(&x[1])?])),
];

#[rustfmt::skip]
const ON_FLOATS: &[Row<On>] = &[
    brief("pow::usual_exponents", &[F32],  on!(Edges(0) =>
        |x| [0.5, -0.5, -1.0, 1.0, -2.0, 7.0, -13.0, 16.0].into_iter().map(|power| x[0].pow(power)).collect::<Result<Vec<_>, _>>()?)),
];

#[rustfmt::skip]
const ON_ALL: &[Row<On>] = &[
    brief("maximum::edges",       &[F32],  on!(Edges(0), Edges(1) => |x| [x[0].maximum(&x[1])?])),
    brief("minimum::edges",       &[I64],  on!(Edges(0), Edges(1) => |x| [x[0].minimum(&x[1])?])),
    brief("equal::edges",         &[F32],  on!(Edges(0), Edges(1) => |x| [x[0].equal(&x[1])?])),
    brief("not_equal::edges",     &[BF16], on!(Edges(0), Edges(1) => |x| [x[0].not_equal(&x[1])?])),
    brief("less::edges",          &[U32],  on!(Edges(0), Edges(1) => |x| [x[0].less(&x[1])?])),
    brief("less_equal::edges",    &[F32],  on!(Edges(0), Edges(1) => |x| [x[0].less_equal(&x[1])?])),
    brief("greater::edges",       &[I64],  on!(Edges(0), Edges(1) => |x| [x[0].greater(&x[1])?])),
    brief("greater_equal::edges", &[I8],   on!(Edges(0), Edges(1) => |x| [x[0].greater_equal(&x[1])?])),
    brief("where::three_shapes",  &[I64],  on!(Truths(&[7, 1, 33], 2), Any(&[5, 1]), Ties(&[33]) =>
        |x| [x[0].r#where(&x[1], &x[2])?])),
    brief("where::or_a_number",   &[F16],  on!(Truths(&[301], 2), Ties(&[301]) => |x| [x[0].r#where(&x[1], 1i64)?])),
];

#[rustfmt::skip]
const ON_BITS: &[Row<On>] = &[
    brief("bitwise_and::edges",    &[I64],  on!(Edges(0), Edges(1) => |x| [x[0].bitwise_and(&x[1])?])),
    brief("bitwise_or::edges",     &[U8],   on!(Edges(0), Edges(1) => |x| [x[0].bitwise_or(&x[1])?])),
    brief("bitwise_xor::edges",    &[I8],   on!(Edges(0), Edges(1) => |x| [x[0].bitwise_xor(&x[1])?])),
    brief("bitwise_invert::edges", &[BOOL], on!(Edges(0) => |x| [x[0].bitwise_invert()?])),
];

#[rustfmt::skip]
const ON_INTEGERS: &[Row<On>] = &[
    brief("bitwise_left_shift::edges",        &[I64], on!(Edges(0), Edges(1) =>
        |x| [x[0].bitwise_left_shift(&x[1])?])),
    brief("bitwise_right_shift::edges",       &[I64], on!(Edges(0), Edges(1) =>
        |x| [x[0].bitwise_right_shift(&x[1])?])),
    brief("bitwise_right_shift::by_a_number", &[I8],  on!(Edges(0) => |x| [x[0].bitwise_right_shift(3i64)?])),
];

#[rustfmt::skip]
const ON_BOOLS: &[Row<On>] = &[
    brief("logical_and::edges", &[BOOL], on!(Edges(0), Edges(1) => |x| [x[0].logical_and(&x[1])?])),
    brief("logical_or::edges",  &[BOOL], on!(Edges(0), Edges(1) => |x| [x[0].logical_or(&x[1])?])),
    brief("logical_xor::edges", &[BOOL], on!(Edges(0), Edges(1) => |x| [x[0].logical_xor(&x[1])?])),
    brief("logical_not::edges", &[BOOL], on!(Edges(0) => |x| [x[0].logical_not()?])),
];

pub fn cases() -> Vec<Case> {
    family(
        "elementwise",
        &[
            (NUMBERS, ON_NUMBERS),
            (FLOATS, ON_FLOATS),
            (EVERY, ON_ALL),
            (BITS, ON_BITS),
            (INTEGERS, ON_INTEGERS),
            (&[BOOL], ON_BOOLS),
        ],
    )
}
