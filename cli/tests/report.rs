//! `heapwise conform --report`, and the option that a report records.

use std::process::Command;

use heapwise::prelude::*;
use serde_json::{Value, json};

/// The report of a run on behalf of a user, and the run's exit status.
fn report(user: &str, words: &str) -> (Value, Option<i32>) {
    let home = tempfile::Builder::new().prefix("lovelace").tempdir().unwrap();
    let path = home.path().join("report.json");
    let mut command = Command::new(env!("CARGO_BIN_EXE_heapwise"));
    command.arg("conform").args(words.split_whitespace()).arg("--report").arg(&path);
    let output = command.env("HOME", home.path()).env("USER", user).output().unwrap();
    let text = std::fs::read_to_string(path).unwrap();
    assert!(!text.contains("lovelace"), "{text}");
    (serde_json::from_str(&text).unwrap(), output.status.code())
}

#[test]
fn a_report_has_the_device_the_versions_and_only_the_failing_cases() {
    let (report, status) = report("ada", "--device cpu --budget 64KiB rms_norm::");
    assert_eq!((status, &report["finished"]), (Some(1), &json!(true)));
    assert_eq!(report["heapwise"], env!("CARGO_PKG_VERSION"));
    assert_eq!(report["os"], std::env::consts::OS);
    let info = Device::open("cpu", &Default::default()).unwrap().info().clone();
    assert_eq!(report["device"]["name"], info.name);
    assert_eq!(report["device"]["driver"], info.driver);
    let failures = report["failures"].as_array().unwrap();
    assert!(!failures.is_empty() && report["passed"].as_u64() > Some(0));
    assert_eq!(report["failed"], failures.len());
    for case in failures {
        assert!(case["name"].as_str().unwrap().starts_with("rms_norm::"));
        assert!(case["failure"].as_str().unwrap().contains("out of memory"), "{case}");
    }
}

#[test]
fn the_users_name_and_paths_are_taken_out_of_messages() {
    let (failed, _) = report("memory", "--device cpu --budget 1KiB rms_norm::model_width");
    assert!(failed["failures"][0]["failure"].as_str().unwrap().contains("out of <name>"));
    let (empty, _) = report("ada", "--device cpu /home/lovelace/notes");
    assert_eq!(empty["filter"], "<path>");
}

#[test]
fn a_suite_that_cannot_start_is_reported_too() {
    for (words, reason) in
        [("--device cpu:7", "cpu:7"), ("--device cpu --worst-arithmetic", "WGSL")]
    {
        let (report, status) = report("ada", words);
        assert_eq!((status, &report["finished"]), (Some(1), &json!(false)));
        assert!(report["error"].as_str().unwrap().contains(reason), "{report}");
    }
}

#[test]
fn the_parts_of_a_run_share_its_cases() {
    let passed =
        |part: &str| report("ada", &format!("--device cpu {part} norm::")).0["passed"].as_u64();
    let [first, second] = ["--partition 1/2", "--partition 2/2"].map(|part| passed(part).unwrap());
    assert!(first > 0 && second > 0);
    assert_eq!(Some(first + second), passed(""));
    for part in ["0/2", "3/2", "1/0", "2"] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_heapwise"));
        let output = command.args(["conform", "--partition", part]).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("number of parts"), "{part}");
    }
}
