//! From the MODEL argument to a model that can be loaded.

use std::path::Path;

use heapwise::DType;
use heapwise_models::{Config, Hub, ModelFiles, ModelSource};

use crate::error::{Error, Result};
use crate::terminal;

/// Downloads the model if it is on the hub and not in the cache.
pub fn find(name: &Path, quantize: Option<DType>) -> Result<ModelSource> {
    let Some(random) = name.to_str().and_then(|name| name.strip_prefix("random:")) else {
        let files = Hub::from_env().open(name, terminal::transfer("downloading"))?;
        return Ok(ModelSource::Files(
            quantize.into_iter().try_fold(files, ModelFiles::quantized)?,
        ));
    };
    let (shape, weights) = random.split_once(':').unwrap_or((random, "bf16"));
    let config = match shape {
        "qwen3-0.6b" => Config::qwen3_0_6b(),
        "qwen3-8b" => Config::qwen3_8b(),
        "qwen3-30b-a3b" => Config::qwen3_30b_a3b(),
        "qwen3.5-35b-a3b" => Config::qwen3_5_35b_a3b(),
        _ => {
            return Err(Error::Failed(format!(
                "there is no random:{shape}; use random:qwen3-0.6b, random:qwen3-8b, \
                 random:qwen3-30b-a3b or random:qwen3.5-35b-a3b"
            )));
        }
    };
    Ok(ModelSource::Random(config, quantize.unwrap_or(weight_dtype(weights)?)))
}

/// The context where the request does not bound it.
pub fn usual_context(config: &Config) -> usize {
    config.max_context().min(4096)
}

fn weight_dtype(name: &str) -> Result<DType> {
    let lower = name.to_lowercase();
    let known = [DType::F32, DType::F16, DType::BF16].iter().chain(DType::QUANTIZED);
    let wanted = lower.strip_suffix("_m").unwrap_or(&lower);
    known.clone().copied().find(|dtype| dtype.name() == wanted).ok_or_else(|| {
        let names = Vec::from_iter(known.map(|dtype| dtype.name())).join(", ");
        Error::Failed(format!("there are no weights of type {name}; use one of {names}"))
    })
}
