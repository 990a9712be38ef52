//! The memory behind a tensor and its views.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use heapwise_backend::{Backend, Buffer, Dims};
use heapwise_compiler::Sharding;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::placement::History;
use super::{Lease, Placement, ReplayCaches, Tenure};
use crate::error::Fault;
use crate::recovery::{Revocable, Source, is_revoked};
use crate::tensor::error_flag::FlagState;
use crate::{DType, Device, Residency};

/// A flat run of elements, which may move between device and host memory.
pub(crate) struct Storage {
    pub dtype: DType,
    pub len: usize,
    /// Shards are cut between its rows.
    pub(super) shape: Dims,
    pub placement: Placement,
    pub(super) history: History,
    /// They are replaced only while nobody else holds them.
    pub(super) shards: Mutex<Arc<Shards>>,
    /// `None` for the device's own memory.
    foreign_writers: Option<Writers>,
    /// With one, it is never written to.
    pub source: OnceLock<Box<Source>>,
    /// What the host knows of it as an [error flag](crate::tensor::error_flag).
    pub as_flag: FlagState,
    is_exported: AtomicBool,
    exposure: OnceLock<Box<Exposure>>,
}

/// What it takes to retire storage that another library's streams may have work on.
struct Exposure {
    backend: Revocable,
    replay_caches: Arc<ReplayCaches>,
}

impl Drop for Storage {
    fn drop(&mut self) {
        if let (Some(exposure), Backing::Owned(leases)) =
            (self.exposure.get(), &self.shards.get_mut().backing)
        {
            let buffers = Vec::from_iter(leases.iter().map(|lease| lease.buffer.clone()));
            exposure.replay_caches.forget(&buffers);
            buffers.iter().for_each(|buffer| exposure.backend.retire(buffer));
        }
    }
}

/// One buffer for each shard.
pub(crate) struct Shards {
    pub sharding: Sharding,
    backing: Backing,
}

enum Backing {
    Owned(SmallVec<[Lease; 1]>),
    /// Another device's memory. Holding its storage keeps that device from writing to it or moving it.
    #[cfg_attr(target_family = "wasm", expect(dead_code))]
    Borrowed {
        buffers: Vec<Buffer>,
        borrower: Device,
        _lender: (Arc<Storage>, Arc<Shards>),
    },
    /// Another library's memory.
    Foreign(Box<Foreign>),
}

/// Who may write to foreign memory.
#[derive(Clone, Copy, PartialEq)]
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

impl Drop for Backing {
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

impl Shards {
    /// Their contents are undefined.
    pub fn new(device: &Device, sharding: Sharding, tenure: Tenure) -> Result<Self, Fault> {
        let sizes = (0..sharding.count()).map(|shard| sharding.buffer_bytes(shard));
        Ok(Self {
            sharding,
            backing: Backing::Owned(device.pool(sharding.residency).lease_all(sizes, tenure)?),
        })
    }

    pub fn buffer(&self, shard: usize) -> &Buffer {
        match &self.backing {
            Backing::Owned(leases) => &leases[shard].buffer,
            Backing::Borrowed { buffers, .. } => &buffers[shard],
            Backing::Foreign(foreign) => &foreign.buffers[shard],
        }
    }

    pub fn is_lost(&self) -> bool {
        (0..self.sharding.count()).any(|shard| is_revoked(self.buffer(shard)))
    }
}

impl Storage {
    /// Makes storage with undefined contents.
    pub fn new(
        device: &Device,
        sharding: Sharding,
        shape: &[usize],
        placement: Placement,
    ) -> Result<Arc<Self>, Fault> {
        Self::pinned(device, sharding, shape, placement).map(|(storage, _)| storage)
    }

    /// The same, with a [pin](Self::pin) that is older than any eviction.
    pub fn pinned(
        device: &Device,
        sharding: Sharding,
        shape: &[usize],
        placement: Placement,
    ) -> Result<(Arc<Self>, Arc<Shards>), Fault> {
        let is_movable = device.0.overflow.is_movable(placement, sharding.bytes());
        let tenure = if is_movable { Tenure::Passing } else { Tenure::Lasting };
        let shards = Arc::new(Shards::new(device, sharding, tenure)?);
        let storage = Self::of(shards.clone(), shape, placement, None);
        if is_movable {
            device.0.overflow.register(&storage, sharding.residency);
        }
        Ok((storage, shards))
    }

