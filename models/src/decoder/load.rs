//! A decoder from a checkpoint.

use std::collections::BTreeMap;

use heapwise::{Device, Tensor};

use super::{Checkpoint, Decoder};
use crate::{GeneratorOptions, MemoryTarget, ModelFiles, PlannedWeight, Progress, Result};

impl ModelFiles {
    /// Uploads every weight, by its name in a Hugging Face checkpoint, for a forward pass of your own.
    /// They are checked and packed as for a [`Decoder`]. Tied embeddings have no `lm_head.weight`.
    pub fn load_weights(
        &self,
        device: &Device,
        mut progress: impl FnMut(Progress),
    ) -> Result<BTreeMap<String, Tensor>> {
        let checkpoint = Checkpoint::open(self)?;
        let weights =
            checkpoint.plan(&[MemoryTarget::of(device)], &GeneratorOptions::new(1))?.weights;
        let mut report =
            Progress { item: "weights", done: 0, total: weights.iter().map(|own| own.bytes).sum() };
        let upload = |(weight, spec): (PlannedWeight, _)| {
            let tensor = checkpoint.upload(&device.with_priority(weight.priority()), spec)?;
            report.done += weight.bytes;
            progress(report);
            Ok((weight.name, tensor))
        };
        weights.into_iter().zip(&checkpoint.blueprint.weights).map(upload).collect()
    }
}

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
        Self::place(
            devices,
            (&checkpoint.config, &checkpoint.blueprint),
            &plan,
            &mut |device, weight| {
                let tensor = checkpoint.upload(device, weight)?;
                // A load may start again.
                let is_first = weight.name == plan.weights[0].name;
                report.done = tensor.bytes() + if is_first { 0 } else { report.done };
                progress(report);
                Ok(tensor)
            },
        )
    }
}
