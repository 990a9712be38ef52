//! The memory behind a tensor and its views.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Lease, Sharding};
use crate::Device;
use crate::backend::Buffer;
use crate::error::Fault;

/// One buffer for each shard of a flat run of elements.
pub(crate) struct Storage {
    pub sharding: Sharding,
    shards: SmallVec<[Lease; 1]>,
}

impl Storage {
    /// Makes storage with undefined contents.
    pub fn new(device: &Device, sharding: Sharding) -> Result<Arc<Self>, Fault> {
        let pool = device.pool(sharding.residency);
        let leases = (0..sharding.count()).map(|shard| pool.lease(sharding.buffer_bytes(shard)));
        Ok(Arc::new(Self { sharding, shards: leases.collect::<Result<_, _>>()? }))
    }

    pub fn buffer(&self, shard: usize) -> &Buffer {
        &self.shards[shard].buffer
    }
}
