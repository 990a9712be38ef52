//! Gives the CPU the part of a decode step whose weights are in host memory.

use std::sync::Arc;

use heapwise::prelude::*;
use heapwise::{DeviceKind, Error};

use super::weights::{Mlp, Projection};
use super::{Decoder, Weights};

impl Decoder {
    /// The same model, in which the CPU runs each feed-forward block whose matrices it can read in
    /// a GPU's host memory. They are not copied. `None` if there is no such block.
    pub(crate) fn offloaded(&self) -> Result<Option<Self>, Error> {
        if self.weight_bytes().streamed == 0 {
            return Ok(None);
        }
        let cpu = Device::cpu()?;
        let mut weights = Weights::clone(&self.weights);
        let mut moved = false;
        for layer in &mut weights.layers {
            if let Some(mlp) = layer.mlp.on(&cpu)? {
                (layer.mlp, moved) = (mlp, true);
            }
        }
        Ok(moved.then(|| Self { weights: Arc::new(weights), ..self.clone() }))
    }
}

impl Mlp<Tensor> {
    fn on(&self, cpu: &Device) -> Result<Option<Self>, Error> {
        if self.norm.device().info().kind == DeviceKind::Cpu {
            return Ok(None);
        }
        let lend = |projection: &Projection<Tensor>| {
            let Some(weight) = projection.weight.share_with(cpu)? else { return Ok(None) };
            let bias = projection.bias.as_ref().map(|bias| bias.to_device(cpu)).transpose()?;
            Ok::<_, Error>(Some(Projection { weight, bias }))
        };
        let (Some(gate), Some(up), Some(down)) =
            (lend(&self.gate)?, lend(&self.up)?, lend(&self.down)?)
        else {
            return Ok(None);
        };
        Ok(Some(Self { norm: self.norm.to_device(cpu)?, gate, up, down }))
    }
}
