//! What models other than decoders spend their time in.

use heapwise::nn::{AttentionOptions, GridSampling, Interpolation, Mask, Window};
use heapwise::prelude::*;

use super::chain::Step;
use super::data::Operand;
use crate::Settings;

type Apply = fn(&Tensor, &[Tensor]) -> heapwise::Result<Tensor>;

/// The width of an encoder, and that of one of its heads.
const WIDTH: usize = 768;
const HEAD: usize = 64;

pub fn steps(settings: &Settings, dtype: DType) -> Vec<Step> {
    let (side, rows) = (settings.sizes.side, settings.sizes.rows / 4);
    let batch = side.div_ceil(128);
    [encoder(dtype, batch), images(dtype, batch), lines(dtype, [rows, side])]
        .into_iter()
        .flatten()
        .collect()
}

fn step(name: &str, flops: usize, x: Operand, others: Vec<Operand>, apply: Apply) -> Step {
    let name = format!("{name} {x}");
    Step::new(name, flops, (vec![x], others), move |x, others| Ok(vec![apply(&x[0], others)?]))
}

fn encoder(dtype: DType, batch: usize) -> Vec<Step> {
    let (tokens, random) = (128, |shape: &[usize]| Operand::random(dtype, shape, 0.0, 1.0));
    let heads = || random(&[batch, tokens, WIDTH / HEAD, HEAD]);
    let long = || random(&[1, batch * tokens, WIDTH / HEAD, HEAD]);
    let lengths = Vec::from_iter((0..batch as i32).map(|row| 64 + 37 * row % 64));
    let up = vec![Operand::weight(dtype, 4 * WIDTH, WIDTH), random(&[4 * WIDTH])];
    vec![
        step(
            "linear, bias and gelu",
            8 * batch * tokens * WIDTH * WIDTH,
            random(&[batch * tokens, WIDTH]),
            up,
            |x, w| nn::linear_with_bias(x, &w[0], &w[1])?.gelu(),
        ),
        step(
            "padded attention",
            0,
            heads(),
            vec![heads(), heads(), Operand::vector(&lengths)],
            |q, kv| {
                let places = Tensor::arange(q.device(), DType::I32, 0, q.shape()[1] as i64, 1)?;
                let seen = places.less(&kv[2].reshape(&[q.shape()[0], 1, 1, 1])?)?;
                nn::attention(q, &kv[0], &kv[1], Mask::Tensor(&seen), 0.125)
            },
        ),
        step("sliding, capped attention", 0, long(), vec![long(), long()], |q, kv| {
            let mut options = AttentionOptions::new(0.125);
            (options.causal, options.window, options.soft_cap) = (true, Some(128), Some(50.0));
            nn::attention_with(q, &kv[0], &kv[1], options)
        }),
        step(
            "small matmuls",
            256 * batch * HEAD.pow(3),
            random(&[128 * batch, HEAD, HEAD]),
            vec![Operand::random(dtype, &[128 * batch, HEAD, HEAD], 0.0, 0.125)],
            |x, y| x.matmul(&y[0]),
        ),
    ]
}

fn images(dtype: DType, batch: usize) -> Vec<Step> {
    const CHANNELS: usize = 64;
    const SIDE: usize = 56;
    let image = || Operand::random(dtype, &[batch, CHANNELS, SIDE, SIDE], 0.0, 1.0);
    let filters = |inputs: usize, size: usize| {
        let deviation = ((inputs * size * size) as f32).sqrt().recip();
        Operand::random(dtype, &[CHANNELS, inputs, size, size], 0.0, deviation)
    };
    let flops = |terms: usize| 2 * batch * CHANNELS * SIDE * SIDE * terms;
    let variance = Operand::random(dtype, &[CHANNELS], 1.0, 0.1);
    let grid = Operand::random(dtype, &[batch, SIDE, SIDE, 2], 0.0, 0.5);
    vec![
        step(
            "conv 3x3, norm and relu",
            flops(9 * CHANNELS),
            image(),
            vec![filters(CHANNELS, 3), variance],
            |x, w| {
                let sums = nn::conv2d(x, &w[0], None, Window::new(1, 1), 1)?;
                nn::batch_norm(&sums, &w[1], &w[1], None, None, 1e-5)?.relu()
            },
        ),
        step("conv 1x1", flops(CHANNELS), image(), vec![filters(CHANNELS, 1)], |x, w| {
            nn::conv2d(x, &w[0], None, Window::default(), 1)
        }),
        step("depthwise conv 7x7", flops(49), image(), vec![filters(1, 7)], |x, w| {
            nn::conv2d(x, &w[0], None, Window::new(1, 3), CHANNELS)
        }),
        step(
            "transposed conv 4x4",
            flops(16 * CHANNELS),
            image(),
            vec![filters(CHANNELS, 4)],
            |x, w| nn::conv_transpose2d(x, &w[0], None, Window::new(2, 1), [0, 0], 1),
        ),
        step("max pool", 0, image(), vec![], |x, _| nn::max_pool2d(x, [3, 3], Window::new(2, 1))),
        step("group norm", 0, image(), vec![], |x, _| nn::group_norm(x, 32, None, None, 1e-5)),
        step("bilinear doubling", 0, image(), vec![], |x, _| {
            nn::resize(x, [2 * SIDE; 2], Interpolation::Bilinear)
        }),
        step("grid_sample", 0, image(), vec![grid], |x, grid| {
            nn::grid_sample(x, &grid[0], GridSampling::default())
        }),
    ]
}

/// Each repeat has data of its own, since a result would be too easy an input: sorted, or infinite.
fn lines(dtype: DType, shape: [usize; 2]) -> Vec<Step> {
    let ids = Vec::from_iter((0..shape[0]).map(|row| (row * row % shape[0]) as i32));
    let ops: [(&str, Apply); 9] = [
        ("gelu", |x, _| x.gelu()),
        ("transposed add", |x, _| {
            x.add(&x.reshape(&[x.shape()[1], x.shape()[0]])?.transpose(0, 1)?)
        }),
        ("softmax of columns", |x, _| nn::softmax(x, 0)),
        ("argmax", |x, _| x.argmax(1, false)),
        ("cumulative sum", |x, _| x.cumulative_sum(1)),
        ("sort of rows", |x, _| x.sort(1, false)),
        ("top 50", |x, _| Ok(x.top_k(50, 1)?.0)),
        ("gather rows", |x, ids| x.take(&ids[0], 0)),
        ("index add", |x, ids| x.index_add(&ids[0], x, 0)),
    ];
    Vec::from_iter(ops.map(|(name, apply)| {
        let (unused, x) =
            (Operand::random(dtype, &[1], 0.0, 1.0), Operand::random(dtype, &shape, 0.0, 1.0));
        let name = format!("{name} {x}");
        Step::new(name, 0, (vec![unused], vec![x, Operand::vector(&ids)]), move |_, own| {
            Ok(vec![apply(&own[0], &own[1..])?])
        })
    }))
}
