//! The command as a script sees it: flags, output and exit status.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../models/tests/data").join(name)
}

fn read_json(path: PathBuf) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn case(model: &str, index: usize) -> Value {
    read_json(data(model).with_extension("json"))["cases"][index].take()
}

/// A copy of a model, with one setting of its config changed.
fn changed(model: &str, key: &str, value: Value) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(data(model)).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    let mut config = read_json(data(model).join("config.json"));
    config[key] = value;
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    folder
}

/// The command, cut off from the network and from the user's cache.
fn heapwise(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_heapwise"));
    command.args(words.split_whitespace()).env("HF_HUB_OFFLINE", "1");
    command.env("HF_HOME", env!("CARGO_TARGET_TMPDIR")).env_remove("HF_HUB_CACHE");
    command
}

fn run(model: impl AsRef<Path>, flags: &str) -> Command {
    let mut command = heapwise("run --device cpu");
    command.arg(model.as_ref()).args(flags.split_whitespace());
    command
}

#[track_caller]
fn finish(command: &mut Command, status: i32) -> (String, String) {
    let Output { status: exit, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(exit.code(), Some(status), "{command:?}: {stderr}");
    (stdout, stderr)
}

#[track_caller]
fn json_of(command: &mut Command) -> Value {
    serde_json::from_str(&finish(command.arg("--json"), 0).0).unwrap()
}

#[track_caller]
fn assert_fails(mut command: Command, status: i32, words: &[&str]) {
    let (stdout, stderr) = finish(&mut command, status);
    assert_eq!(stdout, "");
    assert!(words.iter().all(|word| stderr.contains(word)), "{stderr:?} lacks one of {words:?}");
}

#[test]
fn json_holds_each_prompts_reference_output_and_the_figures() {
    let cases = [1, 0].map(|index| case("tiny-qwen3", index));
    let flags = format!("--tokens {} --tokens 134 --max-tokens 24", cases[0]["prompt_tokens"]);
    let report = json_of(run(data("tiny-qwen3"), &flags).args(["--max-buffer", "64KiB"]));
    assert_eq!(report["outputs"].as_array().unwrap().len(), 2);
    for (index, case) in cases.iter().enumerate() {
        let output = &report["outputs"][index];
        assert_eq!(
            (&output["prompt_tokens"], &output["tokens"]),
            (&case["prompt_tokens"], &case["tokens"])
        );
        for step in 0..24 {
            let [found, expected] =
                [output, case].map(|side| side["logprobs"][step].as_f64().unwrap());
            assert!((found - expected).abs() < 0.002);
        }
        assert_eq!(
            (&output["text"], &output["finish_reason"]),
            (&json!(null), &json!("max_tokens"))
        );
    }
    assert!(report["device"].as_str().unwrap().starts_with("cpu:0"));
    assert_eq!((&report["dtype"], &report["context"]), (&json!("f32"), &json!(7 + 24)));
    assert_eq!(
        report["weight_bytes"],
        json!({"resident": 765_120, "host": 0, "streamed": 0, "cpu": 0})
    );
    for figure in
        ["load_seconds", "compile_seconds", "prefill_tokens_per_second", "decode_tokens_per_second"]
    {
        assert!(report[figure].as_f64().unwrap() > 0.0, "{figure}");
    }
}

#[test]
fn a_prompt_takes_the_chat_template_unless_it_is_raw() {
    for (index, flags) in [(0, "--max-tokens 12"), (1, "--max-tokens 12 --raw")] {
        let case = case("tiny-llama", index);
        let mut command = run(data("tiny-llama"), flags);
        command.args(["--ignore-eos", "--prompt", case["prompt"].as_str().unwrap()]);
        let streamed = finish(&mut command, 0).0;
        let output = &json_of(&mut command)["outputs"][0];
        assert_eq!(
            (&output["prompt_tokens"], &output["tokens"]),
            (&case["prompt_tokens"], &case["tokens"])
        );
        assert!(streamed.len() > 1);
        assert_eq!(output["text"], streamed.strip_suffix('\n').unwrap());
    }
}

#[test]
fn generation_stops_at_an_end_token_the_count_or_the_context() {
    let model = changed("tiny-qwen3", "eos_token_id", json!([5, 224]));
    let cases = [
        ("", "417,417,224\n", "eos"),
        ("--ignore-eos --max-tokens 4", "417,417,224,920\n", "max_tokens"),
        ("--context 3", "417,417\n", "context"),
        ("--max-tokens 0", "\n", "max_tokens"),
    ];
    for (flags, ids, reason) in cases {
        let mut command = run(&model, &format!("--tokens 134 {flags}"));
        assert_eq!(finish(&mut command, 0).0, ids);
        assert_eq!(json_of(&mut command)["outputs"][0]["finish_reason"], reason);
    }
}

#[test]
fn answers_come_in_the_order_of_their_prompts_in_batches_of_any_size() {
    let model = changed("tiny-qwen3", "eos_token_id", json!(224));
    let flags = "--tokens 9,8,7 --tokens 134 --tokens 5,5 --max-tokens 6 --batch";
    let [alone, pairs, together] =
        [1, 2, 32].map(|batch| finish(&mut run(&model, &format!("{flags} {batch}")), 0).0);
    assert_eq!((alone.lines().count(), alone.lines().nth(1)), (3, Some("417,417,224")));
    assert_eq!([&pairs, &together], [&alone; 2]);
}

#[test]
fn a_prompt_comes_from_a_file_or_a_pipe_however_it_was_saved() {
    let command = |flags: &str| run(data("tiny-llama"), &format!("--max-tokens 1 {flags}"));
    let ids = |command: &mut Command| json_of(command)["outputs"][0]["prompt_tokens"].take();
    let expected = ids(command("--prompt").arg("<html>\né"));
    let wide = Vec::from_iter("\u{feff}<html>\r\né\r\n".encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in ["<html>\né".as_bytes(), "\u{feff}<html>\né\n".as_bytes(), &wide] {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(bytes).unwrap();
        assert_eq!(ids(command("--prompt-file").arg(file.path())), expected);
        for flags in ["", "--prompt-file -"] {
            assert_eq!(ids(command(flags).stdin(file.reopen().unwrap())), expected);
        }
    }
    assert_fails(command("--prompt-file absent.txt"), 1, &["absent.txt"]);
}

#[test]
fn answers_end_at_a_stop_string_and_a_batch_marks_each_end() {
    let flags = "--max-tokens 8 --ignore-eos --temperature 0 --prompt Hi";
    let whole = finish(&mut run(data("tiny-llama"), flags), 0).0;
    let stop = String::from_iter(whole.chars().skip(4).take(3));
    let cut = &whole[..whole.find(&stop).unwrap()];
    let both =
        finish(run(data("tiny-llama"), flags).args(["--prompt", "Hi", "--stop", &stop]), 0).0;
    assert_eq!(
        both,
        format!("{cut}\n[end of answer 1 of 2: stop]\n{cut}\n[end of answer 2 of 2: stop]\n")
    );
    assert_fails(run(data("tiny-qwen3"), "--tokens 1 --stop a"), 1, &["--stop", "tokenizer"]);
}

#[test]
fn the_template_gets_its_arguments() {
    let model = changed("tiny-llama", "use_cache", json!(true));
    fs::write(model.path().join("chat_template.jinja"), "{{ raise_exception(tools[0] ~ think) }}")
        .unwrap();
    let flags = r#"--prompt Hi --template-args {"think":false,"tools":["add"]}"#;
    assert_fails(run(&model, flags), 1, &["addFalse"]);
}

#[test]
fn a_chat_answers_each_line_and_keeps_its_cache() {
    let (input, mut typing) = std::io::pipe().unwrap();
    typing.write_all(b"Hi\n\nMore\n").unwrap();
    drop(typing);
    let report = json_of(run(data("tiny-bpe.gguf"), "--chat --max-tokens 4").stdin(input));
    let [first, second] = &report["outputs"].as_array().unwrap()[..] else { panic!("{report}") };
    let ids = |value: &Value| value.as_array().unwrap().clone();
    let expected = case("tiny-bpe.gguf", 0);
    assert_eq!(ids(&first["tokens"]), ids(&expected["tokens"])[..4]);
    let (opening, whole) = (ids(&first["prompt_tokens"]), ids(&second["prompt_tokens"]));
    assert!(whole.starts_with(&opening));
    assert!(report["prefilled_tokens"].as_u64().unwrap() <= whole.len() as u64);
}

#[test]
fn flags_override_the_models_own_sampling() {
    let model = changed("tiny-qwen3", "use_cache", json!(true));
    let settings = json!({"do_sample": true, "temperature": 2});
    fs::write(model.path().join("generation_config.json"), settings.to_string()).unwrap();
    let answer = |model: &Path, flags| {
        finish(&mut run(model, &format!("--tokens 134 --max-tokens 4 --seed 1 {flags}")), 0).0
    };
    assert_ne!(answer(model.path(), ""), GREEDY);
    let greedy = ["--temperature 0", "--temperature 1e-38", "--top-k 1", "--top-p 0", "--min-p 1"];
    for flags in greedy.into_iter().chain(["--ignore-model-sampling"]) {
        assert_eq!(answer(model.path(), flags), GREEDY, "{flags}");
    }
    for no_cut in ["--top-p 1", "--top-k 0", "--min-p 0"] {
        assert_eq!(answer(&data("tiny-qwen3"), no_cut), GREEDY, "{no_cut}");
    }
}

/// What tiny-qwen3 answers to the token 134.
const GREEDY: &str = "417,417,224,920\n";

#[test]
fn a_models_penalty_is_applied_and_a_setting_that_we_lack_is_refused() {
    let model = changed("tiny-qwen3", "use_cache", json!(true));
    let command = |settings: Value, flags| {
        fs::write(model.path().join("generation_config.json"), settings.to_string()).unwrap();
        run(&model, &format!("--tokens 134 --max-tokens 4 {flags}"))
    };
    let answer = |settings, flags| finish(&mut command(settings, flags), 0).0;
    let penalised = answer(json!({"repetition_penalty": 9}), "--temperature 0");
    assert!(penalised.starts_with("417,") && !penalised.contains(",417"), "{penalised}");
    for flags in ["--repetition-penalty 9", "--presence-penalty 99", "--frequency-penalty 99"] {
        assert_eq!(answer(json!({}), flags), penalised, "{flags}");
    }
    assert_eq!(answer(json!({"repetition_penalty": 9}), "--repetition-penalty 1"), GREEDY);
    assert_eq!(answer(json!({"typical_p": 0.5, "num_beams": 1}), ""), GREEDY);
    assert_fails(command(json!({"typical_p": 0.5}), "--temperature 1"), 1, &["typical_p"]);
    assert_fails(
        command(json!({"num_beams": 4}), ""),
        1,
        &["num_beams", "--ignore-model-sampling"],
    );
}

#[test]
fn copies_of_a_prompt_get_answers_of_their_own_whatever_the_batch() {
    let answers = |seed: u64, batch| {
        let flags = format!("--max-tokens 8 --temperature 2 --seed {seed} --batch {batch}");
        let lines = finish(&mut run(data("tiny-qwen3"), &(flags + &" --tokens 1".repeat(4))), 0).0;
        Vec::from_iter(lines.lines().map(String::from))
    };
    let all = [0, 1, 2, 3, 1 << 40].map(|seed| answers(seed, 4));
    assert_eq!(std::collections::HashSet::<&String>::from_iter(all.iter().flatten()).len(), 20);
    assert_eq!([answers(0, 1), answers(0, 3)], [all[0].clone(), all[0].clone()]);
}

#[test]
fn a_line_of_the_chat_has_a_limit() {
    let mut input = tempfile::NamedTempFile::new().unwrap();
    input.write_all("long ".repeat(10_000_000).as_bytes()).unwrap();
    let mut command = run(data("tiny-llama"), "--chat");
    command.stdin(input.reopen().unwrap());
    assert_fails(command, 1, &["longer than 4 MiB"]);
}

#[test]
fn the_reported_seed_repeats_the_draws() {
    let command = || run(data("tiny-qwen3"), "--tokens 1 --max-tokens 16 --temperature 1");
    let [first, second] = [(); 2].map(|()| json_of(&mut command()));
    assert_ne!(first["outputs"], second["outputs"]);
    let again = json_of(command().args(["--seed", &first["seed"].to_string()]));
    assert_eq!(again["outputs"], first["outputs"]);
}

#[test]
fn a_reported_error_names_its_cause_and_has_status_1() {
    let model = data("tiny-qwen3");
    let without_weights = changed("tiny-qwen3", "use_cache", json!(true));
    fs::remove_file(without_weights.path().join("model.safetensors")).unwrap();
    let mamba = changed("tiny-qwen3", "model_type", json!("mamba"));
    let narrow = changed("tiny-qwen3", "hidden_size", json!(64));
    let short = changed("tiny-qwen3", "max_position_embeddings", json!(3));
    let cases: [(Command, &[&str]); 11] = [
        (run(data("absent"), "--tokens 1"), &["absent", "no such folder"]),
        (run(&without_weights, "--tokens 1"), &["model.safetensors", "missing"]),
        (run(&model, "--prompt hi"), &["tokenizer.json is missing", "--tokens"]),
        (run(&mamba, "--tokens 1"), &["unknown architecture", "mamba"]),
        (run(&model, "--tokens 1 --tokens 1,1000 --json"), &["id 1000", "vocabulary"]),
        (run(&model, "--tokens 1,2,3,4 --context 3"), &["4 tokens", "context of 3"]),
        (run(&short, "--tokens 1,2,3,4"), &["4 tokens", "context of 3"]),
        (run(&narrow, "--tokens 1"), &["embed_tokens", "[1000, 96]", "[1000, 64]"]),
        (run(&model, "--tokens 1 --budget 256KiB"), &["256 KiB"]),
        (
            heapwise("run --device cpu --prompt hi"),
            &["HuggingFaceTB/SmolLM2-135M-Instruct", "offline"],
        ),
        (heapwise("run --device vulkan:99 --prompt hi"), &["vulkan"]),
    ];
    for (command, words) in cases {
        assert_fails(command, 1, words);
    }
}

#[test]
fn wrong_usage_has_status_2() {
    let cases = [
        ("run", "--prompt"),
        ("run --prompt a --tokens 1", "--tokens"),
        ("run --tokens 1,x", "\"x\" is not a token id"),
        ("run --tokens 1 --dtype f64", "bf16"),
        ("run --tokens 1 --temperature=-1", "0 or more"),
        ("run --tokens 1 --top-p 2", "0 to 1"),
        ("run --tokens 1 --quantize q4_k", "q8_0"),
        ("run --tokens 1 --context 0", "--context"),
        ("devices --device metal", "vulkan"),
        ("run --tokens 1 --device cpu,cpu:0", "named twice"),
        ("run --tokens 1 --device auto,cpu", "one or more"),
        ("probe --shape 1 --device vulkan,cpu", "only run, plan and bench"),
        ("devices --budget lots", "512MiB"),
    ];
    for (words, hint) in cases {
        assert_fails(heapwise(words), 2, &[hint]);
    }
}

#[test]
fn a_closed_pipe_ends_cleanly() {
    for mut command in [run(data("tiny-qwen3"), "--tokens 1"), heapwise("devices --json")] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        command.stderr(writer.try_clone().unwrap()).stdout(writer);
        assert_eq!(command.status().unwrap().code(), Some(0));
    }
}

#[cfg(unix)]
#[test]
fn ctrl_c_ends_the_command_at_once() {
    use std::io::Read;
    use std::os::unix::process::{CommandExt, ExitStatusExt};
    use std::process::Stdio;

    let mut command = run(data("tiny-qwen3"), "--tokens 1 --ignore-eos --max-tokens 30000");
    // A shell's background job ignores the signal, and so would its children.
    // SAFETY: `signal` may be called between a fork and an exec.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            Ok(())
        })
    };
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    finish(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]), 0);
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.signal(), Some(2));
    assert!(!String::from_utf8(output.stderr).unwrap().contains("panic"));
}

