//! The command line. Wrong usage ends with status 2.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use heapwise::prelude::*;
use heapwise::{DeviceOptions, Tiles};
use heapwise_benches::Suite;
use heapwise_conformance::Partition;
use heapwise_models::Overflow;

const TRACE: &str = "heapwise-trace.json";

/// A tensor engine for CUDA, Vulkan, WebGPU and the CPU
#[derive(Parser)]
#[command(name = "heapwise", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Subcommand)]
pub enum Command {
    /// Generate text with a Llama, Mistral, Qwen, Gemma, gpt-oss or Phi-3 model
    Run(Run),
    /// List the devices, their memory and limits, and why a backend is unavailable
    Devices,
    /// Show where a model's weights would go, and whether it fits, without loading it
    Plan(Plan),
    /// List an ONNX model's inputs, outputs and ops, and all that heapwise lacks for it
    Inspect(Inspect),
    /// Hold one large f32 tensor on a device, compute on it, and check every element
    Probe(Probe),
    /// Check a device's kernels against a plain f64 oracle
    Conform(Conform),
    /// Check and time ops, transfers and whole models
    Bench(Bench),
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Common {
    /// auto, cpu, wgpu, vulkan or cuda, with :N for an index. Naming a backend also accepts a
    /// software driver. run and plan take a list, such as cuda,cpu, and split the layers;
    /// bench takes one, and times each in turn
    #[arg(long = "device", global = true, value_name = "DEVICE", default_value = "auto", value_parser = device_names)]
    pub device_names: DeviceNames,
    /// The most memory to hold on each device, such as 512MiB
    #[arg(long, global = true, value_name = "SIZE", value_parser = size)]
    pub budget: Option<u64>,
    /// The largest single buffer, such as 64MiB. Larger tensors are held in shards
    #[arg(long, global = true, value_name = "SIZE", value_parser = size)]
    pub max_buffer: Option<u64>,
    /// Take the Nth tiles that the backend offers for large products, and measure none. Its own
    /// estimate is 0
    #[arg(long, global = true, value_name = "N")]
    pub tiles: Option<usize>,
    /// The most threads that the CPU works with [default: one for each core]
    #[arg(long, global = true, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Print one JSON value
    #[arg(long, global = true)]
    pub json: bool,
}

impl Common {
    /// The name of the device, for a command that takes one.
    pub fn device(&self) -> &str {
        &self.device_names.0[0]
    }

    /// Each device's name, and its budget. A CPU that helps a GPU has none.
    pub fn budgets(&self) -> impl Iterator<Item = (&str, Option<u64>)> {
        let (names, is_cpu) = (&self.device_names.0, |name: &String| name.starts_with("cpu"));
        let has_gpu = !names.iter().all(is_cpu);
        names.iter().map(move |name| (&**name, self.budget.filter(|_| !(has_gpu && is_cpu(name)))))
    }

    pub fn open_devices(&self) -> heapwise::Result<Vec<Device>> {
        let open = |(name, budget)| {
            let mut options = self.device_options();
            options.budget = budget;
            Device::open(name, &options)
        };
        self.budgets().map(open).collect()
    }

