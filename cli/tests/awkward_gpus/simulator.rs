//! Runs a test on a GPU that does not exist: lavapipe under gpusim, a Vulkan layer that shows
//! other heaps and limits, and enforces them. `HEAPWISE_GPUSIM` gives the path of its command.

use std::ffi::OsString;
use std::process::Command;
use std::{env, fs, thread};

use heapwise::prelude::*;
use serde_json::{Value, json};

/// Set in the process that runs under the simulator, to the backend under test.
const INNER: &str = "HEAPWISE_SIMULATED_BACKEND";

/// A discrete GPU. Each heap is its mebibytes and the flags of each of its memory types: Local,
/// Visible, Coherent and cacHed.
pub fn gpu(heaps: &[(u64, &[&str])]) -> Value {
    let names = ["DEVICE_LOCAL", "HOST_VISIBLE", "HOST_COHERENT", "HOST_CACHED"];
    let flags =
        |letters: &str| Vec::from_iter(letters.chars().map(|c| names["LVCH".find(c).unwrap()]));
    let types = heaps.iter().enumerate().flat_map(|(heap, (_, types))| {
        types.iter().map(move |letters| json!({"heap": heap, "flags": flags(letters)}))
    });
    let sizes = heaps.iter().map(|(mebibytes, types)| {
        json!({"size": mebibytes << 20, "flags": flags(if types[0].contains('L') { "L" } else { "" })})
    });
    json!({
        "deviceName": "Simulated",
        "deviceType": "DISCRETE_GPU",
        "heaps": Vec::from_iter(sizes),
        "types": Vec::from_iter(types),
        "limits": {"maxMemoryAllocationCount": 4096},
        "features": {"memoryBudget": true},
    })
}

/// The simulator, or `None` once it has been printed as skipped.
pub fn command() -> Option<OsString> {
    let command = env::var_os("HEAPWISE_GPUSIM");
    if command.is_none() {
        heapwise_conformance::skip("gpusim", "HEAPWISE_GPUSIM is not set");
    }
    command
}

/// Runs the calling test again under the simulator, where it does `work`, once on each backend.
/// `judge` gets the backend and the simulator's report.
pub fn simulate(profile: &Value, work: impl Fn(&Device), judge: impl Fn(&str, &Value)) {
    if let Ok(backend) = env::var(INNER) {
        return work(&Device::open(&backend, &DeviceOptions::default()).unwrap());
    }
    let Some(simulator) = command() else { return };
    let folder = tempfile::tempdir().unwrap();
    let [file, report] = ["profile.json", "report.json"].map(|name| folder.path().join(name));
    fs::write(&file, profile.to_string()).unwrap();
    for backend in ["vulkan", "wgpu"] {
        let mut command = Command::new(&simulator);
        command.arg(&file).arg("--report").arg(&report).arg("--").arg(env::current_exe().unwrap());
        command.args(["--exact", thread::current().name().unwrap()]).env(INNER, backend);
        let output = command.output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success(), "{backend}: {text}");
        let report: Value = serde_json::from_slice(&fs::read(&report).unwrap()).unwrap();
        assert!(report["allocations"].as_u64() > Some(0), "{backend} was not simulated: {text}");
        judge(backend, &report);
    }
}

/// The most mebibytes that a heap held, by a report.
pub fn peak(report: &Value, heap: usize) -> u64 {
    report["heaps"][heap]["peak_bytes"].as_u64().unwrap() >> 20
}
