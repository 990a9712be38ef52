//! Downloads, from a mock of the hub on the loopback address.

mod cache;
mod environment;
mod server;

use std::fs;
use std::path::{Path, PathBuf};

use heapwise_models::Hub;
use tempfile::TempDir;

use crate::fixtures::{GGUF, LLAMA, QWEN3, assert_error, copy, path, set};
use server::{Behaviour, ID, Server, commit, files};

const SHARD: &str = "model-00001-of-00002.safetensors";

/// A hub with one model, and a client with an empty cache.
struct Mock {
    hub: Hub,
    server: Server,
    /// The files of the last commit.
    served: TempDir,
    earlier: Vec<TempDir>,
    _cache: TempDir,
}

impl Mock {
    fn new(model: &str, behaviour: Behaviour) -> Self {
        Self::serving(copy(model), behaviour)
    }

    fn serving(served: TempDir, behaviour: Behaviour) -> Self {
        let (server, cache) = (Server::new(served.path(), behaviour), tempfile::tempdir().unwrap());
        let mut hub = Hub::new(cache.path());
        hub.endpoint.clone_from(&server.url);
        Self { hub, server, served, earlier: Vec::new(), _cache: cache }
    }

    /// Makes a commit that changes one file.
    fn commit(&mut self, file: &str, bytes: impl AsRef<[u8]>) {
        let next = tempfile::tempdir().unwrap();
        for file in files(self.served.path()) {
            fs::copy(self.served.path().join(&file), next.path().join(&file)).unwrap();
        }
        fs::write(next.path().join(file), bytes).unwrap();
        self.server.push(next.path());
        self.earlier.push(std::mem::replace(&mut self.served, next));
    }

    /// The last part of each path asked for since the last call, and the first byte wanted.
    fn requests(&self) -> Vec<(String, usize)> {
        let last_part = |path: &str| path.rsplit('/').next().unwrap().to_owned();
        self.server.log().iter().map(|request| (last_part(&request.path), request.start)).collect()
    }

    fn repository(&self) -> PathBuf {
        self.hub.cache.join("models--owner--model")
    }

    fn snapshot(&self, index: usize) -> PathBuf {
        self.repository().join("snapshots").join(commit(index))
    }

    #[track_caller]
    fn assert_fetches_everything(&self) {
        let folder = self.hub.open(ID, |_| {}).unwrap();
        assert_eq!(folder.path(), self.snapshot(0));
        assert_eq!(files(folder.path()), files(self.served.path()));
        for file in files(folder.path()) {
            let read = |folder: &Path| fs::read(folder.join(&file)).unwrap();
            assert!(read(folder.path()) == read(self.served.path()), "{file} differs");
        }
    }
}

#[test]
fn a_model_is_fetched_once() {
    let mock = Mock::new(LLAMA, Behaviour::default());
    let mut reports = Vec::new();
    mock.hub
        .open(ID, |report| {
            reports.extend((report.item == SHARD).then_some((report.done, report.total)))
        })
        .unwrap();
    let size = fs::metadata(mock.served.path().join(SHARD)).unwrap().len();
    assert_eq!((reports[0], reports[reports.len() - 1]), ((0, size), (size, size)));

    mock.requests();
    mock.assert_fetches_everything();
    assert_eq!(mock.requests(), []);
}

#[test]
fn a_download_that_is_cut_off_resumes() {
    let mock = Mock::new(LLAMA, Behaviour { cut_after: Some(30_000), ..Behaviour::default() });
    mock.assert_fetches_everything();
    assert!(mock.requests().contains(&(SHARD.into(), 29_999)));
}

#[test]
fn a_partial_file_is_never_taken_for_a_whole_one() {
    let stuck = Behaviour { cut_after: Some(30_000), ignores_ranges: true, ..Behaviour::default() };
    let first = Mock::new(LLAMA, stuck.clone());
    assert_error(first.hub.open(ID, |_| {}), &[SHARD, "check the network"]);

    let mut second = Mock::new(LLAMA, Behaviour { cut_after: None, ..stuck });
    second.hub.cache.clone_from(&first.hub.cache);
    second.assert_fetches_everything();
}

