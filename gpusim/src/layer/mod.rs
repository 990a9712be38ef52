//! The Vulkan layer, which runs in the simulated process.
//!
//! Each hook has the signature of the command that it intercepts, and the same contract: its caller
//! keeps Vulkan's rules on handles, pointers and threads. The limits that it may break are checked.

mod commands;
mod descriptors;
mod dispatch;
mod features;
mod loader;
mod loss;
mod memory;
mod properties;
mod requirements;

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, iter, slice};

use ash::vk;

use crate::record::{Record, VIOLATIONS_FILE};
use crate::settings::{FOLDER_VARIABLE, SETTINGS_FILE, Settings};

const MAX_VIOLATION_TEXTS: u64 = 100;

/// This process's link to the launcher.
struct Process {
    settings: Settings,
    record: Record,
    violations: File,
}

static PROCESS: OnceLock<io::Result<Process>> = OnceLock::new();

impl Process {
    fn start() -> &'static io::Result<Self> {
        PROCESS.get_or_init(|| {
            let folder =
                PathBuf::from(env::var_os(FOLDER_VARIABLE).ok_or(io::ErrorKind::NotFound)?);
            Ok(Self {
                settings: serde_json::from_slice(&fs::read(folder.join(SETTINGS_FILE))?)?,
                violations: File::options().append(true).open(folder.join(VIOLATIONS_FILE))?,
                record: Record::create(&folder)?,
            })
        })
    }
}

fn process() -> &'static Process {
    Process::start().as_ref().expect("no instance is created unless the layer has started")
}

fn settings() -> &'static Settings {
    &process().settings
}

fn record() -> &'static Record {
    &process().record
}

fn violation(text: impl Display) {
    if record().violations.fetch_add(1, Relaxed) < MAX_VIOLATION_TEXTS {
        // One write, so that processes do not mix their lines. If it fails, the count still tells.
        let line = format!("{text}\n");
        let _ = (&process().violations).write_all(line.as_bytes());
        let _ = write!(io::stderr(), "gpusim: violation: {line}");
    }
}

/// Whether `value` keeps to a limit. It is a violation if not.
fn check_limit(what: &str, value: u64, limit_name: &str, limit: u64) -> bool {
    if value > limit {
        violation(format_args!("{what} {value} above {limit_name} {limit}"));
    }
    value <= limit
}

/// The structures of a `pNext` chain with their types, from `first` on.
///
/// # Safety
///
/// `first` is null or starts a valid chain, which outlives the iterator.
unsafe fn chain<'a, T>(
    first: *const T,
) -> impl Iterator<Item = (vk::StructureType, *mut vk::BaseOutStructure<'a>)> {
    let mut next = first.cast::<vk::BaseOutStructure<'a>>().cast_mut();
    iter::from_fn(move || {
        let structure = next;
        // SAFETY: it is null or in the chain, and every structure there starts with this header.
        let header = *unsafe { structure.as_ref() }?;
        next = header.p_next;
        Some((header.s_type, structure))
    })
}

/// An array argument, whose pointer may be anything if it is empty.
///
/// # Safety
///
/// Unless `count` is 0, `first` points to that many elements, which outlive the slice.
unsafe fn array<'a, T>(first: *const T, count: u32) -> &'a [T] {
    // SAFETY: as the caller promises.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(first, count as usize) } }
}
