//! Device memory: how bytes get there, in how many pieces, and who holds them.

mod copy;
mod pool;
mod replays;
mod residency;
mod shards;
mod storage;
mod system;
mod upload;
mod usage;

pub use copy::copy_in_parallel;
pub(crate) use copy::in_parallel;
pub(crate) use pool::{Lease, Pool};
pub(crate) use replays::{Binding, ReplayCache, ReplayCaches};
pub(crate) use residency::Placement;
pub use residency::Residency;
pub use shards::ring_bytes;
pub(crate) use shards::{BUFFER_ALIGNMENT, MAX_BUFFER, Sharding};
pub(crate) use storage::{Foreign, Storage, Writers};
pub use system::{SYSTEM_MEMORY, SystemMemory};
pub use upload::upload_policy;
pub(crate) use usage::Ledger;
pub use usage::{Memory, MemoryUse};
