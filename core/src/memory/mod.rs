//! Device memory: how bytes get there, in how many pieces, and who holds them.

mod pool;
mod replays;
mod residency;
mod shards;
mod storage;
mod usage;

pub(crate) use pool::{Lease, Pool};
pub(crate) use replays::{Binding, ReplayCache, ReplayCaches};
pub(crate) use residency::Placement;
pub(crate) use shards::ring_bytes;
pub(crate) use shards::{BUFFER_ALIGNMENT, MAX_BUFFER, Sharding};
pub(crate) use storage::{Foreign, Storage, Writers};
pub(crate) use usage::Ledger;
pub use usage::{Memory, MemoryUse};
