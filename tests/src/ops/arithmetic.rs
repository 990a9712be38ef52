//! Add, subtract, multiply and divide.

use fastrand::Rng;

use super::length;
use crate::case::Case;
use crate::table::types::*;
use crate::table::{Operand, Problem, Row, Table, formula, heavy, large, only, row};

#[derive(Clone, Copy)]
enum Sum {
    Add(Shape, Shape),
    Subtract(Shape, Shape),
    Multiply(Shape, Shape),
    Divide(Shape, Shape),
    /// Shapes that broadcast, drawn from a seed.
    Random(u64),
    WithIntegers,
    WithFractions,
    /// Adds, to numbers that sit at the limits of 32 bits and of an f64's digits, this number.
    Carry(i64),
    NotFinite,
    Overlapping,
    /// More tensors and numbers than one kernel may take.
    Chain,
}
use Sum::*;

type Shape = &'static [usize];

#[rustfmt::skip]
const ROWS: &[Row<Sum>] = &[
    row("add::whole_vectors",                    FLOATS,       Add(&[8, 512], &[8, 512])),
    row("add::odd_length",                       &[F16, BF16], Add(&[1027], &[1027])),
    row("subtract::one_element",                 &[BF16],      Subtract(&[1], &[1])),
    row("multiply::no_axes",                     &[F16],       Multiply(&[], &[])),
    row("multiply::empty",                       &[F32],       Multiply(&[0], &[1])),
    row("add::empty_inner_axis",                 &[F16],       Add(&[3, 0, 2], &[2])),
    row("subtract::row_broadcast",               &[F16, I32],  Subtract(&[37, 65], &[65])),
    row("multiply::both_sides_broadcast",        &[F32, I64],  Multiply(&[5, 1, 33], &[7, 1])),
    row("add::eight_axes_that_never_merge",      &[BF16],      Add(&[2, 1, 3, 1, 2, 1, 3, 1], &[2, 1, 3, 1, 2, 1, 3])),
    row("multiply::wraps",                       WIDE_INTEGERS, Multiply(&[301], &[301])),
    row("subtract::borrows_between_words",       &[I64, U32],  Subtract(&[3, 99], &[3, 99])),
    row("add::with_numbers",                     &[I64, F16],  WithIntegers),
    row("add::overlapping_views_of_one",         &[F32],       Overlapping),
    only("divide::quotient",                     FLOATS,       Divide(&[9, 131], &[9, 131])),
    only("multiply::with_fractions",             &[F32, BF16], WithFractions),
    only("add::carry_between_words",             &[I64],       Carry(1)),
    only("add::number_past_f64_digits",          &[I64],       Carry((1 << 53) + 1)),
    only("add::infinity_and_nan",                FLOATS,       NotFinite),

    heavy("add::more_rows_than_one_dispatch",      &[F16],      Add(&[70_000, 3], &[70_000, 1])),
    large("add::four_million",                     &[F16, F32], Add(&[2049, 2047], &[2047])),
];

const CHAINS: &[Row<Sum>] = &[row("more_operands_than_bindings", &[F16, I64], Chain)];

pub fn cases() -> Vec<Case> {
    let random = Some((|rng| Random(rng.u64(..))) as fn(&mut Rng) -> Sum);
    let single =
        Table { name: "arithmetic", is_fusion: false, types: NUMBERS, rows: ROWS, random, pose };
    let chains =
        Table { name: "arithmetic_chain", is_fusion: true, rows: CHAINS, random: None, ..single };
    [single, chains].iter().flat_map(Table::cases).collect()
}

fn pose(sum: Sum, Types { main, .. }: Types) -> Problem {
    let random = |shape: &[usize]| Operand::random(main, shape);
    match sum {
        Add(a, b) => Problem::new([a, b].map(random), formula!(|_, x| [x[0].add(&x[1])?])),
        Subtract(a, b) => {
            Problem::new([a, b].map(random), formula!(|_, x| [x[0].subtract(&x[1])?]))
        }
        Multiply(a, b) => {
            Problem::new([a, b].map(random), formula!(|_, x| [x[0].multiply(&x[1])?]))
        }
        Divide(a, b) => Problem::new(
            [random(a), Operand::spread(main, b, -3.0, 1.0)],
            formula!(|_, x| [x[0].divide(&x[1])?]),
        ),
        Random(seed) => {
            let mut rng = Rng::with_seed(seed);
            let shape: Vec<_> = (0..rng.usize(1..=4)).map(|_| length(&mut rng, 12)).collect();
            let part = |_| {
                let kept = &shape[rng.usize(..shape.len())..];
                random(&Vec::from_iter(kept.iter().map(|&n| if rng.u8(..4) == 0 { 1 } else { n })))
            };
            Problem::new([(); 2].map(part), formula!(|_, x| [x[0].subtract(&x[1])?]))
        }
        WithIntegers => Problem::new(
            [random(&[5, 61])],
            formula!(|_, x| [x[0].add(7i64)?, x[0].subtract(2i64)?, x[0].multiply(3i64)?]),
        ),
        WithFractions => Problem::new(
            [random(&[5, 61])],
            formula!(|_, x| [x[0].multiply(-0.375f64)?, x[0].divide(1.5f64)?]),
        ),
        Carry(addend) => {
            let edges = [(1 << 32) - 1, -1, 1 << 53, i32::MAX.into(), i64::MAX, i64::MIN, -1 << 32];
            let edges = Operand::integers(main, &[edges.len()], move |index, _| edges[index[0]]);
            Problem::new([edges], formula!(|_, x| [x[0].add(addend)?]))
        }
        NotFinite => {
            let edges = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 60_000.0, -1.0];
            let edges = |shape| Operand::reals(main, shape, move |index, _| edges[index[0]]);
            Problem::new([edges(&[5, 1]), edges(&[5])], formula!(|_, x| [x[0].add(&x[1])?]))
        }
        Overlapping => Problem::new(
            [random(&[401])],
            formula!(|_, x| {
                let neighbours = x[0].narrow(0, 0, 400)?.add(&x[0].narrow(0, 1, 400)?)?;
                [x[0].multiply(&x[0])?, neighbours, x[0].clone()]
            }),
        ),
        Chain => Problem::new(
            [&[7, 45][..]; 10].map(random),
            formula!(|_, x| {
                let mut total = x[0].multiply(&x[1])?;
                let shared = total.clone();
                for (term, step) in x[2..].iter().cycle().zip(1..20i64) {
                    total = term.subtract(&total)?.add(step)?;
                }
                [total.add(&shared)?, shared]
            }),
        ),
    }
}
