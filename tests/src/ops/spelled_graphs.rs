//! Seeded graphs in which the patterns of the rewrites meet one another, views and near misses.

use fastrand::Rng;
use heapwise_core::DType;

use super::pick;
use super::spellings::{Count, full, rms_norm, rope, scores};
use crate::case::Case;
use crate::table::types::*;
use crate::table::{Formula, Operand, Problem, Row, Table, formula, only};

const BATCH: usize = 2;
/// The last axis. A length equal to it lets a rule mistake one axis for the other.
pub const WIDTH: usize = 16;

const ROWS: &[Row<u64>] = &[only("seed_1", &[F32], 1), only("seed_2", &[F16], 2)];

pub fn cases() -> Vec<Case> {
    let random = Some((|rng| rng.u64(..)) as fn(&mut Rng) -> u64);
    let pose = |seed, Types { main, .. }| problem(seed, main, WIDTH);
    Table { name: "spelled_graph", is_fusion: true, types: FLOATS, rows: ROWS, random, pose }
        .cases()
}

/// The inputs that are not constants have `length` as their axis 1. It does not change the ops.
pub fn problem(seed: u64, dtype: DType, length: usize) -> Problem {
    let [x, y, cos, sin] =
        [BATCH, BATCH, 1, 1].map(|rows| Operand::random(dtype, &[rows, length, WIDTH]));
    let constants = [
        Operand::gain(dtype, WIDTH),
        Operand::weight(dtype, WIDTH, WIDTH),
        Operand::weight(dtype, WIDTH, WIDTH),
    ];
    Problem::new(Vec::from_iter([x, y, cos, sin].into_iter().chain(constants)), graph(seed))
}

/// Every value is `[BATCH, length, WIDTH]`, and every op keeps errors small.
fn graph(seed: u64) -> Formula {
    formula!(|nn, x| {
        let [.., cos, sin, gain, first, second] = x else { unreachable!() };
        let (mut values, mut rng) = (x[..2].to_vec(), Rng::with_seed(seed));
        let (dtype, length) = (gain.dtype(), x[0].shape()[1]);
        let whole = [BATCH, length, WIDTH];
        for _ in 0..rng.usize(3..=7) {
            let newest = values.len() - 1;
            let (a, b) =
                (&values[rng.usize(..=3 * newest).min(newest)], &values[rng.usize(..=newest)]);
            // Now and then a pattern gets the wrong operand, or the wrong axis.
            let (again, axis) =
                (pick(&mut rng, &[a, a, a, a, b]), pick(&mut rng, &[2, 2, 2, 2, 1isize]));
            let (any_axis, other_axis) = (rng.isize(0..3), rng.isize(0..3));
            values.push(match rng.u8(..17) {
                0 => a.subtract(b)?,
                1 => a.tanh()?.multiply(b)?.multiply(pick(&mut rng, &[1.0, 0.5]))?,
                2 => a.multiply(gain)?,
                3 => a.add(gain)?,
                4 => a
                    .transpose(any_axis, other_axis)?
                    .contiguous()?
                    .transpose(any_axis, other_axis)?,
                5 => a.narrow(0, 1, 1)?.broadcast_to(&whole)?,
                6 => a
                    .astype(DType::F32)?
                    .maximum(&b.max(any_axis, true)?.astype(DType::F32)?)?
                    .astype(dtype)?,
                7 => a.matmul(first)?.add(b)?,
                8 => {
                    let gate = a.matmul(&first.transpose(0, 1)?)?;
                    let up = again.matmul(&second.transpose(0, 1)?)?;
                    gate.multiply(&gate.sigmoid()?)?.multiply(&up.tanh()?)?
                }
                9 => rms_norm!(a.transpose(0, other_axis % 2)?, *gain)
                    .transpose(0, other_axis % 2)?,
                10 => a.divide(&again.square()?.mean(axis, true)?.add(0.25)?.sqrt()?)?,
                11 => {
                    let centred = a.subtract(&again.mean(2, true)?)?;
                    centred.multiply(&centred.square()?.mean(axis, true)?.add(0.25)?.rsqrt()?)?
                }
                12 => {
                    let powers = a.subtract(&again.max(2, true)?)?.minimum(4.0)?;
                    let powers =
                        if rng.bool() { powers } else { a.subtract(&a.max(2, true)?)? }.exp()?;
                    powers.divide(&powers.sum(axis, true)?)?
                }
                13 => rope!(a, *cos, *pick(&mut rng, &[sin, sin, cos])),
                14 => {
                    let halves = [again.narrow(2, 8, 8)?, a.narrow(2, 0, 8)?];
                    let signs = pick(
                        &mut rng,
                        &[[true, false], [true, false], [false, true], [true, true]],
                    );
                    let signed = |at: usize| {
                        if signs[at] { halves[at].negative() } else { Ok(halves[at].clone()) }
                    };
                    Values::concat(&[signed(0)?, signed(1)?], 2)?
                        .multiply(sin)?
                        .add(&cos.multiply(a)?)?
                }
                _ => {
                    let heads =
                        |x: &Values| x.reshape(&[BATCH, length, 4, WIDTH / 4])?.transpose(1, 2);
                    let (q, mut k, mut v) = (heads(a)?, heads(b)?, heads(again)?);
                    if rng.bool() {
                        (k, v) =
                            (k.narrow(1, 0, 2)?.repeat(2, 1)?, v.narrow(1, 2, 2)?.repeat(2, 1)?);
                    }
                    let (scores, square, edge) =
                        (scores!(q, k), [length; 2], pick(&mut rng, &[0, 0, 2]));
                    let keys = gain.count(length)?;
                    let queries = keys.expand_dims(1)?.add(edge as i64)?;
                    let hidden = full!(gain, [], f64::NEG_INFINITY);
                    let logits = match rng.u8(..8) {
                        0 => scores,
                        1 => scores.add(&full!(gain, square, f64::NEG_INFINITY).triu(edge + 1)?)?,
                        2 => scores.add(&full!(gain, square, -2.0).triu(edge + 1)?)?,
                        3 => full!(gain, square, 1.0)
                            .tril(edge)?
                            .not_equal(0.0)?
                            .r#where(&scores, f64::NEG_INFINITY)?,
                        4 => queries.less(&keys)?.r#where(&hidden, &scores)?,
                        5 => keys.less(&queries.add(1i64)?)?.r#where(&scores, &hidden)?,
                        6 => keys.add(2i64)?.greater_equal(&queries)?.r#where(&scores, &hidden)?,
                        _ => full!(gain, square, 1.0)
                            .triu(-edge)?
                            .not_equal(0.0)?
                            .r#where(&scores, f64::NEG_INFINITY)?,
                    };
                    nn::softmax(&logits, axis + 1)?.matmul(&v)?.transpose(1, 2)?.reshape(&whole)?
                }
            });
        }
        let others = values.len() - 1;
        [values[others].clone(), values[rng.usize(..others)].clone()]
    })
}
