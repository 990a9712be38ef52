//! Times a decoder with seeded random weights, whole or a step at a time.
//!
//! ```text
//! cargo run --release -p heapwise-benches --example speed -- --device cuda,vulkan model ops
//! ```

use std::error::Error;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use heapwise::prelude::*;
use heapwise_benches::model::{Bench, Work};
use heapwise_benches::{Effort, Samples, launch, ops};
use heapwise_models::Config;

/// Times a decoder with seeded random weights. Each result is first compared with the CPU's.
/// A figure is the median of its samples, and ± half their range.
#[derive(Parser)]
struct Arguments {
    /// What to time
    #[arg(required = true)]
    benches: Vec<Kind>,
    /// The devices, such as cuda,vulkan:1,cpu
    #[arg(long, value_delimiter = ',', default_value = "auto")]
    device: Vec<String>,
    /// The types of the activations and the cache [default: the device's fastest]
    #[arg(long, value_delimiter = ',', value_parser = float_dtype)]
    dtype: Vec<DType>,
    /// The type of the weights
    #[arg(long, value_parser = float_dtype, default_value = "bf16")]
    weights: DType,
    /// A config.json that gives the model's shape [default: Qwen3-0.6B's]
    #[arg(long)]
    config: Option<PathBuf>,
    /// Overrides the number of layers
    #[arg(long)]
    layers: Option<usize>,
    /// The tokens of a prefill
    #[arg(long, default_value = "512")]
    prefill: NonZeroUsize,
    /// The steps of a decode
    #[arg(long, default_value = "128")]
    decode: NonZeroUsize,
    /// The tokens in the cache when a decode starts
    #[arg(long, value_delimiter = ',', default_value = "0")]
    depth: Vec<usize>,
    /// The numbers of tokens at which to time each op
    #[arg(long, value_delimiter = ',', default_value = "1,512")]
    tokens: Vec<NonZeroUsize>,
    /// Times only the rows whose name contains one of these
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// The samples of each figure
    #[arg(long, default_value = "5")]
    samples: NonZeroUsize,
    /// The milliseconds of untimed work before a figure; a tenth of it for ops after the first
    #[arg(long, default_value = "1500")]
    warm_up: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// Prefill and decode, in tokens a second
    Model,
    /// Each step alone, in microseconds
    Ops,
    /// The launch of a small custom kernel, in microseconds
    Launch,
}

fn float_dtype(name: &str) -> Result<DType, &'static str> {
    let known = [DType::F32, DType::F16, DType::BF16];
    known.into_iter().find(|dtype| dtype.name() == name).ok_or("expected f32, f16 or bf16")
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let config = match read_config(&arguments) {
        Ok(config) => config,
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::FAILURE;
        }
    };
    let model = Bench::new(config.clone(), arguments.weights);
    let mut run = Run { arguments: &arguments, config, model, failed: false };
    arguments.device.iter().for_each(|name| run.device(name));
    if run.failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

fn read_config(arguments: &Arguments) -> Result<Config, Box<dyn Error>> {
    let mut config = match &arguments.config {
        Some(path) => {
            let text = std::fs::read_to_string(path);
            Config::from_json(&text.map_err(|error| format!("{}: {error}", path.display()))?)?
        }
        None => Config::qwen3_0_6b(),
    };
    config.layers = arguments.layers.unwrap_or(config.layers);
    Ok(config)
}

struct Run<'a> {
    arguments: &'a Arguments,
    config: Config,
    model: Bench,
    failed: bool,
}

impl Run<'_> {
    /// Prints a failure, after which the other rows go on.
    fn report<T>(&mut self, what: &str, result: Result<T, impl Error>) -> Option<T> {
        self.failed |= result.is_err();
        result.inspect_err(|error| println!("{what}  FAILED: {error}")).ok()
    }

    fn wants(&self, name: &str) -> bool {
        self.arguments.only.is_empty() || self.arguments.only.iter().any(|part| name.contains(part))
    }

    fn device(&mut self, name: &str) {
        let Some(device) = self.report(name, Device::open(name, &DeviceOptions::default())) else {
            return;
        };
        let info = device.info();
        println!("{device}: {}; {}", info.driver, info.features.join(", "));
        let mut dtypes = self.arguments.dtype.clone();
        if dtypes.is_empty() {
            dtypes.push(info.fast_dtypes.first().copied().unwrap_or(DType::F32));
        }
        for kind in &self.arguments.benches {
            match kind {
                Kind::Model => self.model(&device, &dtypes),
                Kind::Ops => dtypes.iter().for_each(|&dtype| self.ops(&device, dtype)),
                Kind::Launch => self.launch(&device),
            }
        }
        println!();
    }

    fn model(&mut self, device: &Device, dtypes: &[DType]) {
        let Arguments { weights, prefill, decode, depth, samples, warm_up, .. } = self.arguments;
        let Some(decoder) = self.report("load", self.model.load(device)) else { return };
        let mut works = vec![Work::Prefill { tokens: prefill.get() }];
        works.extend(depth.iter().map(|&depth| Work::Decode { tokens: decode.get(), depth }));
        works.retain(|work| self.wants(&work.to_string()));
        let effort = Effort::new(samples.get(), Duration::from_millis(*warm_up));
        for &dtype in dtypes {
            println!("\n{:<28}{:>12}", format!("{dtype} with {weights} weights"), "tokens/s");
            for &work in &works {
                let label = format!("{work:<28}");
                let rates = self.model.measure(&decoder, dtype, work, effort);
                if let Some(rates) = self.report(&label, rates) {
                    println!("{label}{}", figure(&rates, 1.0, 1));
                }
            }
        }
    }

    fn launch(&mut self, device: &Device) {
        let Arguments { samples, warm_up, .. } = self.arguments;
        let effort = Effort::new(samples.get(), Duration::from_millis(*warm_up));
        println!("\n{:<28}{:>12}", "a launch", "µs");
        for (name, seconds) in
            self.report("launch", launch::measure(device, effort)).unwrap_or_default()
        {
            println!("{name:<28}{}", figure(&seconds, 1e6, 2));
        }
    }

    fn ops(&mut self, device: &Device, dtype: DType) {
        let Arguments { weights, tokens, samples, warm_up, .. } = self.arguments;
        let title = format!("{dtype} with {weights} weights");
        println!("\n{title:<28}tokens{:>12}{:>18}{:>9}  kernels", "µs", "GB/s", "TFLOP/s");
        let tokens: Vec<usize> = tokens.iter().map(|tokens| tokens.get()).collect();
        let mut steps = ops::steps(&self.config, dtype, *weights, &tokens);
        steps.retain(|step| self.wants(&step.name));
        for (index, step) in steps.iter().enumerate() {
            let warm_up = Duration::from_millis(if index == 0 { *warm_up } else { warm_up / 10 });
            let effort = Effort::new(samples.get(), warm_up);
            let label = format!("{:<28}{:>6}", step.name, step.tokens);
            let Some(speed) = self.report(&label, step.measure(device, effort)) else {
                continue;
            };
            let rate = |amount: usize| amount as f64 / speed.seconds.median();
            println!(
                "{label}{}{:>10.1}{:>9.3}  {}",
                figure(&speed.seconds, 1e6, 2),
                rate(speed.bytes) / 1e9,
                rate(step.flops) / 1e12,
                speed.kernels.join(" "),
            );
        }
    }
}

fn figure(samples: &Samples, scale: f64, decimals: usize) -> String {
    format!("{:>12.decimals$} ±{:>5.1}%", samples.median() * scale, samples.spread() * 100.0)
}
