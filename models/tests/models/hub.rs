//! Downloads, from a mock of the hub on the loopback address.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use heapwise_models::Hub;
use serde_json::json;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::fixtures::{GGUF, LLAMA, QWEN3, assert_error, copy, path, set};

const ID: &str = "owner/model";
const COMMIT: &str = "0123abcd";
const SHARD: &str = "model-00001-of-00002.safetensors";

#[derive(Clone, Copy, Default)]
struct Behaviour {
    /// Hangs up after this many bytes of a body.
    cut_after: Option<usize>,
    ignores_ranges: bool,
    wants_token: bool,
    /// Changes a byte of each file that it sends.
    damages: bool,
    /// Answers the first request with 429.
    is_busy: bool,
}

/// A hub with one model, and a client with an empty cache.
struct Mock {
    hub: Hub,
    served: TempDir,
    /// The last part of each path asked for, and the first byte wanted.
    requests: Receiver<(String, usize)>,
    _cache: TempDir,
}

impl Mock {
    fn new(model: &str, mut behaviour: Behaviour) -> Self {
        let (served, cache) = (copy(model), tempfile::tempdir().unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut hub = Hub::new(cache.path());
        hub.endpoint = format!("http://{}", listener.local_addr().unwrap());
        let ((log, requests), folder) = (channel(), served.path().to_owned());
        thread::spawn(move || {
            for stream in listener.incoming() {
                serve(&stream.unwrap(), &folder, behaviour, |request| _ = log.send(request));
                behaviour.is_busy = false;
            }
        });
        Self { hub, served, requests, _cache: cache }
    }

    fn requests(&self) -> Vec<(String, usize)> {
        self.requests.try_iter().collect()
    }

    #[track_caller]
    fn assert_fetches_everything(&self) {
        let folder = self.hub.open(ID, |_| {}).unwrap();
        assert_eq!(
            folder.path(),
            self.hub.cache.join("models--owner--model/snapshots").join(COMMIT)
        );
        assert_eq!(files(folder.path()), files(self.served.path()));
        for file in files(folder.path()) {
            let read = |folder: &Path| fs::read(folder.join(&file)).unwrap();
            assert!(read(folder.path()) == read(self.served.path()), "{file} differs");
        }
    }
}

fn files(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
    names.sort();
    names
}

/// The commit of the revision whose listing is at this path.
fn commit_of(path: &str) -> Option<&'static str> {
    match path.strip_prefix(&format!("/api/models/{ID}/revision/"))?.strip_suffix("?blobs=true")? {
        "main" => Some(COMMIT),
        "refs%2Fpr%2F1" => Some("4567"),
        _ => None,
    }
}

fn serve(
    mut stream: &TcpStream,
    folder: &Path,
    behaviour: Behaviour,
    log: impl Fn((String, usize)),
) {
    let lines = BufReader::new(stream).lines().map(|line| line.unwrap());
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let path = head[0].split(' ').nth(1).unwrap();
    let range = head.iter().find_map(|line| line.strip_prefix("Range: bytes=")?.strip_suffix('-'));
    let start = range.map_or(0, |start| start.parse().unwrap());
    log((path.rsplit('/').next().unwrap().into(), start));

    let (mut status, mut body, mut extra) = (404, Vec::new(), String::new());
    if behaviour.wants_token && !head.iter().any(|line| line == "Authorization: Bearer letmein") {
        status = 401;
    } else if behaviour.is_busy {
        (status, extra) = (429, "Retry-After: 0\r\n".into());
    } else if let Some(commit) = commit_of(path) {
        let describe = |file: &String| {
            let bytes = fs::read(folder.join(file)).unwrap();
            let sha256 = format!("{:x}", Sha256::digest(&bytes));
            json!({"rfilename": file, "size": bytes.len(), "lfs": {"sha256": sha256}})
        };
        let siblings = Vec::from_iter(files(folder).iter().map(describe));
        (status, body) = (200, json!({"sha": commit, "siblings": siblings}).to_string().into());
    } else if let Some((_, file)) =
        path.strip_prefix(&format!("/{ID}/resolve/")).and_then(|rest| rest.split_once('/'))
    {
        (status, extra) = (302, format!("Location: /storage/{file}\r\n"));
    } else if let Some(Ok(bytes)) =
        path.strip_prefix("/storage/").map(|file| fs::read(folder.join(file)))
    {
        let partial = start > 0 && !behaviour.ignores_ranges;
        (status, body) = if partial { (206, bytes[start..].into()) } else { (200, bytes) };
        body[0] ^= u8::from(behaviour.damages);
    }
    let length = body.len();
    body.truncate(behaviour.cut_after.unwrap_or(length));
    let head = format!(
        "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {length}\r\n{extra}\r\n"
    );
    _ = stream.write_all(&[head.as_bytes(), &body].concat());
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
    let first = Mock::new(LLAMA, stuck);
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