#[test]
fn a_damaged_file_is_never_kept() {
    let first = Mock::new(QWEN3, Behaviour { damages: true, ..Behaviour::default() });
    assert_error(first.hub.open(ID, |_| {}), &["config.json", "SHA-256"]);
    let mut second = Mock::new(QWEN3, Behaviour::default());
    second.hub.cache.clone_from(&first.hub.cache);
    second.assert_fetches_everything();
}

#[test]
fn a_busy_hub_is_asked_again() {
    Mock::new(QWEN3, Behaviour { is_busy: true, ..Behaviour::default() })
        .assert_fetches_everything();
}

#[test]
fn a_rate_limit_is_waited_out() {
    let mock = Mock::new(QWEN3, Behaviour { limited_for: 2, ..Behaviour::default() });
    mock.hub.open(ID, |_| {}).unwrap();
    assert_eq!(mock.requests().iter().filter(|(asked, _)| asked.starts_with("main")).count(), 2);
}

#[test]
fn a_rate_limit_of_hours_is_reported() {
    let mock = Mock::new(QWEN3, Behaviour { limited_for: 7200, ..Behaviour::default() });
    assert_error(mock.hub.open(ID, |_| {}), &["429", "120 minutes"]);
    assert_eq!(mock.requests().len(), 1);
}

