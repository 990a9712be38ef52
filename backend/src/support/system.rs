//! The memory of the machine itself.

use std::sync::LazyLock;

use sysinfo::{MemoryRefreshKind, RefreshKind, System};

/// The memory that this process may use, if the system tells.
pub static SYSTEM_MEMORY: LazyLock<Option<SystemMemory>> = LazyLock::new(|| {
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::everything());
    let system = System::new_with_specifics(memory).ok()?;
    let ram = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    (ram > 0).then(|| SystemMemory { ram, swap: system.total_swap() })
});

/// Sizes in bytes.
#[derive(Clone, Copy, Debug)]
pub struct SystemMemory {
    /// The physical memory, or the container's limit on it.
    pub ram: u64,
    /// The swap space.
    pub swap: u64,
}
