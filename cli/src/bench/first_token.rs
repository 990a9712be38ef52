//! The wait for the first token at prompt lengths that a generator has not seen, by the caller's
//! clock.

use std::time::Instant;

use heapwise::prelude::*;
use heapwise_benches::{Error, Figure, Report, Result, Settings, Unit};
use heapwise_models::{Generator, GeneratorOptions, Token};
use serde_json::json;

const WORK: &str = "first token at a new length";
/// The most lengths that are timed. Each gives one sample, since it is new only once.
const LENGTHS: usize = 16;

/// Two rows of the `model` suite: the median and the worst.
pub struct FirstToken<'a> {
    settings: &'a Settings,
    /// Every timed prompt is shorter.
    longest: usize,
}

impl<'a> FirstToken<'a> {
    pub fn new(settings: &'a Settings, is_small: bool) -> Self {
        let longest = if is_small { 16 } else { 512 };
        let context = settings.model.1.config().max_context();
        Self { settings, longest: longest.min(context.saturating_sub(1)) }
    }

    pub fn run(&self, device: &str, options: &DeviceOptions, report: &mut Report<'_>) {
        if !["median", "worst"].iter().any(|which| self.settings.wants(&work(which))) {
            return;
        }
        match self.figures(device, options) {
            Ok(figures) => {
                for figure in figures.into_iter().filter(|own| self.settings.wants(&own.work)) {
                    report(WORK, Ok(figure));
                }
            }
            Err(error) => report(WORK, Err(error)),
        }
    }

    fn figures(&self, device: &str, options: &DeviceOptions) -> Result<[Figure; 2]> {
        let device = Device::open(device, options)?;
        let mut times = self.measure(&device)?;
        times.sort_by(f64::total_cmp);
        let [best, .., worst] = times[..] else {
            return Err(Error::Skipped("the model's context is shorter"));
        };
        let median = times[(times.len() - 1) / 2].midpoint(times[times.len() / 2]);
        let figure = |which: &str, seconds: f64, spread: f64| {
            let row = json!({
                "engine": "heapwise",
                "device": device.info().backend,
                "hardware": device.info().name,
                "model": self.settings.model.0,
                "work": work(which),
                "unit": Unit::Microseconds,
                "median": seconds * 1e6,
                "spread": spread,
            });
            serde_json::from_value(row).map_err(|cause| Error::Wrong(cause.to_string()))
        };
        Ok([figure("median", median, (worst - best) / 2.0 / median)?, figure("worst", worst, 0.0)?])
    }

    /// The seconds at each length.
    fn measure(&self, device: &Device) -> Result<Vec<f64>> {
        let mut options = GeneratorOptions::new(self.longest + 1);
        (options.dtype, options.end_tokens) = (self.settings.dtype, Some(Vec::new()));
        let decoder = self.settings.model.1.load(device, &options, |_| {})?;
        let mut generator = Generator::new(&decoder, &options)?;

        // Each prompt is a start of one decoded text, so the decode kernels check the prefill's.
        let decoded = generator.generate(&[0], self.longest)?;
        let decoded = decoded.collect::<heapwise_models::Result<Vec<_>>>()?;
        let text = Vec::from_iter([0].into_iter().chain(decoded.iter().map(|token| token.id)));

        // An odd step gives both aligned and ragged lengths. Only the one length that it has seen
        // raises the device's clocks.
        let step = (self.longest / LENGTHS).max(2) | 1;
        let lengths = (2..self.longest).rev().step_by(step).take(LENGTHS);
        let start = Instant::now();
        while start.elapsed() < self.settings.warm_up {
            first_token(&mut generator, &text[..1])?;
        }

        let time = |length: usize| {
            let start = Instant::now();
            let token = first_token(&mut generator, &text[..length])?;
            let seconds = start.elapsed().as_secs_f64();
            compare(token, decoded[length - 1], generator.dtype(), length).map(|()| seconds)
        };
        lengths.map(time).collect()
    }
}

fn work(which: &str) -> String {
    format!("{WORK}, {which}")
}

fn first_token(generator: &mut Generator, prompt: &[u32]) -> Result<Token> {
    let token = generator.generate(prompt, 1)?.next().transpose()?;
    token.ok_or_else(|| Error::Wrong("no token came".into()))
}

/// Log-probabilities agree even at a near tie that the two sides break differently.
fn compare(prefilled: Token, decoded: Token, dtype: DType, length: usize) -> Result<()> {
    let tolerance = match dtype {
        DType::F16 => 0.05,
        DType::BF16 => 0.25,
        _ => 0.002,
    };
    if (prefilled.logprob - decoded.logprob).abs() <= tolerance {
        return Ok(());
    }
    Err(Error::Wrong(format!("after {length} tokens comes {prefilled:?}, not {decoded:?}")))
}
