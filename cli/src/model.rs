//! From the MODEL argument to weights on a device.

use std::path::Path;

use heapwise::prelude::*;
use heapwise_models::{
    Config, Decoder, GeneratorOptions, Hub, MemoryPlan, MemoryTarget, ModelFiles,
};

use crate::error::{Error, Result};
use crate::terminal;

/// The context where the request does not bound it.
const USUAL_CONTEXT: usize = 4096;

pub enum Model {
    Files(ModelFiles),
    /// Seeded weights of this type in these shapes, made on the spot.
    Random(Config, DType),
}

impl Model {
    /// Downloads the model if it is on the hub and not in the cache.
    pub fn find(name: &Path, quantize: Option<impl Into<DType>>) -> Result<Self> {
        let quantize = quantize.map(Into::into);
        let random = |config| Ok(Self::Random(config, quantize.unwrap_or(DType::BF16)));
        match name.to_str().and_then(|name| name.strip_prefix("random:")) {
            Some("qwen3-0.6b") => random(Config::qwen3_0_6b()),
            Some("qwen3-8b") => random(Config::qwen3_8b()),
            Some(other) => Err(Error::Failed(format!(
                "there is no random:{other}; use random:qwen3-0.6b or random:qwen3-8b"
            ))),
            None => {
                let files = Hub::from_env().open(name, terminal::transfer("downloading"))?;
                Ok(Self::Files(quantize.into_iter().try_fold(files, ModelFiles::quantized)?))
            }
        }
    }

    pub fn files(&self) -> Option<&ModelFiles> {
        match self {
            Self::Files(files) => Some(files),
            Self::Random(..) => None,
        }
    }

    pub fn config(&self) -> &Config {
        match self {
            Self::Files(files) => files.config(),
            Self::Random(config, _) => config,
        }
    }

    pub fn usual_context(&self) -> usize {
        USUAL_CONTEXT.min(self.config().max_context())
    }

    pub fn plan(
        &self,
        targets: &[MemoryTarget<'_>],
        room_for: &GeneratorOptions,
    ) -> Result<MemoryPlan> {
        Ok(match self {
            Self::Files(files) => MemoryPlan::for_files(files, targets, room_for)?,
            Self::Random(config, dtype) => {
                MemoryPlan::for_config(config, *dtype, targets, room_for)?
            }
        })
    }

    pub fn load(&self, devices: &[Device], room_for: &GeneratorOptions) -> Result<Decoder> {
        Ok(match self {
            Self::Files(files) => {
                Decoder::load(devices, files, room_for, terminal::transfer("loading"))?
            }
            Self::Random(config, dtype) => Decoder::random(devices, config, room_for, *dtype, 0)?,
        })
    }
}
