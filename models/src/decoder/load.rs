//! A decoder from a checkpoint.

use heapwise::Device;

use super::weights::EMBEDDING;
use super::{Checkpoint, Decoder};
use crate::{GeneratorOptions, MemoryTarget, ModelFiles, Progress, Result};

impl Decoder {
    /// Uploads the weights of a model, in their stored dtypes. Every name and shape is checked
    /// before the first byte moves.
    ///
    /// `devices` is one device, or a list to split the layers among. Each keeps room for a generator
    /// with the options `room_for`, and the weights that do not fit beside that go to host memory.
    pub fn load(
        devices: impl AsRef<[Device]>,
        files: &ModelFiles,
        room_for: &GeneratorOptions,
        mut progress: impl FnMut(Progress),
    ) -> Result<Self> {
        let checkpoint = Checkpoint::open(files)?;
        let devices = devices.as_ref();
        let plan =
            checkpoint.plan(&Vec::from_iter(devices.iter().map(MemoryTarget::of)), room_for)?;
        let total = plan.weights.iter().map(|weight| weight.bytes).sum();
        let mut report = Progress { item: "weights", done: 0, total };
        progress(report);
        Self::place(devices, &checkpoint.config, &plan, &mut |device, name, _| {
            let tensor = checkpoint.upload(device, name)?;
            // The embedding comes first, also when a load starts again.
            report.done = tensor.bytes() + if name == EMBEDDING { 0 } else { report.done };
            progress(report);
            Ok(tensor)
        })
    }
}
