//! Gated activations.

use heapwise_core::nn::Activation::{self, GeluTanh, Silu};

use crate::case::Case;
use crate::table::types::*;
use crate::table::{Operand, Problem, Row, Table, formula, row};

/// The activation, the shape, and the size of the gate's elements.
type Gate = (Activation, &'static [usize], f64);

#[rustfmt::skip]
const ROWS: &[Row<Gate>] = &[
    row("silu",                  FLOATS, (Silu, &[3, 1536], 3.0)),
    row("gelu_in_its_tanh_form", FLOATS, (GeluTanh, &[5, 307], 2.0)),
    row("silu_far_from_zero",    &[F32], (Silu, &[501], 200.0)),
    row("gelu_far_from_zero",    &[F16], (GeluTanh, &[501], 200.0)),
    row("empty",                 &[F32], (Silu, &[0, 8], 1.0)),
];

pub fn cases() -> Vec<Case> {
    Table { name: "gated", is_fusion: false, types: FLOATS, rows: ROWS, random: None, pose }.cases()
}

fn pose((activation, shape, scale): Gate, Types { main, .. }: Types) -> Problem {
    let inputs = [Operand::spread(main, shape, 0.0, scale), Operand::random(main, shape)];
    Problem::new(inputs, formula!(|nn, x| [nn::gated(&x[0], &x[1], activation)?]))
}
