//! A whole decoder layer between its embedding and its logits, over several steps of state.

use heapwise_core::DType;
use heapwise_core::nn::{Activation, RopeLayout};

use super::rope::frequencies;
use crate::case::Case;
use crate::table::types::*;
use crate::table::{Operand, Problem, Row, Table, formula, heavy, large, row};

#[derive(Clone, Copy)]
struct Model {
    hidden: usize,
    heads: usize,
    kv_heads: usize,
    width: usize,
    intermediate: usize,
    head_norms: bool,
}

const QWEN: Model =
    Model { hidden: 128, heads: 2, kv_heads: 1, width: 128, intermediate: 192, head_norms: true };
const LLAMA: Model =
    Model { hidden: 192, heads: 3, kv_heads: 1, width: 64, intermediate: 128, head_norms: false };
const RAGGED: Model =
    Model { hidden: 35, heads: 4, kv_heads: 2, width: 10, intermediate: 51, head_norms: true };
const WIDE: Model = Model { hidden: 1024, heads: 8, kv_heads: 4, intermediate: 1536, ..QWEN };

const VOCABULARY: usize = 99;
const STEPS: usize = 3;

/// The model, the tokens of each step, each row's past length at the start, and a limit on buffers.
type Run = (Model, usize, &'static [i64], Option<u64>);

const USUAL: &[Types] = &[F16_BF16, F32_BF16, BF16];

#[rustfmt::skip]
const ROWS: &[Row<Run>] = &[
    row("decode_with_head_norms",    USUAL,       (QWEN,   1,  &[62],      None)),
    row("decode_rows_at_two_depths", &[F16_BF16], (LLAMA,  1,  &[0, 30],   None)),
    row("prefill_in_chunks",         &[F16_BF16], (QWEN,   20, &[0],       None)),
    row("nothing_aligned",           &[F16],      (RAGGED, 3,  &[5, 0, 2], None)),

    heavy("every_tensor_in_shards",  &[F16],      (RAGGED, 3,  &[5, 0],    Some(256))),
    large("decode_at_model_width",   USUAL,       (WIDE,   1,  &[1000],    None)),
];

pub fn cases() -> Vec<Case> {
    let types = &pairs(FLOATS, FLOATS);
    Table { name: "decoder", is_fusion: true, types, rows: ROWS, random: None, pose }.cases()
}

fn pose((model, tokens, past, max_buffer): Run, Types { main, other }: Types) -> Problem {
    let Model { hidden, heads, kv_heads, width, intermediate, head_norms } = model;
    let batch = past.len();
    let ids =
        Operand::integers(DType::I32, &[batch, tokens], |_, rng| rng.i64(0..VOCABULARY as i64));
    let table = Operand::random(other, &[VOCABULARY, hidden]).constant();
    let mut inputs = vec![ids, table, frequencies(width)];
    inputs.extend([hidden, width, width, hidden, hidden].map(|n| Operand::gain(other, n)));
    inputs.extend([heads, kv_heads, kv_heads].map(|n| Operand::weight(other, n * width, hidden)));
    inputs.extend([heads * width, intermediate].map(|k| Operand::weight(other, hidden, k)));
    inputs.extend([intermediate; 2].map(|n| Operand::weight(other, n, hidden)));

    let capacity = past.iter().fold(0, |most, &past| most.max(past as usize)) + STEPS * tokens + 5;
    let cache = || {
        Operand::reals(main, &[batch, capacity, kv_heads, width], |index, rng| {
            if (index[1] as i64) < past[index[0]] { Operand::bell(rng) } else { f64::NAN }
        })
    };
    let formula = formula!(|nn, x, state| {
        let [ids, table, frequencies, rest @ ..] = x else { unreachable!() };
        let [first_gain, q_gain, k_gain, second_gain, last_gain, rest @ ..] = rest else {
            unreachable!()
        };
        let [wq, wk, wv, wo, down, gate, up] = rest else { unreachable!() };
        let [keys, values, past] = state else { unreachable!() };

        let x = nn::embedding(table, ids)?.astype(main)?;
        let h = nn::rms_norm(&x, first_gain, 1e-6)?;
        let mut q = nn::linear(&h, wq)?.reshape(&[batch, tokens, heads, width])?;
        let mut k = nn::linear(&h, wk)?.reshape(&[batch, tokens, kv_heads, width])?;
        let v = nn::linear(&h, wv)?.reshape(&[batch, tokens, kv_heads, width])?;
        if head_norms {
            (q, k) = (nn::rms_norm(&q, q_gain, 1e-6)?, nn::rms_norm(&k, k_gain, 1e-6)?);
        }
        let (q, k) =
            nn::rope(&q, &k, frequencies, nn::Positions::After(past), RopeLayout::HalfSplit)?;
        nn::write_cache(keys, &k, past)?;
        nn::write_cache(values, &v, past)?;
        let scale = (width as f32).powf(-0.5);
        let mixed = nn::attention(&q, keys, values, nn::Mask::CausalAfter(past), scale)?;
        let x = nn::linear(&mixed.reshape(&[batch, tokens, heads * width])?, wo)?.add(&x)?;

        let h = nn::rms_norm(&x, second_gain, 1e-6)?;
        let h = nn::gated(&nn::linear(&h, gate)?, &nn::linear(&h, up)?, Activation::Silu)?;
        let x = nn::linear(&h, down)?.add(&x)?;

        *past = past.add(tokens as i64)?;
        let last = nn::rms_norm(&x.narrow(1, tokens - 1, 1)?, last_gain, 1e-6)?;
        [nn::linear(&last, table)?, x]
    });
    let state = [cache(), cache(), Operand::per_row(batch, past)];
    Problem { max_buffer, ..Problem::new(inputs, formula).with_state(state, STEPS) }
}
