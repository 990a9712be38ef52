//! Moves tensors between devices, and between the two memories of one.

use heapwise_backend::{Backend, Layout};

use super::{Data, Tensor};
use crate::memory::{Placement, transfer};
use crate::runtime::OpContext;
use crate::{Device, Residency, Result};

impl Tensor {
    /// The same values on another device, or in the memory that [`Device::with_residency`] chose.
    /// A tensor that is there already is not copied. Given a handle with a [priority](Device::with_priority),
    /// one in host memory is placed anew, as a constructor would place it.
    ///
    /// Between two devices it blocks, and the bytes pass through the host 4 MiB at a time.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        let operands = [self];
        let context = OpContext::packed("to_device", &operands)?;
        let stays = self.device == *device;
        match device.placement() {
            Placement::In(residency) if residency != self.residency() => {}
            Placement::Movable { priority, .. }
                if priority != 0 && self.residency() == Residency::Host => {}
            _ if stays => return Ok(self.clone()),
            _ => {}
        }
        self.data.stored(&context)?;
        let target = OpContext::making("to_device", device, self.dtype, self.shape());
        if stays {
            return context.copy(self, device.placement());
        }
        let copy = Self::allocate(&target, device.placement(), self.dtype, self.shape())?;
        pollster::block_on(self.check_error_flag()).map_err(|fault| context.failed(fault))?;
        let dense = self.contiguous()?;
        let source = &dense.data.stored(&context)?.pin();
        // A failure is laid at the door of the device that had it.
        let mut culprit = &target;
        let moved = transfer::upload_pieces(
            device,
            &copy.data.stored(&target)?.pin(),
            |first, piece: &mut [u8]| {
                let flat = Layout::dense(&[self.dtype.fitting(piece.len())]);
                let layout = Layout { offset: dense.layout.offset + first, ..flat };
                let read = transfer::read(&self.device, source, &layout, piece);
                pollster::block_on(read).inspect_err(|_| culprit = &context)
            },
        );
        moved.map(|()| copy).map_err(|fault| culprit.failed(fault))
    }

    /// The same tensor on the CPU with no copy, so that both it and a GPU can compute on one weight.
    /// It blocks until the tensor is computed.
    ///
    /// Gives `None` unless the tensor has [`Residency::Host`] and `device` can read that memory at
    /// full speed. The two remain values: a write to either first makes a copy.
    pub fn share_with(&self, device: &Device) -> Result<Option<Self>> {
        let operands = [self];
        let context = OpContext::packed("share_with", &operands)?;
        let storage = self.data.stored(&context)?;
        let Some(lent) = storage.lend(&self.device, device) else {
            return Ok(None);
        };
        pollster::block_on(self.check_error_flag()).map_err(|fault| context.failed(fault))?;
        self.device.0.backend.wait().map_err(|error| context.failed(error))?;
        let device = device.plain();
        Ok(Some(Self { data: Data::Stored(lent), device, error_flag: None, ..self.clone() }))
    }
}