    pub fn device_options(&self) -> DeviceOptions {
        let mut options = DeviceOptions::default();
        options.budget = self.budget;
        options.max_buffer = self.max_buffer;
        options.threads = self.threads;
        options.tiles = self.tiles.map_or(Tiles::Measured, Tiles::Nth);
        options
    }
}

#[derive(Args)]
#[command(group(ArgGroup::new("input").args(["prompt", "prompt_file", "tokens", "chat"])))]
pub struct Run {
    /// A folder, a GGUF file, a model on the Hugging Face hub (OWNER/NAME, then perhaps :Q4_K_M
    /// and @REVISION), or seeded weights in a model's shapes: random:qwen3-0.6b or random:qwen3-8b,
    /// then perhaps :f16 or :q4_k_m
    #[arg(default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    pub model: PathBuf,
    /// What to ask. Repeat it for a batch
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub prompt: Vec<String>,
    /// A file that holds one prompt, or - for standard input. Repeat it for a batch [default: a pipe]
    #[arg(long, value_name = "FILE")]
    pub prompt_file: Vec<PathBuf>,
    /// A prompt as token ids, such as 1,2,3, which needs no tokenizer. Repeat it for a batch
    #[arg(long, value_name = "IDS", value_parser = token_ids)]
    pub tokens: Vec<TokenIds>,
    /// Answer each line of standard input in one conversation [default on a terminal]
    #[arg(long, conflicts_with = "raw")]
    pub chat: bool,
    /// What the model is told before the conversation
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with_all = ["raw", "tokens"])]
    pub system: Option<String>,
    /// Variables for the chat template, such as '{"enable_thinking": false}' or its "tools"
    #[arg(long, value_name = "JSON", value_parser = json_object, conflicts_with_all = ["raw", "tokens"])]
    pub template_args: Option<JsonObject>,
    /// The most prompts that run together
    #[arg(long, value_name = "N", default_value = "32")]
    pub batch: NonZeroUsize,
    /// Continue the prompt as it is, with no chat template
    #[arg(long, overrides_with = "raw")]
    pub raw: bool,
    /// The most new tokens for each prompt
    #[arg(long, value_name = "N", default_value_t = 512)]
    pub max_tokens: usize,
    /// End an answer before this text. Repeat it for more
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    pub stop: Vec<String>,
    /// Go on past the model's end token
    #[arg(long)]
    pub ignore_eos: bool,
    /// How freely to draw tokens; 0 always takes the likeliest [default: the model's, or 0]
    #[arg(long, value_name = "T", value_parser = temperature)]
    pub temperature: Option<f32>,
    /// Draw among so many of the likeliest tokens; 0 is all [default: the model's]
    #[arg(long, value_name = "K")]
    pub top_k: Option<usize>,
    /// Draw among the likeliest tokens that have this share of the probability [default: the model's]
    #[arg(long, value_name = "P", value_parser = share)]
    pub top_p: Option<f32>,
    /// Draw among the tokens that have at least this share of the highest probability [default: the model's]
    #[arg(long, value_name = "P", value_parser = share)]
    pub min_p: Option<f32>,
    /// Scale down the logits of tokens in the prompt or the answer; 1 is none [default: the model's]
    #[arg(long, value_name = "X", value_parser = positive)]
    pub repetition_penalty: Option<f32>,
    /// Take this from the logit of each token in the answer [default: the model's, or 0]
    #[arg(long, value_name = "X", value_parser = finite, allow_negative_numbers = true)]
    pub presence_penalty: Option<f32>,
    /// Take this from a token's logit for each time that it is in the answer [default: the model's, or 0]
    #[arg(long, value_name = "X", value_parser = finite, allow_negative_numbers = true)]
    pub frequency_penalty: Option<f32>,
    /// Take no sampling setting from the model's files
    #[arg(long)]
    pub ignore_model_sampling: bool,
    /// Makes the draws repeatable [default: random]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// The type of activations and the cache [default: the device's fastest; f32 on the CPU]
    #[arg(long)]
    pub dtype: Option<Float>,
    /// The most tokens in a prompt and its answer together [default: what the request needs; 4096 in a chat]
    #[arg(long, value_name = "N")]
    pub context: Option<NonZeroUsize>,
    /// Pack weights that are floats while they load
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    pub quantize: Option<Packing>,
    /// Hold the KV cache in 8 bits
    #[arg(long)]
    pub quantize_cache: bool,
    /// What decodes with the weights that do not fit on a GPU
    #[arg(long, value_name = "HOW", default_value = "measured")]
    pub overflow: OverflowChoice,
    /// Show each kernel's time, and save a trace for Perfetto. Kernels then run one by one
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true, default_missing_value = TRACE)]
    pub profile: Option<PathBuf>,
}

