//! What a tensor is a view of.

use std::sync::Arc;

use crate::Result;
use crate::memory::{Sharding, Storage, Writers};
use crate::runtime::{Site, Traced};

#[derive(Clone)]
pub(crate) enum Data {
    Stored(Arc<Storage>),
    Traced(Arc<Traced>),
}

impl Data {
    pub fn sharding(&self) -> Sharding {
        match self {
            Self::Stored(storage) => storage.sharding,
            Self::Traced(traced) => traced.sharding,
        }
    }

    /// Tells this memory from all other, while it lives.
    pub fn id(&self) -> usize {
        match self {
            Self::Stored(storage) => Arc::as_ptr(storage).addr(),
            Self::Traced(traced) => Arc::as_ptr(traced).addr(),
        }
    }

    /// Whether a write would be seen through this handle alone.
    pub fn is_exclusive(&self) -> bool {
        match self {
            Self::Stored(storage) => {
                storage.writers() == Writers::All && Arc::strong_count(storage) == 1
            }
            Self::Traced(traced) => traced.writable && Arc::strong_count(traced) == 1,
        }
    }

    pub fn storage(&self) -> Option<&Arc<Storage>> {
        match self {
            Self::Stored(storage) => Some(storage),
            Self::Traced(_) => None,
        }
    }

    /// The memory, for a call that cannot be traced.
    pub fn stored(&self, site: &Site<'_>) -> Result<&Arc<Storage>> {
        self.storage().ok_or_else(|| {
            site.invalid(
                "a stand-in from `compile` has no values; return it from the traced function, and \
                 use what `Program::run` gives",
            )
        })
    }
}
