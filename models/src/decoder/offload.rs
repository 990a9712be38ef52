//! Gives the CPU the part of a decode step whose weights are in host memory.

use std::sync::Arc;

use heapwise::prelude::*;
use heapwise::{DeviceKind, Error};

use super::weights::{Mlp, Projection};
use super::{Decoder, Weights};

impl Decoder {
    /// The same model, in which the CPU runs each feed-forward block whose matrices it can read in
    /// a GPU's host memory. They are not copied. `None` if there is no such block.
    ///
    /// The GPU keeps the fraction `kept` of each, which it reads over PCIe meanwhile.
    pub(crate) fn offloaded(&self, kept: f64) -> Result<Option<Self>, Error> {
        if self.weight_bytes().streamed == 0 {
            return Ok(None);
        }
        let cpu = Device::cpu()?;
        let mut weights = Weights::clone(&self.weights);
        let mut moved = false;
        for layer in &mut weights.layers {
            if let Some(mlp) = layer.mlp.on(&cpu)? {
                (layer.mlp, moved) = (mlp.sharing(&layer.mlp, kept)?, true);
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
        Ok(Some(Self { norm: self.norm.to_device(cpu)?, gate, up, down, share: None }))
    }

    /// Leaves a fraction of the inner units to `other`, which is the same block on another device.
    fn sharing(self, other: &Self, fraction: f64) -> Result<Self, Error> {
        let (units, grain) =
            (self.up.weight.shape()[0], self.down.weight.dtype().block_len().max(64));
        let cut = (units as f64 * fraction) as usize / grain * grain;
        if cut == 0 {
            return Ok(self);
        }
        let mut share = other.units(0, cut)?;
        share.down.bias = None;
        Ok(Self { share: Some(Box::new(share)), ..self.units(cut, units - cut)? })
    }

    fn units(&self, first: usize, count: usize) -> Result<Self, Error> {
        let rows = |Projection { weight, bias }: &Projection<Tensor>| {
            let bias = bias.as_ref().map(|bias| bias.narrow(0, first, count)).transpose()?;
            Ok::<_, Error>(Projection { weight: weight.narrow(0, first, count)?, bias })
        };
        let down =
            Projection { weight: self.down.weight.narrow(1, first, count)?, ..self.down.clone() };
        Ok(Self { gate: rows(&self.gate)?, up: rows(&self.up)?, down, ..self.clone() })
    }
}
