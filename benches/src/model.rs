//! Prefill and decode of a whole decoder with seeded random weights, greedy sampling included.

use std::fmt;

use heapwise::KernelSet;
use heapwise::prelude::*;
use heapwise_models::{Config, Decoder, Generator, GeneratorOptions, Timings, Token};

use crate::{Effort, Error, Result, Samples, open_cpu, reference_kernels};

pub(crate) const SEED: u64 = 1;

/// How many new tokens are compared with the reference.
const CHECKED_TOKENS: usize = 4;

/// What is timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Work {
    /// From a prompt's upload to the first new token.
    Prefill {
        /// The length of the prompt.
        tokens: usize,
    },
    /// One token after another, each read by the host.
    Decode {
        /// The number of steps.
        tokens: usize,
        /// The tokens in the cache before them. At 0 there is still the one that starts them.
        depth: usize,
    },
}

impl Work {
    /// The length of the prompt, and the number of new tokens.
    fn lengths(self) -> (usize, usize) {
        match self {
            Self::Prefill { tokens } => (tokens, 1),
            Self::Decode { tokens, depth } => (depth.max(1), tokens + 1),
        }
    }

    fn tokens_per_second(self, timings: Timings) -> f64 {
        match self {
            Self::Prefill { .. } => timings.prefill_tokens_per_second(),
            Self::Decode { .. } => timings.decode_tokens_per_second(),
        }
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self {
            Self::Prefill { tokens } => format!("prefill {tokens}"),
            Self::Decode { tokens, depth } => format!("decode {tokens} at depth {depth}"),
        })
    }
}

/// One model, to be timed on any number of devices.
pub struct Bench {
    config: Config,
    weights: DType,
    references: Vec<Reference>,
}

/// The model on the CPU, and its tokens after each length of prompt so far.
struct Reference {
    kernels: KernelSet,
    decoder: Decoder,
    tokens: Vec<(usize, Vec<Token>)>,
}

impl Bench {
    /// A model of this shape, with weights of this type.
    pub fn new(config: Config, weights: DType) -> Self {
        Self { config, weights, references: Vec::new() }
    }

    /// Makes the model's weights on `device`.
    pub fn load(&self, device: &Device) -> Result<Decoder> {
        Ok(Decoder::random(
            device,
            &self.config,
            &GeneratorOptions::new(self.config.max_positions.min(1024)),
            self.weights,
            SEED,
        )?)
    }

    /// The tokens a second of `work`, on a decoder from [`load`](Self::load).
    pub fn measure(
        &mut self,
        decoder: &Decoder,
        dtype: DType,
        work: Work,
        effort: Effort,
    ) -> Result<Samples> {
        let (prompt, new_tokens) = work.lengths();
        let prompt = random_prompt(&self.config, prompt);
        let mut generator = generator(decoder, dtype, prompt.len() + new_tokens)?;
        let (tokens, _) = generate(&mut generator, &prompt, new_tokens)?;
        compare(&tokens, self.expected(reference_kernels(decoder.device()), &prompt)?, dtype)?;
        Samples::take(effort, || {
            let (again, timings) = generate(&mut generator, &prompt, new_tokens)?;
            compare(&again, &tokens, dtype)?;
            Ok(work.tokens_per_second(timings))
        })
    }

    /// The first tokens that the CPU puts after `prompt`, in f32.
    fn expected(&mut self, kernels: KernelSet, prompt: &[u32]) -> Result<&[Token]> {
        let known = self.references.iter().position(|reference| reference.kernels == kernels);
        let index = known.unwrap_or(self.references.len());
        if known.is_none() {
            let decoder = self.load(&open_cpu(kernels)?)?;
            self.references.push(Reference { kernels, decoder, tokens: Vec::new() });
        }
        let Reference { decoder, tokens, .. } = &mut self.references[index];
        let known = tokens.iter().position(|(length, _)| *length == prompt.len());
        let index = known.unwrap_or(tokens.len());
        if known.is_none() {
            let mut generator = generator(decoder, DType::F32, prompt.len() + CHECKED_TOKENS)?;
            tokens.push((prompt.len(), generate(&mut generator, prompt, CHECKED_TOKENS)?.0));
        }
        Ok(&tokens[index].1)
    }
}

pub(crate) fn random_prompt(config: &Config, tokens: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(SEED);
    (0..tokens).map(|_| random.u32(..config.vocab_size as u32)).collect()
}

fn generator(decoder: &Decoder, dtype: DType, context: usize) -> Result<Generator> {
    let mut options = GeneratorOptions::new(context);
    (options.dtype, options.end_tokens) = (Some(dtype), Some(Vec::new()));
    Ok(Generator::new(decoder, &options)?)
}

pub(crate) fn generate(
    generator: &mut Generator,
    prompt: &[u32],
    count: usize,
) -> Result<(Vec<Token>, Timings)> {
    let mut generation = generator.generate(prompt, count)?;
    let tokens = generation.by_ref().collect::<heapwise_models::Result<_>>()?;
    Ok((tokens, generation.timings()))
}

/// Compares log-probabilities. They agree even at a near tie that the two sides break differently,
/// after which the sequences part.
pub(crate) fn compare(actual: &[Token], expected: &[Token], dtype: DType) -> Result<()> {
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
