//! Gates and epilogues of any expression, and maps that have several readers or several outputs.

use heapwise_core::DType;
use heapwise_core::nn::Window;

use super::inputs::Input::{Any, Around, Weight};
use super::inputs::{self, On, on};
use crate::case::Case;
use crate::table::types::*;
use crate::table::{Operand, Problem, Row, Table, formula, row};

/// A function of two matmuls of `[rows, 64]`.
macro_rules! gate {
    ($rows:expr, |$gate:ident, $up:ident| $body:expr) => {
        on!(Any(&[$rows, 64]), Weight(&[96, 64], 0.0, 0.2), Weight(&[96, 64], 0.0, 0.125) => |nn, x| {
            let ($gate, $up) = (nn::linear(&x[0], &x[1])?, nn::linear(&x[0], &x[2])?);
            [$body]
        })
    };
}

/// One row reaches the matvec kernels, and many the tiled ones.
#[rustfmt::skip]
const GATES: &[Row<On>] = &[
    row("silu_spelled_out",    &[F16],      gate!(1,  |gate, up| gate.multiply(&gate.sigmoid()?)?.multiply(&up)?)),
    row("exact_gelu",          &[F16, F32], gate!(70, |gate, up| up.multiply(&gate.gelu()?)?)),
    row("squared_relu",        &[BF16],     gate!(3,  |gate, up| gate.relu()?.square()?.multiply(&up)?)),
    row("a_function_of_each",  &[F32],      gate!(1,  |gate, up| gate.tanh()?.multiply(&up.sigmoid()?)?)),
    row("the_order_matters",   &[F16],      gate!(33, |gate, up| up.subtract(&gate.abs()?)?)),
    row("clipped_by_numbers",  &[F16],      gate!(1,  |gate, up| {
        let gate = gate.minimum(1.5)?;
        gate.multiply(&gate.multiply(1.702)?.sigmoid()?)?.multiply(&up.clip(-1.0, 1.0)?.add(1.0)?)?
    })),
    row("in_f32_between_casts", &[BF16],    gate!(20, |gate, up|
        gate.astype(DType::F32)?.silu()?.astype(up.dtype())?.multiply(&up)?)),
    row("one_side_transposed", &[F32],      gate!(96, |gate, up| gate.silu()?.multiply(&up.transpose(0, 1)?)?)),
];

#[rustfmt::skip]
const CONVOLUTIONS: &[Row<On>] = &[
    row("norm_residual_and_relu", &[F32, F16], on!(Any(&[2, 13, 8, 8]), Weight(&[13, 13, 3, 3], 0.0, 0.1), Around(&[13], 0.0, 1.0), Around(&[13], 2.0, 0.1) => |nn, x| {
        let sums = nn::conv2d(&x[0], &x[1], None, Window::new(1, 1), 1)?;
        [nn::batch_norm(&sums, &x[2], &x[3], None, None, 1e-5)?.add(&x[0])?.relu()?]
    })),
    row("two_norms_and_relu", &[F32], on!(Any(&[2, 5, 7, 5]), Weight(&[5, 5, 1, 1], 0.0, 0.4), Around(&[5], 0.0, 1.0), Around(&[5], 2.0, 0.1) => |nn, x| {
        let sums = nn::conv2d(&x[0], &x[1], None, Window::default(), 1)?;
        let skipped = nn::batch_norm(&x[0], &x[3], &x[3], Some(&x[2]), None, 1e-5)?;
        [skipped.add(&nn::batch_norm(&sums, &x[2], &x[3], Some(&x[3]), Some(&x[2]), 0.5)?)?.relu()?]
    })),
    // On a GPU, the last map of a program is the one that puts the channels first again.
    row("inside_a_model", &[F16], on!(Any(&[2, 16, 6, 7]), Weight(&[16, 16, 3, 3], 0.0, 0.1), Around(&[16], 0.0, 1.0), Around(&[16], 2.0, 0.1) => |nn, x| {
        let sums = nn::conv2d(&x[0], &x[1], None, Window::new(1, 1), 1)?;
        let block = nn::batch_norm(&sums, &x[2], &x[3], None, None, 1e-5)?.add(&x[0])?.tanh()?;
        [nn::avg_pool2d(&block, [2, 2], Window::new(2, 0))?]
    })),
    row("depthwise_with_a_gate", &[BF16], on!(Any(&[2, 3, 9, 7]), Weight(&[3, 1, 3, 3], 0.0, 0.3), Weight(&[3], 0.0, 1.0), Any(&[2, 3, 1, 1]) => |nn, x| {
        [x[3].subtract(&nn::conv2d(&x[0], &x[1], Some(&x[2]), Window::new(1, 1), 3)?.silu()?)?]
    })),
    row("a_term_for_each_column", &[F32], on!(Any(&[1, 4, 6, 6]), Weight(&[5, 4, 1, 1], 0.0, 0.5), Any(&[6]) => |nn, x| {
        [nn::conv2d(&x[0], &x[1], None, Window::default(), 1)?.multiply(&x[2])?]
    })),
];

