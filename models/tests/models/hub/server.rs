//! A mock of the hub with one model, on the loopback address. It also stands in for a proxy.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;
use sha2::{Digest, Sha256};

pub const ID: &str = "owner/model";
pub const TOKEN: &str = "letmein";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Hashes {
    /// In the listing and in headers, as the hub gives them.
    #[default]
    Listed,
    InHeaders,
    Nowhere,
}

#[derive(Clone, Default)]
pub struct Behaviour {
    /// Hangs up after this many bytes of a body.
    pub cut_after: Option<usize>,
    pub ignores_ranges: bool,
    pub wants_token: bool,
    /// Changes a byte of each file that it sends.
    pub damages: bool,
    /// Answers the first request with 429.
    pub is_busy: bool,
    /// Answers 429 for this many seconds from the first request, and says so in `RateLimit`.
    pub limited_for: u64,
    /// Answers 403 with these header lines and this body.
    pub refusal: Option<(&'static str, &'static str)>,
    pub hashes: Hashes,
    /// The server that downloads are redirected to, if not this one.
    pub storage: String,
    /// Starts each connection as a SOCKS5 proxy.
    pub is_socks: bool,
}

pub struct Request {
    pub is_get: bool,
    pub path: String,
    /// The first byte wanted.
    pub start: usize,
    pub authorization: Option<String>,
}

#[derive(Default)]
struct State {
    behaviour: Behaviour,
    /// The files of each commit. The last is the head of `main`.
    commits: Vec<PathBuf>,
    log: Vec<Request>,
    first_request: Option<Instant>,
}

pub struct Server {
    pub url: String,
    state: Arc<Mutex<State>>,
}

pub fn commit(index: usize) -> String {
    format!("{index:a>40}")
}

pub fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn files(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
    names.sort();
    names
}

impl Server {
    pub fn new(folder: &Path, behaviour: Behaviour) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = State { behaviour, commits: vec![folder.into()], ..State::default() };
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        thread::spawn(move || {
            for stream in listener.incoming() {
                shared.lock().unwrap().serve(&stream.unwrap());
            }
        });
        Self { url, state }
    }

    pub fn push(&self, folder: &Path) {
        self.state.lock().unwrap().commits.push(folder.into());
    }

    /// The requests since the last call.
    pub fn log(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().unwrap().log)
    }
}

struct Answer {
    status: u16,
    headers: String,
    body: Vec<u8>,
}

fn answer(status: u16, headers: impl Into<String>, body: impl Into<Vec<u8>>) -> Answer {
    Answer { status, headers: headers.into(), body: body.into() }
}

impl State {
    fn serve(&mut self, mut stream: &TcpStream) {
        if self.behaviour.is_socks {
            accept_socks(stream);
        }
        let lines = BufReader::new(stream).lines().map(|line| line.unwrap());
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let header = |name: &str| {
            let mut fields = head.iter().filter_map(|line| line.split_once(": "));
            fields.find(|field| field.0.eq_ignore_ascii_case(name)).map(|field| field.1)
        };
        let target = head[0].split(' ').nth(1).unwrap();
        // A proxy is asked for a whole URL.
        let whole = target.strip_prefix("http://");
        let path = whole.map_or(target, |rest| &rest[rest.find('/').unwrap()..]);
        let range = header("range").and_then(|text| text.strip_prefix("bytes=")?.strip_suffix('-'));
        let request = Request {
            is_get: head[0].starts_with("GET"),
            path: path.into(),
            start: range.map_or(0, |start| start.parse().unwrap()),
            authorization: header("authorization").map(String::from),
        };

        let refusal = self.refuse(&request);
        let Answer { status, headers, mut body } =
            refusal.or_else(|| self.find(&request)).unwrap_or_else(|| answer(404, "", ""));
        let length = body.len();
        body.truncate(if request.is_get { self.behaviour.cut_after.unwrap_or(length) } else { 0 });
        self.log.push(request);
        let head = format!(
            "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n"
        );
        _ = stream.write_all(&[head.as_bytes(), &body].concat());
    }