#[test]
fn every_backend_has_devices_or_a_reason() {
    let (listing, text) =
        (json_of(&mut heapwise("devices")), finish(&mut heapwise("devices"), 0).0);
    let backends = listing["backends"].as_array().unwrap();
    for backend in backends {
        match backend["unavailable"].as_str() {
            Some(reason) => assert!(text.contains(reason) && backend["devices"] == json!([])),
            None => {
                assert!(text.contains(backend["devices"][0]["upload"]["reason"].as_str().unwrap()))
            }
        }
    }
    let cpu = backends.iter().find(|backend| backend["backend"] == "cpu").unwrap();
    assert_eq!(json_of(&mut heapwise("devices --device cpu:0")), json!({"backends": [cpu]}));
    assert_fails(heapwise("devices --device cpu:1"), 1, &["no cpu:1"]);
}

#[test]
fn conform_runs_the_cases_that_match() {
    let report = json_of(&mut heapwise("conform --device cpu rms_norm::"));
    let cases = report["cases"].as_array().unwrap();
    assert_eq!((&report["passed"], &report["failed"]), (&json!(cases.len()), &json!(0)));
    assert!(cases.iter().all(|case| case["name"].as_str().unwrap().contains("rms_norm::")));
    assert!(
        finish(&mut heapwise("conform --device cpu no_such_case"), 1).1.contains("no_such_case")
    );
}

