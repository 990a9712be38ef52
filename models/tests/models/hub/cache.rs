//! What is kept, and what a name means, as commits come and other clients share the cache.

use std::fs;
use std::path::PathBuf;

use super::server::{Behaviour, Hashes, ID, commit, files, sha256};
use super::{Mock, SHARD};
use crate::fixtures::{GGUF, LLAMA, QWEN3, assert_error, path};

const TEMPLATE: &str = "chat_template.jinja";
const Q2: &str = "m-Q2_K.gguf";
const Q4: &str = "m-Q4_K_M.gguf";

impl Mock {
    fn of_gguf_files(names: &[&str], hashes: Hashes) -> Self {
        let (served, model) = (tempfile::tempdir().unwrap(), fs::read(path(GGUF)).unwrap());
        for name in names {
            fs::write(served.path().join(name), [&model, name.as_bytes()].concat()).unwrap();
        }
        Self::serving(served, Behaviour { hashes, ..Behaviour::default() })
    }

    #[track_caller]
    fn open(&self, suffix: &str) -> PathBuf {
        self.hub.open(format!("{ID}{suffix}"), |_| {}).unwrap().path().into()
    }

    /// The files that were sent since the last call.
    pub(super) fn downloads(&self) -> Vec<String> {
        let log = self.server.log().into_iter();
        let sent = log.filter(|request| request.is_get && request.path.starts_with("/storage/"));
        sent.map(|request| request.path.rsplit('/').next().unwrap().into()).collect()
    }

    /// Fills the cache as a client does that keeps plain files in the snapshot, and no listing.
    fn fill_without(&self, left_out: &str) {
        fs::create_dir_all(self.snapshot(0)).unwrap();
        for file in files(self.served.path()).iter().filter(|file| *file != left_out) {
            fs::copy(self.served.path().join(file), self.snapshot(0).join(file)).unwrap();
        }
        fs::create_dir_all(self.repository().join("refs")).unwrap();
        fs::write(self.repository().join("refs/main"), commit(0)).unwrap();
    }
}

#[test]
fn a_name_means_one_quantisation_whatever_was_fetched_before() {
    let mut mock = Mock::of_gguf_files(&[Q2, Q4], Hashes::Listed);
    assert!(mock.open(":Q2_K").ends_with(Q2));
    mock.hub.offline = true;
    assert_error(mock.hub.open(ID, |_| {}), &["offline"]);
    mock.hub.offline = false;
    assert!(mock.open("").ends_with(Q4));

    let filled = Mock::of_gguf_files(&[Q2, Q4], Hashes::Listed);
    filled.fill_without(Q4);
    assert!(filled.open("").ends_with(Q4));
}

#[test]
fn a_cached_gguf_file_does_not_stand_for_the_safetensors() {
    let mock = Mock::new(QWEN3, Behaviour::default());
    fs::copy(path(GGUF), mock.served.path().join(Q4)).unwrap();
    assert!(mock.open(":Q4_K_M").ends_with(Q4));
    assert_eq!(mock.open(""), mock.snapshot(0));
}

#[test]
fn what_another_client_left_out_is_fetched_from_the_same_commit() {
    for file in [TEMPLATE, "generation_config.json"] {
        let mut mock = Mock::new(LLAMA, Behaviour::default());
        mock.fill_without(file);
        mock.commit(SHARD, "other weights");
        assert_eq!(mock.open(""), mock.snapshot(0));
        assert_eq!(mock.downloads(), [file]);
        assert!(mock.open("").join(file).exists() && mock.requests().is_empty());
    }
}

#[test]
fn a_template_that_is_known_to_be_missing_is_not_done_without() {
    let mut mock = Mock::new(LLAMA, Behaviour::default());
    fs::remove_file(mock.open("").join(TEMPLATE)).unwrap();
    mock.hub.offline = true;
    assert_error(mock.hub.open(ID, |_| {}), &["offline", TEMPLATE]);
}

#[test]
fn files_that_a_model_lacks_are_marked_and_not_asked_for_again() {
    let mock = Mock::new(QWEN3, Behaviour::default());
    let marks = mock.repository().join(".no_exist").join(commit(0));
    mock.open("");
    assert!(marks.join(TEMPLATE).is_file() && !marks.join("config.json").exists());

    fs::remove_dir_all(mock.repository().join("heapwise")).unwrap();
    mock.requests();
    mock.open("");
    assert_eq!(mock.requests(), []);
}

