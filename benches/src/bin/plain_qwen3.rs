//! Decodes with Qwen3 written in basic ops and with the built-in decoder, on the same weights. It
//! fails unless their layers compile to the same steps and they agree on every token.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use heapwise::prelude::*;
use heapwise::{DeviceKind, Program, Readback, compile, nn};
use heapwise_benches::{Error, PlainQwen3, Result, Samples, Settings};
use heapwise_models::{Config, Generator, GeneratorOptions, Token};

const USAGE: &str =
    "usage: plain_qwen3 [--device NAME] [--tiny] [--tokens N] [--samples N] [--profile]";

const FIRST_TOKEN: u32 = 1;

/// How far a log-probability may lie from the built-in decoder's, as in `heapwise bench`.
const TOLERANCE: f32 = 0.05;

/// As many as a `Generator` queues on a GPU.
const STEPS_IN_FLIGHT: usize = 3;

/// The places in the plain program's state.
const TOKEN: usize = 0;
const POSITION: usize = 1;
const CACHE: usize = 2;

struct Options {
    device: String,
    config: Config,
    /// The decode steps that are timed, after the one that takes the first token.
    tokens: usize,
    samples: usize,
    warm_up: Duration,
    /// Whether each decode runs once more, for the times of its kernels.
    profile: bool,
}

impl Options {
    fn parse(mut words: impl Iterator<Item = String>) -> Option<Self> {
        let (device, config, warm_up) =
            ("auto".into(), Config::qwen3_0_6b(), Duration::from_secs(1));
        let mut options =
            Self { device, config, tokens: 128, samples: 15, warm_up, profile: false };
        while let Some(word) = words.next() {
            match word.as_str() {
                "--device" => options.device = words.next()?,
                "--tokens" => {
                    options.tokens =
                        words.next()?.parse().ok().filter(|n| (1..=32_768).contains(n))?
                }
                "--samples" => options.samples = words.next()?.parse().ok()?,
                "--profile" => options.profile = true,
                "--tiny" => {
                    options.config = Settings::small().model.1.config().clone();
                    (options.config.layers, options.config.heads, options.config.kv_heads) =
                        (3, 4, 2);
                    options.warm_up = Duration::ZERO;
                }
                _ => return None,
            }
        }
        Some(options)
    }
}

/// The plain model's greedy decode step, which gives the token's log-probability and the logits.
struct Plain {
    program: Program,
    state: Vec<Tensor>,
    readbacks: Vec<Readback>,
}

impl Plain {
    fn new(model: &PlainQwen3, device: &Device, context: usize) -> Result<Self> {
        let counter = || Tensor::zeros(device, DType::I32, &[1]);
        let state = [vec![counter()?, counter()?], model.new_cache(context)?].concat();
        let program = compile(&[], &state, |_, state| {
            let (counters, cache) = state.split_at_mut(CACHE);
            let logits = model.step(&counters[TOKEN], &counters[POSITION], cache)?;
            counters[POSITION] = counters[POSITION].add(1)?;
            let (token, logprob) = nn::sample(&logits, &counters[POSITION], &Default::default())?;
            counters[TOKEN] = token;
            Ok(vec![logprob, logits])
        })?;
        let in_flight = if device.info().kind == DeviceKind::Cpu { 1 } else { STEPS_IN_FLIGHT };
        Ok(Self {
            program,
            state,
            readbacks: (0..in_flight).map(|_| Readback::new(device)).collect(),
        })
    }

    fn logits_after(&mut self, token: u32, position: usize) -> Result<Vec<f32>> {
        self.state[TOKEN].write(&[token.cast_signed()])?;
        self.state[POSITION].write(&[position as i32])?;
        Ok(self.program.run(&[], &mut self.state)?[1].to_vec()?)
    }

    /// Follows the built-in decoder's tokens, so that a near tie cannot part the two. Gives the
    /// largest error in a log-probability, counting how far each token falls short of the best.
    fn error_against(&mut self, expected: &[Token]) -> Result<f32> {
        let (mut token, mut largest) = (FIRST_TOKEN, 0f32);
        for (position, next) in expected.iter().enumerate() {
            let logits = self.logits_after(token, position)?;
            let best = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            let total: f64 = logits.iter().map(|logit| f64::from(logit - best).exp()).sum();
            let shortfall = best - logits[next.id as usize];
            let logprob = -shortfall - total.ln() as f32;
            let error = (logprob - next.logprob).abs();
            if error.is_nan() || error.max(shortfall) > TOLERANCE {
                let found = format!("the logprob {logprob}, {shortfall} short of the best");
                return Err(Error::Wrong(format!("at {position}, {next:?} has {found}")));
            }
            (token, largest) = (next.id, largest.max(error).max(shortfall));
        }
        Ok(largest)
    }

    /// The seconds of so many steps after the first, each of which the host reads.
    fn time(&mut self, steps: usize) -> Result<f64> {
        self.logits_after(FIRST_TOKEN, 0)?;
        let (start, in_flight, mut queued) = (Instant::now(), self.readbacks.len(), 0);
        for step in 0..steps {
            while queued < steps.min(step + in_flight) {
                let logprob = &self.program.run(&[], &mut self.state)?[0];
                self.readbacks[queued % in_flight].start(&[&self.state[TOKEN], logprob])?;
                queued += 1;
            }
            self.readbacks[step % in_flight].wait()?;
        }
        Ok(start.elapsed().as_secs_f64())
    }
}

