//! What the launcher tells the layer, through a folder that the two share.

use clap::builder::RangedU64ValueParser;
use serde::{Deserialize, Serialize};

use crate::{Error, Profile};

/// The environment variable that names the folder.
pub const FOLDER_VARIABLE: &str = "GPUSIM_FOLDER";
/// The file in it that holds the [`Settings`].
pub const SETTINGS_FILE: &str = "settings";

/// Changes to a profile, and faults to inject. Sizes are in mebibytes. Calls are numbered from 1 in
/// each process.
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
pub struct Options {
    /// Shrink the largest device-local heap.
    #[arg(long, value_name = "MiB", value_parser = positive())]
    pub vram: Option<u64>,
    /// Another program holds this much of that heap.
    #[arg(long, value_name = "MiB", default_value_t = 0)]
    pub taken: u64,
    /// Lower `maxMemoryAllocationSize`.
    #[arg(long, value_name = "MiB", value_parser = positive())]
    pub max_alloc: Option<u64>,
    /// Refuse larger allocations, though no query says so.
    #[arg(long, value_name = "MiB", value_parser = positive())]
    pub hidden_cap: Option<u64>,
    /// Fail only the Nth `vkAllocateMemory`.
    #[arg(long, value_name = "N", value_parser = positive())]
    pub fail_alloc: Option<u64>,
    /// Fail the Nth and all later ones.
    #[arg(long, value_name = "N", value_parser = positive())]
    pub fail_allocs_from: Option<u64>,
    /// Lose the device at the Nth queue submission.
    #[arg(long, value_name = "N", value_parser = positive())]
    pub lose_at_submit: Option<u64>,
}

fn positive() -> RangedU64ValueParser {
    RangedU64ValueParser::new().range(1..)
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Settings {
    /// As the options have changed it.
    pub profile: Profile,
    /// Each heap's size, less what another program holds.
    pub budgets: Vec<u64>,
    pub options: Options,
}

impl Settings {
    pub fn new(mut profile: Profile, options: &Options) -> Result<Self, Error> {
        let bytes = |mebibytes: u64| mebibytes.saturating_mul(1 << 20);
        let mut budgets = Vec::from_iter(profile.heaps.iter().map(|heap| heap.size));
        // In reverse, so that the first of two equal heaps is taken.
        let heaps = profile.heaps.iter_mut().zip(&mut budgets).rev();
        let local = heaps.filter(|(heap, _)| heap.is_device_local());
        if let Some((vram, budget)) = local.max_by_key(|(heap, _)| heap.size) {
            vram.size = vram.size.min(options.vram.map_or(u64::MAX, bytes));
            let left = vram.size.checked_sub(bytes(options.taken));
            *budget = left.ok_or(Error::TooMuchTaken(vram.size >> 20))?;
        }
        let stated_cap = &mut profile.limits.max_memory_allocation_size;
        *stated_cap = stated_cap.iter().copied().chain(options.max_alloc.map(bytes)).min();
        let hidden_cap = &mut profile.hidden_allocation_cap;
        *hidden_cap = options.hidden_cap.map(bytes).or(*hidden_cap);
        Ok(Self { profile, budgets, options: options.clone() })
    }
}
