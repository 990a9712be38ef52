//! Checks that each of the simulator's refusals and violations fires, on the GPU of `profile.json`.

mod gpu;
mod launcher;
mod queries;
mod refusals;
mod reports;
mod violations;

use std::process::{self, Command, ExitCode};
use std::{env, fs};

use heapwise_conformance::skip;
use serde_json::{Value, json};

use gpu::Gpu;

const MIB: u64 = 1 << 20;
const GPUSIM: &str = env!("CARGO_BIN_EXE_gpusim");
const PROFILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/selftest/profile.json");
/// Set in the process that runs under the simulator.
const INNER: &str = "GPUSIM_SELFTEST";
/// How that process ends when the driver is too old for the test.
const EXIT_SKIPPED: i32 = 77;

fn main() -> ExitCode {
    let modules =
        [launcher::trials, queries::trials, refusals::trials, reports::trials, violations::trials];
    heapwise_conformance::run_trials(modules.into_iter().flat_map(|trials| trials()))
}

fn require_lavapipe() -> &'static std::path::Path {
    heapwise_gpusim::find_lavapipe().unwrap_or_else(|reason| skip("gpusim", reason))
}

/// A trial that runs itself again under the simulator, by this name.
struct Case(String);

/// A trial for each function of a [`Case`].
macro_rules! cases {
    ($($function:ident),* $(,)?) => {
        vec![$({
            let name = concat!(module_path!(), "::", stringify!($function));
            let case = Case(name.trim_start_matches("selftest::").into());
            heapwise_conformance::trial(case.0.clone(), move || $function(&case))
        }),*]
    };
}
use cases;

impl Case {
    /// Runs `program` under the command, and checks the fields of the report that `expected` has.
    /// Unless it says otherwise, the program must succeed with no violation.
    fn check(&self, options: &str, program: impl FnOnce(Gpu), expected: Value) {
        self.check_with(options, &mut Command::new(GPUSIM), program, expected);
    }

    fn check_with(
        &self,
        options: &str,
        gpusim: &mut Command,
        program: impl FnOnce(Gpu),
        expected: Value,
    ) {
        if env::var_os(INNER).is_some() {
            return program(Gpu::open());
        }
        require_lavapipe();
        let file = tempfile::NamedTempFile::new().unwrap();
        gpusim.arg(PROFILE).args(options.split_whitespace()).arg("--report").arg(file.path());
        gpusim.arg("--").arg(env::current_exe().unwrap()).args(["--exact", &self.0]);
        let output = gpusim.env(INNER, "1").output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if output.status.code() == Some(EXIT_SKIPPED) {
            skip("extension", text.lines().last().unwrap());
        }

        let mut report: Value = serde_json::from_slice(&fs::read(&file).unwrap()).expect(&text);
        report["status"] = json!(output.status.code());
        for field in ["peak", "held_at_exit"] {
            let heaps = report["heaps"].as_array().unwrap().iter();
            let bytes = heaps.map(|heap| heap[format!("{field}_bytes")].as_u64().unwrap());
            report[format!("{field}_mib")] = bytes.map(|bytes| bytes.div_ceil(MIB)).collect();
        }
        let mut wanted = json!({"exit_status": 0, "status": 0, "violations": [], "processes": 1});
        wanted.as_object_mut().unwrap().extend(expected.as_object().unwrap().clone());
        for (path, value) in wanted.as_object().unwrap() {
            assert_eq!(report.pointer(&format!("/{path}")), Some(value), "{path}: {text}");
        }
    }
}

/// Ends the process under the simulator, so that its trial is skipped.
fn skip_for_lack_of(extension: &std::ffi::CStr) -> ! {
    eprintln!("\nthis lavapipe lacks {}", extension.to_string_lossy());
    process::exit(EXIT_SKIPPED)
}
