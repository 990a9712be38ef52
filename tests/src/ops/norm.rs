//! RMS norm.

use crate::case::Case;
use crate::table::types::*;
use crate::table::{Operand, Problem, Row, Table, formula, heavy, large, only, row};

#[derive(Clone, Copy)]
struct Norm {
    shape: &'static [usize],
    /// The size of the elements.
    scale: f64,
    eps: f32,
}

const fn of(shape: &'static [usize]) -> Norm {
    Norm { shape, scale: 1.0, eps: 1e-5 }
}

#[rustfmt::skip]
const ROWS: &[Row<Norm>] = &[
    row("model_width",            &[F16_BF16, F32_BF16, BF16, F32], of(&[2, 3, 1024])),
    row("head_width",             &[F16_BF16],            of(&[1, 9, 5, 128])),
    row("odd_width",              &[F16, BF16.with(F32)], of(&[7, 333])),
    row("one_column",             &[BF16],                of(&[5, 1])),
    row("wider_than_a_workgroup", &[F32.with(F16)],       of(&[2, 20_001])),
    row("no_leading_axis",        &[F32],                 of(&[576])),
    row("no_rows",                &[F32],                 of(&[0, 16])),
    row("squares_past_f16",       &[F16],                 Norm { scale: 1e4, ..of(&[1, 4096]) }),
    row("eps_inside_the_root",    &[F32],                 Norm { scale: 0.1, eps: 0.02, ..of(&[4, 64]) }),
    row("zeros_stay_zeros",       &[F16],                 Norm { scale: 0.0, ..of(&[2, 64]) }),
    only("bf16_not_through_f16",  &[BF16],                Norm { scale: 1e12, ..of(&[3, 256]) }),

    heavy("more_rows_than_one_dispatch",  &[F16_BF16],      of(&[70_000, 4])),
    heavy("row_past_a_driver_loop_limit", &[F16],           of(&[1, 300_001])),
    large("prefill",                      &[F16_BF16, F32], of(&[512, 4096])),
];

pub fn cases() -> Vec<Case> {
    let types = &pairs(FLOATS, FLOATS);
    Table { name: "rms_norm", is_fusion: false, types, rows: ROWS, random: None, pose }.cases()
}

fn pose(Norm { shape, scale, eps }: Norm, Types { main, other }: Types) -> Problem {
    // A mean away from zero tells this norm from one that centres its input.
    let input = Operand::spread(main, shape, 0.5 * scale, scale);
    let gain = Operand::gain(other, shape[shape.len() - 1]);
    Problem::new([input, gain], formula!(|nn, x| [nn::rms_norm(&x[0], &x[1], eps)?]))
}
