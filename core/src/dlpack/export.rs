//! Lends a tensor's memory.

use std::ptr;

use heapwise_backend::Backend;

use super::abi::{Description, READ_ONLY};
use super::{CODES, ManagedTensor, address_space};
use crate::memory::Writers;
use crate::runtime::OpContext;
use crate::{Result, Tensor};

/// The stream by which a consumer asks for no ordering.
const UNORDERED: isize = -1;

/// What an exported description points to.
struct Lent {
    tensor: Tensor,
    shape: Vec<i64>,
    strides: Vec<i64>,
    /// Whether the memory is a third party's, who may reuse it as soon as it is given back.
    must_wait: bool,
}

impl Drop for Lent {
    fn drop(&mut self) {
        if self.must_wait {
            let _ = self.tensor.device.0.backend.share(|sharing| sharing.wait_for_others());
        }
    }
}

impl Tensor {
    /// Blocks until the tensor is computed, and lends its memory. A write by the receiver shows in
    /// the tensor and its views, while a write by heapwise first makes a copy.
    pub fn to_dlpack(&self) -> Result<ManagedTensor> {
        let managed = self.lend()?;
        self.device
            .0
            .backend
            .wait()
            .map_err(|e| OpContext::on("to_dlpack", &self.device).failed(e))?;
        Ok(managed)
    }

    /// As [`to_dlpack`](Self::to_dlpack), but on CUDA it makes `stream` wait, and not the host. 1 is
    /// the legacy default stream, 2 the thread's own, and -1 asks for no order.
    ///
    /// # Safety
    /// Any other number must be a live stream of the device.
    pub unsafe fn to_dlpack_on(&self, stream: isize) -> Result<ManagedTensor> {
        if self.device.dlpack_stream().is_none() {
            return self.to_dlpack();
        }
        let (managed, context) = (self.lend()?, OpContext::on("to_dlpack", &self.device));
        context.require(stream >= UNORDERED, format_args!("there is no stream {stream}"))?;
        if stream != UNORDERED {
            // SAFETY: the caller answers for the stream.
            let ordered = self.device.0.backend.share(|own| unsafe { own.precede(stream) });
            ordered.map_err(|error| context.failed(error))?;
        }
        Ok(managed)
    }

    fn lend(&self) -> Result<ManagedTensor> {
        let operands = [self];
        let context = OpContext::new("to_dlpack", &operands)?;
        let (space, storage) = (address_space(&context)?, self.data.stored(&context)?);
        let (address, offset) = if self.is_empty() { (0u64, 0) } else { self.exported(&context)? };
        let signed = |numbers: &[usize]| numbers.iter().map(|&number| number as i64).collect();
        let (shape, strides) = (signed(self.shape()), signed(&self.layout.strides));
        // With streams, the consumer's kernels may still be queued when it lets go.
        let is_exposed = space.stream.is_some() && !self.is_empty();
        if is_exposed && storage.is_owned() {
            storage.expose(&self.device);
        }
        let must_wait = is_exposed && !storage.is_owned();
        let lent = Lent { tensor: self.clone(), shape, strides, must_wait };
        let code = CODES.iter().find(|(dtype, _)| *dtype == self.dtype);
        let description = Description {
            // The offset is added here, since many consumers ignore `byte_offset`.
            data: ptr::with_exposed_provenance_mut((address + offset) as usize),
            device: space.device.into(),
            rank: self.rank() as i32,
            code: code.ok_or_else(|| context.invalid("DLPack has no such dtype"))?.1,
            bits: 8 * self.dtype.size() as u8,
            lanes: 1,
            shape: lent.shape.as_ptr(),
            strides: lent.strides.as_ptr(),
            byte_offset: 0,
        };
        let flags = if storage.writers() == Writers::Nobody { READ_ONLY } else { 0 };
        Ok(ManagedTensor::new(description, flags, lent))
    }
}
