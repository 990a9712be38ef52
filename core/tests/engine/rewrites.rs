//! Which steps plain code becomes. The conformance suite has a row for each spelling.
//!
//! The rewrites cannot read a stored mask from a backend with no values. So masks here have a
//! symbolic length, which keeps the ops that make them in the graph.

use heapwise_backend::{Angles, Step};
use heapwise_core::{
    DType, Device, Dynamic, Length, Program, Result, Tensor, Tracer, compile, compile_dynamic, nn,
};

use crate::dry::Dry;

const CONTEXT: usize = 40;

fn zeros(device: &Device, shape: &[usize]) -> Tensor {
    Tensor::zeros(device, DType::F16, shape).unwrap()
}

fn steps(program: &Program) -> String {
    Vec::from_iter(program.kernels()).join(" ")
}

fn steps_of(inputs: &[Tensor], function: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>) -> String {
    steps(&compile(inputs, &[], |inputs, _| function(inputs)).unwrap())
}

fn rms_norm(x: &Tensor) -> Result<Tensor> {
    let wide = x.astype(DType::F32)?;
    let normed = wide.multiply(&wide.pow(2)?.mean(-1, true)?.add(1e-6)?.rsqrt()?)?;
    zeros(x.device(), &x.shape()[x.shape().len() - 1..]).multiply(&normed.astype(x.dtype())?)
}

fn linear(x: &Tensor, outputs: usize) -> Result<Tensor> {
    let weight = zeros(x.device(), &[outputs, x.shape()[x.shape().len() - 1]]);
    x.matmul(&weight.transpose(0, 1)?)
}

fn rope(x: &Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
    let turned = Tensor::concat(&[x.narrow(3, 8, 8)?.negative()?, x.narrow(3, 0, 8)?], 3)?;
    x.multiply(cos)?.add(&turned.multiply(sin)?)
}

/// One token through a Qwen3 layer of width 64, with 4 heads and 2 key heads of width 16.
fn layer(
    x: &Tensor,
    [position, slots, cos, sin]: [&Tensor; 4],
    cache: &mut [Tensor],
) -> Result<Tensor> {
    let (batch, normed) = (x.shape()[0], rms_norm(x)?);
    let heads = |count: usize| linear(&normed, count * 16)?.reshape(&[batch, 1, count, 16]);
    let q = rope(&rms_norm(&heads(4)?)?.transpose(1, 2)?, cos, sin)?;
    let k = rope(&rms_norm(&heads(2)?)?.transpose(1, 2)?, cos, sin)?;
    let is_own = slots.expand_dims(1)?.equal(position)?;
    cache[0] = is_own.r#where(&k, &cache[0])?;
    cache[1] = is_own.r#where(&heads(2)?.transpose(1, 2)?, &cache[1])?;

    let scores = q.matmul(&cache[0].repeat(2, 1)?.transpose(2, 3)?)?.multiply(0.25)?;
    let scores = slots.less_equal(position)?.r#where(&scores, f32::NEG_INFINITY)?;
    let shares = nn::softmax(&scores.astype(DType::F32)?, -1)?.astype(DType::F16)?;
    let attended = shares.matmul(&cache[1].repeat(2, 1)?)?.transpose(1, 2)?;
    let x = x.add(&linear(&attended.reshape(x.shape())?, 64)?)?;

    let normed = rms_norm(&x)?;
    let (gate, up) = (linear(&normed, 96)?, linear(&normed, 96)?);
    x.add(&linear(&gate.multiply(&gate.sigmoid()?)?.multiply(&up)?, 64)?)
}

#[test]
fn a_plain_qwen3_layer_is_the_six_steps_of_the_built_in_one() {
    for batch in [1, 3] {
        let dry = Dry::default();
        let device = dry.open(|_| ());
        let position = Tensor::zeros(&device, DType::I32, &[batch, 1, 1, 1]).unwrap();
        let [cos, sin] = [(); 2].map(|()| zeros(&device, &[batch, 1, 1, 16]));
        let inputs =
            [zeros(&device, &[CONTEXT]), zeros(&device, &[batch, 1, 64]), position, cos, sin];
        let cache = [(); 6].map(|()| zeros(&device, &[batch, 2, CONTEXT, 16]));
        let program =
            compile_dynamic(&inputs, &cache, &[Dynamic::new(0, 0, CONTEXT)], |inputs, cache| {
                let [ruler, x, position, cos, sin] = inputs else { unreachable!() };
                let slots = Tensor::arange(
                    &device,
                    DType::I32,
                    Length::from(0),
                    ruler.length(0)?,
                    Length::from(1),
                )?;
                let place = [position, &slots, cos, sin];
                Ok(vec![
                    cache.chunks_mut(2).try_fold(x.clone(), |x, cache| layer(&x, place, cache))?,
                ])
            });
        assert_eq!(
            steps(&program.unwrap()),
            ["linear rope attention linear linear linear"; 3].join(" ")
        );

        // Equal names could hide a KV cache that is read once for each query head.
        let plan = dry.tally.last_plan.lock().unwrap();
        let [_, Step::Rope(rope), Step::Attention(attention), ..] = &plan.steps[..] else {
            panic!()
        };
        assert!(matches!(rope.angles, Angles::Table { .. }) && rope.parts.len() == 3);
        assert_eq!(attention.k.shape[..], [batch, CONTEXT, 2, 16]);
    }
}

