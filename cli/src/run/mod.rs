//! `heapwise run`.

mod placement;
mod prompts;
mod report;

use std::io::{self, Write};
use std::time::Instant;

use heapwise_models::{Config, Generation, Generator, GeneratorOptions, Timings};

use crate::arguments::{Common, Run};
use crate::error::Result;
use crate::model::Model;
use crate::terminal;
use prompts::Prompts;
use report::{FinishReason, Output, Report};

pub fn run(arguments: &Run, common: &Common) -> Result<()> {
    // What is quick to refuse comes before what is slow: the device before the download, and the
    // prompts before the weights.
    let devices = common.open_devices()?;
    let model = Model::find(&arguments.model)?;
    let prompts = Prompts::new(arguments, model.folder())?;
    let options = generator_options(arguments, model.config(), &prompts)?;

    let start = Instant::now();
    let decoder = model.load(&devices, &options)?;
    let load_seconds = start.elapsed().as_secs_f64();
    let mut generator = Generator::new(&decoder, &options)?;
    if let Some(line) = placement::describe(&decoder, &generator, devices.len()) {
        terminal::note(format_args!("note: {line}"));
    }

    let end_tokens = if arguments.ignore_eos { &[] } else { &decoder.config().eos_tokens[..] };
    let answerer = Answerer { prompts: &prompts, end_tokens, max_tokens: arguments.max_tokens };
    let out: &mut dyn Write = if common.json { &mut io::sink() } else { &mut io::stdout() };
    let (mut outputs, mut timings) = (Vec::new(), Timings::default());
    for prompt in &prompts.ids {
        let mut generation = generator.generate(prompt, arguments.max_tokens)?;
        let output = answerer.answer(prompt, &mut generation, out)?;
        timings += generation.timings();
        if output.finish_reason == FinishReason::Context {
            terminal::note(format_args!("note: the context of {} tokens is full", options.context));
        }
        outputs.push(output);
    }

    let report = Report {
        device: Vec::from_iter(devices.iter().map(ToString::to_string)).join(", "),
        dtype: generator.dtype().name(),
        context: options.context,
        seed: (arguments.temperature > 0.0).then_some(options.sampling.seed),
        outputs,
        load_seconds,
        compile_seconds: timings.compile.as_secs_f64(),
        prefill_tokens_per_second: timings.prefill_tokens_per_second(),
        decode_tokens_per_second: timings.decode_tokens_per_second(),
        weight_bytes: generator.weight_bytes().into(),
    };
    if common.json {
        terminal::print_json(&report)?;
    } else {
        terminal::note(report);
    }
    Ok(())
}

/// The options that serve every prompt, each of which is checked against them.
fn generator_options(
    arguments: &Run,
    config: &Config,
    prompts: &Prompts,
) -> Result<GeneratorOptions> {
    let longest = prompts.ids.iter().map(Vec::len).max().unwrap_or(0);
    let needed = longest.saturating_add(arguments.max_tokens.max(1)).min(config.max_positions);
    let mut options = GeneratorOptions::new(arguments.context.map_or(needed, usize::from));
    options.dtype = arguments.dtype.map(Into::into);
    options.overflow = arguments.overflow.into();
    options.sampling.temperature = arguments.temperature;
    if arguments.temperature > 0.0 {
        options.sampling.seed = arguments.seed.unwrap_or_else(|| fastrand::u32(..));
    }
    for prompt in &prompts.ids {
        config.check_prompt(prompt, options.context)?;
    }
    Ok(options)
}

struct Answerer<'a> {
    prompts: &'a Prompts,
    end_tokens: &'a [u32],
    max_tokens: usize,
}

impl Answerer<'_> {
    /// Takes tokens up to an end token, and streams their text, or else their ids, to `out`.
    fn answer(
        &self,
        prompt: &[u32],
        generation: &mut Generation,
        out: &mut dyn Write,
    ) -> Result<Output> {
        let continued = if self.prompts.chat { &[] } else { prompt };
        let tokenizer = self.prompts.tokenizer.as_ref();
        let mut stream = tokenizer.map(|tokenizer| tokenizer.stream(continued)).transpose()?;
        let (mut tokens, mut logprobs, mut text) = (Vec::new(), Vec::new(), String::new());
        let mut ended = false;
        while !ended && let Some(token) = generation.next().transpose()? {
            ended = self.end_tokens.contains(&token.id);
            let piece = match &mut stream {
                Some(_) if ended => String::new(),
                Some(stream) => stream.push(token.id)?,
                None if tokens.is_empty() => token.id.to_string(),
                None => format!(",{}", token.id),
            };
            out.write_all(piece.as_bytes())?;
            out.flush()?;
            text += &piece;
            tokens.push(token.id);
            logprobs.push(token.logprob);
        }
        let rest = stream.map(|stream| stream.finish()).transpose()?;
        writeln!(out, "{}", rest.as_deref().unwrap_or_default())?;
        let finish_reason = match tokens.len() {
            _ if ended => FinishReason::Eos,
            count if count == self.max_tokens => FinishReason::MaxTokens,
            _ => FinishReason::Context,
        };
        let text = rest.map(|rest| text + &rest);
        Ok(Output { prompt_tokens: prompt.into(), tokens, logprobs, text, finish_reason })
    }
}
