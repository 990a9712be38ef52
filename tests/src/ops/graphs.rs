//! Seeded graphs of many ops, which test what the planner does between them: fusion through views,
//! the reuse of memory, and writes in place.

use fastrand::Rng;

use super::inputs::Input::{Any, Around};
use super::inputs::{self, On, on};
use super::pick;
use crate::case::Case;
use crate::table::types::*;
use crate::table::{Formula, Operand, Problem, Row, Table, formula, only, row};

#[rustfmt::skip]
const CHAINS: &[Row<On>] = &[
    row("gelu_between_products", &[F32, F16], on!(Any(&[9, 131]), Any(&[131]), Any(&[9, 1]), Any(&[9, 131]) =>
        |x| [x[0].multiply(&x[1])?.add(&x[2])?.gelu()?.multiply(&x[3])?])),
    row("into_a_reduction", &[F32], on!(Any(&[9, 131]), Any(&[131, 9]) =>
        |x| [x[0].subtract(&x[1].transpose(0, 1)?)?.square()?.sum(1, false)?])),
    row("after_a_product", &[BF16], on!(Any(&[9, 40]), Around(&[24, 40], 0.0, 0.15), Any(&[24]) =>
        |nn, x| [nn::linear_with_bias(&x[0], &x[1], &x[2])?.tanh()?.multiply(0.5)?])),
];

const GRAPHS: &[Row<u64>] = &[only("seed_1", &[I32], 1), only("seed_2", &[F32], 2)];

/// Each value has three axes of this length, or of length 1, so any two broadcast.
const SIDE: usize = 7;

pub fn cases() -> Vec<Case> {
    let chains = Table {
        name: "chain",
        is_fusion: true,
        types: FLOATS,
        rows: CHAINS,
        random: None,
        pose: inputs::pose,
    };
    let random = Some((|rng| rng.u64(..)) as fn(&mut Rng) -> u64);
    let types = &[I32, I32, I64, I8, U32, F32, F16];
    let graphs = Table { name: "graph", is_fusion: true, types, rows: GRAPHS, random, pose };
    chains.cases().into_iter().chain(graphs.cases()).collect()
}

fn pose(seed: u64, Types { main, .. }: Types) -> Problem {
    let shapes = [[SIDE; 3], [SIDE, 1, SIDE], [1, SIDE, 1]];
    Problem::new(shapes.map(|shape| Operand::random(main, &shape)), graph(seed, main.is_float()))
}

/// Floats take only the ops that no rounding can make jump, and that keep errors small.
fn graph(seed: u64, is_float: bool) -> Formula {
    formula!(|_, x| {
        let (mut values, mut rng) = (x.to_vec(), Rng::with_seed(seed));
        let dtype = x[0].dtype();
        for _ in 0..rng.usize(6..=14) {
            // The newest value is the likeliest operand, which makes chains.
            let newest = values.len() - 1;
            let a = &values[rng.usize(..=3 * newest).min(newest)];
            let (b, axis) = (&values[rng.usize(..=newest)], rng.isize(0..3));
            let (whole, half) =
                ([SIDE; 3], Slice::new(Some(rng.isize(0..2)), Some(6), pick(&mut rng, &[2, 3])));
            values.push(match rng.u8(..if is_float { 12 } else { 20 }) {
                0 | 1 => a.subtract(b)?,
                2 => a.maximum(b)?,
                3 => a.abs()?.add(rng.i64(0..9))?,
                4 | 5 => a.transpose(axis, rng.isize(0..3))?,
                6 => a.max(axis, true)?,
                7 => a.roll(rng.isize(-3..4), axis)?,
                8 => a.narrow(axis, a.shape()[axis as usize] / 2, 1)?,
                9 => {
                    let mut target = a.broadcast_to(&whole)?.negative()?;
                    target.assign([half], &b.broadcast_to(&whole)?.slice([half])?)?;
                    target
                }
                10 if is_float => a.tanh()?.multiply(b)?,
                10 => a.multiply(b)?,
                11 => a
                    .broadcast_to(&whole)?
                    .reshape(&[SIDE * SIDE, SIDE])?
                    .transpose(0, 1)?
                    .reshape(&whole)?,
                12 => a.less(b)?.r#where(a, &b.bitwise_invert()?)?,
                13 => a.sum(axis, true)?.astype(dtype)?,
                14 => a.cumulative_sum(axis)?.astype(dtype)?,
                15 => a.take_along_axis(&b.remainder(SIDE as i64)?, axis)?,
                16 => a.bitwise_xor(&b.bitwise_right_shift(3i64)?)?,
                17 => a.argmin(axis, true)?.astype(dtype)?,
                18 => a.sort(axis, rng.bool())?,
                _ => a.flip(axis)?.tril(0)?,
            });
        }
        let others = values.len() - 1;
        [values[others].clone(), values[rng.usize(..others)].clone()]
    })
}
