//! A Qwen3 layer in basic ops alone, over several steps of state.

use heapwise_core::DType;

use super::rope::frequencies;
use super::spellings::{Count, rms_norm, rope};
use crate::case::Case;
use crate::table::types::*;
use crate::table::{Operand, Problem, Row, Table, formula, row};

const HIDDEN: usize = 64;
const INTERMEDIATE: usize = 96;
const STEPS: usize = 3;

/// The heads of Q and of K, their width, and each row's position at the start.
type Layer = (usize, usize, usize, &'static [i64]);

#[rustfmt::skip]
const ROWS: &[Row<Layer>] = &[
    row("heads_of_128",       &[F16, BF16], (4, 2, 128, &[62])),
    row("rows_at_two_depths", &[F16],       (3, 1, 64,  &[0, 30])),
    row("nothing_aligned",    &[F32],       (2, 2, 10,  &[5, 0, 2])),
];

pub fn cases() -> Vec<Case> {
    let name = "plain_decoder";
    Table { name, is_fusion: true, types: FLOATS, rows: ROWS, random: None, pose }.cases()
}

fn pose((heads, kv_heads, width, start): Layer, Types { main, .. }: Types) -> Problem {
    let batch = start.len();
    let context = start.iter().fold(0, |most, &start| most.max(start as usize)) + STEPS + 5;
    let mut inputs = vec![Operand::random(main, &[batch, 1, HIDDEN]), frequencies(width)];
    inputs.extend([HIDDEN, width, width, HIDDEN].map(|n| Operand::gain(main, n)));
    inputs.extend([heads, kv_heads, kv_heads].map(|n| Operand::weight(main, n * width, HIDDEN)));
    inputs.extend([heads * width, INTERMEDIATE].map(|k| Operand::weight(main, HIDDEN, k)));
    inputs.extend([INTERMEDIATE; 2].map(|n| Operand::weight(main, n, HIDDEN)));

    let formula = formula!(|nn, x, state| {
        let [x, frequencies, first_gain, q_gain, k_gain, second_gain, rest @ ..] = x else {
            unreachable!()
        };
        let [wq, wk, wv, wo, down, gate, up] = rest else { unreachable!() };
        let [keys, values, past] = state else { unreachable!() };
        let linear = |x: &Values, weight: &Values| x.matmul(&weight.transpose(0, 1)?);

        let (position, slots) = (past.reshape(&[batch, 1, 1, 1])?, x.count(context)?);
        let angles = position.astype(DType::F32)?.multiply(frequencies)?;
        let angles = Values::concat(&[angles.clone(), angles], -1)?;
        let (cos, sin) = (angles.cos()?.astype(main)?, angles.sin()?.astype(main)?);

        let h = rms_norm!(x, *first_gain);
        let split = |weight, heads| linear(&h, weight)?.reshape(&[batch, 1, heads, width]);
        let q = rope!(rms_norm!(split(wq, heads)?, *q_gain).transpose(1, 2)?, cos, sin);
        let k = rope!(rms_norm!(split(wk, kv_heads)?, *k_gain).transpose(1, 2)?, cos, sin);
        let is_own = slots.expand_dims(1)?.equal(&position)?;
        *keys = is_own.r#where(&k, &*keys)?;
        *values = is_own.r#where(&split(wv, kv_heads)?.transpose(1, 2)?, &*values)?;

        let (k, v) = (keys.repeat(heads / kv_heads, 1)?, values.repeat(heads / kv_heads, 1)?);
        let scores = q.matmul(&k.transpose(2, 3)?)?.multiply((width as f64).powf(-0.5))?;
        let scores = slots.less_equal(&position)?.r#where(&scores, f64::NEG_INFINITY)?;
        let shares = nn::softmax(&scores.astype(DType::F32)?, -1)?.astype(main)?;
        let attended = shares.matmul(&v)?.transpose(1, 2)?.reshape(&[batch, 1, heads * width])?;
        let x = x.add(&linear(&attended, wo)?)?;

        let h = rms_norm!(x, *second_gain);
        let gate = linear(&h, gate)?;
        let inner = gate.multiply(&gate.sigmoid()?)?.multiply(&linear(&h, up)?)?;
        *past = past.add(1i64)?;
        [x.add(&linear(&inner, down)?)?]
    });
    let cache = || Operand::random(main, &[batch, kv_heads, context, width]);
    let state = [cache(), cache(), Operand::per_row(batch, start)];
    Problem::new(inputs, formula).with_state(state, STEPS)
}
