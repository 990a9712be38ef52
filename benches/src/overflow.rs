//! A decoder that is larger than its device's budget, held to the same decoder with no budget.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, thread};

use heapwise::Residency;
use heapwise::prelude::*;
use heapwise_models::{Config, Decoder, Generator, GeneratorOptions, Overflow, Token, WeightBytes};

use crate::model::{SEED, compare, generate, random_prompt};
use crate::{Effort, Error, Result, Samples};

const PROMPT_TOKENS: usize = 512;
const NEW_TOKENS: usize = 9;

/// The model with all its weights on a device.
pub struct Resident {
    config: Config,
    tokens: Vec<Token>,
    /// The most that the process's anonymous memory grew by during the load, where Linux tells.
    pub load_growth: Option<u64>,
    /// The same, until the last token, which takes in the compiling of kernels.
    pub run_growth: Option<u64>,
}

/// The model as one route decodes it.
pub struct Speed {
    /// Where the weights are for a prompt.
    pub loaded: WeightBytes,
    /// Where they are for a decode step.
    pub decoding: WeightBytes,
    /// Prompts of 512 tokens a second.
    pub prefills: Samples,
    /// Tokens a second.
    pub decode: Samples,
    /// How many of its 9 tokens are those of the resident run, until a near tie parts them.
    pub same_tokens: usize,
    /// The largest difference between their log-probabilities, up to and at that tie.
    pub error: f32,
}

fn options(overflow: Overflow) -> GeneratorOptions {
    let mut options = GeneratorOptions::new(PROMPT_TOKENS + NEW_TOKENS);
    options.overflow = overflow;
    options
}

fn load(devices: &[Device], config: &Config) -> Result<Decoder> {
    Ok(Decoder::random(devices, config, &options(Overflow::Measured), DType::BF16, SEED)?)
}

impl Resident {
    /// Loads and runs the model on a device that has room for it.
    pub fn run(device: &Device, config: &Config) -> Result<Self> {
        let at_first = anonymous_bytes();
        let (decoder, load_peak) = watching_memory(|| load(device.as_ref(), config));
        let (tokens, run_peak) = watching_memory(|| {
            let mut generator = Generator::new(&decoder?, &options(Overflow::Link))?;
            if generator.weight_bytes().resident < generator.weight_bytes().total() {
                return Err(Error::Wrong(format!("{device} has no room for the resident run")));
            }
            generate(&mut generator, &random_prompt(config, PROMPT_TOKENS), NEW_TOKENS)
        });
        let growth = |peak: Option<u64>| Some(peak?.saturating_sub(at_first?));
        let (load_growth, run_growth) = (growth(load_peak), growth(run_peak.max(load_peak)));
        Ok(Self { config: config.clone(), tokens: tokens?.0, load_growth, run_growth })
    }

    /// Loads the model on devices with less room, and times it by each route.
    pub fn compare(
        &self,
        devices: &[Device],
        routes: &[Overflow],
        effort: Effort,
    ) -> Result<Vec<Speed>> {
        let (decoder, prompt) =
            (load(devices, &self.config)?, random_prompt(&self.config, PROMPT_TOKENS));
        let measure = |&route: &Overflow| {
            let mut generator = Generator::new(&decoder, &options(route))?;
            let (tokens, _) = generate(&mut generator, &prompt, NEW_TOKENS)?;
            compare(&tokens, &self.tokens, generator.dtype())?;
            let pairs = || tokens.iter().zip(&self.tokens);
            let same_tokens = pairs().take_while(|(found, known)| found.id == known.id).count();
            let errors = pairs().map(|(found, known)| (found.logprob - known.logprob).abs());
            let error = errors.take(same_tokens + 1).fold(0.0, f32::max);
            let mut timed = |count| Ok::<_, Error>(generate(&mut generator, &prompt, count)?.1);
            let prefills = Samples::take(effort, || Ok(timed(1)?.prefill.as_secs_f64().recip()))?;
            let decode =
                Samples::take(effort, || Ok(timed(NEW_TOKENS)?.decode_tokens_per_second()))?;
            let (loaded, decoding) = (decoder.weight_bytes(), generator.weight_bytes());
            Ok(Speed { loaded, decoding, prefills, decode, same_tokens, error })
        };
        routes.iter().map(measure).collect()
    }
}

/// The bytes a second that cross the link when the device has next to nothing else to do: a product
/// of `rows` rows with 1 GiB in host memory. One row reads it in place, and more have it copied.
pub fn link_rate(device: &Device, rows: usize, effort: Effort) -> Result<Samples> {
    const SHAPE: [usize; 2] = [1 << 17, 4096];
    let weight = Tensor::full(&device.with_residency(Residency::Host), DType::F16, &SHAPE, 1)?;
    let x = [Tensor::full(device, DType::F16, &[rows, SHAPE[1]], 1)?];
    let mut product =
        heapwise::compile(&x, &[], |x, _| Ok(vec![heapwise::nn::linear(&x[0], &weight)?]))?;
    let sums = product.run(&x, &mut [])?[0].astype(DType::F32)?.to_vec::<f32>()?;
    if sums.iter().any(|&sum| sum != SHAPE[1] as f32) {
        return Err(Error::Wrong("a row of ones has the wrong sum".into()));
    }
    Samples::take(effort, || {
        let start = Instant::now();
        product.run(&x, &mut [])?;
        device.wait()?;
        Ok((weight.len() * DType::F16.size()) as f64 / start.elapsed().as_secs_f64())
    })
}

fn anonymous_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

/// Does `work`, and gives the most anonymous memory that was seen meanwhile.
fn watching_memory<T>(work: impl FnOnce() -> T) -> (T, Option<u64>) {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut peak = None;
            while !done.load(Relaxed) {
                peak = peak.max(anonymous_bytes());
                thread::sleep(Duration::from_millis(2));
            }
            peak
        });
        let result = work();
        done.store(true, Relaxed);
        (result, watcher.join().ok().flatten())
    })
}
