//! Brings a lost device back, with the tensors that have a source.

mod revocable;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
pub(crate) use revocable::{Revocable, is_revoked};

use crate::error::Fault;
use crate::memory::Storage;
use crate::runtime::OpContext;
use crate::{Device, Result, Tensor};
use heapwise_backend::{Backend, BackendError, BackendResult};

/// Gives a tensor's bytes again.
pub(crate) type Source =
    dyn Fn() -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>> + Send + Sync;

type Open = dyn Fn() -> BackendResult<Box<dyn Backend>> + Send + Sync;

#[derive(Default)]
pub(crate) struct Recovery {
    open: OnceLock<Box<Open>>,
    sourced: Mutex<Vec<Weak<Storage>>>,
    /// Held through a recovery, so that threads which all see one loss mend it once.
    turn: Mutex<()>,
    count: AtomicU64,
}

impl Recovery {
    /// How often the backend has been replaced.
    pub fn count(&self) -> u64 {
        self.count.load(Ordering::Acquire)
    }
}

impl Device {
    /// Says how [`recover`](Self::recover) opens the backend again.
    pub fn reopened_by(
        self,
        open: impl Fn() -> BackendResult<Box<dyn Backend>> + Send + Sync + 'static,
    ) -> Self {
        self.0.recovery.open.get_or_init(|| Box::new(open));
        self
    }

    /// Opens a lost device again, for all its clones and on all threads, and does nothing to one
    /// that works.
    ///
    /// Programs, custom kernels and tensors that have a [source](Tensor::with_source) work as
    /// before. The use of any other tensor from before the loss gives
    /// [`Error::TensorLost`](crate::Error::TensorLost), until it is [written](Tensor::write).
    /// After an error, another call takes up what is left.
    pub fn recover(&self) -> Result<()> {
        let (recovery, backend) = (&self.0.recovery, &self.0.backend);
        let (_turn, context) = (recovery.turn.lock(), OpContext::on("recover", self));
        // A loss may not have been noticed yet.
        #[cfg(not(target_family = "wasm"))]
        let _ = backend.wait();
        match (backend.loss(), recovery.open.get()) {
            (None, _) => {}
            (Some(BackendError::Lost(_)), Some(open)) => {
                // Counted first, so that no program takes its old buffers for good ones.
                recovery.count.fetch_add(1, Ordering::AcqRel);
                backend.replace(open).map_err(|error| context.failed(error))?;
                self.trim()?;
            }
            (Some(BackendError::Lost(reason)), None) => {
                return Err(context.failed(BackendError::LostForGood(reason)));
            }
            (Some(loss), _) => return Err(context.failed(loss)),
        }
        let sourced = Vec::from_iter(recovery.sourced.lock().iter().filter_map(Weak::upgrade));
        // One source that fails does not keep the others from being restored.
        let restored = sourced.iter().map(|storage| self.restore(storage));
        restored.fold(Ok(()), Result::and).map_err(|fault| context.failed(fault))
    }

    fn restore(&self, storage: &Storage) -> Result<(), Fault> {
        let Some(source) = storage.source.get().filter(|_| storage.is_lost()) else {
            return Ok(());
        };
        self.0.backend.loss().map_or(Ok(()), Err)?;
        let shards = storage.pin();
        let sharding = shards.sharding;
        let bytes = read_source(source, sharding.bytes())?;
        for (shard, bytes) in
            bytes.chunks(sharding.dtype.bytes(sharding.shard_len) as usize).enumerate()
        {
            let buffer = shards.buffer(shard);
            if is_revoked(buffer) {
                self.with_free_memory(|| self.0.backend.refill(buffer, sharding.residency, bytes))?;
            }
        }
        Ok(())
    }
}

pub(crate) fn read_source(source: &Source, wanted: u64) -> Result<Vec<u8>, Fault> {
    let bytes = source().map_err(|cause| Fault::Source(cause.to_string()))?;
    if bytes.len() as u64 != wanted {
        return Err(Fault::Source(format!("it gave {} bytes, not {wanted}", bytes.len())));
    }
    Ok(bytes)
}

impl Tensor {
    /// Lets [`Device::recover`] restore this tensor, with its clones and views. `source` gives what
    /// [`to_bytes`](Self::to_bytes) would, and is called only after a loss. Tensors that are loaded
    /// from files have a source already.
    ///
    /// The tensor must not be a view of part of another. A write to it makes a copy, with no source.
    pub fn with_source(
        self,
        source: impl Fn() -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>>
        + Send
        + Sync
        + 'static,
    ) -> Result<Self> {
        let operands = [&self];
        let context = OpContext::packed("with_source", &operands)?;
        let storage = self.data.stored(&context)?;
        context.require(
            self.layout.is_whole(storage.len) && storage.is_owned(),
            "it is a view of another tensor's memory; give that one the source",
        )?;
        if storage.source.set(Box::new(source)).is_ok() {
            let mut sourced = self.device.0.recovery.sourced.lock();
            if sourced.len() == sourced.capacity() {
                sourced.retain(|storage| storage.strong_count() > 0);
            }
            sourced.push(Arc::downgrade(storage));
        }
        Ok(self)
    }
}