    pub fn foreign(sharding: Sharding, foreign: Foreign) -> Arc<Self> {
        let writers = Some(foreign.writers);
        let shards = Shards { sharding, backing: Backing::Foreign(Box::new(foreign)) };
        Self::of(Arc::new(shards), &[], Placement::In(Residency::Device), writers)
    }

    fn of(
        shards: Arc<Shards>,
        shape: &[usize],
        placement: Placement,
        foreign_writers: Option<Writers>,
    ) -> Arc<Self> {
        let (history, source, as_flag, is_exported, exposure) = Default::default();
        let (Sharding { dtype, len, .. }, shape) = (shards.sharding, Dims::from_slice(shape));
        let shards = Mutex::new(shards);
        Arc::new(Self {
            dtype,
            len,
            shape,
            placement,
            history,
            shards,
            foreign_writers,
            source,
            as_flag,
            is_exported,
            exposure,
        })
    }

    /// Its buffers. It stays in them while they are held, which must be until the work on them is queued.
    pub fn pin(&self) -> Arc<Shards> {
        self.shards.lock().clone()
    }

    /// Its buffers, for another library. It stays in them for good.
    pub fn export(&self) -> Arc<Shards> {
        self.is_exported.store(true, Relaxed);
        self.pin()
    }

    /// Whether only the engine can reach its memory.
    pub fn is_private(&self) -> bool {
        self.is_owned() && !self.is_exported.load(Relaxed)
    }

    /// Says that another library's streams may have work on it, from now on. If the memory is the
    /// device's own, it is then never written to in place, or recycled.
    #[cfg(not(target_family = "wasm"))]
    pub fn expose(&self, device: &Device) {
        let (backend, replay_caches) = (device.0.backend.clone(), device.0.replay_caches.clone());
        self.exposure.get_or_init(|| Box::new(Exposure { backend, replay_caches }));
    }

    /// The same host memory as `device` sees it, if its kernels can read all of it in place.
    #[cfg(not(target_family = "wasm"))]
    pub fn lend(self: &Arc<Self>, owner: &Device, device: &Device) -> Option<Arc<Self>> {
        let own = Some(self.pin()).filter(|own| own.sharding.residency == Residency::Host)?;
        let borrow = |shard| device.0.backend.borrow(own.buffer(shard));
        let buffers: Vec<_> = (0..own.sharding.count()).map(borrow).collect::<Option<_>>()?;
        buffers.iter().for_each(|buffer| owner.0.backend.lend(buffer));
        self.history.was_lent.store(true, Relaxed);
        let sharding = Sharding { residency: Residency::Device, ..own.sharding };
        let backing =
            Backing::Borrowed { buffers, borrower: device.clone(), _lender: (self.clone(), own) };
        let shards = Arc::new(Shards { sharding, backing });
        Some(Self::of(shards, &[], Placement::In(Residency::Device), Some(Writers::Nobody)))
    }

    /// Whether it came from another library or device, which alone may write to it.
    pub fn is_imported(&self) -> bool {
        self.foreign_writers.is_some_and(|writers| writers != Writers::All)
    }

    pub fn is_owned(&self) -> bool {
        self.foreign_writers.is_none()
    }

    pub fn writers(&self) -> Writers {
        match self.foreign_writers {
            Some(writers) => writers,
            None if self.source.get().is_some() => Writers::Nobody,
            None if self.exposure.get().is_some() => Writers::OtherLibraries,
            None => Writers::All,
        }
    }

    /// Whether a write would be seen through this handle alone.
    pub fn is_exclusive(self: &Arc<Self>) -> bool {
        self.writers() == Writers::All && Arc::strong_count(self) == 1
    }

    pub fn is_lost(&self) -> bool {
        self.pin().is_lost()
    }
}
