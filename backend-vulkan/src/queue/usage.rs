//! When a buffer was last used, to tell which commands need a barrier and when the host may write.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::QueueRole;

/// The last uses of one buffer, which change only under the queue's lock.
///
/// An epoch is the run of commands between two barriers. Epochs and batches count from 1.
#[derive(Default)]
pub struct Usage {
    batch: AtomicU64,
    main_batch: AtomicU64,
    used_in_epoch: AtomicU64,
    written_in_epoch: AtomicU64,
}

impl Usage {
    /// The last batch that uses the buffer.
    pub fn last_batch(&self) -> u64 {
        self.batch.load(Relaxed)
    }

    /// The last batch that uses it for more than an upload on the copy queue.
    pub(super) fn last_main_batch(&self) -> u64 {
        self.main_batch.load(Relaxed)
    }

    /// Notes a use in a batch, and says whether it is the first there.
    pub(super) fn join(&self, batch: u64, role: QueueRole) -> bool {
        if role == QueueRole::Main {
            self.main_batch.store(batch, Relaxed);
        }
        let first = self.last_batch() != batch;
        self.batch.store(batch, Relaxed);
        first
    }

    /// Whether this access would race with an earlier one of the same epoch.
    pub(super) fn conflicts(&self, epoch: u64, writes: bool) -> bool {
        let earlier = if writes { &self.used_in_epoch } else { &self.written_in_epoch };
        earlier.load(Relaxed) == epoch
    }

    pub(super) fn access(&self, epoch: u64, writes: bool) {
        self.used_in_epoch.store(epoch, Relaxed);
        if writes {
            self.written_in_epoch.store(epoch, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accesses_conflict_only_within_an_epoch_and_only_if_one_writes() {
        for (first, second) in [(false, false), (false, true), (true, false), (true, true)] {
            let usage = Usage::default();
            assert!(!usage.conflicts(1, first));
            usage.access(1, first);
            assert_eq!(usage.conflicts(1, second), first || second);
            assert!(!usage.conflicts(2, second));
        }
    }
}
