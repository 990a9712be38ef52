//! A device from the saved output of `heapwise devices --json`.

use std::path::Path;

use heapwise::{DType, DeviceInfo, DeviceKind, Heap};
use serde::Deserialize;

use crate::error::{Error, Result};

/// The kinds in the order in which `auto` takes them. It never takes the last.
const KINDS: [DeviceKind; 5] = [
    DeviceKind::Discrete,
    DeviceKind::OtherGpu,
    DeviceKind::Integrated,
    DeviceKind::Cpu,
    DeviceKind::Software,
];

#[derive(Deserialize)]
struct Listing {
    backends: Vec<Backend>,
}

#[derive(Deserialize)]
struct Backend {
    devices: Vec<Saved>,
}

/// The fields that a plan depends on.
#[derive(Deserialize)]
struct Saved {
    id: String,
    name: String,
    kind: String,
    heaps: Vec<SavedHeap>,
    #[serde(default)]
    reads_host_memory: bool,
    upload: Upload,
    fast_dtypes: Vec<String>,
}

#[derive(Deserialize)]
struct SavedHeap {
    bytes: u64,
    device_local: bool,
    host_visible: bool,
}

#[derive(Deserialize)]
struct Upload {
    heap: Option<usize>,
}

/// The device that `--device wanted` would open on that machine, and its name there.
pub fn device(file: &Path, wanted: &str) -> Result<(String, DeviceInfo)> {
    let refuse = |problem: String| Error::Failed(format!("{}: {problem}", file.display()));
    let json = heapwise::formats::read_json(file).map_err(heapwise_models::Error::from)?;
    let listing: Listing = serde_json::from_value(json).map_err(|cause| {
        refuse(format!("this is not the output of `heapwise devices --json`: {cause}"))
    })?;
    let rank = |saved: &Saved| KINDS.iter().position(|kind| kind.to_string() == saved.kind);
    let devices = listing.backends.into_iter().flat_map(|backend| backend.devices);
    let named = devices.filter(|saved| {
        wanted == "auto" || saved.id == wanted || saved.id == format!("{wanted}:0")
    });
    let (rank, saved) = named
        .filter_map(|saved| Some((rank(&saved)?, saved)))
        .min_by_key(|&(rank, _)| rank)
        .ok_or_else(|| refuse(format!("it lists no device for --device {wanted}")))?;

    let label = format!("{} ({})", saved.id, saved.name);
    let mut info = DeviceInfo::new("saved", 0, saved.name, KINDS[rank]);
    let heap = |heap: &SavedHeap| Heap::new(heap.bytes, heap.device_local, heap.host_visible);
    info.heaps = saved.heaps.iter().map(heap).collect();
    info.reads_host_memory = saved.reads_host_memory;
    info.upload.heap = saved.upload.heap;
    let dtype = |name: &String| [DType::F16, DType::BF16].into_iter().find(|d| d.name() == name);
    info.fast_dtypes = saved.fast_dtypes.iter().filter_map(dtype).collect();
    Ok((label, info))
}
