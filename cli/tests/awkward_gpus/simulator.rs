//! Runs a test on a GPU that does not exist: lavapipe under gpusim, a Vulkan layer that shows
//! other heaps and limits, and enforces them.

use std::env;
use std::process::Command;

use heapwise::prelude::*;
use heapwise_gpusim::{Error, Options, Profile, Report, Simulation};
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

/// Starts a simulation, or skips the calling trial on a machine that has no lavapipe.
pub fn start(profile: Profile, options: &Options) -> Simulation {
    match Simulation::new(profile, options) {
        Err(Error::Unavailable(reason)) => heapwise_conformance::skip("gpusim", reason),
        simulation => simulation.unwrap(),
    }
}

/// Runs a command of a simulation, which must allocate, keep the GPU's rules and succeed.
pub fn run(simulation: &Simulation, command: &mut Command) -> Report {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let report = simulation.report().unwrap();
    assert!(output.status.success() && report.violation_count == 0, "{}: {text}", output.status);
    assert!(report.allocations > 0, "nothing was simulated: {text}");
    report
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
            let module = module_path!().trim_start_matches("awkward_gpus::");
            let test = Test { name: format!("{module}::{}::{backend}", stringify!($function)), backend };
            heapwise_conformance::trial(test.name.clone(), move || $function(&test))
        })),*].into_iter().flatten())
    };
}
pub(crate) use simulated;

impl Test {
    /// Does `work` in a process under the simulator, and gives its report to `judge`.
    pub fn simulate(&self, profile: &Value, work: impl Fn(&Device), judge: impl Fn(&Report)) {
        if env::var_os(INNER).is_some() {
            return work(&Device::open(self.backend, &DeviceOptions::default()).unwrap());
        }
        let simulation = start(profile.to_string().parse().unwrap(), &Options::default());
        let mut command = simulation.command(env::current_exe().unwrap());
        judge(&run(&simulation, command.args(["--exact", &self.name]).env(INNER, "1")));
    }
}

/// The most mebibytes that a heap held.
pub fn peak(report: &Report, heap: usize) -> u64 {
    report.heaps[heap].peak_bytes >> 20
}