    fn refuse(&mut self, request: &Request) -> Option<Answer> {
        let behaviour = &mut self.behaviour;
        let elapsed = self.first_request.get_or_insert_with(Instant::now).elapsed();
        let left = Duration::from_secs(behaviour.limited_for).saturating_sub(elapsed);
        if behaviour.wants_token && request.authorization != Some(format!("Bearer {TOKEN}")) {
            let sent = request.authorization.as_deref().unwrap_or("nothing");
            Some(answer(401, format!("X-Error-Message: {sent} is not accepted\r\n"), ""))
        } else if std::mem::take(&mut behaviour.is_busy) {
            Some(answer(429, "Retry-After: 0\r\n", ""))
        } else if !left.is_zero() {
            Some(answer(429, format!("RateLimit: \"api\";r=0;t={}\r\n", left.as_secs()), ""))
        } else {
            behaviour.refusal.map(|(headers, body)| answer(403, headers, body))
        }
    }

    /// The commit that a revision names, and its files.
    fn revision(&self, revision: &str) -> Option<(String, &Path)> {
        let head = self.commits.len() - 1;
        let (commit, index) = match revision {
            "main" => (commit(head), head),
            "refs%2Fpr%2F1" | "4567" => ("4567".into(), head),
            _ => (revision.into(), (0..=head).find(|&index| commit(index) == revision)?),
        };
        Some((commit, &self.commits[index]))
    }

    fn find(&self, request: &Request) -> Option<Answer> {
        let (path, behaviour) = (request.path.split('?').next()?, &self.behaviour);
        if let Some(revision) = path.strip_prefix(&format!("/api/models/{ID}/revision/")) {
            let (commit, folder) = self.revision(revision)?;
            let describe = |file: &String| {
                let bytes = fs::read(folder.join(file)).unwrap();
                let lfs = json!({"sha256": sha256(&bytes)});
                match behaviour.hashes {
                    Hashes::Listed => json!({"rfilename": file, "size": bytes.len(), "lfs": lfs}),
                    _ => json!({"rfilename": file}),
                }
            };
            let siblings = Vec::from_iter(files(folder).iter().map(describe));
            return Some(answer(200, "", json!({"sha": commit, "siblings": siblings}).to_string()));
        }
        let resolved = path.strip_prefix(&format!("/{ID}/resolve/"));
        let (revision, file) = resolved.or(path.strip_prefix("/storage/"))?.split_once('/')?;
        let (commit, folder) = self.revision(revision)?;
        let mut bytes = fs::read(folder.join(file)).ok()?;
        let mut headers = format!("X-Repo-Commit: {commit}\r\n");
        if behaviour.hashes != Hashes::Nowhere {
            let name = if resolved.is_some() { "X-Linked-ETag" } else { "ETag" };
            headers += &format!("{name}: \"{}\"\r\n", sha256(&bytes));
        }
        if resolved.is_some() {
            headers += &format!("Location: {}/storage/{commit}/{file}\r\n", behaviour.storage);
            return Some(answer(302, headers, ""));
        }
        let start = if behaviour.ignores_ranges { 0 } else { request.start };
        let Some(first) = bytes.get_mut(start) else { return Some(answer(416, "", "")) };
        *first ^= u8::from(behaviour.damages);
        Some(answer(if start > 0 { 206 } else { 200 }, headers, &bytes[start..]))
    }
}

/// Agrees to connect to a host that is given by name, with no password.
fn accept_socks(mut stream: &TcpStream) {
    let read = move |count: u8| {
        let mut bytes = vec![0; count.into()];
        { stream }.read_exact(&mut bytes).unwrap();
        bytes
    };
    read(read(2)[1]);
    stream.write_all(&[5, 0]).unwrap();
    assert_eq!(read(4), [5, 1, 0, 3]);
    read(read(1)[0] + 2);
    stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).unwrap();
}
