//! What is measured, and how often.

use std::time::Duration;

use heapwise::DType;
use heapwise_models::{Config, ModelSource};

/// A group of rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Suite {
    /// Large products, attention, norms, reductions and elementwise ops.
    Ops,
    /// The layers of encoders and of image models, and sorts, scans and scatters.
    General,
    /// A training step of GPT-2, of ResNet-50, and of LoRA adapters on the model.
    Training,
    /// Each step of the model alone.
    Steps,
    /// The cost of one small dispatch.
    Launch,
    /// Upload and readback.
    Transfer,
    /// From a file in the page cache to weights on the device.
    Load,
    /// Prefill and decode.
    Model,
    /// Many requests through one session.
    Serve,
    /// Prefill and decode under a budget that the model does not fit in.
    Overflow,
    /// Decode at growing depths, and the memory of attention at growing lengths.
    Length,
    /// The memory that is not given back after much work on many threads.
    Soak,
}

impl Suite {
    /// Every suite.
    pub const ALL: &[Self] = &[
        Self::Ops,
        Self::General,
        Self::Training,
        Self::Steps,
        Self::Launch,
        Self::Transfer,
        Self::Load,
        Self::Model,
        Self::Serve,
        Self::Overflow,
        Self::Length,
        Self::Soak,
    ];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ops => "ops",
            Self::General => "general",
            Self::Training => "training",
            Self::Steps => "steps",
            Self::Launch => "launch",
            Self::Transfer => "transfer",
            Self::Load => "load",
            Self::Model => "model",
            Self::Serve => "serve",
            Self::Overflow => "overflow",
            Self::Length => "length",
            Self::Soak => "soak",
        }
    }
}

/// The choices of one run of the harness.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The model, and its name in figures.
    pub model: (String, ModelSource),
    /// The type of activations, or `None` for each device's fastest.
    pub dtype: Option<DType>,
    /// Unless it is empty, only rows whose name contains one of these run. `$` is a name's end.
    pub only: Vec<String>,
    /// The samples of each figure. There is always at least one.
    pub samples: usize,
    /// The untimed work before a figure. An idle GPU may need a second to raise its clocks.
    pub warm_up: Duration,
    /// Whether each row is run once more, for the times of its kernels.
    pub profile: bool,
    pub(crate) sizes: Sizes,
}

#[derive(Clone, Debug)]
pub(crate) struct Sizes {
    /// The side of a square product, the width of a row, and the tokens of attention.
    pub side: usize,
    /// The rows of a norm, a reduction or an elementwise op.
    pub rows: usize,
    /// The bytes that are read to find the bandwidth.
    pub bytes: usize,
    pub prefill: usize,
    pub decode: usize,
    pub depth: usize,
    pub batch: usize,
    /// What the sizes of the models that are trained, their batches and served requests are divided by.
    pub shrink: usize,
    pub soak_ops: usize,
    pub soak_loads: usize,
}

impl Settings {
    /// The sizes at which engines are compared.
    pub fn new(name: String, model: ModelSource) -> Self {
        let sizes = Sizes {
            side: 4096,
            rows: 32_768,
            bytes: 1 << 30,
            prefill: 512,
            decode: 128,
            depth: 4096,
            batch: 16,
            shrink: 1,
            soak_ops: 100_000,
            soak_loads: 200,
        };
        let (model, warm_up) = ((name, model), Duration::from_secs(1));
        Self { model, dtype: None, only: Vec::new(), samples: 5, warm_up, profile: false, sizes }
    }

    /// A tiny model and sizes that any device finishes in seconds.
    pub fn small() -> Self {
        let mut config = Config::qwen3_0_6b();
        (config.vocab_size, config.hidden_size, config.intermediate_size) = (512, 256, 512);
        (config.layers, config.heads, config.kv_heads, config.head_dim) = (2, 2, 1, 64);
        config.eos_tokens.clear();
        let sizes = Sizes {
            side: 128,
            rows: 256,
            bytes: 4 << 20,
            prefill: 16,
            decode: 8,
            depth: 32,
            batch: 3,
            shrink: 8,
            soak_ops: 400,
            soak_loads: 8,
        };
        let full = Self::new("small".into(), ModelSource::Random(config, DType::BF16));
        Self { sizes, warm_up: Duration::from_millis(100), ..full }
    }

    /// Whether a row of this name runs.
    pub fn wants(&self, work: &str) -> bool {
        keeps(&self.only, work)
    }
}

/// Whether a filter such as [`Settings::only`] keeps a row of this name.
pub fn keeps(only: &[String], work: &str) -> bool {
    let work = format!("{work}$");
    only.is_empty() || only.iter().any(|part| work.contains(part))
}

impl Sizes {
    /// Each is twice the one before, up to eight times `depth`.
    pub fn lengths(&self) -> impl Iterator<Item = usize> + use<> {
        let depth = self.depth;
        (0..5).map(move |doublings| (depth / 2) << doublings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dollar_tells_a_row_from_those_that_start_with_its_name() {
        let settings = Settings { only: vec!["8 GiB$".into()], ..Settings::small() };
        assert!(settings.wants("decode in 8 GiB"));
        assert!(!settings.wants("decode in 8 GiB, by the CPU"));
    }
}
