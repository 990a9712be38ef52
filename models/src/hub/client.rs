//! The two requests that the hub is asked: a model's listing, and a file.
//!
//! The `hf-hub` crate is not used, because it needs headers on a ranged GET that some mirrors send
//! only for HEAD, and because it waits for ever on a stalled connection.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::thread;
use std::time::Duration;

use serde::Deserialize;

use super::Hub;
use crate::{Error, Progress, Result};

/// How long a server may be silent. A mirror may fetch a whole file before it answers.
const PATIENCE: Duration = Duration::from_secs(300);
/// The attempts in a row that may bring no new byte.
const ATTEMPTS: u32 = 3;
const MAX_LISTING_BYTES: u64 = 64 << 20;

/// The files of a model's main branch.
#[derive(Deserialize)]
pub(super) struct Listing {
    /// The commit.
    pub sha: String,
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

impl Listing {
    pub(super) fn has(&self, file: &str) -> bool {
        self.siblings.iter().any(|sibling| sibling.rfilename == file)
    }
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{url} answered {status}{}", advice(*status))]
    Status { url: String, status: u16 },
    #[error("{0}; check the network, or name a folder that holds the model")]
    Network(String),
    #[error("cannot write to the cache: {0}")]
    Disk(#[from] io::Error),
}

fn advice(status: u16) -> &'static str {
    match status {
        401 | 403 => "; check the name, and set HF_TOKEN if the model is gated or private",
        404 => "; check the name",
        _ => "",
    }
}

impl Failure {
    fn may_pass(&self) -> bool {
        matches!(self, Self::Network(_) | Self::Status { status: 500.., .. })
    }
}

pub(super) struct Client<'a> {
    pub id: &'a str,
    hub: &'a Hub,
    agent: ureq::Agent,
}

impl<'a> Client<'a> {
    pub(super) fn new(hub: &'a Hub, id: &'a str) -> Self {
        let agent = ureq::builder()
            .user_agent(concat!("heapwise/", env!("CARGO_PKG_VERSION")))
            .try_proxy_from_env(hub.system_proxy)
            .redirect_auth_headers(ureq::RedirectAuthHeaders::SameHost)
            .timeout_read(PATIENCE)
            .build();
        Self { id, hub, agent }
    }

    pub(super) fn list(&self) -> Result<Listing> {
        let failed = |problem| Error::Download {
            what: format!("{} (no folder has that name)", self.id),
            problem,
        };
        let response = self.get(&format!("api/models/{}/revision/main", self.id), 0);
        let body = response.map_err(|failure| failed(failure.to_string()))?.into_reader();
        let listing: Listing = serde_json::from_reader(io::BufReader::new(
            body.take(MAX_LISTING_BYTES),
        ))
        .map_err(|cause| failed(format!("{} sent no listing: {cause}", self.hub.endpoint)))?;
        // The commit names a folder.
        if listing.sha.is_empty() || !listing.sha.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return Err(failed(format!("the listing's commit is {:?}", listing.sha)));
        }
        Ok(listing)
    }

    /// Fetches `file` to `target` unless it is there. Only a whole file gets that name.
    pub(super) fn download(
        &self,
        commit: &str,
        file: &str,
        target: &Path,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<()> {
        if target.exists() {
            return Ok(());
        }
        let resource = format!("{}/resolve/{commit}/{file}", self.id);
        let mut report = |done, total| progress(Progress { item: file, done, total });
        self.complete(&resource, target, &mut report).map_err(|failure| Error::Download {
            what: format!("{file} of {} into {}", self.id, self.hub.cache.display()),
            problem: failure.to_string(),
        })
    }

    fn complete(
        &self,
        resource: &str,
        target: &Path,
        report: &mut dyn FnMut(u64, u64),
    ) -> std::result::Result<(), Failure> {
        fs::create_dir_all(target.parent().unwrap_or(target))?;
        let partial = target.with_added_extension("incomplete");
        let mut file = File::options().write(true).create(true).truncate(false).open(&partial)?;
        file.lock()?;
        if target.exists() {
            // Another process finished it while this one waited.
            return Ok(());
        }
        let (mut furthest, mut fruitless) = (0, 0);
        while let Err(failure) = self.resume(resource, &mut file, report) {
            let length = file.metadata()?.len();
            fruitless = if length > furthest { 0 } else { fruitless + 1 };
            furthest = furthest.max(length);
            if !failure.may_pass() || fruitless == ATTEMPTS {
                return Err(failure);
            }
            thread::sleep(Duration::from_millis(500) * fruitless);
        }
        Ok(fs::rename(partial, target)?)
    }

    /// Adds the rest of `resource` to `file`. A body that is shorter than announced fails to read.
    fn resume(
        &self,
        resource: &str,
        file: &mut File,
        report: &mut dyn FnMut(u64, u64),
    ) -> std::result::Result<(), Failure> {
        // Asking for the last byte again keeps the range valid when the file is already whole.
        let start = file.metadata()?.len().saturating_sub(1);
        let response = self.get(resource, start)?;
        let mut done = if response.status() == 206 { start } else { 0 };
        let length = response.header("content-length").and_then(|text| text.parse::<u64>().ok());
        let total = length.map_or(0, |length| length.saturating_add(done));
        file.set_len(done)?;
        file.seek(SeekFrom::Start(done))?;
        let (mut body, mut block) = (response.into_reader(), vec![0; 1 << 18]);
        loop {
            report(done, total);
            match body.read(&mut block).map_err(|cause| Failure::Network(cause.to_string()))? {
                0 => return Ok(()),
                count => {
                    file.write_all(&block[..count])?;
                    done += count as u64;
                }
            }
        }
    }

    fn get(&self, resource: &str, start: u64) -> std::result::Result<ureq::Response, Failure> {
        let url = format!("{}/{resource}", self.hub.endpoint.trim_end_matches('/'));
        let mut request = self.agent.get(&url);
        if let Some(token) = &self.hub.token {
            request = request.set("Authorization", &format!("Bearer {token}"));
        }
        if start > 0 {
            request = request.set("Range", &format!("bytes={start}-"));
        }
        request.call().map_err(|error| match error {
            ureq::Error::Status(status, _) => Failure::Status { url, status },
            ureq::Error::Transport(cause) => Failure::Network(cause.to_string()),
        })
    }
}
