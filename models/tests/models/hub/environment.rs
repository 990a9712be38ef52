//! The variables that `Hub::from_env` follows. Each case runs in a process of its own.

use std::process::{Command, exit};
use std::{env, fs, thread};

use heapwise_models::Hub;

use super::server::{Behaviour, ID, Server, TOKEN, files};
use super::{Mock, SHARD};
use crate::fixtures::{LLAMA, QWEN3, path};

const IS_CHILD: &str = "HEAPWISE_TEST_HUB_CHILD";

/// Each test starts with this. In a child it opens the model, and ends the process.
fn serve_as_child() {
    if env::var_os(IS_CHILD).is_some() {
        let opened = Hub::from_env().open(format!("{ID}@main"), |_| {});
        exit(opened.inspect_err(|error| eprintln!("{error}")).map_or(1, |_| 0));
    }
}

impl Mock {
    fn open_with(&self, variables: &[(&str, &str)]) -> Result<(), String> {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
        for (name, _) in env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            if ["HF_", "HUGGING", "TRANSFORMERS", "_PROXY"].iter().any(|part| upper.contains(part))
            {
                child.env_remove(name);
            }
        }
        child
            .env(IS_CHILD, "1")
            .env("HF_ENDPOINT", self.server.url.replace("127.0.0.1", "localhost"));
        child.env("HF_HOME", &self.hub.cache).env("HF_HUB_CACHE", &self.hub.cache);
        let output = child.envs(variables.iter().copied()).output().unwrap();
        output.status.success().then_some(()).ok_or(String::from_utf8(output.stderr).unwrap())
    }
}

#[test]
fn the_token_is_read_from_hf_token_path() {
    serve_as_child();
    let mock = Mock::new(QWEN3, Behaviour { wants_token: true, ..Behaviour::default() });
    let file = mock.hub.cache.join("elsewhere");
    fs::write(&file, format!("{TOKEN}\n")).unwrap();
    assert_eq!(mock.open_with(&[("HF_TOKEN_PATH", file.to_str().unwrap())]), Ok(()));
}

#[test]
fn an_implicit_token_can_be_held_back() {
    serve_as_child();
    let mock = Mock::new(QWEN3, Behaviour::default());
    fs::write(mock.hub.cache.join("token"), TOKEN).unwrap();
    for (token, disabled) in [(TOKEN, "1"), ("", "True"), ("", "0")] {
        mock.open_with(&[("HF_TOKEN", token), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", disabled)])
            .unwrap();
        let is_sent = mock.server.log().iter().any(|request| request.authorization.is_some());
        assert_eq!(is_sent, disabled == "0");
    }
}

#[test]
fn a_proxy_is_never_bypassed() {
    serve_as_child();
    for (variable, scheme) in
        [("ALL_PROXY", "socks5h"), ("all_proxy", "socks5"), ("http_proxy", "http")]
    {
        let mock = Mock::new(QWEN3, Behaviour::default());
        let behaviour = Behaviour { is_socks: scheme != "http", ..Behaviour::default() };
        let proxy = Server::new(&path(QWEN3), behaviour);
        assert_eq!(mock.open_with(&[(variable, &proxy.url.replace("http", scheme))]), Ok(()));
        assert!(mock.requests().is_empty() && !proxy.log().is_empty(), "{scheme}");
    }
}

#[test]
fn a_proxy_that_cannot_be_used_is_an_error() {
    serve_as_child();
    let mock = Mock::new(QWEN3, Behaviour::default());
    let message = mock.open_with(&[("ALL_PROXY", "gopher://me:secret@localhost:1")]).unwrap_err();
    assert!(message.contains("ALL_PROXY") && !message.contains("secret"), "{message}");
    assert_eq!(mock.requests(), []);
}

#[test]
fn no_proxy_exempts_a_host() {
    serve_as_child();
    let proxy = Server::new(&path(QWEN3), Behaviour::default());
    for (hosts, is_exempt) in [("example.com, localhost", true), ("*", true), ("host", false)] {
        let mock = Mock::new(QWEN3, Behaviour::default());
        mock.open_with(&[("HTTP_PROXY", &proxy.url), ("NO_PROXY", hosts)]).unwrap();
        assert_eq!((proxy.log().is_empty(), mock.requests().is_empty()), (is_exempt, !is_exempt));
    }
}

#[test]
fn without_symlinks_a_file_is_still_fetched_once() {
    serve_as_child();
    let mut mock = Mock::new(LLAMA, Behaviour::default());
    let open = |mock: &Mock| mock.open_with(&[("HF_HUB_DISABLE_SYMLINKS", "1")]).unwrap();
    open(&mock);
    mock.downloads();
    mock.commit("README.md", "news");
    open(&mock);
    assert_eq!(mock.downloads(), [""; 0]);
    assert!(fs::symlink_metadata(mock.snapshot(1).join(SHARD)).unwrap().is_file());
    assert_eq!(files(&mock.repository().join("blobs")), [""; 0]);
}
