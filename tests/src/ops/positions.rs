//! Position ids that advance on the device.

use crate::case::Case;
use crate::table::types::*;
use crate::table::{Operand, Problem, Row, Table, formula, heavy, only, row};

/// The ids' `[batch, tokens]`, the number of new tokens, and the least id.
type Advance = ([usize; 2], usize, i64);

const BOTH: &[Types] = &[I32, I64];

#[rustfmt::skip]
const ROWS: &[Row<Advance>] = &[
    row("decode_step",              BOTH,   ([1, 1], 1, 0)),
    row("follows_the_last_id_only", BOTH,   ([5, 77], 1, 0)),
    row("several_new_tokens",       BOTH,   ([3, 2], 301, 0)),
    row("negative_ids_cross_zero",  &[I64], ([4, 3], 200, -150)),
    row("no_new_tokens",            &[I64], ([2, 3], 0, 0)),
    only("carry_between_words",     &[I64], ([4, 3], 200, (1 << 32) - 150)),
    only("past_f64_digits",         &[I64], ([4, 3], 3, 1 << 60)),

    heavy("more_rows_than_one_dispatch", &[I32], ([70_000, 1], 2, 0)),
];

pub fn cases() -> Vec<Case> {
    Table { name: "next_positions", is_fusion: false, types: BOTH, rows: ROWS, random: None, pose }
        .cases()
}

/// The ids are state, which the result replaces if it has their shape.
fn pose((shape, new_tokens, least): Advance, Types { main, .. }: Types) -> Problem {
    let ids = Operand::integers(main, &shape, move |_, rng| least + rng.i64(0..100));
    let formula = formula!(|nn, _inputs, state| {
        let next = nn::next_positions(&state[0], new_tokens)?;
        if new_tokens == shape[1] {
            state[0] = next.clone();
        }
        [next]
    });
    Problem::new([], formula).with_state([ids], 3)
}