#[test]
fn a_cache_of_plain_files_opens_with_or_without_the_hub() {
    let single = Mock::of_gguf_files(&[Q2], Hashes::Listed);
    for mut mock in [Mock::new(LLAMA, Behaviour::default()), single] {
        mock.fill_without("");
        mock.commit("README.md", "news");
        let closed = Behaviour { refusal: Some(("", "")), ..Behaviour::default() };
        let closed = Mock::new(LLAMA, closed).server.url;
        for (endpoint, offline) in [(&closed, true), (&closed, false), (&mock.server.url, false)] {
            mock.hub.endpoint.clone_from(endpoint);
            mock.hub.offline = offline;
            assert!(mock.open("").starts_with(mock.snapshot(0)));
        }
        assert!(mock.downloads().is_empty());
    }
}

#[test]
fn a_rate_limit_does_not_hold_up_a_cached_model() {
    let mock = Mock::new(LLAMA, Behaviour { limited_for: 60, ..Behaviour::default() });
    mock.fill_without("");
    assert_eq!(mock.open(""), mock.snapshot(0));
    assert_eq!(mock.requests().len(), 1);
}

#[test]
fn a_new_commit_costs_only_the_files_that_changed() {
    for (hashes, is_filled) in
        [(Hashes::Listed, false), (Hashes::InHeaders, false), (Hashes::Listed, true)]
    {
        let mut mock = Mock::new(LLAMA, Behaviour { hashes, ..Behaviour::default() });
        if is_filled {
            mock.fill_without("");
        }
        mock.open("");
        mock.downloads();
        mock.commit("README.md", "news");
        assert_eq!(mock.open("@main"), mock.snapshot(1));
        assert_eq!(mock.downloads(), [""; 0]);

        mock.commit(TEMPLATE, "new");
        assert_eq!(fs::read(mock.open("@main").join(TEMPLATE)).unwrap(), b"new");
        assert_eq!(mock.downloads(), [TEMPLATE]);
        assert_ne!(fs::read(mock.snapshot(0).join(TEMPLATE)).unwrap(), b"new");
    }
}

#[test]
fn one_quantisation_outlasts_the_download_of_another() {
    for hashes in [Hashes::Listed, Hashes::InHeaders, Hashes::Nowhere] {
        let mut mock = Mock::of_gguf_files(&[Q2, Q4], hashes);
        mock.open(":Q2_K");
        mock.commit("README.md", "news");
        mock.open(":Q4_K_M");
        mock.hub.offline = true;
        assert!(mock.open(":Q2_K").ends_with(Q2) && mock.open("").ends_with(Q4));
    }
}

#[test]
fn another_branch_never_stands_for_main() {
    let mut mock = Mock::new(QWEN3, Behaviour::default());
    mock.open("@refs/pr/1");
    mock.hub.offline = true;
    assert_error(mock.hub.open(ID, |_| {}), &["offline"]);
}

#[test]
fn a_mirror_that_gives_no_hashes_serves_too() {
    Mock::new(LLAMA, Behaviour { hashes: Hashes::Nowhere, ..Behaviour::default() })
        .assert_fetches_everything();
}

#[test]
fn blobs_are_shared_under_their_hashes() {
    let mock = Mock::new(LLAMA, Behaviour::default());
    let bytes = fs::read(mock.served.path().join(SHARD)).unwrap();
    let blobs = mock.repository().join("blobs");
    fs::create_dir_all(&blobs).unwrap();
    fs::write(blobs.join(sha256(&bytes)), &bytes).unwrap();
    mock.assert_fetches_everything();
    assert!(!mock.downloads().contains(&SHARD.into()));

    #[cfg(unix)]
    {
        let template = mock.snapshot(0).join(TEMPLATE);
        let hash = sha256(&fs::read(&template).unwrap());
        assert_eq!(fs::read_link(&template).unwrap(), PathBuf::from("../../blobs").join(&hash));
        fs::remove_file(blobs.join(hash)).unwrap();
        mock.assert_fetches_everything();
    }
}

#[test]
fn a_partial_file_that_is_too_long_is_begun_again() {
    let mock = Mock::new(LLAMA, Behaviour::default());
    let hash = sha256(&fs::read(mock.served.path().join(TEMPLATE)).unwrap());
    let partial = mock.repository().join(format!("blobs/{hash}.incomplete"));
    fs::create_dir_all(partial.parent().unwrap()).unwrap();
    fs::write(&partial, vec![0; 1 << 16]).unwrap();
    mock.assert_fetches_everything();
    assert!(!partial.exists());
}
