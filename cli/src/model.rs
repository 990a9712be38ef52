//! From the MODEL argument to weights on a device.

use std::path::Path;

use heapwise::prelude::*;
use heapwise_models::{
    Config, Decoder, GeneratorOptions, Hub, MemoryPlan, MemoryTarget, ModelFolder,
};

use crate::error::{Error, Result};
use crate::terminal;

const RANDOM_DTYPE: DType = DType::BF16;

pub enum Model {
    Folder(ModelFolder),
    /// Seeded weights in these shapes, made on the spot.
    Random(Config),
}

impl Model {
    /// Downloads the model if it is on the hub and not in the cache.
    pub fn find(name: &Path) -> Result<Self> {
        match name.to_str().and_then(|name| name.strip_prefix("random:")) {
            Some("qwen3-0.6b") => Ok(Self::Random(Config::qwen3_0_6b())),
            Some("qwen3-8b") => Ok(Self::Random(Config::qwen3_8b())),
            Some(other) => Err(Error::Failed(format!(
                "there is no random:{other}; use random:qwen3-0.6b or random:qwen3-8b"
            ))),
            None => {
                Ok(Self::Folder(Hub::from_env().open(name, terminal::transfer("downloading"))?))
            }
        }
    }

    pub fn folder(&self) -> Option<&ModelFolder> {
        match self {
            Self::Folder(folder) => Some(folder),
            Self::Random(_) => None,
        }
    }

    pub fn config(&self) -> &Config {
        match self {
            Self::Folder(folder) => folder.config(),
            Self::Random(config) => config,
        }
    }

    pub fn plan(
        &self,
        targets: &[MemoryTarget<'_>],
        room_for: &GeneratorOptions,
    ) -> Result<MemoryPlan> {
        Ok(match self {
            Self::Folder(folder) => MemoryPlan::for_folder(folder, targets, room_for)?,
            Self::Random(config) => {
                MemoryPlan::for_config(config, RANDOM_DTYPE, targets, room_for)?
            }
        })
    }

    pub fn load(&self, devices: &[Device], room_for: &GeneratorOptions) -> Result<Decoder> {
        Ok(match self {
            Self::Folder(folder) => {
                Decoder::load(devices, folder, room_for, terminal::transfer("loading"))?
            }
            Self::Random(config) => Decoder::random(devices, config, room_for, RANDOM_DTYPE, 0)?,
        })
    }
}
