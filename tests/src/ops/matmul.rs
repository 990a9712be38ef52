//! The matrix product.

use fastrand::Rng;

use super::{length, pick};
use crate::case::Case;
use crate::table::types::*;
use crate::table::{Operand, Problem, Row, SHARDED, Table, formula, heavy, large, only, row};

#[derive(Clone, Copy)]
struct Product {
    batches: [&'static [usize]; 2],
    m: usize,
    k: usize,
    n: usize,
    mean: f64,
    /// The sizes of the elements on each side.
    scales: [f64; 2],
    /// Whether each side is stored with its last two axes exchanged.
    transposed: [bool; 2],
}

const fn mkn(m: usize, k: usize, n: usize) -> Product {
    Product { batches: [&[], &[]], m, k, n, mean: 0.0, scales: [1.0; 2], transposed: [false; 2] }
}

#[rustfmt::skip]
const ROWS: &[Row<Product>] = &[
    row("ragged_last_tile",       FLOATS,  mkn(33, 17, 65)),
    row("whole_tiles_not_tf32",   FLOATS,  mkn(128, 128, 128)),
    row("one_past_a_tile",        &[F16],  mkn(129, 72, 136)),
    row("one_element",            &[BF16], mkn(1, 1, 1)),
    row("outer_product",          &[F16],  mkn(67, 1, 35)),
    row("one_column",             &[F32],  mkn(300, 130, 1)),
    row("one_column_for_a_batch", &[F16],  Product { batches: [&[3], &[3]], transposed: [true, false], ..mkn(137, 72, 1) }),
    row("long_sum_in_f32",        &[F16],  mkn(1, 8192, 64)).also(&SHARDED),
    row("long_sum_in_tiles",      &[F16],  mkn(32, 2048, 32)),
    row("sum_of_one_sign",        &[BF16], Product { mean: 2.5, ..mkn(3, 1024, 5) }),
    row("mixed_types",            &[F32_BF16, F16_BF16, BF16.with(F32)], mkn(24, 40, 56)),
    row("left_transposed",        &[F16],  Product { transposed: [true, false], ..mkn(48, 64, 40) }),
    row("right_transposed",       &[BF16], Product { transposed: [false, true], ..mkn(48, 64, 40) }),
    row("more_columns_than_a_stage", &[F32], mkn(19, 270, 103)),
    row("batched",                &[F16],  Product { batches: [&[3], &[3]], ..mkn(32, 48, 32) }),
    row("many_tiny_matrices",     &[F32, F16], Product { batches: [&[37], &[37]], ..mkn(3, 5, 4) }),
    row("several_small_matrices", &[F32],  Product { batches: [&[5], &[5]], ..mkn(19, 7, 32) }),
    row("batch_on_the_left_only", &[F32],  Product { batches: [&[2, 3], &[]], ..mkn(5, 19, 7) }),
    row("both_batches_broadcast", &[F32],  Product { batches: [&[2, 1], &[3]], ..mkn(4, 9, 6) }),
    row("empty_k_is_zeros",       &[F16],  mkn(4, 0, 5)),
    row("empty_result",           &[F32],  mkn(0, 3, 5)),
    only("bf16_not_through_f16",  &[BF16], Product { scales: [1e7, 1e-9], ..mkn(64, 64, 64) }),

    heavy("more_batches_than_one_dispatch", &[F32],      Product { batches: [&[70_000], &[70_000]], ..mkn(1, 2, 1) }),
    heavy("sum_past_a_driver_loop_limit",   &[F32],      mkn(2, 300_000, 2)),
    large("many_tiles",                     FLOATS,      mkn(515, 520, 528)),
    large("tiles_past_a_driver_loop_limit", &[F16, F32], mkn(33, 140_000, 3)),
    large("large_tiles",                    FLOATS,      mkn(515, 72, 4104)),
    large("odd_lines_on_the_left",          &[F16],      mkn(1030, 1027, 256)),
    large("odd_lines_on_the_right",         &[F16],      mkn(256, 1030, 1027)),
    large("half_a_million_rows",            &[F16],      mkn(530_000, 8, 9)),
];

pub fn cases() -> Vec<Case> {
    let types = &pairs(FLOATS, FLOATS);
    Table { name: "matmul", is_fusion: false, types, rows: ROWS, random: Some(random), pose }
        .cases()
}

fn random(rng: &mut Rng) -> Product {
    Product {
        batches: [pick(rng, &[&[][..], &[2], &[3, 1]]), pick(rng, &[&[][..], &[2], &[1, 1]])],
        transposed: [rng.bool(), rng.bool()],
        ..mkn(length(rng, 80), length(rng, 140), length(rng, 80))
    }
}

fn pose(product: Product, Types { main, other }: Types) -> Problem {
    let Product { batches, m, k, n, mean, scales, transposed } = product;
    let operand = |side: usize, dtype, rows, columns| {
        let matrix = if transposed[side] { [columns, rows] } else { [rows, columns] };
        Operand::spread(dtype, &[batches[side], &matrix].concat(), mean, scales[side])
    };
    Problem::new(
        [operand(0, main, m, k), operand(1, other, k, n)],
        formula!(|_, x| {
            let a = if transposed[0] { x[0].transpose(-1, -2)? } else { x[0].clone() };
            let b = if transposed[1] { x[1].transpose(-1, -2)? } else { x[1].clone() };
            [a.matmul(&b)?]
        }),
    )
}
