//! `inspect`, `plan` and `bench` of ONNX models.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

/// Gives what it printed to standard output and to standard error. Files are the ONNX crate's.
#[track_caller]
fn heapwise(words: &str, status: i32) -> [String; 2] {
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("../onnx/tests/data");
    let mut command = Command::new(env!("CARGO_BIN_EXE_heapwise"));
    let output = command
        .args(words.split(", "))
        .args(["--device", "cpu"])
        .current_dir(data)
        .output()
        .unwrap();
    let printed = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(status), "{words}: {printed:?}");
    printed
}

#[track_caller]
fn json_of(words: &str, status: i32) -> Value {
    serde_json::from_str(&heapwise(&format!("{words}, --json"), status)[0]).unwrap()
}

#[test]
fn inspect_lists_the_ports_and_the_ops() {
    let [text, _] = heapwise("inspect, encoder.onnx", 0);
    assert!(text.contains("input_ids       i64[batch_size, sequence_length]"), "{text}");
    let report = json_of("inspect, encoder.onnx", 0);
    assert_eq!(report["outputs"][0]["shape"], json!(["batch_size", "sequence_length", 16]));
    assert_eq!((&report["ops"]["MatMul"], &report["missing"]), (&json!(3), &json!([])));
}

#[test]
fn inspect_names_each_missing_op_as_text() {
    let mut bytes =
        fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../onnx/tests/data/encoder.onnx"))
            .unwrap();
    for (old, new) in [(b"Softmax", b"Sof\x1b[2J"), (b"Reshape", b"Remould")] {
        let at = bytes.windows(7).position(|own| own == old).unwrap();
        bytes[at..at + 7].copy_from_slice(new);
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("odd.onnx");
    fs::write(&path, bytes).unwrap();
    for command in ["inspect", "plan", "bench, --model"] {
        let [text, error] = heapwise(&format!("{command}, {}", path.display()), 1);
        assert!(
            error.contains("lacks: Remould, Sof\\u{1b}[2J") && !text.contains('\x1b'),
            "{error}"
        );
    }
}

#[test]
fn plan_counts_the_weights_the_cache_and_the_ports() {
    let report = json_of("plan, decoder.onnx, --context, 1000, --batch, 2", 0);
    let device = &report["devices"][0];
    assert_eq!(device["weight_bytes"], json!({"resident": 4 * (512 + 512 + 16) + 8, "host": 0}));
    assert_eq!(device["cache_bytes"], 2 * 2 * 1000 * 8 * 4);
    let too_long = "plan, encoder.onnx, --length, sequence_length=100000, --budget, 1MiB";
    assert_eq!(json_of(too_long, 1)["fits"], false);
    assert!(
        heapwise("plan, encoder.onnx, --length, tokens=5", 1)[1].contains("no axis named tokens")
    );
}

#[test]
fn bench_times_a_run_or_a_decoder() {
    let works = |words: &str| {
        let figures = json_of(&format!("bench, --samples, 1, --warm-up, 0, --model, {words}"), 0);
        let figures = figures.as_array().unwrap().iter();
        let timed = figures.filter(|figure| figure["median"].as_f64().unwrap() > 0.0);
        Vec::from_iter(timed.map(|figure| figure["work"].as_str().unwrap().to_owned()))
    };
    assert_eq!(works("encoder.onnx, --length, batch_size=3"), ["run on [3, 128]"]);
    assert_eq!(works("decoder.onnx"), ["prefill 512", "decode 128"]);
}
