//! What `run` tells of its work.

use std::fmt;

use heapwise::Bytes;
use serde::Serialize;

/// The value that `--json` prints. It displays as a line of figures.
#[derive(Serialize)]
pub struct Report {
    pub device: String,
    pub dtype: &'static str,
    pub context: usize,
    /// Null when greedy.
    pub seed: Option<u64>,
    pub outputs: Vec<Output>,
    pub load_seconds: f64,
    pub compile_seconds: f64,
    /// The prompts' tokens that were not in the cache.
    pub prefilled_tokens: usize,
    pub prefill_tokens_per_second: f64,
    pub decode_tokens_per_second: f64,
    pub weight_bytes: WeightBytes,
    pub expert_cache_bytes: u64,
    /// Null if no such cache was used.
    pub expert_cache_hit_rate: Option<f64>,
}

#[derive(Serialize)]
pub struct Output {
    pub prompt_tokens: Vec<u32>,
    /// The new tokens, with the end token if one came.
    pub tokens: Vec<u32>,
    pub logprobs: Vec<f32>,
    /// Null without a tokenizer.
    pub text: Option<String>,
    pub finish_reason: &'static str,
}

#[derive(Serialize)]
pub struct WeightBytes {
    pub resident: u64,
    pub host: u64,
    pub streamed: u64,
    pub cpu: u64,
}

impl From<heapwise_models::WeightBytes> for WeightBytes {
    fn from(bytes: heapwise_models::WeightBytes) -> Self {
        Self {
            resident: bytes.resident,
            host: bytes.host,
            streamed: bytes.streamed,
            cpu: bytes.cpu,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let WeightBytes { resident, host, streamed, cpu } = self.weight_bytes;
        write!(
            f,
            "{}, {}: loaded {} in {:.2} s, compiled in {:.2} s, \
             prefill {:.1} tokens/s, decode {:.1} tokens/s",
            self.device,
            self.dtype,
            Bytes(resident + host + streamed + cpu),
            self.load_seconds,
            self.compile_seconds,
            self.prefill_tokens_per_second,
            self.decode_tokens_per_second,
        )?;
        if let Some(rate) = self.expert_cache_hit_rate {
            write!(f, ", expert cache hit rate {:.0}%", 100.0 * rate)?;
        }
        self.seed.map_or(Ok(()), |seed| write!(f, ", seed {seed}"))
    }
}
