//! Keeps a device's compiled kernels in memory, within a bound.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;

/// The most kernels that are kept while no plan uses them. A driver holds up to 0.6 MiB for each.
const MAX_IDLE: usize = 128;

/// Compiled kernels by their source. Of those that nothing else holds, the least recently used go.
pub struct KernelCache<K, V>(Mutex<Entries<K, V>>);

struct Entries<K, V> {
    /// Each with the time of its last use.
    kernels: HashMap<K, (Arc<V>, u64)>,
    time: u64,
}

impl<K, V> Default for KernelCache<K, V> {
    fn default() -> Self {
        Self(Mutex::new(Entries { kernels: HashMap::new(), time: 0 }))
    }
}

impl<K: Eq + Hash, V> KernelCache<K, V> {
    /// The kernel, which stays in the cache while it is held.
    pub fn get(&self, key: &K) -> Option<Arc<V>> {
        let Entries { kernels, time } = &mut *self.0.lock();
        let (kernel, used) = kernels.get_mut(key)?;
        *time += 1;
        *used = *time;
        Some(kernel.clone())
    }

    /// Adds a kernel and gives it, or gives the one that another thread has added meanwhile.
    pub fn insert(&self, key: K, kernel: V) -> Arc<V> {
        let kernel = {
            let Entries { kernels, time } = &mut *self.0.lock();
            *time += 1;
            kernels.entry(key).or_insert((Arc::new(kernel), *time)).0.clone()
        };
        self.keep_idle(MAX_IDLE);
        kernel
    }

    /// Drops every kernel that nothing else holds.
    pub fn release_idle(&self) {
        self.keep_idle(0);
    }

    fn keep_idle(&self, count: usize) {
        let mut entries = self.0.lock();
        let is_idle = |(kernel, _): &(Arc<V>, u64)| Arc::strong_count(kernel) == 1;
        let idle = entries.kernels.values().filter(|entry| is_idle(entry));
        let mut times = Vec::from_iter(idle.map(|&(_, used)| used));
        let Some(last) = times.len().checked_sub(count + 1) else { return };
        let newest = *times.select_nth_unstable(last).1;
        let stale = entries.kernels.extract_if(|_, entry| is_idle(entry) && entry.1 <= newest);
        let stale = Vec::from_iter(stale);
        // A driver may wait for the device as it frees a kernel.
        drop(entries);
        drop(stale);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_in_use_and_the_latest_stay() {
        let cache = KernelCache::default();
        let held = cache.insert(0, ());
        for key in 1..1000 {
            cache.insert(key, ());
            cache.get(&1);
        }
        let kept = || Vec::from_iter((0..1000).filter(|key| cache.get(key).is_some()));
        let latest = 1000 - MAX_IDLE..1000;
        assert_eq!(kept(), Vec::from_iter([0, 1].into_iter().chain(latest)));
        cache.release_idle();
        assert_eq!(kept(), [0]);
        drop(held);
    }
}