#[rustfmt::skip]
const OUTPUTS: &[Row<On>] = &[
    row("a_function_of_each_long_row", &[F32, BF16], on!(Any(&[3, 2, 320]), Around(&[3, 1, 1], 9.0, 1.0) => |x| {
        let scaled = x[0].subtract(&x[1].rsqrt()?)?.leaky_relu(0.25)?;
        [scaled.max(2, false)?, x[1].add(&x[0])?.max(1, false)?, scaled]
    })),
    row("numbers_for_each_row", &[F32], on!(Any(&[5, 9, 37]), Around(&[9], 2.0, 0.1), Any(&[37]) => |nn, x| {
        let normed = nn::batch_norm(&x[0], &x[1], &x[1], Some(&x[1]), None, 1e-5)?;
        [normed.add(&x[2])?.relu()?]
    })),
    row("sine_and_cosine", &[F32, F16], on!(Any(&[9, 131]) => |x| [x[0].sin()?, x[0].cos()?])),
    row("each_feeds_the_next", &[BF16], on!(Any(&[1027]), Any(&[1027]) => |x| {
        let sum = x[0].add(&x[1])?;
        let squashed = sum.tanh()?;
        [squashed.multiply(&x[1])?, sum, squashed]
    })),
    row("of_four_widths", &[F32, F16], on!(Any(&[7, 33]) => |x| {
        let is_positive = x[0].greater(0.0)?;
        [x[0].astype(DType::BF16)?, x[0].astype(DType::I64)?, x[0].exp()?, is_positive]
    })),
    row("one_reads_the_other_transposed", &[F32], on!(Any(&[33, 33]) => |x| {
        let first = x[0].gelu()?;
        [first.transpose(0, 1)?.subtract(&x[0])?, first]
    })),
    row("recomputed_for_two_reductions", &[F16], on!(Any(&[9, 131]) => |x| {
        let shifted = x[0].astype(DType::F32)?.add(1.0)?;
        [shifted.max(0, false)?, shifted.sum(1, false)?]
    })),
];

/// The shape of a weight. Its moments have the row's other dtype.
#[rustfmt::skip]
const ADAM: &[Row<&[usize]>] = &[
    row("whole_words",  &[F32, F16],             &[16, 64]),
    row("a_ragged_end", &[BF16.with(F32), BF16], &[3, 343]),
];

pub fn cases() -> Vec<Case> {
    let table = |name, rows| {
        Table { name, is_fusion: true, types: FLOATS, rows, random: None, pose: inputs::pose }
            .cases()
    };
    let types = &[F32, F16, BF16, BF16.with(F32)];
    let adam = Table { name: "adam", is_fusion: true, types, rows: ADAM, random: None, pose: adam };
    let tables =
        [table("gate", GATES), table("convolution_fused", CONVOLUTIONS), table("outputs", OUTPUTS)];
    tables.into_iter().flatten().chain(adam.cases()).collect()
}

fn adam(shape: &[usize], Types { main, other }: Types) -> Problem {
    let formula = formula!(|_, x, state| {
        let (gradient, [weight, mean, square]) = (x[0].astype(other)?, state) else {
            unreachable!()
        };
        *mean = mean.multiply(0.875)?.add(&gradient.multiply(0.125)?)?;
        *square = square.multiply(0.75)?.add(&gradient.square()?.multiply(0.25)?)?;
        let change = mean.divide(&square.sqrt()?.add(1e-3)?)?.multiply(0.25)?;
        *weight = weight.subtract(&change.astype(main)?)?;
        Vec::<Values>::new()
    });
    let squares = Operand::spread(other, shape, 1.0, 0.25);
    let state = [Operand::random(main, shape), Operand::random(other, shape), squares];
    Problem::new([Operand::random(main, shape)], formula).with_state(state, 3)
}
