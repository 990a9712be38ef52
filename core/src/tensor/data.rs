//! What a tensor is a view of.

use std::sync::Arc;

use crate::Result;
use crate::memory::Storage;
use crate::runtime::{OpContext, Traced};

#[derive(Clone)]
pub(crate) enum Data {
    Stored(Arc<Storage>),
    Traced(Arc<Traced>),
}

impl Data {
    pub fn dtype(&self) -> crate::DType {
        match self {
            Self::Stored(storage) => storage.dtype,
            Self::Traced(traced) => traced.ty.dtype,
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
        self.storage().is_some_and(Storage::is_exclusive)
    }

    pub fn storage(&self) -> Option<&Arc<Storage>> {
        match self {
            Self::Stored(storage) => Some(storage),
            Self::Traced(_) => None,
        }
    }

    /// The memory, for a call that cannot be traced.
    pub fn stored(&self, context: &OpContext<'_>) -> Result<&Arc<Storage>> {
        self.storage().ok_or_else(|| {
            context.invalid(
                "a stand-in from `compile` has no values; return it from the traced function, and \
                 use what `Program::run` gives",
            )
        })
    }
}
