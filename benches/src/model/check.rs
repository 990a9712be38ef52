//! Whether a decoder's tokens are right.

use std::collections::HashMap;

use heapwise::KernelSet;
use heapwise::prelude::*;
use heapwise_models::{Decoder, Generator, Timings, Token};

use super::Work;
use crate::meter::Meter;
use crate::{Error, Result, open_reference, reference_kernels};

/// How many decode steps are compared with the reference.
const CHECKED_STEPS: usize = 3;

/// The model on the CPU in f32, and its tokens after each prompt so far.
#[derive(Default)]
pub struct References(Vec<Reference>);

struct Reference {
    kernels: KernelSet,
    decoder: Decoder,
    tokens: HashMap<Vec<u32>, Vec<Token>>,
}

impl References {
    pub fn after(&mut self, meter: &Meter, prompt: &[u32]) -> Result<&[Token]> {
        let kernels = reference_kernels(&meter.device);
        let options = Work::decode(CHECKED_STEPS, prompt.len()).options(DType::F32);
        let known = self.0.iter().position(|reference| reference.kernels == kernels);
        let index = known.unwrap_or(self.0.len());
        if known.is_none() {
            let decoder =
                meter.settings.model.1.load(open_reference(&meter.device)?, &options, |_| {})?;
            self.0.push(Reference { kernels, decoder, tokens: HashMap::new() });
        }
        let Reference { decoder, tokens, .. } = &mut self.0[index];
        if !tokens.contains_key(prompt) {
            let generator = &mut Generator::new(decoder, &options)?;
            let (rows, _) = generate(generator, &[prompt], CHECKED_STEPS + 1, false)?;
            tokens.insert(prompt.into(), rows.concat());
        }
        Ok(&tokens[prompt])
    }
}

/// The new tokens of each row.
pub fn generate(
    generator: &mut Generator,
    prompts: &[impl AsRef<[u32]>],
    count: usize,
    keeps_cache: bool,
) -> Result<(Vec<Vec<Token>>, Timings)> {
    let mut rows = Vec::from_iter(prompts.iter().map(|_| Vec::with_capacity(count)));
    let mut generation = match keeps_cache {
        true => generator.resume(prompts, count)?,
        false => generator.generate_batch(prompts, count)?,
    };
    for token in generation.by_ref() {
        let token = token?;
        rows[token.row].push(token);
    }
    Ok((rows, generation.timings()))
}

/// Where a prompt would take the CPU minutes: the last decoded token must be the one that a
/// prefill of all before it gives, by other kernels.
pub fn against_prefill(generator: &mut Generator, prompt: &[u32], tokens: &[Token]) -> Result<()> {
    let (before, last) = tokens.split_at(tokens.len() - 1);
    let all = Vec::from_iter(prompt.iter().copied().chain(before.iter().map(|token| token.id)));
    compare(last, &generate(generator, &[all], 1, false)?.0[0], generator.dtype())
}

/// Compares log-probabilities. They agree even at a near tie that the two sides break differently,
/// after which the sequences part.
pub fn compare(actual: &[Token], expected: &[Token], dtype: DType) -> Result<()> {
    let tolerance = match dtype {
        DType::F16 => 0.05,
        DType::BF16 => 0.25,
        _ => 0.002,
    };
    for (step, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        let error = (actual.logprob - expected.logprob).abs();
        if error.is_nan() || error > tolerance {
            return Err(Error::Wrong(format!("new token {step} is {actual:?}, not {expected:?}")));
        }
        if actual.id != expected.id {
            break;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;

    #[test]
    fn a_decoder_with_other_weights_gets_no_figure() {
        let (settings, mut report) = (Settings::small(), |_: &str, _| {});
        let meter = Meter::open("cpu", &DeviceOptions::default(), &settings, &mut report).unwrap();
        for work in [Work::prefill(9), Work::decode(5, 0)] {
            let (config, options) = (settings.model.1.config(), work.options(DType::F32));
            let other = Decoder::random(&meter.device, config, &options, DType::BF16, 99).unwrap();
            let reading = work.measure(&meter, &other, &mut References::default());
            assert!(matches!(reading, Err(Error::Wrong(_))));
        }
    }
}
