//! Where a model's weights come from.

use std::collections::BTreeMap;

use heapwise::{DType, Device, Tensor};

use crate::decoder::random_weights;
use crate::{
    Config, Decoder, GeneratorOptions, MemoryPlan, MemoryTarget, ModelFiles, Progress, Result,
};

/// A model that is not loaded yet.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ModelSource {
    /// A folder or a GGUF file.
    Files(ModelFiles),
    /// [Seeded weights](Decoder::random) of this type in these shapes, made on the spot.
    Random(Config, DType),
}

impl ModelSource {
    /// Its files, if it has any.
    pub fn files(&self) -> Option<&ModelFiles> {
        match self {
            Self::Files(files) => Some(files),
            Self::Random(..) => None,
        }
    }

    /// Its shape and settings.
    pub fn config(&self) -> &Config {
        match self {
            Self::Files(files) => files.config(),
            Self::Random(config, _) => config,
        }
    }

    /// Where [`load`](Self::load) would put each weight.
    pub fn plan(
        &self,
        targets: &[MemoryTarget<'_>],
        room_for: &GeneratorOptions,
    ) -> Result<MemoryPlan> {
        match self {
            Self::Files(files) => MemoryPlan::for_files(files, targets, room_for),
            Self::Random(config, dtype) => {
                MemoryPlan::for_config(config, *dtype, targets, room_for)
            }
        }
    }

    /// As [`ModelFiles::load_weights`].
    pub fn load_weights(
        &self,
        device: &Device,
        progress: impl FnMut(Progress),
    ) -> Result<BTreeMap<String, Tensor>> {
        match self {
            Self::Files(files) => files.load_weights(device, progress),
            Self::Random(config, dtype) => random_weights(device, config, *dtype),
        }
    }

    /// As [`Decoder::load`]. Seeded weights report no progress.
    pub fn load(
        &self,
        devices: impl AsRef<[Device]>,
        room_for: &GeneratorOptions,
        progress: impl FnMut(Progress),
    ) -> Result<Decoder> {
        match self {
            Self::Files(files) => Decoder::load(devices, files, room_for, progress),
            Self::Random(config, dtype) => Decoder::random(devices, config, room_for, *dtype, 0),
        }
    }
}
