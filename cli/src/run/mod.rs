//! `heapwise run`.

mod answers;
mod chat;
mod options;
mod placement;
mod prompts;
mod report;

use std::io::{self, Write};
use std::time::Instant;

use heapwise::Device;
use heapwise_models::Session;

use crate::arguments::{Common, Run};
use crate::error::Result;
use crate::model;
use crate::{profile, terminal};
use answers::Answers;
use prompts::Prompts;
use report::Report;

pub fn run(arguments: &Run, common: &Common) -> Result<()> {
    // What is quick to refuse comes before what is slow: the device before the download, and the
    // prompts before the weights.
    let devices = common.open_devices()?;
    let model = model::find(&arguments.model, arguments.quantize.map(Into::into))?;
    let prompts = Prompts::new(arguments, model.files())?;
    let options = options::choose(arguments, &model, &prompts.ids)?;

    let start = Instant::now();
    let decoder = model.load(&devices, &options, terminal::transfer("loading"))?;
    let load_seconds = start.elapsed().as_secs_f64();
    let session = Session::new(&decoder, &options, prompts.tokenizer.clone())?;
    let warmed = decoder.expert_cache()?;
    if let Some(line) =
        placement::describe(&decoder, session.weight_bytes(), warmed.bytes, devices.len())
    {
        terminal::note(format_args!("note: {line}"));
    }

    let out: &mut dyn Write = if common.json { &mut io::sink() } else { &mut io::stdout() };
    let mut answers = Answers {
        session: &session,
        arguments,
        prompts: &prompts,
        sampling: options.sampling,
        context: options.context,
        out,
        outputs: Vec::new(),
    };
    if arguments.profile.is_some() {
        devices.iter().for_each(Device::start_profile);
    }
    if arguments.chat {
        chat::converse(&mut answers)?;
    }
    answers.answer(&prompts.ids)?;

    if let Some(path) = &arguments.profile {
        let track = |device: &Device| (device.to_string(), device.finish_profile());
        profile::show(&Vec::from_iter(devices.iter().map(track)), path)?;
    }

    for device in devices.iter().filter(|device| device.counters().recoveries > 0) {
        terminal::note(format_args!("note: {device} was lost, and was recovered"));
    }

    let (outputs, timings) = (answers.outputs, session.stats().timings);
    let report = Report {
        device: Vec::from_iter(devices.iter().map(ToString::to_string)).join(", "),
        dtype: session.dtype().name(),
        context: options.context,
        seed: (options.sampling.temperature > 0.0).then_some(options.sampling.seed),
        outputs,
        load_seconds,
        compile_seconds: timings.compile.as_secs_f64(),
        prefilled_tokens: timings.prompt_tokens,
        prefill_tokens_per_second: timings.prefill_tokens_per_second(),
        decode_tokens_per_second: timings.decode_tokens_per_second(),
        weight_bytes: session.weight_bytes().into(),
        expert_cache_bytes: warmed.bytes,
        expert_cache_hit_rate: decoder.expert_cache()?.since(warmed).hit_rate(),
    };
    if common.json {
        terminal::print_json(&report)?;
    } else {
        terminal::note(report);
    }
    Ok(())
}
