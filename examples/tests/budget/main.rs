//! Both models under a budget of half their weights, on a simulated GPU that reports its peak.

mod fixtures;

use std::path::Path;
use std::process::{Command, ExitCode};

use heapwise_conformance::{run_trials, skip, trials};
use heapwise_gpusim::{Error, Options, Profile, Simulation};
use serde_json::Value;

fn main() -> ExitCode {
    run_trials(trials![
        bert_is_right_within_half_its_weights,
        resnet_is_right_within_half_its_weights
    ])
}

fn bert_is_right_within_half_its_weights() {
    let folder = fixtures::bert();
    check(env!("CARGO_BIN_EXE_embed"), folder.path(), &["a b c d a", "d c"]);
}

fn resnet_is_right_within_half_its_weights() {
    let folder = fixtures::resnet();
    check(env!("CARGO_BIN_EXE_classify"), folder.path(), &[fixtures::PICTURE]);
}

fn check(program: &str, model: &Path, inputs: &[&str]) {
    let simulation =
        match Simulation::new(Profile::load("dzn-arc-a770").unwrap(), &Options::default()) {
            Err(Error::Unavailable(reason)) => skip("gpusim", reason),
            simulation => simulation.unwrap(),
        };
    let run = |mut command: Command, flags: &[&str]| {
        command.current_dir(model).args(["--json", "--model"]).arg(model).args(flags).args(inputs);
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        numbers(&serde_json::from_slice(&output.stdout).unwrap())
    };
    let budget = model.join("model.safetensors").metadata().unwrap().len() / 2;
    let expected = run(Command::new(program), &["--device", "cpu"]);
    let actual =
        run(simulation.command(program), &["--device", "vulkan", "--budget", &budget.to_string()]);

    assert_eq!(actual.len(), expected.len());
    let scale = expected.iter().fold(0.0, |largest, x| x.abs().max(largest));
    for (actual, expected) in actual.iter().zip(&expected) {
        assert!((actual - expected).abs() < 1e-4 * scale, "{actual} is not {expected}");
    }
    let report = simulation.report().unwrap();
    let device_heaps = report.heaps.iter().filter(|heap| heap.device_local);
    let peak: u64 = device_heaps.map(|heap| heap.peak_bytes).sum();
    let allowed = budget / 2..=budget;
    assert!(allowed.contains(&peak), "a budget of {budget}: {report:?}");
    assert_eq!(report.violation_count, 0, "{report:?}");
}

fn numbers(value: &Value) -> Vec<f64> {
    match value {
        Value::Array(items) => items.iter().flat_map(numbers).collect(),
        number => vec![number.as_f64().unwrap()],
    }
}
