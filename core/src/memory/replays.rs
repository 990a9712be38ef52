//! What programs keep from one run to the next, in a place where their device can take it back.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock, Weak};

use heapwise_backend::{Buffer, Recording};
use parking_lot::Mutex;

use super::{Lease, Pool, Tenure};
use crate::error::Fault;

/// How many sets of buffers a plan remembers.
const BINDINGS: usize = 4;

/// A set of buffers that a plan has run on. It keeps their memory from the driver.
pub(crate) struct Binding {
    pub buffers: Vec<Buffer>,
    /// One for each part of the plan.
    pub recordings: OnceLock<Vec<Box<dyn Recording>>>,
}

/// One plan's bindings, the most recently used first. Its lock is held across no other call.
pub(crate) struct Bindings(Mutex<Vec<Arc<Binding>>>);

impl Bindings {
    /// The binding of these buffers, and whether it is new.
    pub fn get<'a>(
        &self,
        buffers: impl Iterator<Item = &'a Buffer> + Clone,
    ) -> (Arc<Binding>, bool) {
        let mut bindings = self.0.lock();
        if let Some(at) = bindings.iter().position(|own| buffers.clone().eq(&own.buffers)) {
            bindings[..=at].rotate_right(1);
            return (bindings[0].clone(), false);
        }
        let new =
            Arc::new(Binding { buffers: buffers.cloned().collect(), recordings: OnceLock::new() });
        bindings.insert(0, new.clone());
        let oldest = (bindings.len() > BINDINGS).then(|| bindings.pop());
        drop(bindings);
        drop(oldest);
        (new, true)
    }
}

/// The temporaries that all of one program's plans take turns with, the largest first.
pub(crate) struct Workspace {
    leases: Mutex<Option<Arc<[Lease]>>>,
    is_evictable: bool,
}

impl Workspace {
    /// Buffers of at least these sizes, which stay while they are held. It grows to them if it can,
    /// and otherwise gives up what only other plans need.
    pub fn fit(&self, pool: &Arc<Pool>, sizes: &[u64]) -> Result<Arc<[Lease]>, Fault> {
        let held = self.leases.lock().clone().unwrap_or_default();
        let old = |at: usize| held.get(at).map_or(0, |lease| lease.buffer.bytes());
        if sizes.iter().enumerate().all(|(at, &bytes)| bytes <= old(at)) {
            return Ok(held);
        }
        let larger = |at: usize| old(at).max(sizes.get(at).copied().unwrap_or(0));
        let grown = Vec::from_iter((0..held.len().max(sizes.len())).map(larger));
        self.clear();
        drop(held);
        let tenure = if self.is_evictable { Tenure::Passing } else { Tenure::Lasting };
        let leases: Vec<_> = match pool.lease_all(grown.iter().copied(), tenure) {
            Err(_) if grown != sizes => pool.lease_all(sizes.iter().copied(), tenure),
            leases => leases,
        }?;
        Ok(self.leases.lock().insert(leases.into()).clone())
    }

    pub fn clear(&self) {
        let leases = self.leases.lock().take();
        drop(leases);
    }
}

/// Those of a device's live programs.
#[derive(Default)]
pub(crate) struct ReplayCaches {
    bindings: Mutex<Vec<Weak<Bindings>>>,
    workspaces: Mutex<Vec<Weak<Workspace>>>,
}

fn add<T>(all: &Mutex<Vec<Weak<T>>>, new: T) -> Arc<T> {
    let (new, mut all) = (Arc::new(new), all.lock());
    if all.len() == all.capacity() {
        all.retain(|own| own.strong_count() > 0);
    }
    all.push(Arc::downgrade(&new));
    new
}

fn live<T>(all: &Mutex<Vec<Weak<T>>>) -> Vec<Arc<T>> {
    all.lock().iter().filter_map(Weak::upgrade).collect()
}

impl ReplayCaches {
    pub fn new_bindings(&self) -> Arc<Bindings> {
        add(&self.bindings, Bindings(Mutex::new(Vec::with_capacity(BINDINGS + 1))))
    }

    pub fn new_workspace(&self, is_evictable: bool) -> Arc<Workspace> {
        add(&self.workspaces, Workspace { leases: Mutex::default(), is_evictable })
    }

    /// Drops each binding that has one of these buffers, which no tensor will have again.
    pub fn forget(&self, buffers: &[Buffer]) {
        let all = if buffers.is_empty() { Vec::new() } else { live(&self.bindings) };
        let gone: HashSet<usize> = buffers.iter().map(Buffer::id).collect();
        let is_stale = |own: &mut Arc<Binding>| own.buffers.iter().any(|b| gone.contains(&b.id()));
        for bindings in all {
            let stale = Vec::from_iter(bindings.0.lock().extract_if(.., is_stale));
            drop(stale);
        }
    }

    /// Returns each idle, evictable workspace to its pool. False if there is none.
    pub fn evict(&self) -> bool {
        let take = |workspace: Arc<Workspace>| {
            let is_idle = |own: &mut Arc<[Lease]>| Arc::strong_count(own) == 1 && !own.is_empty();
            workspace.leases.lock().take_if(|own| workspace.is_evictable && is_idle(own))
        };
        live(&self.workspaces).into_iter().filter_map(take).count() > 0
    }
}