#[derive(Args)]
pub struct Plan {
    /// A model, as for `run`, or an .onnx file
    pub model: PathBuf,
    /// The length of an ONNX model's named axis. Repeat it for more [default: 128, or the batch]
    #[arg(long = "length", value_name = "NAME=N", value_parser = named_length)]
    pub lengths: Vec<(String, usize)>,
    /// Plan for a device in this output of `heapwise devices --json`, from any machine
    #[arg(long, value_name = "FILE")]
    pub devices: Option<PathBuf>,
    /// The type of activations and the cache [default: the device's fastest; f32 on the CPU]
    #[arg(long)]
    pub dtype: Option<Float>,
    /// The most tokens in a prompt and its answer together [default: 4096, or the model's most]
    #[arg(long, value_name = "N")]
    pub context: Option<NonZeroUsize>,
    /// The prompts that run together
    #[arg(long, value_name = "N", default_value = "1")]
    pub batch: NonZeroUsize,
    /// Pack weights that are floats while they load
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    pub quantize: Option<Packing>,
    /// Hold the KV cache in 8 bits
    #[arg(long)]
    pub quantize_cache: bool,
}

#[derive(Args)]
pub struct Inspect {
    /// An .onnx file
    pub model: PathBuf,
}

#[derive(Args)]
pub struct Probe {
    /// The length of each axis, such as 83,1584,2048
    #[arg(long, value_name = "LENGTHS", value_delimiter = ',', required = true)]
    pub shape: Vec<usize>,
}

#[derive(Args)]
pub struct Conform {
    /// Run only the cases whose names contain this, such as linear:: or ::bf16
    pub filter: Option<String>,
    /// Run each row in every dtype and in every mode, and the large sizes
    #[arg(long)]
    pub full: bool,
    /// As --full, with every pair of a dtype and a mode
    #[arg(long, conflicts_with = "full")]
    pub exhaustive: bool,
    /// Run only part K of N, to share a run among processes or machines
    #[arg(long, value_name = "K/N", value_parser = partition)]
    pub partition: Option<Partition>,
    /// Run every case with the worst arithmetic that the specs allow a GPU, on vulkan or wgpu
    #[arg(long)]
    pub worst_arithmetic: bool,
    /// Save what to attach to a bug report: the device, its driver, versions and the failing
    /// cases, with no path or name of yours
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
}

#[derive(Args)]
pub struct Bench {
    /// What to time [default: model, unless there is --from]
    #[arg(value_parser = suites())]
    pub suites: Vec<Suite>,
    /// A model, as for `run`, or an .onnx file
    #[arg(long, default_value = "random:qwen3-0.6b:f16")]
    pub model: PathBuf,
    /// The length of an ONNX model's named axis. Repeat it for more [default: 128, or 1 for a batch]
    #[arg(long = "length", value_name = "NAME=N", value_parser = named_length)]
    pub lengths: Vec<(String, usize)>,
    /// Use a tiny model and sizes that any device finishes in seconds
    #[arg(long, conflicts_with = "model")]
    pub small: bool,
    /// The type of activations and the cache [default: the device's fastest; f32 on the CPU]
    #[arg(long)]
    pub dtype: Option<Float>,
    /// Keep only the rows whose name contains this, where $ is its end. Repeat it for more
    #[arg(long, value_name = "TEXT")]
    pub only: Vec<String>,
    /// The samples of each figure
    #[arg(long, value_name = "N", default_value = "5")]
    pub samples: NonZeroUsize,
    /// The untimed work before each figure [default: 1000]
    #[arg(long, value_name = "MILLISECONDS")]
    pub warm_up: Option<u64>,
    /// Add the figures that --json or a peer's script saved. Repeat it for more
    #[arg(long, value_name = "FILE")]
    pub from: Vec<PathBuf>,
    /// Draw the figures as SVG: those in tokens a second, if there are any
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,
    /// Run each row once more for its kernels' times, and save a trace for Perfetto
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true, default_missing_value = TRACE)]
    pub profile: Option<PathBuf>,
}

impl Bench {
    /// Whether `--only` keeps a row.
    pub fn wants(&self, work: &str) -> bool {
        heapwise_benches::keeps(&self.only, work)
    }
}

/// At least one.
#[derive(Clone)]
pub struct DeviceNames(pub Vec<String>);

#[derive(Clone, Copy, ValueEnum)]
pub enum OverflowChoice {
    /// The fastest of the others on this machine
    Measured,
    /// The GPU reads them over PCIe, and keeps a cache of experts
    Link,
    /// The CPU computes with them
    Cpu,
    /// The two share them
    Both,
}

