//! The adapter and its optimiser's state, and their files.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use heapwise::formats::SafeTensors;
use heapwise::prelude::*;
use heapwise_examples::Result;

use crate::model::{Lora, Model};

/// PEFT's names.
const WEIGHTS: &str = "adapter_model.safetensors";
const CONFIG: &str = "adapter_config.json";
/// All that a run resumes from, in one file, so that a save that is cut off leaves the one before.
const STATE: &str = "training_state.safetensors";

/// What `Adapter::state` has for each matrix.
pub const PARTS: [&str; 3] = ["weight", "mean", "mean_square"];

#[derive(Clone, Copy)]
pub struct Shape {
    pub rank: usize,
    pub alpha: u32,
}

pub struct Adapter {
    shape: Shape,
    /// The projections that it adapts.
    names: Vec<String>,
    /// In f32: the [`PARTS`] of each projection's A, and then those of its B.
    pub state: Vec<Tensor>,
    /// That of each step so far.
    pub losses: Vec<f32>,
}

impl Adapter {
    pub fn is_in(folder: &Path) -> bool {
        [WEIGHTS, STATE].iter().any(|file| folder.join(file).exists())
    }

    /// One that changes nothing yet: A is uniform, as PEFT draws it, and B is zeros.
    pub fn new(model: &Model, shape: Shape) -> Result<Self> {
        let (mut names, mut state) = (Vec::new(), Vec::new());
        for ((name, weight), seed) in model.projections().zip(0..) {
            let (device, outputs, inputs) = (weight.device(), weight.shape()[0], weight.shape()[1]);
            let uniform = Tensor::random_uniform(device, DType::F32, &[shape.rank, inputs], seed)?;
            let a = uniform.subtract(0.5)?.multiply(2.0 / (inputs as f32).sqrt())?;
            for matrix in [a, Tensor::zeros(device, DType::F32, &[outputs, shape.rank])?] {
                let zeros = || Tensor::zeros(device, DType::F32, matrix.shape());
                let moments = [zeros()?, zeros()?];
                state.extend([matrix].into_iter().chain(moments));
            }
            names.push(name.to_owned());
        }
        Ok(Self { shape, names, state, losses: Vec::new() })
    }

    /// The adapter with these matrices, which are each projection's A and B in turn.
    pub fn with_matrices(&self, matrices: &[Tensor]) -> Lora {
        let pairs =
            self.names.iter().cloned().zip(matrices.as_chunks().0.iter().cloned()).collect();
        Lora { pairs, scale: self.shape.alpha as f32 / self.shape.rank as f32 }
    }

    pub fn view(&self) -> Lora {
        self.with_matrices(&matrices(&self.state))
    }

    /// The name of each tensor of the state.
    fn keys(&self) -> Vec<String> {
        let matrices = self.names.iter().flat_map(|name| {
            ["A", "B"].map(|which| format!("base_model.model.{name}.lora_{which}"))
        });
        matrices.flat_map(|matrix| PARTS.map(|part| format!("{matrix}.{part}"))).collect()
    }

    pub fn save(&self, folder: &Path, base: &Path) -> Result<()> {
        let (keys, Shape { rank, alpha }) = (self.keys(), self.shape);
        let progress =
            [("losses", serde_json::to_string(&self.losses)?), ("alpha", alpha.to_string())];
        SafeTensors::save_with_metadata(
            folder.join(STATE),
            keys.iter().zip(&self.state),
            progress,
        )?;
        let weights = keys.iter().zip(&self.state).step_by(PARTS.len());
        SafeTensors::save_with_metadata(folder.join(WEIGHTS), weights, [("format", "pt")])?;
        let config = serde_json::json!({
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": base,
            "r": rank,
            "lora_alpha": alpha,
            "lora_dropout": 0.0,
            "bias": "none",
            "target_modules": BTreeSet::from_iter(self.names.iter().filter_map(|name| name.rsplit('.').next())),
        });
        Ok(fs::write(folder.join(CONFIG), format!("{config:#}\n"))?)
    }

    pub fn resume(&mut self, folder: &Path) -> Result<()> {
        let path = folder.join(STATE);
        let (file, path) = (SafeTensors::open(&path)?, path.display());
        let (metadata, keys) = (file.metadata(), self.keys());
        let other = || format!("{path} is of another model, --rank or --alpha");
        if metadata.get("alpha") != Some(&&*self.shape.alpha.to_string())
            || file.names().count() != keys.len()
        {
            return Err(other().into());
        }
        for (key, tensor) in keys.iter().zip(&mut self.state) {
            let saved = file.load(key, tensor.device())?;
            *tensor = Some(saved).filter(|own| own.shape() == tensor.shape()).ok_or_else(other)?;
        }
        self.losses = serde_json::from_str(metadata.get("losses").ok_or_else(other)?)?;
        Ok(())
    }
}

/// The matrices among some state.
pub fn matrices(state: &[Tensor]) -> Vec<Tensor> {
    state.iter().step_by(PARTS.len()).cloned().collect()
}
