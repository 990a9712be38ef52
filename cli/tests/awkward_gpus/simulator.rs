//! Runs a test on a GPU that does not exist: lavapipe under gpusim, a Vulkan layer that shows
//! other heaps and limits, and enforces them. `HEAPWISE_GPUSIM` gives the path of its command.

use std::ffi::OsString;
use std::process::Command;
use std::{env, fs};

use heapwise::prelude::*;
use serde_json::{Value, json};

/// The backends that run on Vulkan.
pub const BACKENDS: [&str; 2] = ["vulkan", "wgpu"];

/// Set in the process that runs under the simulator.
const INNER: &str = "HEAPWISE_SIMULATED";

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

/// The simulator's command.
pub fn command() -> OsString {
    env::var_os("HEAPWISE_GPUSIM")
        .unwrap_or_else(|| heapwise_conformance::skip("gpusim", "HEAPWISE_GPUSIM is not set"))
}

/// A trial that runs itself again under the simulator.
pub struct Test {
    pub name: String,
    pub backend: &'static str,
}

/// For each function of a [`Test`], a trial on each of [`BACKENDS`].
macro_rules! simulated {
    ($($function:ident),* $(,)?) => {
        Vec::from_iter([$($crate::simulator::BACKENDS.map(|backend| {
            let test = Test { name: format!("{}::{backend}", stringify!($function)), backend };
            heapwise_conformance::trial(test.name.clone(), move || $function(&test))
        })),*].into_iter().flatten())
    };
}
pub(crate) use simulated;

impl Test {
    /// Does `work` in a process under the simulator, and gives its report to `judge`.
    pub fn simulate(&self, profile: &Value, work: impl Fn(&Device), judge: impl Fn(&Value)) {
        if env::var_os(INNER).is_some() {
            return work(&Device::open(self.backend, &DeviceOptions::default()).unwrap());
        }
        let mut command = Command::new(command());
        let folder = tempfile::tempdir().unwrap();
        let [file, report] = ["profile.json", "report.json"].map(|name| folder.path().join(name));
        fs::write(&file, profile.to_string()).unwrap();
        command.arg(&file).arg("--report").arg(&report).arg("--").arg(env::current_exe().unwrap());
        let output = command.args(["--exact", &self.name]).env(INNER, "1").output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success(), "{text}");
        let report: Value = serde_json::from_slice(&fs::read(&report).unwrap()).unwrap();
        assert!(report["allocations"].as_u64() > Some(0), "nothing was simulated: {text}");
        judge(&report);
    }
}

/// The most mebibytes that a heap held, by a report.
pub fn peak(report: &Value, heap: usize) -> u64 {
    report["heaps"][heap]["peak_bytes"].as_u64().unwrap() >> 20
}
