//! The LoRA example, on a tiny GGUF model.

use std::path::Path;
use std::process::{Command, ExitCode, Output};

use heapwise::formats::SafeTensors;
use heapwise_conformance::{run_trials, trials};
use serde_json::Value;

const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../models/tests/data/tiny-bpe.gguf");
const LINE: &str = r#"{"prompt": "Hi", "completion": "Quill"}"#;

fn main() -> ExitCode {
    run_trials(trials![it_learns_an_answer_and_resumes_exactly, mistakes_are_named])
}

fn run(folder: &Path, data: &str, flags: &str) -> Output {
    std::fs::write(folder.join("data.jsonl"), data).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_finetune"));
    command.current_dir(folder).args(["data.jsonl", "--model", MODEL, "--device", "cpu", "--json"]);
    command.args(flags.split_whitespace()).output().unwrap()
}

fn it_learns_an_answer_and_resumes_exactly() {
    let folder = tempfile::tempdir().unwrap();
    // A mark, CRLF and a blank line, and a second example that pads to another length.
    let long = format!(r#"{{"prompt": "{}", "completion": "No"}}"#, "x y ".repeat(10));
    let data = format!("\u{feff}{LINE}\r\n\r\n{long}\r\n");
    let report = |flags: &str| {
        let output = run(
            folder.path(),
            &data,
            &format!("--batch 1 --rate 0.01 --dtype f32 --ask Hi {flags}"),
        );
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice::<Value>(&output.stdout).unwrap()
    };
    let whole = report("--output whole --steps 60");
    assert_eq!(whole["answers"][0], "Quill");
    assert_ne!(report("--steps 3")["answers"][0], "Quill");
    assert_eq!(report("--steps 60 --resume")["losses"], whole["losses"]);

    let saved = SafeTensors::open(folder.path().join("adapter/adapter_model.safetensors")).unwrap();
    assert_eq!(saved.names().count(), 2 * 7 * 2);
    assert_eq!(
        saved.get("base_model.model.model.layers.1.mlp.up_proj.lora_A.weight").unwrap().shape[0],
        8
    );
    assert!(
        std::fs::read_to_string(folder.path().join("adapter/loss.svg"))
            .unwrap()
            .contains("<polyline")
    );
}

fn mistakes_are_named() {
    let folder = tempfile::tempdir().unwrap();
    assert!(run(folder.path(), LINE, "--steps 1").status.success());
    for (data, flags, words) in [
        (LINE, "", "pass --resume"),
        (LINE, "--resume --rank 4", "another model, --rank or --alpha"),
        (LINE, "--resume --output elsewhere", "training_state.safetensors"),
        ("\n{\"prompt\": \"Hi\"}", "--resume", "line 2: missing field `completion`"),
        ("", "--resume", "data.jsonl is empty"),
    ] {
        let output = run(folder.path(), data, flags);
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(words), "{flags}: {error}");
    }
}
