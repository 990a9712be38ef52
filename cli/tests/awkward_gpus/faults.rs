//! `heapwise run` under a driver that refuses an allocation or loses the device, at each place.

use std::path::Path;
use std::thread;

use heapwise_conformance::{Trial, trials};
use heapwise_gpusim::{Options, Profile};
use serde_json::Value;

use crate::simulator::{BACKENDS, start};

const STEPS: usize = 6;

pub fn trials() -> Vec<Trial> {
    trials![
        any_one_refusal_ends_in_the_right_tokens on BACKENDS,
        refusals_from_any_allocation_on_end_in_the_right_tokens_or_a_message on BACKENDS,
        a_loss_at_any_submission_ends_in_the_right_tokens on BACKENDS,
    ]
}

/// Sets `fault` to each number in turn, until the run ends before its fault.
fn sweep(backend: &str, fault: fn(&mut Options) -> &mut Option<u64>, may_fail: bool) {
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("../models/tests/data");
    let cases: Value = heapwise::formats::read_json(data.join("tiny-qwen3.json")).unwrap();
    let case = &cases["cases"][1];
    let expected = case["tokens"].as_array().unwrap()[..STEPS].iter().map(Value::to_string);
    let expected = Vec::from_iter(expected).join(",") + "\n";
    let meets_fault = |number: u64| {
        let mut options = Options::default();
        *fault(&mut options) = Some(number);
        let simulation = start(Profile::load("amd-rx7900xt-no-rebar").unwrap(), &options);
        let mut run = simulation.command(env!("CARGO_BIN_EXE_heapwise"));
        run.arg("run").arg(data.join("tiny-qwen3")).args(["--device", backend, "--dtype", "f32"]);
        run.args(["--tokens", &case["prompt_tokens"].to_string()]);
        let output = run.args(["--max-tokens", &STEPS.to_string()]).output().unwrap();
        let [out, error] = [&output.stdout, &output.stderr].map(|s| String::from_utf8_lossy(s));
        let is_right = match output.status.code() {
            Some(0) => out == expected,
            Some(1) => may_fail && error.contains("out of memory") && !error.contains("panic"),
            _ => false,
        };
        let report = simulation.report().unwrap();
        let status = output.status;
        assert!(is_right && report.violation_count == 0, "at {number}: {status}: {out}{error}");
        report.refused_by.injected > 0 || report.devices_lost > 0
    };
    assert!(meets_fault(1), "nothing was simulated");
    // A run mostly compiles shaders, on one thread, so two go side by side.
    thread::scope(|scope| {
        for first in [2, 3] {
            scope.spawn(move || (first..).step_by(2).find(|&number| !meets_fault(number)));
        }
    });
}

fn any_one_refusal_ends_in_the_right_tokens(backend: &str) {
    sweep(backend, |options| &mut options.fail_alloc, false);
}

fn refusals_from_any_allocation_on_end_in_the_right_tokens_or_a_message(backend: &str) {
    sweep(backend, |options| &mut options.fail_allocs_from, true);
}

fn a_loss_at_any_submission_ends_in_the_right_tokens(backend: &str) {
    sweep(backend, |options| &mut options.lose_at_submit, false);
}
