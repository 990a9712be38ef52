//! The command line. Wrong usage ends with status 2.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use heapwise::{DType, DeviceOptions};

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
    /// Generate text with a Llama or Qwen3 model
    Run(Run),
    /// List the devices, their memory and limits, and why a backend is unavailable
    Devices,
    /// Show where a model's weights would go, and whether it fits, without loading it
    Plan(Plan),
    /// Hold one large f32 tensor on a device, compute on it, and check every element
    Probe(Probe),
    /// Check a device's kernels against a plain f64 oracle
    Conform(Conform),
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Common {
    /// auto, cpu, wgpu, vulkan or cuda, with :N for an index. Naming a backend also accepts a
    /// software driver
    #[arg(long, global = true, default_value = "auto", value_parser = device)]
    pub device: String,
    /// The most device memory to hold, such as 512MiB
    #[arg(long, global = true, value_name = "SIZE", value_parser = size)]
    pub budget: Option<u64>,
    /// The largest single buffer, such as 64MiB. Larger tensors are held in shards
    #[arg(long, global = true, value_name = "SIZE", value_parser = size)]
    pub max_buffer: Option<u64>,
    /// Print one JSON value
    #[arg(long, global = true)]
    pub json: bool,
}

impl Common {
    pub fn device_options(&self) -> DeviceOptions {
        let mut options = DeviceOptions::default();
        options.budget = self.budget;
        options.max_buffer = self.max_buffer;
        options
    }
}

#[derive(Args)]
#[command(group(ArgGroup::new("input").required(true).args(["prompt", "tokens"])))]
pub struct Run {
    /// A folder, the id of a model on the Hugging Face hub, or seeded weights in a model's shapes:
    /// random:qwen3-0.6b or random:qwen3-8b
    #[arg(default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    pub model: PathBuf,
    /// What to ask. Repeat it for several answers
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub prompt: Vec<String>,
    /// A prompt as token ids, such as 1,2,3, which needs no tokenizer. Repeat it for several
    #[arg(long, value_name = "IDS", value_parser = token_ids)]
    pub tokens: Vec<TokenIds>,
    /// Continue the prompt as it is, with no chat template
    #[arg(long, overrides_with = "raw")]
    pub raw: bool,
    /// The most new tokens for each prompt
    #[arg(long, value_name = "N", default_value_t = 512)]
    pub max_tokens: usize,
    /// Go on past the model's end token
    #[arg(long)]
    pub ignore_eos: bool,
    /// How freely to draw tokens; 0 always takes the likeliest
    #[arg(long, value_name = "T", default_value_t = 0.0, value_parser = temperature)]
    pub temperature: f32,
    /// Makes the draws repeatable [default: random]
    #[arg(long, value_name = "N")]
    pub seed: Option<u32>,
    /// The type of activations and the cache [default: the device's fastest; f32 on the CPU]
    #[arg(long)]
    pub dtype: Option<Float>,
    /// The most tokens in a prompt and its answer together [default: what the request needs]
    #[arg(long, value_name = "N")]
    pub context: Option<NonZeroUsize>,
}

#[derive(Args)]
pub struct Plan {
    /// A model, as for `run`
    pub model: PathBuf,
    /// Plan for a device in this output of `heapwise devices --json`, from any machine
    #[arg(long, value_name = "FILE")]
    pub devices: Option<PathBuf>,
    /// The type of activations and the cache [default: the device's fastest; f32 on the CPU]
    #[arg(long)]
    pub dtype: Option<Float>,
    /// The most tokens in a prompt and its answer together [default: 4096, or the model's most]
    #[arg(long, value_name = "N")]
    pub context: Option<NonZeroUsize>,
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
    /// Run every case, not only the quick tier
    #[arg(long)]
    pub full: bool,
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

fn device(text: &str) -> Result<String, String> {
    let (backend, index) = text.split_once(':').unwrap_or((text, "0"));
    let named =
        ["cpu", "wgpu", "vulkan", "cuda"].contains(&backend) && index.parse::<usize>().is_ok();
    if named || text == "auto" {
        Ok(text.into())
    } else {
        Err("use auto, cpu, wgpu, vulkan or cuda, with :N for an index".into())
    }
}

fn size(text: &str) -> Result<u64, String> {
    parse_size::parse_size(text)
        .map_err(|cause| format!("{cause}; write a size such as 512MiB or 1.5GB"))
}

fn temperature(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|t: &f32| t.is_finite() && *t >= 0.0).ok_or("use a number, 0 or more")
}

/// Also takes a list as Python or JSON prints it.
fn token_ids(text: &str) -> Result<TokenIds, String> {
    let ids = text.trim().trim_matches(['[', ']']).split([',', ' ']).filter(|id| !id.is_empty());
    let parse = |id: &str| id.trim().parse().map_err(|_| format!("{id:?} is not a token id"));
    ids.map(parse).collect::<Result<_, _>>().map(TokenIds)
}
