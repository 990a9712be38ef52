//! Tensors on an application's buffers. `heapwise::interop` gives these their types.

use std::any::Any;

use heapwise_backend::{BackendError, Layout};

use heapwise_graph::check;

use super::{Data, Tensor};
use crate::memory::{Foreign, Storage, Writers};
use crate::runtime::OpContext;
use crate::{Bytes, DType, Device, Result};
use heapwise_compiler::{BUFFER_ALIGNMENT, Sharding};

impl Tensor {
    /// A tensor at the start of a buffer of `bytes`.
    ///
    /// # Safety
    /// As [`Sharing::import`](heapwise_backend::Sharing::import), for as long as `owner` lives.
    #[doc(hidden)]
    pub unsafe fn from_handle(
        device: &Device,
        (handle, bytes): (&dyn Any, u64),
        (dtype, shape): (DType, &[usize]),
        owner: Option<Box<dyn Send + Sync>>,
    ) -> Result<Self> {
        let context = OpContext::making("wrap", device, dtype, shape);
        context.check(check::shape(shape))?;
        context.check(check::blocks(dtype, &Layout::dense(shape)))?;
        let sharding = Sharding::new(dtype, shape, device.max_buffer());
        let most = Bytes(device.max_buffer());
        context.require(sharding.count() == 1, format_args!("it must hold 1 byte to {most}"))?;
        let needed = sharding.buffer_bytes(0);
        context.require(
            needed <= bytes,
            format_args!(
                "the buffer has {bytes} bytes, and needs {needed}: kernels take whole blocks of \
                 {BUFFER_ALIGNMENT}"
            ),
        )?;
        // SAFETY: the caller answers for the memory, and it is large enough.
        let buffer = unsafe { device.0.backend.import(handle, needed) };
        let buffers = vec![buffer.map_err(|error| context.refused(error))?];
        let foreign = Foreign { buffers, writers: Writers::All, owner, device: device.clone() };
        Ok(Self::dense(device, shape, Data::Stored(Storage::foreign(sharding, foreign))))
    }

    /// The buffer that holds a contiguous tensor, and its first byte there.
    #[doc(hidden)]
    pub fn handle<T: Any>(&self) -> Result<(T, u64)> {
        let operands = [self];
        let context = OpContext::packed("buffer_of", &operands)?;
        context.require(self.layout.is_contiguous(), "it is not contiguous; call `contiguous`")?;
        self.exported(&context)
    }

    /// As [`handle`](Self::handle), for any strides.
    pub(crate) fn exported<T: Any>(&self, context: &OpContext<'_>) -> Result<(T, u64)> {
        let shards = self.data.stored(context)?.export();
        context.require(!self.is_empty(), "an empty tensor has no buffer")?;
        let shard = shards.sharding.shard_of(&self.layout).ok_or_else(|| {
            context.invalid("it is held in several buffers; share it in parts, with `narrow`")
        })?;
        #[cfg(not(target_family = "wasm"))]
        pollster::block_on(self.check_error_flag()).map_err(|fault| context.failed(fault))?;
        let handle = self.device.0.backend.export(shards.buffer(shard));
        let handle = handle.and_then(|any| any.downcast().or(Err(BackendError::foreign_handle())));
        let offset = self.dtype.bytes(self.layout.offset % shards.sharding.shard_len);
        Ok((*handle.map_err(|error| context.refused(error))?, offset))
    }
}
