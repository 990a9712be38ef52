//! Writes to a cache.

use heapwise_core::DType;

use crate::case::Case;
use crate::table::types::*;
use crate::table::{Operand, Problem, Row, SHARDED, Slope, Table, formula, heavy, row};

/// The cache's `[batch, capacity, heads, width]`, the tokens written, and each row's past length.
#[derive(Clone, Copy)]
struct Write([usize; 4], usize, &'static [i64]);

const EXTREMES: &[i64] = &[i32::MAX as i64, i32::MIN as i64, 1 << 30];

#[rustfmt::skip]
const ROWS: &[Row<Write>] = &[
    row("one_token",                   FLOATS,       Write([1, 40, 2, 64], 1, &[17])).also(&SHARDED),
    row("rows_of_different_pasts",     &[F16],       Write([3, 24, 2, 16], 5, &[0, 19, 7])),
    row("odd_row_shares_a_word",       &[F16, BF16], Write([2, 31, 1, 7], 3, &[1, 4])),
    row("past_the_end_is_skipped",     &[BF16],      Write([3, 16, 2, 8], 4, &[14, 16, 99])),
    row("before_the_start_is_skipped", &[F32],       Write([2, 16, 2, 8], 4, &[-2, -9])),
    row("position_does_not_wrap",      &[F32],       Write([3, 16, 2, 8], 4, EXTREMES)),
    row("more_tokens_than_room",       &[I32],       Write([1, 20, 3, 5], 30, &[-4])),
    row("integers",                    &[I64, U32],  Write([2, 12, 2, 3], 2, &[3, 10])),
    row("no_tokens",                   &[F16],       Write([2, 8, 2, 4], 0, &[3])),

    heavy("more_tokens_than_one_dispatch", &[F16], Write([1, 70_010, 1, 2], 70_000, &[5])),
];

/// A paged cache's `[blocks, block_len, heads, width]`, and the `[batch, tokens]` written.
type Paged = ([usize; 4], [usize; 2]);

#[rustfmt::skip]
const PAGED: &[Row<Paged>] = &[
    row("scattered_slots",       &[F16, F32], ([9, 8, 2, 64], [3, 5])).also(&SHARDED),
    row("odd_row_shares_a_word", &[BF16],     ([5, 3, 1, 7], [6, 2])),
    row("single_elements",       &[I32],      ([3, 50, 1, 1], [7, 1])),
    row("no_tokens",             &[F16],      ([2, 8, 2, 4], [2, 0])),
];

pub fn cases() -> Vec<Case> {
    let (is_fusion, types) = (false, EVERY);
    let plain = Table { name: "write_cache", is_fusion, types, rows: ROWS, random: None, pose };
    let name = "write_paged_cache";
    let paged = Table { name, is_fusion, types, rows: PAGED, random: None, pose: page };
    plain.cases().into_iter().chain(paged.cases()).collect()
}

/// Distinct slots in no order, if 7 does not divide the capacity, and some that lie outside the cache.
pub fn slots(shape: [usize; 2], capacity: usize) -> Operand {
    Operand::integers(DType::I32, &shape, move |index, _| match index[0] * shape[1] + index[1] {
        2 => -1,
        4 => capacity as i64,
        at => ((7 * at + 3) % capacity) as i64,
    })
}

fn page((cache, written): Paged, Types { main, .. }: Types) -> Problem {
    let rows = Operand::random(main, &[written[0], written[1], cache[2], cache[3]]);
    let formula = formula!(|nn, x, state| {
        nn::write_paged_cache(&mut state[0], &x[0], &x[1])?;
        []
    });
    let inputs = [rows.with_slope(Slope::Kinked), slots(written, cache[0] * cache[1])];
    Problem::new(inputs, formula).with_state([Operand::random(main, &cache)], 1)
}

fn pose(Write(cache, tokens, past): Write, Types { main, .. }: Types) -> Problem {
    let [batch, _, heads, width] = cache;
    let inputs =
        [Operand::random(main, &[batch, tokens, heads, width]), Operand::per_row(batch, past)];
    let formula = formula!(|nn, x, state| {
        nn::write_cache(&mut state[0], &x[0], &x[1])?;
        []
    });
    Problem::new(inputs, formula).with_state([Operand::random(main, &cache)], 1)
}
