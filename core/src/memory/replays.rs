//! What programs keep from one run to the next, in a place where their device can take it back.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock, Weak};

use heapwise_backend::{Buffer, Recording};
use parking_lot::Mutex;

use super::Lease;
use crate::error::Fault;

/// How many sets of buffers a program remembers.
const BINDINGS: usize = 4;

/// A set of buffers that a program has run on. It keeps their memory from the driver.
pub(crate) struct Binding {
    pub buffers: Vec<Buffer>,
    /// Holds `None` if the program has no steps.
    pub recording: OnceLock<Option<Box<dyn Recording>>>,
}

/// One program's bindings and workspace. Neither lock is held across a call to anything else.
pub(crate) struct ReplayCache {
    /// The most recently used comes first.
    bindings: Mutex<Vec<Arc<Binding>>>,
    workspace: Mutex<Option<Arc<[Lease]>>>,
    is_evictable: bool,
}

impl ReplayCache {
    /// The binding of these buffers, and whether it is new.
    pub fn binding<'a>(
        &self,
        buffers: impl Iterator<Item = &'a Buffer> + Clone,
    ) -> (Arc<Binding>, bool) {
        let mut bindings = self.bindings.lock();
        if let Some(at) = bindings.iter().position(|own| buffers.clone().eq(&own.buffers)) {
            bindings[..=at].rotate_right(1);
            return (bindings[0].clone(), false);
        }
        let new = Binding { buffers: buffers.cloned().collect(), recording: OnceLock::new() };
        bindings.insert(0, Arc::new(new));
        let new = bindings[0].clone();
        let oldest = (bindings.len() > BINDINGS).then(|| bindings.pop());
        drop(bindings);
        drop(oldest);
        (new, true)
    }

    /// The workspace, which `lease` makes again if it was taken back.
    pub fn workspace(
        &self,
        lease: impl FnOnce() -> Result<Vec<Lease>, Fault>,
    ) -> Result<Arc<[Lease]>, Fault> {
        let held = self.workspace.lock().clone();
        held.map_or_else(|| lease().map(|new| self.workspace.lock().insert(new.into()).clone()), Ok)
    }

    pub fn clear(&self) {
        let bindings = std::mem::take(&mut *self.bindings.lock());
        let workspace = self.workspace.lock().take();
        drop((bindings, workspace));
    }
}

/// The caches of a device's live programs.
#[derive(Default)]
pub(crate) struct ReplayCaches(Mutex<Vec<Weak<ReplayCache>>>);

impl ReplayCaches {
    pub fn add(&self, workspace: Vec<Lease>, is_evictable: bool) -> Arc<ReplayCache> {
        let bindings = Mutex::new(Vec::with_capacity(BINDINGS + 1));
        let workspace = Mutex::new(Some(workspace.into()));
        let cache = Arc::new(ReplayCache { bindings, workspace, is_evictable });
        let mut all = self.0.lock();
        if all.len() == all.capacity() {
            all.retain(|cache| cache.strong_count() > 0);
        }
        all.push(Arc::downgrade(&cache));
        cache
    }

    fn live(&self) -> Vec<Arc<ReplayCache>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Drops each binding that has one of these buffers, which no tensor will have again. The
    /// caller must not hold a pool's lock, since it may end up with the last handle to a workspace.
    pub fn forget(&self, buffers: &[Buffer]) {
        let caches = if buffers.is_empty() { Vec::new() } else { self.live() };
        let gone: HashSet<usize> = buffers.iter().map(Buffer::id).collect();
        let is_stale = |own: &mut Arc<Binding>| own.buffers.iter().any(|b| gone.contains(&b.id()));
        for cache in caches {
            let stale = Vec::from_iter(cache.bindings.lock().extract_if(.., is_stale));
            drop(stale);
        }
    }

    /// Returns the workspace of each idle, evictable program to its pool. False if there is none.
    pub fn evict(&self) -> bool {
        let take = |cache: Arc<ReplayCache>| {
            let is_idle = |own: &mut Arc<[Lease]>| Arc::strong_count(own) == 1 && !own.is_empty();
            cache.workspace.lock().take_if(|own| cache.is_evictable && is_idle(own))
        };
        self.live().into_iter().filter_map(take).count() > 0
    }
}
