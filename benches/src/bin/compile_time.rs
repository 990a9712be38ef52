//! The time from a function to a program, for each op, at 500, 5,000 and 50,000 ops. It should not
//! grow with their number. It covers tracing, rewrites, planning and the CPU backend's preparation.

use std::process::ExitCode;
use std::time::Instant;

use heapwise::prelude::*;
use heapwise::{Dynamic, Tracer, compile_dynamic};
use heapwise_benches::{PlainQwen3, Result, Samples, Settings};

const SIZES: [usize; 3] = [500, 5_000, 50_000];
const SAMPLES: usize = 5;
const TARGET_MICROSECONDS: f64 = 50.0;

type Function = dyn Fn(&[Tensor], &mut [Tensor]) -> heapwise::Result<Vec<Tensor>>;

/// A function to compile, with its examples.
struct Work {
    inputs: Vec<Tensor>,
    state: Vec<Tensor>,
    dynamic: Vec<Dynamic>,
    function: Box<Function>,
}

/// Makes a function of about so many ops.
type Shape = fn(&Device, usize) -> Result<Work>;

const SHAPES: [(&str, Shape); 5] = [
    ("one elementwise chain", chain),
    ("a sum of many readers", fan),
    ("Adam on many tensors", adam),
    ("an MLP of symbolic length", symbolic_mlp),
    ("Qwen3 in basic ops", qwen3),
];

impl Work {
    fn of_matrix(
        device: &Device,
        function: impl Fn(&Tensor) -> heapwise::Result<Tensor> + 'static,
    ) -> Result<Self> {
        let inputs = vec![Tensor::ones(device, DType::F32, &[8, 16])?];
        let function = Box::new(move |x: &[Tensor], _: &mut [Tensor]| Ok(vec![function(&x[0])?]));
        Ok(Self { inputs, state: Vec::new(), dynamic: Vec::new(), function })
    }

    /// The nodes of its graph, as they were traced.
    fn count_ops(&self, device: &Device) -> Result<usize> {
        let mut tracer = Tracer::new(device).without_rewrites();
        let examples = self.inputs.iter().chain(&self.state);
        let all = examples.map(|example| tracer.stand_in(example));
        let mut all = all.collect::<heapwise::Result<Vec<_>>>()?;
        let (inputs, state) = all.split_at_mut(self.inputs.len());
        let results = (self.function)(inputs, state)?;
        let written = inputs.iter().map(|_| None).chain(state.iter().cloned().map(Some));
        let mut program = tracer.finish(&results, &Vec::from_iter(written))?;
        program.plan(&self.inputs, &self.state)?;
        Ok(program.graph().lines().filter(|line| line.contains(" = ")).count())
    }

    fn seconds(&self) -> Result<f64> {
        let start = Instant::now();
        let mut program =
            compile_dynamic(&self.inputs, &self.state, &self.dynamic, &self.function)?;
        program.plan(&self.inputs, &self.state)?;
        Ok(start.elapsed().as_secs_f64())
    }
}

fn chain(device: &Device, ops: usize) -> Result<Work> {
    Work::of_matrix(device, move |x| {
        (0..ops / 3).try_fold(x.clone(), |y, turn| y.multiply(x)?.add(turn as f32)?.sigmoid())
    })
}

fn fan(device: &Device, ops: usize) -> Result<Work> {
    Work::of_matrix(device, move |x| {
        let shared = x.exp()?;
        (0..ops / 3).try_fold(x.clone(), |y, turn| y.add(&shared.add(turn as f32)?.max(1, true)?))
    })
}

fn symbolic_mlp(device: &Device, ops: usize) -> Result<Work> {
    let weight = Tensor::ones(device, DType::F32, &[16, 16])?;
    let layer = move |x: Tensor| x.matmul(&weight)?.relu()?.add(&x)?.subtract(&x.mean(0, true)?);
    let work = Work::of_matrix(device, move |x| (0..ops / 5).try_fold(x.clone(), |y, _| layer(y)))?;
    Ok(Work { dynamic: vec![Dynamic::new(0, 0, 512)], ..work })
}

fn adam(device: &Device, ops: usize) -> Result<Work> {
    let tensors = |count| (0..count).map(|_| Tensor::ones(device, DType::F32, &[64]));
    let function = |gradients: &[Tensor], state: &mut [Tensor]| {
        for (gradient, [weight, mean, square]) in gradients.iter().zip(state.as_chunks_mut().0) {
            *mean = mean.multiply(0.9)?.add(&gradient.multiply(0.1)?)?;
            *square = square.multiply(0.99)?.add(&gradient.square()?.multiply(0.01)?)?;
            *weight = weight.subtract(&mean.divide(&square.sqrt()?.add(1e-8)?)?.multiply(1e-3)?)?;
        }
        Ok(Vec::new())
    };
    Ok(Work {
        inputs: tensors(ops / 12).collect::<heapwise::Result<_>>()?,
        state: tensors(ops / 12 * 3).collect::<heapwise::Result<_>>()?,
        dynamic: Vec::new(),
        function: Box::new(function),
    })
}

fn qwen3(device: &Device, ops: usize) -> Result<Work> {
    const OPS_IN_A_LAYER: usize = 80;
    let mut config = Settings::small().model.1.config().clone();
    (config.hidden_size, config.intermediate_size, config.head_dim) = (64, 64, 32);
    config.layers = ops / OPS_IN_A_LAYER;
    let (model, _) = PlainQwen3::with_decoder(device, &config)?;
    let counter = || Tensor::zeros(device, DType::I32, &[1]);
    Ok(Work {
        inputs: vec![counter()?, counter()?],
        state: model.new_cache(16)?,
        dynamic: Vec::new(),
        function: Box::new(move |x, cache| Ok(vec![model.step(&x[0], &x[1], cache)?])),
    })
}

/// Gives whether every row met the target.
fn run(sizes: &[usize]) -> Result<bool> {
    let (device, mut is_met) = (Device::cpu()?, true);
    for (name, shape) in SHAPES {
        for &size in sizes {
            let work = shape(&device, size)?;
            let ops = work.count_ops(&device)?;
            let samples = Samples::take(SAMPLES, || work.seconds())?;
            let (total, spread) = (1e3 * samples.median(), 100.0 * samples.spread());
            let each = 1e3 * total / ops as f64;
            println!("{name:<26}{ops:>6} ops {total:>9.1} ms {each:>7.1} µs an op  ±{spread:.0}%");
            is_met &= each < TARGET_MICROSECONDS;
        }
    }
    Ok(is_met)
}

fn main() -> ExitCode {
    match run(&SIZES) {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => eprintln!("the target is under {TARGET_MICROSECONDS} µs an op"),
        Err(error) => eprintln!("{error}"),
    }
    ExitCode::FAILURE
}