#[test]
fn probe_holds_a_tensor_once_in_shards_within_a_budget() {
    let probe = |flags: &str| heapwise(&format!("probe --device cpu --shape 5,300,1000 {flags}"));
    let report = json_of(&mut probe("--max-buffer 2MiB --budget 6MiB"));
    assert_eq!((&report["bytes"], &report["shards"]), (&json!(6_000_000), &json!(5)));
    assert_fails(probe("--budget 5MiB"), 1, &["f32[5, 300, 1000]", "out of memory", "5 MiB"]);
}

#[test]
fn a_random_model_is_refused_before_it_is_made() {
    assert_fails(run("random:gpt-2", "--tokens 1"), 1, &["random:gpt-2", "random:qwen3-8b"]);
    assert_fails(run("random:qwen3-8b", "--prompt Hi"), 1, &["no tokenizer", "--tokens"]);
    assert_fails(run("random:qwen3-8b", "--tokens 151936"), 1, &["151936"]);
    assert_fails(
        run("random:qwen3-8b", "--tokens 1 --budget 1GiB"),
        1,
        &["out of memory", "1,073,741,824 bytes"],
    );
}

#[test]
fn plan_takes_the_saved_devices_of_another_machine() {
    let mut listing = json_of(&mut heapwise("devices --device cpu"));
    let mut card = listing["backends"][0]["devices"][0].clone();
    let heap = |gibibytes: u64, local: bool| json!({"bytes": gibibytes << 30, "device_local": local, "host_visible": !local});
    (card["id"], card["name"], card["kind"]) =
        (json!("vulkan:0"), json!("Card"), json!("discrete GPU"));
    card["reads_host_memory"] = json!(true);
    (card["heaps"], card["fast_dtypes"]) =
        (json!([heap(8, true), heap(16, false)]), json!(["f16"]));
    listing["backends"][0]["devices"][0]["heaps"][0]["bytes"] = json!(32u64 << 30);
    listing["backends"].as_array_mut().unwrap().push(json!({"devices": [card]}));
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, listing.to_string()).unwrap();
    let plan = |flags: &str| {
        let mut command = heapwise(&format!("plan {flags} --devices"));
        command.arg(file.path());
        command
    };

    let small = json_of(&mut plan("random:qwen3-0.6b"));
    assert_eq!(small["devices"][0]["device"], "vulkan:0 (Card)");
    assert_eq!(small["devices"][0]["weight_bytes"], json!({"resident": 1_192_099_840, "host": 0}));
    let (text, _) = finish(&mut plan("random:qwen3-8b"), 0);
    for line in [
        "heap 0  device",
        "GiB of 8 GiB",
        "heap 1  host",
        "GiB of 16 GiB",
        "It fits, with some weights in host memory.",
    ] {
        assert!(text.contains(line), "{text}");
    }
    let split = json_of(&mut plan("random:qwen3-8b --device vulkan,cpu --budget 8GiB"));
    assert_eq!([0, 1].map(|device| split["devices"][device]["layers"].clone()), [16, 20]);
    let (text, error) = finish(&mut plan("random:qwen3-8b --budget 512MiB"), 1);
    assert!(!text.contains("It fits") && error.contains("536,870,912 bytes"), "{text}{error}");
    assert_fails(plan("random:qwen3-8b --device cuda"), 1, &["no device for --device cuda"]);
}

