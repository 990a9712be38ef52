//! Gives the CPU the part of a decode step whose weights are in host memory.

use heapwise::prelude::*;
use heapwise::{DeviceKind, Error};

use super::{Decoder, Share};
use crate::architecture::{BlockSpec, Role, WeightSpec};

/// The fewest inner units that are worth moving between devices.
const GRAIN: usize = 64;

impl Decoder {
    /// The same model, in which the CPU runs each block whose feed-forward matrices or experts it can
    /// read in a GPU's host memory. They are not copied. `None` if there is no such block.
    ///
    /// The GPU keeps the fraction `kept` of each, which it reads over PCIe meanwhile.
    pub(crate) fn offloaded(&self, kept: f64) -> Result<Option<Self>, Error> {
        if self.weight_bytes().streamed == 0 {
            return Ok(None);
        }
        let cpu = Device::cpu()?;
        let (mut weights, mut shared) = (self.weights.to_vec(), self.weights.to_vec());
        let (mut moved, mut blocks) = (false, Vec::new());
        for (index, block) in self.blueprint.blocks.iter().enumerate() {
            let Some(mut own) = self.weights_on(&cpu, block)? else { continue };
            let (specs, others) = (
                &self.blueprint.weights[block.weights.clone()],
                &mut shared[block.weights.clone()],
            );
            if block.is_feed_forward && divide(specs, &mut own, others, kept)? {
                blocks.push(index);
            }
            weights[block.weights.clone()].clone_from_slice(&own);
            moved = true;
        }
        let share = (!blocks.is_empty()).then(|| Share { weights: shared.into(), blocks });
        Ok(moved.then(|| Self { weights: weights.into(), share, ..self.clone() }))
    }

    /// A block's weights on the CPU, if it can read the bulk of them in place. The rest are copied.
    fn weights_on(&self, cpu: &Device, block: &BlockSpec) -> Result<Option<Vec<Tensor>>, Error> {
        let (specs, weights) =
            (&self.blueprint.weights[block.weights.clone()], &self.weights[block.weights.clone()]);
        let Some(bulk @ (Role::FeedForward | Role::Experts)) =
            specs.iter().map(|own| own.role).max()
        else {
            return Ok(None);
        };
        let has_caches = !block.caches.is_empty() || !block.shared.is_empty();
        if has_caches || block.layer.is_none() || weights[0].device().info().kind == DeviceKind::Cpu
        {
            return Ok(None);
        }
        let lent =
            weights.iter().map(|weight| weight.share_with(cpu)).collect::<Result<Vec<_>, _>>()?;
        if specs.iter().zip(&lent).any(|(spec, lent)| spec.role == bulk && lent.is_none()) {
            return Ok(None);
        }
        let own = weights
            .iter()
            .zip(lent)
            .map(|(weight, lent)| lent.map_or_else(|| weight.to_device(cpu), Ok));
        own.collect::<Result<_, _>>().map(Some)
    }
}

/// Leaves a fraction of a block's inner units to `others`, which are its weights on another device, and
/// the rest to `own`. It says whether that is any.
fn divide(
    specs: &[WeightSpec],
    own: &mut [Tensor],
    others: &mut [Tensor],
    fraction: f64,
) -> Result<bool, Error> {
    // A cut along a quantised row falls between its blocks.
    let is_along_rows =
        |(spec, _): &(&WeightSpec, &Tensor)| spec.units == Some(spec.shape.len().max(1) - 1);
    let blocks =
        specs.iter().zip(&*own).filter(is_along_rows).map(|(_, weight)| weight.dtype().block_len());
    let grain = blocks.fold(GRAIN, usize::max);
    let cut = |spec: &WeightSpec| {
        let (axis, units) = spec.units.and_then(|axis| Some((axis, *spec.shape.get(axis)?)))?;
        Some((axis as isize, units, (units as f64 * fraction) as usize / grain * grain))
    };
    if specs.iter().filter_map(cut).all(|(.., first)| first == 0) {
        return Ok(false);
    }
    for ((spec, own), other) in specs.iter().zip(own).zip(others) {
        if let Some((axis, units, first)) = cut(spec) {
            (*own, *other) =
                (own.narrow(axis, first, units - first)?, other.narrow(axis, 0, first)?);
        }
    }
    Ok(true)
}
