//! Fine-tunes a LoRA adapter on a frozen language model, which may be quantised.

mod adapter;
mod data;
mod model;
mod plot;
mod trainer;

use std::io::{Write, stdout};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use adapter::{Adapter, Shape};
use clap::Parser;
use data::{Data, Text};
use heapwise::prelude::*;
use heapwise_examples::{DeviceFlags, Result, exit};
use heapwise_models::{Hub, LayerType, Progress};
use indicatif::{ProgressBar, ProgressStyle};
use model::Model;
use trainer::Trainer;

/// Teaches a language model some answers, and saves a LoRA adapter that PEFT loads
#[derive(Parser)]
struct Arguments {
    /// Lines of JSON, each with a "prompt" and its "completion"
    data: PathBuf,
    /// A GGUF file, a folder or a hub id
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: PathBuf,
    /// The folder for the adapter, the optimiser's state and loss.svg
    #[arg(long, default_value = "adapter")]
    output: PathBuf,
    /// Go on from what that folder holds
    #[arg(long)]
    resume: bool,
    /// The step to stop after, counted from the first run
    #[arg(long, default_value_t = 40)]
    steps: usize,
    /// The examples in a step
    #[arg(long, default_value = "4")]
    batch: NonZeroUsize,
    /// AdamW's learning rate
    #[arg(long, default_value_t = 5e-4)]
    rate: f32,
    /// The rank of the adapter
    #[arg(long, default_value = "8")]
    rank: NonZeroUsize,
    /// The adapter is scaled by this over its rank
    #[arg(long, default_value_t = 16)]
    alpha: u32,
    /// The dtype of activations [default: the device's fastest]
    #[arg(long, value_parser = ["f32", "f16", "bf16"])]
    dtype: Option<String>,
    /// Save after so many steps, and after the last
    #[arg(long, default_value = "50", value_name = "STEPS")]
    save_every: NonZeroUsize,
    /// A prompt to answer with the adapter, once it is trained
    #[arg(long, value_name = "PROMPT")]
    ask: Vec<String>,
    /// Print what the step recomputes and keeps in host memory
    #[arg(long)]
    plan: bool,
    /// Print the losses, the answers and the peak of device memory as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: DeviceFlags,
}

fn main() -> ExitCode {
    exit(run(&Arguments::parse()))
}

fn progress_bar(template: &str) -> Result<ProgressBar> {
    Ok(ProgressBar::no_length().with_style(ProgressStyle::with_template(template)?))
}

fn load(arguments: &Arguments, device: &Device) -> Result<(Model, Text, Data)> {
    let bar = progress_bar("{msg} {wide_bar} {bytes}/{total_bytes}")?;
    let show = |Progress { item, done, total, .. }: Progress| {
        bar.set_message(item.to_owned());
        bar.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
    };
    let files = Hub::from_env().open(&arguments.model, show)?;
    let text = Text::open(&files)?;
    let config = files.config();
    if config.architecture() != "Llama" {
        let name = config.architecture();
        return Err(format!("it trains dense Llama, Mistral, Qwen2 and Qwen3, not {name}").into());
    }
    // Its attention has no window.
    let window = config.sliding_window.filter(|_| config.layer_types.contains(&LayerType::Sliding));
    let longest = config.max_context().min(window.unwrap_or(usize::MAX));
    let data = Data::read(&arguments.data, &text, longest)?;
    let floats = [DType::F32, DType::F16, DType::BF16].into_iter();
    let mut chosen = floats.filter(|own| arguments.dtype.as_deref() == Some(own.name()));
    let dtype = chosen.next().or(device.info().fast_dtypes.first().copied()).unwrap_or(DType::F32);
    let model = Model::new(files.config(), files.load_weights(device, show)?, dtype)?;
    bar.finish_and_clear();
    Ok((model, text, data))
}

fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { output, steps, .. } = arguments;
    if !arguments.resume && Adapter::is_in(output) {
        let folder = output.display();
        return Err(format!("{folder} holds an adapter; pass --resume, or another --output").into());
    }
    let device = arguments.device.open()?;
    let (model, text, data) = load(arguments, &device)?;
    let shape = Shape { rank: arguments.rank.get(), alpha: arguments.alpha };
    let mut adapter = Adapter::new(&model, shape)?;
    if arguments.resume {
        adapter.resume(output)?;
    }
    std::fs::create_dir_all(output).map_err(|error| format!("{}: {error}", output.display()))?;

    let bar = progress_bar("step {pos}/{len} {wide_bar} {msg}, {eta} left")?;
    bar.set_length(*steps as u64);
    let (first, mut trainer) =
        (adapter.losses.len(), Trainer::new(&model, arguments.rate, data.longest()));
    for step in first..*steps {
        let loss =
            trainer.step(&mut adapter, &data.batch(&device, step, arguments.batch.get())?)?;
        if !loss.is_finite() {
            return Err(format!(
                "step {} has the loss {loss}; lower --rate, or use --dtype f32",
                step + 1
            )
            .into());
        }
        if arguments.plan && step == first {
            bar.suspend(|| eprintln!("{}", trainer.summary()));
        }
        bar.set_message(format!("loss {loss:.3}"));
        bar.set_position(step as u64 + 1);
        if step + 1 == *steps || (step + 1) % arguments.save_every == 0 {
            adapter.save(output, &arguments.model)?;
            plot::losses(&output.join("loss.svg"), &adapter.losses)?;
        }
    }
    bar.finish();
    drop(trainer);

    let answer =
        |prompt: &String| text.answer(prompt, |ids| model.next_token(&adapter.view(), ids));
    let answers = arguments.ask.iter().map(answer).collect::<Result<Vec<_>>>()?;
    let (losses, peak) = (&adapter.losses, device.memory().device.peak);
    if arguments.json {
        let report = serde_json::json!({"losses": losses, "answers": answers, "peak": peak});
        return Ok(writeln!(stdout(), "{report}")?);
    }
    if let [first, .., last] = losses[..] {
        eprintln!(
            "the loss went from {first:.3} to {last:.3}, and {} has the adapter",
            output.display()
        );
    }
    Ok(answers.iter().try_for_each(|answer| writeln!(stdout(), "{answer}"))?)
}
