//! The memory behind a tensor and its views.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use heapwise_backend::{Backend, Buffer};
use smallvec::SmallVec;

use super::{Lease, ReplayCaches, Sharding};
use crate::Device;
use crate::error::Fault;
use crate::recovery::{Revocable, Source, is_revoked};

/// One buffer for each shard of a flat run of elements.
pub(crate) struct Storage {
    pub sharding: Sharding,
    shards: Shards,
    /// With one, it is never written to.
    pub source: OnceLock<Box<Source>>,
    /// Whether it is a [doubt](crate::tensor::doubt) that the host has found to be 0.
    pub is_cleared: AtomicBool,
    exposure: OnceLock<Box<Exposure>>,
}

/// What it takes to retire storage that another library's streams may have work on.
struct Exposure {
    backend: Revocable,
    replay_caches: Arc<ReplayCaches>,
}

impl Drop for Storage {
    fn drop(&mut self) {
        if let (Some(exposure), Shards::Owned(leases)) = (self.exposure.get(), &self.shards) {
            let buffers = Vec::from_iter(leases.iter().map(|lease| lease.buffer.clone()));
            exposure.replay_caches.forget(&buffers);
            buffers.iter().for_each(|buffer| exposure.backend.retire(buffer));
        }
    }
}

enum Shards {
    Owned(SmallVec<[Lease; 1]>),
    /// Another device's memory. Holding its storage keeps that device from writing to it.
    #[cfg_attr(target_family = "wasm", expect(dead_code))]
    Borrowed {
        buffers: Vec<Buffer>,
        borrower: Device,
        _lender: Arc<Storage>,
    },
    /// Another library's memory.
    Foreign(Box<Foreign>),
}

/// Who may write to foreign memory.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(target_family = "wasm", expect(dead_code))]
pub(crate) enum Writers {
    Nobody,
    OtherLibraries,
    All,
}

pub(crate) struct Foreign {
    pub buffers: Vec<Buffer>,
    pub writers: Writers,
    /// Keeps the memory alive, where the API does not.
    pub owner: Option<Box<dyn Send + Sync>>,
    pub device: Device,
}

impl Drop for Shards {
    fn drop(&mut self) {
        match self {
            Self::Owned(_) => {}
            Self::Borrowed { buffers, borrower, .. } => borrower.0.replay_caches.forget(buffers),
            Self::Foreign(foreign) => {
                foreign.device.0.replay_caches.forget(&foreign.buffers);
                // Queued work may still use the memory. If the wait fails, that work is lost.
                if foreign.owner.is_some() {
                    let _ = foreign.device.0.backend.wait();
                }
            }
        }
    }
}

impl Storage {
    /// Makes storage with undefined contents.
    pub fn new(device: &Device, sharding: Sharding) -> Result<Arc<Self>, Fault> {
        let pool = device.pool(sharding.residency);
        let leases = (0..sharding.count()).map(|shard| pool.lease(sharding.buffer_bytes(shard)));
        let shards = Shards::Owned(leases.collect::<Result<_, _>>()?);
        Ok(Self::of(sharding, shards))
    }

    pub fn foreign(sharding: Sharding, foreign: Foreign) -> Arc<Self> {
        Self::of(sharding, Shards::Foreign(Box::new(foreign)))
    }

    fn of(sharding: Sharding, shards: Shards) -> Arc<Self> {
        let (source, exposure) = (OnceLock::new(), OnceLock::new());
        Arc::new(Self { sharding, shards, source, is_cleared: false.into(), exposure })
    }

    /// Says that another library's streams may have work on it, from now on. If the memory is the
    /// device's own, it is then never written to in place, or recycled.
    #[cfg(not(target_family = "wasm"))]
    pub fn expose(&self, device: &Device) {
        let (backend, replay_caches) = (device.0.backend.clone(), device.0.replay_caches.clone());
        self.exposure.get_or_init(|| Box::new(Exposure { backend, replay_caches }));
    }

    /// The same memory as `device` sees it, if its kernels can read all of it in place.
    #[cfg(not(target_family = "wasm"))]
    pub fn lend(self: &Arc<Self>, owner: &Device, device: &Device) -> Option<Arc<Self>> {
        let borrow = |shard| device.0.backend.borrow(self.buffer(shard));
        let buffers: Vec<_> = (0..self.sharding.count()).map(borrow).collect::<Option<_>>()?;
        buffers.iter().for_each(|buffer| owner.0.backend.lend(buffer));
        let sharding = Sharding { residency: crate::Residency::Device, ..self.sharding };
        let shards = Shards::Borrowed { buffers, borrower: device.clone(), _lender: self.clone() };
        Some(Self::of(sharding, shards))
    }

    /// Whether it came from another library, which alone may write to it.
    pub fn is_imported(&self) -> bool {
        matches!(&self.shards, Shards::Foreign(foreign) if foreign.writers != Writers::All)
    }

    pub fn is_owned(&self) -> bool {
        matches!(self.shards, Shards::Owned(_))
    }

    pub fn writers(&self) -> Writers {
        match &self.shards {
            Shards::Owned(_) if self.source.get().is_some() => Writers::Nobody,
            Shards::Owned(_) if self.exposure.get().is_some() => Writers::OtherLibraries,
            Shards::Owned(_) => Writers::All,
            Shards::Foreign(foreign) => foreign.writers,
            Shards::Borrowed { .. } => Writers::Nobody,
        }
    }

    pub fn is_lost(&self) -> bool {
        (0..self.sharding.count()).any(|shard| is_revoked(self.buffer(shard)))
    }

    pub fn buffer(&self, shard: usize) -> &Buffer {
        match &self.shards {
            Shards::Owned(leases) => &leases[shard].buffer,
            Shards::Borrowed { buffers, .. } => &buffers[shard],
            Shards::Foreign(foreign) => &foreign.buffers[shard],
        }
    }
}
