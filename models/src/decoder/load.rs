//! A decoder from a checkpoint.

use heapwise::formats::SafeTensors;
use heapwise::{Device, Tensor};

use super::weights::{EMBEDDING, OUTPUT};
use super::{Decoder, check_weight};
use crate::{Config, GeneratorOptions, MemoryPlan, MemoryTarget, ModelFolder, Progress, Result};

impl Decoder {
    /// Uploads the weights of a folder, in their stored dtypes. Every name and shape is checked
    /// before the first byte moves.
    ///
    /// `devices` is one device, or a list to split the layers among. Each keeps room for a generator
    /// with the options `room_for`, and the weights that do not fit beside that go to host memory.
    pub fn load(
        devices: impl AsRef<[Device]>,
        folder: &ModelFolder,
        room_for: &GeneratorOptions,
        mut progress: impl FnMut(Progress),
    ) -> Result<Self> {
        let checkpoint = Checkpoint::open(folder)?;
        let devices = devices.as_ref();
        let plan =
            checkpoint.plan(&Vec::from_iter(devices.iter().map(MemoryTarget::of)), room_for)?;
        let total = plan.weights.iter().map(|weight| weight.bytes).sum();
        let mut report = Progress { item: "weights", done: 0, total };
        progress(report);
        Self::place(devices, &checkpoint.config, plan, &mut |device, name, shape| {
            let weight = checkpoint.file.get(checkpoint.stored_name(name))?;
            let tensor = Tensor::from_bytes(device, weight.dtype, shape, weight.bytes)?;
            // The embedding comes first, also when a load starts again.
            report.done =
                weight.bytes.len() as u64 + if name == EMBEDDING { 0 } else { report.done };
            progress(report);
            Ok(tensor)
        })
    }
}

/// The mapped weights of a folder, and its config as they bear it out.
pub(crate) struct Checkpoint {
    file: SafeTensors,
    config: Config,
}

impl Checkpoint {
    pub fn open(folder: &ModelFolder) -> Result<Self> {
        let file = folder.weights()?;
        let mut config = folder.config().clone();
        config.tied_embeddings &= !holds_distinct_tables(&file);
        Ok(Self { file, config })
    }

    /// Of two tied names, a writer may have kept either.
    fn stored_name<'a>(&self, name: &'a str) -> &'a str {
        let is_tied = name == EMBEDDING && self.config.tied_embeddings;
        if is_tied && self.file.contains(OUTPUT) && !self.file.contains(name) {
            OUTPUT
        } else {
            name
        }
    }

    /// Checks every weight on the way.
    pub fn plan(
        &self,
        targets: &[MemoryTarget<'_>],
        room_for: &GeneratorOptions,
    ) -> Result<MemoryPlan> {
        MemoryPlan::new(&self.config, targets, room_for, |name, shape| {
            let weight = self.file.get(self.stored_name(name))?;
            check_weight(name, shape, weight.dtype, weight.shape).map(|()| weight.dtype)
        })
    }
}

/// Whether the output projection was trained apart from the embedding, as fine-tuning may do while
/// the config still ties them. It may have changed only the rows of added tokens.
fn holds_distinct_tables(file: &SafeTensors) -> bool {
    let (Ok(embedding), Ok(output)) = (file.get(EMBEDDING), file.get(OUTPUT)) else { return false };
    embedding.dtype == output.dtype && embedding.bytes != output.bytes
}
