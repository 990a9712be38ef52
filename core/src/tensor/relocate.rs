//! Moves tensors between devices, and between the two memories of one.

use heapwise_backend::{Backend, Layout};

use super::{Data, Tensor, host};
use crate::graph::maps;
use crate::memory::Placement;
use crate::runtime::{Call, Site};
use crate::{Device, Residency, Result};

impl Tensor {
    /// The same values on another device, or in the memory that [`Device::with_residency`] chose.
    /// A tensor that is there already is not copied.
    ///
    /// Between two devices it blocks, and the bytes pass through the host 4 MiB at a time.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        let operands = [self];
        let site = Site::packed("to_device", &operands)?;
        let stays = self.device == *device;
        match device.placement() {
            Placement::In(residency) if residency != self.residency() => {}
            _ if stays => return Ok(self.clone()),
            _ => {}
        }
        self.data.stored(&site)?;
        let target = Site::making("to_device", device, self.dtype, self.shape());
        let copy = Self::allocate(&target, device.placement(), self.dtype, self.shape())?;
        if stays {
            let mut call = Call::from(site);
            let (from, to) = (call.input(self), call.input(&copy));
            call.graph.push(maps::convert(&from, &to));
            return call.finish_one(to);
        }
        pollster::block_on(self.settle_doubt()).map_err(|fault| site.failed(fault))?;
        let dense = self.contiguous()?;
        let source = dense.data.stored(&site)?;
        // A failure is laid at the door of the device that had it.
        let mut culprit = &target;
        let moved =
            host::upload_pieces(device, copy.data.stored(&target)?, |first, piece: &mut [u8]| {
                let flat = Layout::dense(&[self.dtype.fitting(piece.len())]);
                let layout = Layout { offset: dense.layout.offset + first, ..flat };
                let read = host::read(&self.device, source, &layout, piece);
                pollster::block_on(read).inspect_err(|_| culprit = &site)
            });
        moved.map(|()| copy).map_err(|fault| culprit.failed(fault))
    }

    /// The same tensor on the CPU with no copy, so that both it and a GPU can compute on one weight.
    /// It blocks until the tensor is computed.
    ///
    /// Gives `None` unless the tensor has [`Residency::Host`] and `device` can read that memory at
    /// full speed. The two remain values: a write to either first makes a copy.
    pub fn share_with(&self, device: &Device) -> Result<Option<Self>> {
        let operands = [self];
        let site = Site::packed("share_with", &operands)?;
        let storage = self.data.stored(&site)?;
        let Some(lent) =
            storage.lend(&self.device, device).filter(|_| self.residency() == Residency::Host)
        else {
            return Ok(None);
        };
        pollster::block_on(self.settle_doubt()).map_err(|fault| site.failed(fault))?;
        self.device.0.backend.wait().map_err(|error| site.failed(error))?;
        let device = device.with_residency(Residency::Device);
        Ok(Some(Self { data: Data::Stored(lent), device, doubt: None, ..self.clone() }))
    }
}