#[test]
fn bench_saves_figures_that_it_can_show_again_with_a_chart_and_a_trace() {
    let folder = tempfile::tempdir().unwrap();
    let bench = |flags: &str| {
        let mut command = heapwise(&format!("bench {flags}"));
        command.current_dir(folder.path());
        command
    };
    let figures = json_of(&mut bench("--small --device cpu --warm-up 0 --only alone --profile"));
    let works = Vec::from_iter(figures.as_array().unwrap().iter().map(|figure| &figure["work"]));
    assert_eq!(works, ["read device memory", "decode 8 alone"]);
    let trace = read_json(folder.path().join("heapwise-trace.json"));
    assert!(trace.as_array().unwrap().iter().any(|event| event["cat"] == "attention"));

    fs::write(folder.path().join("saved.json"), figures.to_string()).unwrap();
    let (table, _) = finish(&mut bench("--from saved.json --chart chart.svg"), 0);
    assert!(table.contains("small, decode 8 alone"), "{table}");
    let chart = fs::read_to_string(folder.path().join("chart.svg")).unwrap();
    assert!(chart.contains("decode 8 alone (tokens/s)"), "{chart}");
    let (table, _) = finish(&mut bench("--from saved.json --only alone$"), 0);
    assert!(table.contains("small, decode 8 alone"), "{table}");
}