/// The steps from each attention up to the next, which are those of a layer, though out of phase.
fn layers(steps: &[&'static str]) -> Vec<String> {
    let starts = Vec::from_iter((0..steps.len()).filter(|&at| steps[at] == "attention"));
    let lead = steps[..starts.first().copied().unwrap_or(0)].iter().rev();
    let lead = lead.take_while(|&&step| step != "map" && step != "gather").count();
    starts.windows(2).map(|pair| steps[pair[0] - lead..pair[1] - lead].join(" ")).collect()
}

/// Prints how often each kernel runs for a token, and its mean time.
fn print_profile(
    device: &Device,
    tokens: usize,
    decode: impl FnOnce() -> Result<f64>,
) -> Result<()> {
    device.start_profile();
    let (outcome, mut kernels) = (decode(), device.finish_profile());
    kernels.sort_by_key(|time| (time.step, time.kernel));
    for runs in kernels.chunk_by(|a, b| (a.step, a.kernel) == (b.step, b.kernel)) {
        let mean = runs.iter().map(|time| time.duration).sum::<Duration>() / runs.len() as u32;
        let count = runs.len() as f64 / (tokens + 1) as f64;
        println!("{count:>9.1} × {mean:>9.1?}  {} by {}", runs[0].step, runs[0].kernel);
    }
    outcome.map(drop)
}

fn time_built_in(generator: &mut Generator, steps: usize) -> Result<f64> {
    let mut generation = generator.generate(&[FIRST_TOKEN], steps + 1)?;
    generation.by_ref().try_for_each(|token| token.map(drop))?;
    Ok(generation.timings().decode.as_secs_f64())
}

fn run(Options { device, config, tokens, samples, warm_up, profile }: &Options) -> Result<()> {
    let device = Device::open(device, &DeviceOptions::default())?;
    let (model, decoder) = PlainQwen3::with_decoder(&device, config)?;
    let mut options = GeneratorOptions::new(tokens + 2);
    (options.dtype, options.end_tokens) = (Some(DType::F16), Some(Vec::new()));
    let mut generator = Generator::new(&decoder, &options)?;
    let mut plain = Plain::new(&model, &device, options.context)?;

    println!("{device}: {} layers of width {} in f16", config.layers, config.hidden_size);
    let built_in = Vec::from_iter(generator.decode_programs().flat_map(Program::kernels));
    let steps = [("built-in", built_in), ("plain", plain.program.kernels().collect())];
    let [built_in_layers, plain_layers] = steps.each_ref().map(|(name, steps)| {
        let layers = layers(steps);
        println!(
            "{name:>9}: {} steps; a layer is: {}",
            steps.len(),
            layers.first().map_or("?", |own| own)
        );
        layers
    });
    if built_in_layers != plain_layers {
        return Err(Error::Wrong(format!("the layers' steps differ:\n{}", plain.program)));
    }

    let expected = generator.generate(&[FIRST_TOKEN], tokens + 1)?;
    let expected = expected.collect::<heapwise_models::Result<Vec<_>>>()?;
    let error = plain.error_against(&expected)?;
    println!("{} tokens agree, with log-probabilities within {error:.4}", expected.len());

    let mut measure = || -> Result<[f64; 2]> {
        let seconds = [time_built_in(&mut generator, *tokens)?, plain.time(*tokens)?];
        Ok(seconds.map(|seconds| *tokens as f64 / seconds))
    };
    let start = Instant::now();
    while start.elapsed() < *warm_up {
        measure()?;
    }
    let speeds = Samples::interleaved(*samples, measure)?;
    for ((name, _), speed) in steps.iter().zip(&speeds) {
        println!("{name:>9}: {:.1} tokens/s ±{:.1}%", speed.median(), 100.0 * speed.spread());
    }
    let share = 100.0 * speeds[1].median() / speeds[0].median();
    println!("plain decodes at {share:.1}% of the built-in speed (target: at least 95%)");
    if *profile {
        println!("built-in kernels:");
        print_profile(&device, *tokens, || time_built_in(&mut generator, *tokens))?;
        println!("plain kernels:");
        print_profile(&device, *tokens, || plain.time(*tokens))?;
    }
    Ok(())
}

fn main() -> ExitCode {
    let Some(options) = Options::parse(std::env::args().skip(1)) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    run(&options)
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tiny() -> Options {
        let words = "--device cpu --tiny --tokens 12 --samples 1".split(' ');
        Options::parse(words.map(String::from)).unwrap()
    }

    #[test]
    fn the_two_have_the_same_steps_and_tokens() {
        run(&tiny()).unwrap();
    }

    #[test]
    fn a_model_with_other_frequencies_gets_no_figure() {
        let (device, mut config) = (Device::cpu().unwrap(), tiny().config);
        let (_, decoder) = PlainQwen3::with_decoder(&device, &config).unwrap();
        let mut generator = Generator::new(&decoder, &GeneratorOptions::new(16)).unwrap();
        let expected = Vec::from_iter(generator.generate(&[FIRST_TOKEN], 12).unwrap().flatten());
        config.rope_theta = 100.0;
        let (other, _) = PlainQwen3::with_decoder(&device, &config).unwrap();
        let error = Plain::new(&other, &device, 16).unwrap().error_against(&expected);
        assert!(matches!(error, Err(Error::Wrong(_))));
    }
}
