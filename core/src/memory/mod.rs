//! Device memory: who holds it, how bytes get there, and what leaves when it is short.

mod download;
mod placement;
mod pool;
mod replays;
mod storage;
pub(crate) mod transfer;
mod usage;
mod wait;

pub(crate) use download::{DownloadBuffer, spans};
pub(crate) use placement::{Overflow, Placement};
pub(crate) use pool::{Lease, Pool, Tenure};
pub(crate) use replays::{Binding, Bindings, ReplayCaches, Workspace};
pub(crate) use storage::{Foreign, Shards, Storage, Writers};
pub(crate) use usage::Ledger;
pub use usage::{Memory, MemoryUse};
