//! Device memory: how bytes get there, in how many pieces, and who holds them.

mod pool;
mod residency;
mod shards;
mod storage;
mod upload;

pub(crate) use pool::{Lease, Pool};
pub use residency::{MemoryUse, Residency};
pub(crate) use shards::{BUFFER_ALIGNMENT, MAX_BUFFER, Sharding};
pub(crate) use storage::Storage;
pub use upload::upload_policy;
