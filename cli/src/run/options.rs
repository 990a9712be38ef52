//! The session's options, from the flags and the model's own defaults.

use std::num::NonZeroUsize;

use heapwise::nn::Sampling;
use heapwise_models::{GeneratorOptions, ModelFiles, ModelSource, SamplingChoices};

use crate::arguments::Run;
use crate::error::Result;
use crate::model;

/// The options that serve every prompt, each of which is checked against them.
pub fn choose(
    arguments: &Run,
    model: &ModelSource,
    prompts: &[Vec<u32>],
) -> Result<GeneratorOptions> {
    let (config, longest) = (model.config(), prompts.iter().map(Vec::len).max());
    let needed = longest.map_or(model::usual_context(config), |longest| {
        longest.saturating_add(arguments.max_tokens.max(1)).min(config.max_context())
    });
    let mut options = GeneratorOptions::new(arguments.context.map_or(needed, usize::from));
    options.batch = NonZeroUsize::new(prompts.len()).unwrap_or(options.batch).min(arguments.batch);
    options.max_queue = prompts.len();
    options.dtype = arguments.dtype.map(Into::into);
    options.quantize_cache = arguments.quantize_cache;
    options.overflow = arguments.overflow.into();
    // Only a chat has a user who waits for prompts that are still to come.
    options.warm_up = prompts.is_empty();
    options.sampling = sampling(arguments, model.files())?;
    config.check_prompt(prompts.first().map_or(&[0], |first| first), options.context)?;
    prompts.iter().skip(1).try_for_each(|prompt| config.check_prompt(prompt, options.context))?;
    Ok(options)
}

fn sampling(arguments: &Run, files: Option<&ModelFiles>) -> Result<Sampling> {
    let mut choices = SamplingChoices::default();
    choices.temperature = arguments.temperature;
    choices.top_k = arguments.top_k;
    choices.top_p = arguments.top_p;
    choices.min_p = arguments.min_p;
    choices.repetition_penalty = arguments.repetition_penalty;
    choices.presence_penalty = arguments.presence_penalty;
    choices.frequency_penalty = arguments.frequency_penalty;
    // A seed of 32 bits is exact in every reader of JSON.
    choices.seed = arguments.seed.unwrap_or_else(|| fastrand::u32(..).into());
    Ok(choices.resolve(files.filter(|_| !arguments.ignore_model_sampling))?)
}
