//! Fits a plan's temporaries into less memory than they would take.
//!
//! The steps are walked in order, as dynamic tensor rematerialisation would run them. Whenever the
//! temporaries pass the limit, the one that costs least for the bytes and the time that it frees is
//! evicted: dropped and recomputed before its next use, or offloaded to host memory and fetched then.

mod cost;
mod fit;
mod timeline;
mod walk;

use std::collections::BTreeMap;
use std::fmt;

pub(crate) use fit::{Fitted, fit};
use heapwise_backend::Bytes;
use timeline::Timeline;

/// What a plan does to stay within its memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Evictions {
    /// How many steps of each name run again.
    pub recomputed_steps: BTreeMap<&'static str, usize>,
    /// The temporaries that are dropped and recomputed.
    pub recomputed: Tally,
    /// The temporaries that wait in host memory.
    pub offloaded: Tally,
}

/// Some tensors, and their size in all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub count: usize,
    pub bytes: u64,
}

impl Tally {
    pub fn add(&mut self, bytes: u64) {
        (self.count, self.bytes) = (self.count + 1, self.bytes + bytes);
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.count, Bytes(self.bytes))
    }
}
