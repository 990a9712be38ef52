//! The memory behind a tensor and its views.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Lease, Sharding};
use crate::backend::Buffer;
use crate::error::Fault;
use crate::{Device, Residency};

/// One buffer for each shard of a flat run of elements.
pub(crate) struct Storage {
    pub sharding: Sharding,
    shards: Shards,
}

enum Shards {
    Owned(SmallVec<[Lease; 1]>),
    /// Another device's memory. Holding its storage keeps that device from writing to it.
    Borrowed {
        buffers: Vec<Buffer>,
        _lender: Arc<Storage>,
    },
}

impl Storage {
    /// Makes storage with undefined contents.
    pub fn new(device: &Device, sharding: Sharding) -> Result<Arc<Self>, Fault> {
        let pool = device.pool(sharding.residency);
        let leases = (0..sharding.count()).map(|shard| pool.lease(sharding.buffer_bytes(shard)));
        let shards = Shards::Owned(leases.collect::<Result<_, _>>()?);
        Ok(Arc::new(Self { sharding, shards }))
    }

    /// The same memory as `device` sees it, if its kernels can read all of it in place.
    pub fn lend(self: &Arc<Self>, device: &Device) -> Option<Arc<Self>> {
        let borrow = |shard| device.0.backend.borrow(self.buffer(shard));
        let buffers = (0..self.sharding.count()).map(borrow).collect::<Option<_>>()?;
        let sharding = Sharding { residency: Residency::Device, ..self.sharding };
        Some(Arc::new(Self {
            sharding,
            shards: Shards::Borrowed { buffers, _lender: self.clone() },
        }))
    }

    pub fn is_owned(&self) -> bool {
        matches!(self.shards, Shards::Owned(_))
    }

    pub fn buffer(&self, shard: usize) -> &Buffer {
        match &self.shards {
            Shards::Owned(leases) => &leases[shard].buffer,
            Shards::Borrowed { buffers, .. } => &buffers[shard],
        }
    }
}
