//! The generator's options, from the flags and the model's own defaults.

use std::num::NonZeroUsize;

use heapwise::nn::Sampling;
use heapwise_models::{GeneratorOptions, ModelFiles, ModelSource, overridden};

use crate::arguments::Run;
use crate::error::Result;
use crate::model;
use crate::terminal;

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
    // Batches of one size leave the fewest rows empty in the last.
    let batches = prompts.len().div_ceil(arguments.batch.get()).max(1);
    options.batch = NonZeroUsize::new(prompts.len().div_ceil(batches)).unwrap_or(options.batch);
    options.end_tokens = arguments.ignore_eos.then(Vec::new);
    options.dtype = arguments.dtype.map(Into::into);
    options.overflow = arguments.overflow.into();
    options.sampling = sampling(arguments, model.files());
    config.check_prompt(prompts.first().map_or(&[0], |first| first), options.context)?;
    prompts.iter().skip(1).try_for_each(|prompt| config.check_prompt(prompt, options.context))?;
    Ok(options)
}

fn sampling(arguments: &Run, files: Option<&ModelFiles>) -> Sampling {
    if arguments.temperature == Some(0.0) {
        return Sampling::default();
    }
    if let Some(names @ [_, ..]) = files.map(ModelFiles::unapplied_settings) {
        let names = names.join(", ");
        terminal::note(format_args!(
            "warning: the model suggests {names}, which is not implemented"
        ));
    }
    let own = files.map(ModelFiles::sampling).unwrap_or_default();
    let mut sampling = overridden(own, arguments.temperature, arguments.top_k, arguments.top_p);
    if sampling.temperature > 0.0 {
        sampling.seed = arguments.seed.unwrap_or_else(|| fastrand::u32(..));
    }
    sampling
}
