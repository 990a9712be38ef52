//! Ops at sizes that no cache holds, which the peers' scripts share.

use heapwise::nn::Mask;
use heapwise::prelude::*;

use super::chain::Step;
use super::data::Operand;
use crate::Settings;

type Rowwise = fn(&Tensor, &[Tensor]) -> heapwise::Result<Tensor>;

pub fn steps(settings: &Settings, dtype: DType) -> Vec<Step> {
    let (side, rows) = (settings.sizes.side, settings.sizes.rows);
    let config = settings.model.1.config();
    let mut steps = vec![product("matmul", [side; 3], dtype, dtype)];
    if dtype != DType::F32 {
        steps.push(product("matmul", [side; 3], DType::F32, DType::F32));
    }
    let shape = [1, config.vocab_size, config.hidden_size];
    for &weights in [DType::F32, DType::F16, DType::BF16].iter().chain(DType::QUANTIZED) {
        if config.hidden_size.is_multiple_of(weights.block_len()) {
            steps.push(product("matvec", shape, dtype, weights));
        }
    }
    steps.push(attention(dtype, [side / 128, side, 128]));

    let whole = || Operand::random(dtype, &[rows, side], 0.0, 1.0);
    let vector = || Operand::random(dtype, &[side], 1.0, 0.2);
    let rowwise: [(&str, Vec<Operand>, Rowwise); 8] = [
        ("softmax", vec![], |x, _| nn::softmax(x, -1)),
        ("rms_norm", vec![vector()], |x, w| nn::rms_norm(x, &w[0], 1e-6)),
        ("layer_norm", vec![vector(), vector()], |x, w| {
            nn::layer_norm(x, Some(&w[0]), Some(&w[1]), 1e-5)
        }),
        ("sum of rows", vec![], |x, _| x.sum(1, false)),
        ("sum of columns", vec![], |x, _| x.sum(0, false)),
        ("max of all", vec![], |x, _| x.max([0, 1], false)),
        ("add", vec![whole()], |x, y| x.add(&y[0])),
        ("silu", vec![], |x, _| x.silu()),
    ];
    steps.extend(rowwise.map(|(name, others, op)| {
        let name = format!("{name} {rows}x{side} {dtype}");
        Step::new(name, 0, (vec![whole()], others), move |x, others| Ok(vec![op(&x[0], others)?]))
    }));
    steps
}

fn product(name: &str, [m, n, k]: [usize; 3], dtype: DType, weights: DType) -> Step {
    let shape = if m == 1 { format!("{n}x{k}") } else { format!("{m}x{n}x{k}") };
    let x = Operand::random(dtype, &[m, k], 0.0, 1.0);
    let operands = (vec![x], vec![Operand::weight(weights, n, k)]);
    Step::new(format!("{name} {shape} {weights}"), 2 * m * n * k, operands, |x, weight| {
        Ok(vec![nn::linear(&x[0], &weight[0])?])
    })
}

fn attention(dtype: DType, [heads, tokens, width]: [usize; 3]) -> Step {
    let operand = || Operand::random(dtype, &[1, tokens, heads, width], 0.0, 1.0);
    let name = format!("causal attention {heads}x{tokens}x{width} {dtype}");
    let operands = (vec![operand()], vec![operand(), operand()]);
    Step::new(name, 2 * heads * tokens * tokens * width, operands, move |q, kv| {
        let scale = (width as f32).sqrt().recip();
        Ok(vec![nn::attention(&q[0], &kv[0], &kv[1], Mask::Causal, scale)?])
    })
}
