//! Lookups in a table. The other dtype is that of the ids.

use crate::case::Case;
use crate::table::types::*;
use crate::table::{Operand, Problem, Row, SHARDED, Table, formula, heavy, large, row};

#[derive(Clone, Copy)]
struct Lookup {
    table: [usize; 2],
    ids: Ids,
}

#[derive(Clone, Copy)]
enum Ids {
    /// Ids inside the table, in this shape.
    Random(&'static [usize]),
    /// Each row once, from the last to the first.
    Every,
    Listed(&'static [i64]),
}
use Ids::*;

const fn lookup(rows: usize, width: usize, ids: Ids) -> Lookup {
    Lookup { table: [rows, width], ids }
}

const OUTSIDE: &[i64] = &[0, -1, 49, 50, i32::MAX as i64, i32::MIN as i64, 1 << 30, 7];
const HIGH_WORDS: &[i64] = &[3, (1 << 32) + 3, (-1 << 32) + 3, i64::MIN, i64::MAX];

#[rustfmt::skip]
const ROWS: &[Row<Lookup>] = &[
    row("batch_of_tokens",     &[BF16.with(I32), F32.with(U32), F16.with(I64)], lookup(100, 576, Random(&[2, 7]))),
    row("one_token",           &[BF16.with(I32)], lookup(64, 1024, Random(&[1, 1]))),
    row("every_row",           &[BF16.with(U32)], lookup(257, 24, Every)).also(&SHARDED),
    row("odd_width",           &[F16.with(I32)],  lookup(61, 33, Every)),
    row("id_with_no_axes",     &[F32.with(I32)],  lookup(30, 17, Random(&[]))),
    row("integer_table",       &[I64.with(I32), U32.with(I64)], lookup(40, 9, Random(&[31]))),
    row("outside_gives_zeros", &[F16.with(I32), F32.with(U32)], lookup(50, 21, Listed(OUTSIDE))),
    row("high_word_counts",    &[BF16.with(I64)], lookup(50, 16, Listed(HIGH_WORDS))),
    row("no_ids",              &[F32.with(I32)],  lookup(5, 8, Random(&[2, 0]))),
    row("empty_table",         &[F32.with(I32)],  lookup(0, 8, Listed(&[0, 1]))),

    heavy("more_ids_than_one_dispatch", &[F16.with(I32)],  lookup(70_000, 3, Every)),
    large("vocabulary",                 &[BF16.with(I32)], lookup(151_936, 32, Random(&[512]))),
];

#[rustfmt::skip]
const QUANTIZED_ROWS: &[Row<Lookup>] = &[
    row("every_row",           &[Q6_K.with(U32), Q5_0.with(I32)], lookup(13, 768, Every)).also(&SHARDED),
    row("outside_gives_zeros", &[Q8_0.with(I32)], lookup(50, 256, Listed(OUTSIDE))),
    row("one_long_row",        &[Q4_K.with(I64)], lookup(1, 4096, Random(&[2, 1]))),
];

pub fn cases() -> Vec<Case> {
    let types = &pairs(EVERY, WIDE_INTEGERS);
    let plain =
        Table { name: "embedding", is_fusion: false, types, rows: ROWS, random: None, pose };
    let types = &pairs(QUANTIZED, WIDE_INTEGERS);
    let packed = Table { name: "embedding_quantized", types, rows: QUANTIZED_ROWS, ..plain };
    [plain, packed].iter().flat_map(Table::cases).collect()
}

fn pose(Lookup { table, ids }: Lookup, Types { main, other }: Types) -> Problem {
    let rows = table[0];
    let ids = match ids {
        Random(shape) => Operand::integers(other, shape, move |_, rng| rng.i64(0..rows as i64)),
        Every => Operand::integers(other, &[rows], move |index, _| (rows - 1 - index[0]) as i64),
        Listed(ids) => Operand::integers(other, &[ids.len()], |index, _| ids[index[0]]),
    };
    let table = Operand::random(main, &table).constant();
    Problem::new([table, ids], formula!(|nn, x| [nn::embedding(&x[0], &x[1])?]))
}