#[test]
fn bench_times_the_first_token_at_new_lengths() {
    let figures = json_of(&mut heapwise("bench --small --device cpu --warm-up 0 --only first"));
    let [bandwidth, median, worst] = &figures.as_array().unwrap()[..] else { panic!("{figures}") };
    let keys = |figure: &Value| Vec::from_iter(figure.as_object().unwrap().keys().cloned());
    for (figure, which) in [(median, "median"), (worst, "worst")] {
        assert_eq!(figure["work"], format!("first token at a new length, {which}"));
        assert_eq!((&figure["unit"], keys(figure)), (&json!("microseconds"), keys(bandwidth)));
    }
    let [median, worst] = [median, worst].map(|figure| figure["median"].as_f64().unwrap());
    assert!(0.0 < median && median <= worst, "{figures}");
}

#[test]
fn a_profiled_run_gives_the_same_tokens_and_lists_its_kernels() {
    let folder = tempfile::tempdir().unwrap();
    let flags = "--tokens 1,2,3 --max-tokens 4";
    let mut profiled = run(data("tiny-qwen3"), flags);
    profiled.args(["--profile=trace.json", "--json"]).current_dir(folder.path());
    let (report, table) = finish(&mut profiled, 0);
    let plain = json_of(&mut run(data("tiny-qwen3"), flags));
    assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["outputs"], plain["outputs"]);
    assert!(table.contains("attention"), "{table}");
    let trace = read_json(folder.path().join("trace.json"));
    assert_eq!(
        trace.as_array().unwrap().iter().filter(|event| event["cat"] == "sample").count(),
        4
    );
}
