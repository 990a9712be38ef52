//! Views and copies, which keep every bit.

use fastrand::Rng;
use heapwise_core::DType;

use super::{length, pick};
use crate::case::Case;
use crate::table::types::*;
use crate::table::{Formula, Operand, Problem, Row, Table, formula, row};

#[derive(Clone, Copy)]
enum View {
    /// A shape and what to do with it.
    Of(&'static [usize], fn() -> Formula),
    /// A chain of views drawn from a seed.
    Random(u64),
}
use View::*;

#[rustfmt::skip]
const ROWS: &[Row<View>] = &[
    row("contiguous::transpose_ragged_tiles", EVERY, Of(&[67, 35],
        || formula!(|_, x| [x[0].transpose(0, 1)?.contiguous()?]))),
    row("contiguous::transpose_in_strips", &[F16, I64], Of(&[2, 96, 99],
        || formula!(|_, x| [x[0].transpose(1, 2)?.contiguous()?, x[0].narrow(1, 3, 88)?.transpose(1, 2)?.contiguous()?]))),
    row("reshape::dense", &[F32], Of(&[6, 35], || formula!(|_, x| [x[0].reshape(&[14, 3, 5])?]))),
    row("reshape::flatten_after_transpose", &[F16], Of(&[21, 33],
        || formula!(|_, x| [x[0].transpose(-1, -2)?.reshape(&[693])?]))),
    row("permute_dims::permute_is_not_its_inverse", &[BF16], Of(&[3, 5, 7, 9],
        || formula!(|_, x| [x[0].permute_dims(&[2, 0, -1, 1])?]))),
    row("permute_dims::reverse_eight_axes", &[F32], Of(&[2, 3, 2, 3, 2, 3, 2, 3],
        || formula!(|_, x| [x[0].permute_dims(&[7, 6, 5, 4, 3, 2, 1, 0])?]))),
    row("narrow::narrow_from_half_a_word", &[F16, BF16], Of(&[1001],
        || formula!(|_, x| [x[0].narrow(0, 1, 999)?, x[0].narrow(0, 1000, 1)?]))),
    row("narrow::last_token_at_an_odd_byte", &[F16], Of(&[2, 50, 3],
        || formula!(|_, x| [x[0].narrow(1, 49, 1)?.reshape(&[2, 3])?]))),
    row("narrow::narrow_twice", &[I64], Of(&[40, 30],
        || formula!(|_, x| [x[0].narrow(0, 7, 30)?.narrow(1, 3, 21)?.narrow(0, 2, 27)?]))),
    row("narrow::narrow_to_nothing", &[F32], Of(&[4, 5],
        || formula!(|_, x| [x[0].narrow(1, 5, 0)?.contiguous()?]))),
    row("broadcast_to::new_and_short_axes", &[F32], Of(&[5, 1],
        || formula!(|_, x| [x[0].broadcast_to(&[2, 5, 7])?]))),
    row("broadcast_to::broadcast_then_reshape", &[F16], Of(&[19, 1, 9],
        || formula!(|_, x| [x[0].broadcast_to(&[2, 19, 3, 9])?.reshape(&[114, 9])?]))),
    row("reshape::reshape_across_rows", &[I32], Of(&[35, 33],
        || formula!(|_, x| [x[0].reshape(&[21, 55])?.narrow(1, 1, 53)?]))),
    row("transpose::more_rows_than_one_dispatch", &[BF16], Of(&[3, 70_000],
        || formula!(|_, x| [x[0].transpose(0, 1)?]))),
];

pub fn cases() -> Vec<Case> {
    let random = Some((|rng| Random(rng.u64(..))) as fn(&mut Rng) -> View);
    Table { name: "views", is_fusion: false, types: EVERY, rows: ROWS, random, pose }.cases()
}

fn pose(view: View, Types { main, .. }: Types) -> Problem {
    match view {
        Of(shape, formula) => Problem::new([with_fragile_bits(main, shape)], formula()),
        Random(seed) => {
            let mut rng = Rng::with_seed(seed);
            let shape: Vec<_> = (0..3).map(|_| 2 + length(&mut rng, 20)).collect();
            Problem::new([with_fragile_bits(main, &shape)], random_chain(rng.u64(..)))
        }
    }
}

/// Has subnormals and negative zeros, which a copy by way of arithmetic would change.
fn with_fragile_bits(dtype: DType, shape: &[usize]) -> Operand {
    if !dtype.is_float() {
        return Operand::random(dtype, shape);
    }
    Operand::reals(dtype, shape, |_, rng| {
        Operand::bell(rng) * pick(rng, &[1.0, 1.0, 1.0, 1e-5, 1e-39, 0.0])
    })
}

fn random_chain(seed: u64) -> Formula {
    formula!(|_, x| {
        let (mut view, mut rng) = (x[0].clone(), Rng::with_seed(seed));
        for _ in 0..6 {
            let mut shape = view.shape().to_vec();
            let axis = rng.usize(..shape.len());
            view = match rng.u8(..4) {
                0 => {
                    let start = rng.usize(..=shape[axis] / 4);
                    let kept = shape[axis] - start - rng.usize(..=shape[axis] / 4);
                    view.narrow(axis as isize, start, kept)?
                }
                1 => view.transpose(axis as isize, rng.usize(..shape.len()) as isize)?,
                2 if shape.len() < 5 => {
                    shape.insert(axis, 1);
                    let column = view.reshape(&shape)?;
                    shape[axis] = 3;
                    column.broadcast_to(&shape)?
                }
                _ => {
                    rng.shuffle(&mut shape);
                    view.reshape(&shape)?
                }
            };
        }
        [view]
    })
}
