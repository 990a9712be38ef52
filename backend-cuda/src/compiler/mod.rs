//! Turns variants of kernels into loaded modules, through a cache in memory and one on disk.

mod nvrtc;
mod source;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ffi::CString;
use std::num::NonZero;
use std::sync::Arc;
use std::thread;

use heapwise_backend::{BackendResult, DeviceOptions, DiskCache, KernelCache};
use parking_lot::Mutex;

pub use self::nvrtc::{Nvrtc, Unit};
pub use self::source::Variant;
use crate::driver::{Card, Module, Stream};

/// The kernels of one open device.
pub struct Compiler {
    pub nvrtc: Nvrtc,
    pub disk: DiskCache,
    stream: Arc<Stream>,
    pub loaded: KernelCache<Variant, Module>,
}

impl Compiler {
    pub fn new(card: &Card, stream: &Arc<Stream>, options: &DeviceOptions) -> BackendResult<Self> {
        Ok(Self {
            nvrtc: Nvrtc::new(card.capability)?,
            disk: DiskCache::new(options, "cuda").salted(card.driver),
            stream: stream.clone(),
            loaded: KernelCache::default(),
        })
    }

    /// Loads several variants at once, so that those not in a cache compile in parallel. They stay
    /// loaded while the result is held.
    pub fn preload<'a>(
        &self,
        variants: impl Iterator<Item = &'a Variant>,
    ) -> BackendResult<Vec<Arc<Module>>> {
        let (mut modules, mut missing) = (Vec::new(), BTreeSet::from_iter(variants));
        missing.retain(|variant| self.loaded.get(variant).map(|own| modules.push(own)).is_none());
        let modules = Mutex::new(modules);
        in_parallel(missing, |variant| self.module(variant).map(|own| modules.lock().push(own)))?;
        Ok(modules.into_inner())
    }

    pub fn module(&self, variant: &Variant) -> BackendResult<Arc<Module>> {
        if let Some(module) = self.loaded.get(variant) {
            return Ok(module);
        }
        let image = image_of(variant, &self.nvrtc, &self.disk)?;
        let entry = CString::new(variant.kernel).unwrap_or_default();
        // SAFETY: the image is NVRTC's output, fresh or with a matching checksum.
        let module = unsafe { Module::load(&self.stream, &image, &entry, variant.shared_bytes) }?;
        Ok(self.loaded.insert(variant.clone(), module))
    }
}

fn image_of(variant: &Variant, nvrtc: &Nvrtc, disk: &DiskCache) -> BackendResult<Vec<u8>> {
    disk.get_or_build(&nvrtc.inputs(variant), || nvrtc.compile(variant))
}

/// Shares jobs between this thread and new ones. A work-stealing pool would not do: while waiting,
/// this thread could take a caller's task that needs a lock which the engine holds around us.
fn in_parallel<T: Send>(
    items: BTreeSet<T>,
    job: impl Fn(T) -> BackendResult<()> + Sync,
) -> BackendResult<()> {
    let threads = match items.len() {
        0 | 1 => 1,
        count => count.min(thread::available_parallelism().map_or(1, NonZero::get)),
    };
    let (items, outcome) = (Mutex::new(items.into_iter()), Mutex::new(Ok(())));
    let work = || {
        if let Err(error) = std::iter::from_fn(|| items.lock().next()).try_for_each(&job) {
            *outcome.lock() = Err(error);
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            // If the system refuses a thread, the others do its share.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    outcome.into_inner()
}