impl From<OverflowChoice> for Overflow {
    fn from(choice: OverflowChoice) -> Self {
        match choice {
            OverflowChoice::Measured => Self::Measured,
            OverflowChoice::Link => Self::Link,
            OverflowChoice::Cpu => Self::Cpu,
            OverflowChoice::Both => Self::Both,
        }
    }
}

#[derive(Clone)]
pub struct TokenIds(pub Vec<u32>);

#[derive(Clone, Copy, ValueEnum)]
pub enum Float {
    F32,
    F16,
    Bf16,
}

impl From<Float> for DType {
    fn from(float: Float) -> Self {
        match float {
            Float::F32 => Self::F32,
            Float::F16 => Self::F16,
            Float::Bf16 => Self::BF16,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Packing {
    #[value(name = "q8_0")]
    Q8_0,
    #[value(name = "q4_0")]
    Q4_0,
}

impl From<Packing> for DType {
    fn from(packing: Packing) -> Self {
        match packing {
            Packing::Q8_0 => Self::Q8_0,
            Packing::Q4_0 => Self::Q4_0,
        }
    }
}

fn device_names(text: &str) -> Result<DeviceNames, String> {
    let names = Vec::from_iter(text.split(',').map(|name| name.trim().to_owned()));
    let mut seen = Vec::new();
    for name in names.iter().filter(|_| text != "auto") {
        let (backend, index) = name.split_once(':').unwrap_or((name, "0"));
        let is_known = ["cpu", "wgpu", "vulkan", "cuda"].contains(&backend);
        let Some(index) = index.parse::<usize>().ok().filter(|_| is_known) else {
            return Err(
                "use auto, or one or more of cpu, wgpu, vulkan and cuda, with :N for an index"
                    .into(),
            );
        };
        if seen.contains(&(backend, index)) {
            return Err(format!("{backend}:{index} is named twice"));
        }
        seen.push((backend, index));
    }
    Ok(DeviceNames(names))
}

fn suites() -> impl TypedValueParser<Value = Suite> {
    PossibleValuesParser::new(Suite::ALL.iter().map(|suite| suite.name())).try_map(|name| {
        Suite::ALL.iter().copied().find(|suite| suite.name() == name).ok_or("no such suite")
    })
}

type JsonObject = serde_json::Map<String, serde_json::Value>;

fn json_object(text: &str) -> Result<JsonObject, String> {
    serde_json::from_str(text).map_err(|cause| format!("{cause}; write a JSON object"))
}

fn size(text: &str) -> Result<u64, String> {
    parse_size::parse_size(text)
        .map_err(|cause| format!("{cause}; write a size such as 512MiB or 1.5GB"))
}

fn named_length(text: &str) -> Result<(String, usize), &'static str> {
    let parts =
        text.rsplit_once('=').and_then(|(name, length)| Some((name.into(), length.parse().ok()?)));
    parts.ok_or("write a name and a length, such as sequence_length=256")
}

fn partition(text: &str) -> Result<Partition, &'static str> {
    let parts = text.split_once('/').and_then(|(number, count)| {
        let (index, count) = (number.parse::<usize>().ok()?.checked_sub(1)?, count.parse().ok()?);
        Some(Partition { index, count }).filter(|_| index < count.get())
    });
    parts.ok_or("write a part and the number of parts, from 1/4 to 4/4 for example")
}

fn temperature(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|t: &f32| t.is_finite() && *t >= 0.0).ok_or("use a number, 0 or more")
}

fn finite(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|x: &f32| x.is_finite()).ok_or("use a number")
}

fn positive(text: &str) -> Result<f32, &'static str> {
    finite(text).ok().filter(|&x| x >= f32::MIN_POSITIVE).ok_or("use a number above 0")
}

fn share(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|p| (0.0..=1.0).contains(p)).ok_or("use a number from 0 to 1")
}

/// Also takes a list as Python or JSON prints it.
fn token_ids(text: &str) -> Result<TokenIds, String> {
    let ids = text.trim().trim_matches(['[', ']']).split([',', ' ']).filter(|id| !id.is_empty());
    let parse = |id: &str| id.trim().parse().map_err(|_| format!("{id:?} is not a token id"));
    ids.map(parse).collect::<Result<_, _>>().map(TokenIds)
}
