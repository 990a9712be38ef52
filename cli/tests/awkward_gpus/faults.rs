//! `heapwise run` under a driver that refuses an allocation or loses the device, at each place.

use std::fs;
use std::path::Path;
use std::process::Command;

use heapwise_conformance::{Trial, trials};
use serde_json::Value;

use crate::simulator::{BACKENDS, command};

const STEPS: usize = 6;

pub fn trials() -> Vec<Trial> {
    trials![
        any_one_refusal_ends_in_the_right_tokens on BACKENDS,
        refusals_from_any_allocation_on_end_in_the_right_tokens_or_a_message on BACKENDS,
        a_loss_at_any_submission_ends_in_the_right_tokens on BACKENDS,
    ]
}

/// Tries `flag` with each number in turn, until the run ends before its fault.
fn sweep(backend: &str, flag: &str, may_fail: bool) {
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("../models/tests/data");
    let cases: Value = heapwise::formats::read_json(data.join("tiny-qwen3.json")).unwrap();
    let (case, report) = (&cases["cases"][1], tempfile::NamedTempFile::new().unwrap());
    let expected = case["tokens"].as_array().unwrap()[..STEPS].iter().map(Value::to_string);
    let expected = Vec::from_iter(expected).join(",") + "\n";
    let simulator = command();
    for number in 1.. {
        let mut run = Command::new(&simulator);
        run.args(["amd-rx7900xt-no-rebar", flag, &number.to_string(), "--report"]);
        run.arg(report.path()).args(["--", env!("CARGO_BIN_EXE_heapwise"), "run"]);
        run.arg(data.join("tiny-qwen3")).args(["--device", backend, "--dtype", "f32"]);
        run.args(["--tokens", &case["prompt_tokens"].to_string()]);
        let output = run.args(["--max-tokens", &STEPS.to_string()]).output().unwrap();
        let [out, error] = [&output.stdout, &output.stderr].map(|s| String::from_utf8_lossy(s));
        let is_right = match output.status.code() {
            Some(0) => out == expected,
            Some(1) => may_fail && error.contains("out of memory") && !error.contains("panic"),
            _ => false,
        };
        assert!(is_right, "{backend} {flag} {number}: {}: {out}{error}", output.status);
        let report: Value = serde_json::from_slice(&fs::read(&report).unwrap()).unwrap();
        if report["refused_by"]["injected"] == 0 && report["devices_lost"] == 0 {
            assert!(number > 1, "{backend} was not simulated");
            break;
        }
    }
}

fn any_one_refusal_ends_in_the_right_tokens(backend: &str) {
    sweep(backend, "--fail-alloc", false);
}

fn refusals_from_any_allocation_on_end_in_the_right_tokens_or_a_message(backend: &str) {
    sweep(backend, "--fail-allocs-from", true);
}

fn a_loss_at_any_submission_ends_in_the_right_tokens(backend: &str) {
    sweep(backend, "--lose-at-submit", false);
}
