//! What happened in a simulation.

use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, io};

use serde::Serialize;

use crate::Profile;
use crate::record::{Counts, Record, VIOLATIONS_FILE};

/// What the simulated processes did. Peaks are the most of any one process, and the rest is summed.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The processes that loaded the layer.
    pub processes: usize,
    /// One for each of the profile's heaps.
    pub heaps: Vec<HeapReport>,
    /// The devices that were created.
    pub devices: u64,
    /// The devices that were made to be lost.
    pub devices_lost: u64,
    /// The allocations that succeeded.
    pub allocations: u64,
    /// The largest of them.
    pub largest_allocation_bytes: u64,
    /// Queue submissions, failed ones too.
    pub submits: u64,
    /// Dispatches as they were recorded, however often they were submitted.
    pub dispatches: u64,
    /// Barriers, counted likewise.
    pub pipeline_barriers: u64,
    /// The calls that broke one of the device's rules.
    pub violation_count: u64,
    /// The allocations that failed.
    pub refused_allocations: u64,
    /// Why they failed.
    pub refused_by: RefusedBy,
    /// The distinct texts of each process's first hundred violations.
    pub violations: Vec<String>,
}

/// How one heap was used.
#[derive(Clone, Debug, Serialize)]
pub struct HeapReport {
    /// Its size.
    pub size_bytes: u64,
    /// Whether it is the device's own memory.
    pub device_local: bool,
    /// Whether any of its memory types can be mapped.
    pub host_visible: bool,
    /// The most that it held.
    pub peak_bytes: u64,
    /// What was never freed, even if its device was destroyed.
    pub held_at_exit_bytes: u64,
}

/// Failed allocations, by their cause.
#[derive(Clone, Debug, Serialize)]
#[repr(C)]
pub struct RefusedBy<Count = u64> {
    /// The heap had too little left.
    pub heap_full: Count,
    /// It was above `maxMemoryAllocationSize`.
    pub max_size: Count,
    /// It was above the hidden cap.
    pub hidden_cap: Count,
    /// The device had `maxMemoryAllocationCount` already.
    pub max_count: Count,
    /// The options asked for it.
    pub injected: Count,
    /// lavapipe itself refused.
    pub driver: Count,
}

impl Report {
    pub(crate) fn gather(folder: &Path, profile: &Profile) -> io::Result<Self> {
        let records = Record::all(folder)?;
        let each = |field: &dyn Fn(&Counts) -> &AtomicU64| {
            Vec::from_iter(records.iter().map(|record| field(record).load(Relaxed)))
        };
        let sum = |field: &dyn Fn(&Counts) -> &AtomicU64| each(field).into_iter().sum();
        let most =
            |field: &dyn Fn(&Counts) -> &AtomicU64| each(field).into_iter().fold(0, u64::max);

        let heaps = profile.heaps.iter().enumerate().map(|(index, heap)| HeapReport {
            size_bytes: heap.size,
            device_local: heap.is_device_local(),
            host_visible: profile.types.iter().any(|t| t.heap == index && t.is_host_visible()),
            peak_bytes: most(&|counts| &counts.peak[index]),
            held_at_exit_bytes: sum(&|counts| &counts.unfreed[index]),
        });
        let refused_by = RefusedBy {
            heap_full: sum(&|counts| &counts.refused_by.heap_full),
            max_size: sum(&|counts| &counts.refused_by.max_size),
            hidden_cap: sum(&|counts| &counts.refused_by.hidden_cap),
            max_count: sum(&|counts| &counts.refused_by.max_count),
            injected: sum(&|counts| &counts.refused_by.injected),
            driver: sum(&|counts| &counts.refused_by.driver),
        };
        let RefusedBy { heap_full, max_size, hidden_cap, max_count, injected, driver } = refused_by;
        let mut violations = Vec::new();
        for line in fs::read_to_string(folder.join(VIOLATIONS_FILE))?.lines().map(String::from) {
            if !violations.contains(&line) {
                violations.push(line);
            }
        }
        Ok(Self {
            processes: records.len(),
            heaps: heaps.collect(),
            devices: sum(&|counts| &counts.devices),
            devices_lost: sum(&|counts| &counts.devices_lost),
            allocations: sum(&|counts| &counts.allocations),
            largest_allocation_bytes: most(&|counts| &counts.largest_allocation),
            submits: sum(&|counts| &counts.submits),
            dispatches: sum(&|counts| &counts.dispatches),
            pipeline_barriers: sum(&|counts| &counts.pipeline_barriers),
            violation_count: sum(&|counts| &counts.violations),
            refused_allocations: heap_full + max_size + hidden_cap + max_count + injected + driver,
            refused_by,
            violations,
        })
    }
}