#[test]
fn a_refusal_gives_the_servers_own_message() {
    for refusal in [
        ("X-Error-Message: Accept the licence\r\n", ""),
        ("", r#"{"error": "Accept the licence"}"#),
        ("", r#"{"errors": [{"message": "Accept the licence"}]}"#),
        ("Content-Type: text/plain\r\n", "Accept the\nlicence\n"),
    ] {
        let mock = Mock::new(QWEN3, Behaviour { refusal: Some(refusal), ..Behaviour::default() });
        assert_error(mock.hub.open(ID, |_| {}), &["403", "Accept the licence"]);
    }
}

#[test]
fn each_revision_has_its_own_snapshot() {
    let mut mock = Mock::new(QWEN3, Behaviour::default());
    mock.assert_fetches_everything();
    assert_error(mock.hub.open("owner/model@v9", |_| {}), &["404", "revision"]);
    for offline in [false, true] {
        mock.hub.offline = offline;
        assert!(mock.hub.open("owner/model@refs/pr/1", |_| {}).unwrap().path().ends_with("4567"));
    }
    mock.assert_fetches_everything();
}

#[test]
fn a_tag_picks_one_gguf_file() {
    let mock = Mock::new(QWEN3, Behaviour::default());
    fs::remove_file(mock.served.path().join("model.safetensors")).unwrap();
    for file in ["m-Q4_K_M.gguf", "m-Q4_K_S.gguf", "m.q8_0.gguf", "mmproj-Q8_0.gguf"] {
        fs::copy(path(GGUF), mock.served.path().join(file)).unwrap();
    }
    let picks =
        [("", "m-Q4_K_M.gguf"), (":Q8_0", "m.q8_0.gguf"), (":m-Q4_K_S.gguf", "m-Q4_K_S.gguf")];
    for (tag, file) in picks {
        let open = || mock.hub.open(format!("{ID}{tag}"), |_| {}).unwrap();
        assert!(open().path().ends_with(file));
        assert!(mock.requests().iter().skip(1).all(|(asked, _)| asked == file));
        assert!(open().path().ends_with(file) && mock.requests().is_empty());
    }
    assert_error(mock.hub.open("owner/model:Q4_K", |_| {}), &["no Q4_K, but has", "m-Q4_K_S.gguf"]);
}

#[test]
fn a_large_gguf_file_that_cannot_run_is_refused_from_its_header() {
    let own = fs::read(path(GGUF)).unwrap();
    let after =
        |text: &[u8]| own.windows(text.len()).position(|at| at == text).unwrap() + text.len();
    // The name's last letter, and the type of a vector, which follows its rank and its length.
    let changes = [
        (after(b"\0llama") - 1, b'x', "unknown architecture llamx"),
        (after(b"output_norm.weight") + 12, 19, "IQ1_S"),
    ];
    for (at, byte, words) in changes {
        let (served, mut bytes) = (tempfile::tempdir().unwrap(), own.clone());
        bytes[at] = byte;
        bytes.resize(41 << 20, 0);
        fs::write(served.path().join("m.gguf"), bytes).unwrap();
        let refused =
            Mock::serving(served, Behaviour::default()).hub.open(ID, |_| panic!("fetched"));
        assert_error(refused, &[words]);
    }
}

#[test]
fn offline_mode_uses_the_cache_alone() {
    let mut mock = Mock::new(QWEN3, Behaviour::default());
    mock.hub.offline = true;
    assert_error(mock.hub.open(ID, |_| {}), &[ID, "offline"]);
    assert_eq!(mock.requests(), []);

    mock.hub.offline = false;
    mock.assert_fetches_everything();
    mock.requests();
    mock.hub.offline = true;
    mock.assert_fetches_everything();
    assert_eq!(mock.requests(), []);
}

#[test]
fn a_gated_model_needs_the_token() {
    let mut mock = Mock::new(QWEN3, Behaviour { wants_token: true, ..Behaviour::default() });
    assert_error(mock.hub.open(ID, |_| {}), &["401", "HF_TOKEN"]);
    mock.hub.token = Some("letmein".into());
    mock.assert_fetches_everything();
    assert!(!format!("{:?}", mock.hub).contains("letmein"));
}

#[test]
fn a_pasted_token_works_and_a_wrong_one_is_never_shown() {
    let mut mock = Mock::new(QWEN3, Behaviour { wants_token: true, ..Behaviour::default() });
    for token in ["hf_secret", "hf_secret\u{200b}", "hf_secret\u{e9}", "\u{201c}hf_secret"] {
        mock.hub.token = Some(token.into());
        let error = mock.hub.open(ID, |_| {}).unwrap_err();
        let shown = format!("{error} {error:?}");
        assert!(shown.contains("HF_TOKEN") && !shown.contains("secret"), "{shown}");
    }
    mock.hub.token = Some("\u{feff}let\u{200b}mein\u{a0}\r\n".into());
    mock.assert_fetches_everything();
}

#[test]
fn the_token_goes_to_no_other_server() {
    let served = copy(QWEN3);
    let storage = Server::new(served.path(), Behaviour::default());
    let gated = Behaviour { wants_token: true, storage: storage.url.clone(), ..Default::default() };
    let mut mock = Mock::serving(served, gated);
    mock.hub.token = Some(server::TOKEN.into());
    mock.assert_fetches_everything();
    let sent = Vec::from_iter(storage.log().into_iter().map(|request| request.authorization));
    assert_eq!(sent, [None, None, None]);
}

#[test]
fn what_cannot_run_is_refused_before_its_weights() {
    let mock = Mock::new(QWEN3, Behaviour::default());
    assert_error(mock.hub.open("owner/typo", |_| {}), &["owner/typo", "404", "no folder"]);
    set(&mock.served, "config.json", "model_type", "mamba");
    assert_error(mock.hub.open(ID, |_| {}), &["unknown architecture", "mamba"]);
    assert!(mock.requests().iter().all(|(file, _)| file != "model.safetensors"));

    fs::remove_file(mock.served.path().join("model.safetensors")).unwrap();
    assert_error(mock.hub.open(ID, |_| {}), &["has no model.safetensors"]);
}

#[test]
fn a_path_is_not_sent_to_the_hub() {
    let mock = Mock::new(QWEN3, Behaviour::default());
    for name in [
        "absent",
        "./absent",
        "../absent",
        "/absent/model",
        "a/b/c",
        "absent/model.gguf",
        "a/b@../c",
        "a/b:../c",
    ] {
        assert_error(mock.hub.open(name, |_| {}), &[name, "no such"]);
    }
    assert_eq!(mock.requests(), []);
}

#[test]
fn chosen_files_are_fetched_once() {
    let mock = Mock::new(LLAMA, Behaviour::default());
    let fetch = |files: &[&str]| mock.hub.files(ID, files, |_| {});
    let folder = fetch(&["config.json", SHARD]).unwrap();
    assert_eq!(files(&folder), ["config.json", SHARD]);
    assert!(!mock.requests().is_empty());
    assert_eq!(fetch(&[SHARD]).unwrap(), folder);
    assert_eq!(mock.requests(), []);
    let message = fetch(&["vocab.txt"]).unwrap_err().to_string();
    assert!(message.contains("no vocab.txt"), "{message}");
    mock.assert_fetches_everything();
}