#[test]
fn a_prompt_with_a_causal_mask_is_one_attention() {
    let device = Dry::default().open(|_| ());
    let inputs = [4, 2, 2].map(|heads| zeros(&device, &[2, heads, 9, 16]));
    let program =
        compile_dynamic(&inputs, &[], &[0, 1, 2].map(|at| Dynamic::new(at, 2, CONTEXT)), |x, _| {
            let tokens = x[0].shape()[2];
            let mask =
                Tensor::full(&device, DType::F16, &[tokens; 2], f32::NEG_INFINITY)?.triu(1)?;
            let scores =
                x[0].matmul(&x[1].repeat(2, 1)?.transpose(2, 3)?)?.divide(4)?.add(&mask)?;
            let attended = nn::softmax(&scores, -1)?.matmul(&x[2].repeat(2, 1)?)?;
            Ok(vec![attended.transpose(1, 2)?.reshape(&[2, tokens, 64])?])
        });
    assert_eq!(steps(&program.unwrap()), "attention");
}

#[test]
fn any_function_of_two_matmuls_is_a_gate() {
    let gates: [fn(&Tensor, &Tensor) -> Result<Tensor>; 5] = [
        |gate, up| gate.silu()?.multiply(up),
        |gate, up| up.multiply(&gate.gelu()?),
        |gate, up| gate.relu()?.square()?.multiply(up),
        |gate, up| gate.tanh()?.multiply(&up.sigmoid()?),
        |gate, up| {
            gate.multiply(&gate.multiply(1.702)?.sigmoid()?)?.multiply(&up.clip(-7, 7)?.add(1)?)
        },
    ];
    let inputs = [zeros(&Dry::default().open(|_| ()), &[3, 64])];
    for (number, gate) in gates.into_iter().enumerate() {
        let steps =
            steps_of(&inputs, |x| Ok(vec![gate(&linear(&x[0], 96)?, &linear(&x[0], 96)?)?]));
        assert_eq!(steps, "linear", "gate {number}");
    }
}

#[test]
fn an_adam_update_is_one_map_in_place() {
    let device = Dry::default().open(|_| ());
    let [gradient, state @ ..] =
        [(); 4].map(|()| Tensor::zeros(&device, DType::F32, &[9, 64]).unwrap());
    let program = compile(&[gradient], &state, |inputs, state| {
        let ([gradient], [weight, mean, square]) = (inputs, state) else { unreachable!() };
        *mean = mean.multiply(0.9)?.add(&gradient.multiply(0.1)?)?;
        *square = square.multiply(0.99)?.add(&gradient.square()?.multiply(0.01)?)?;
        *weight = weight.subtract(&mean.divide(&square.sqrt()?.add(1e-8)?)?.multiply(1e-3)?)?;
        Ok(vec![])
    });
    assert_eq!(steps(&program.unwrap()), "map");
}

#[test]
fn a_cheap_map_fuses_into_each_of_its_readers() {
    let inputs = [zeros(&Dry::default().open(|_| ()), &[9, 64])];
    let steps = steps_of(&inputs, |x| {
        let shifted = x[0].astype(DType::F32)?.add(1)?;
        Ok(vec![shifted.max(0, false)?, shifted.sum(1, false)?])
    });
    assert_eq!(steps, "reduce reduce");
}

#[test]
fn a_common_subexpression_is_computed_once() {
    let inputs = [zeros(&Dry::default().open(|_| ()), &[8, 8])];
    let softmax = |x: &[Tensor]| nn::softmax(&x[0], -1);
    let steps = steps_of(&inputs, |x| Ok(vec![softmax(x)?.multiply(&softmax(x)?)?]));
    assert_eq!(steps, "softmax map");
}

fn traced(mut tracer: Tracer, function: impl FnOnce(&Tracer, &Tensor) -> Result<Tensor>) -> String {
    let inputs = [zeros(tracer.device(), &[8, 8])];
    let x = tracer.stand_in(&inputs[0]).unwrap();
    let mut program = tracer.finish(&[function(&tracer, &x).unwrap()], &[None]).unwrap();
    program.plan(&inputs, &[]).unwrap();
    steps(&program)
}

#[test]
fn what_depends_on_constants_alone_is_folded() {
    let steps = traced(Tracer::new(&Dry::default().open(|_| ())), |tracer, x| {
        let constant = tracer.constant(&zeros(x.device(), &[8, 8]))?;
        x.multiply(&constant.matmul(&constant)?)
    });
    assert_eq!(steps, "map");
}

#[test]
fn rewrites_can_be_turned_off() {
    let device = Dry::default().open(|_| ());
    assert_eq!(traced(Tracer::new(&device), |_, x| rms_norm(x)), "rms_norm");
    let steps = traced(Tracer::new(&device).without_rewrites(), |_, x| rms_norm(x));
    assert!(steps.contains("reduce") && !steps.contains("rms_norm"), "{steps}");
}

#[test]
fn cross_entropy_reads_the_logits_before_their_cast() {
    let device = Dry::default().open(|_| ());
    let inputs = [zeros(&device, &[8, 50]), Tensor::zeros(&device, DType::I32, &[8]).unwrap()];
    let program = compile(&inputs, &[], |x, _| {
        let loss =
            |logits: &Tensor| nn::cross_entropy(&logits.astype(DType::F32)?, &x[1])?.sum(0, false);
        let (loss, gradient) = heapwise_core::value_and_grad(&x[0], loss)?;
        Ok(vec![loss, gradient])
    });
    let graph = program.unwrap().graph();
    assert!(!graph.contains("f32[8, 50]"), "{graph}");
}
