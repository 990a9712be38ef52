//! The memory behind a tensor and its views.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Lease, Pool, Sharding};
use crate::backend::Buffer;
use crate::error::Fault;

/// One buffer for each shard of a flat run of elements.
pub(crate) struct Storage {
    pub sharding: Sharding,
    shards: SmallVec<[Lease; 1]>,
}

impl Storage {
    /// Makes storage with undefined contents.
    pub fn new(pool: &Arc<Pool>, sharding: Sharding) -> Result<Arc<Self>, Fault> {
        let leases = (0..sharding.count()).map(|shard| pool.lease(sharding.buffer_bytes(shard)));
        Ok(Arc::new(Self { sharding, shards: leases.collect::<Result<_, _>>()? }))
    }

    pub fn buffer(&self, shard: usize) -> &Buffer {
        &self.shards[shard].buffer
    }
}
