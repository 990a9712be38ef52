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
use sha2::{Digest, Sha256};

use super::Hub;
use super::cache::is_commit;
use super::name::Name;
use crate::{Error, Progress, Result};

/// How long a server may be silent. A mirror may fetch a whole file before it answers.
const PATIENCE: Duration = Duration::from_secs(300);
/// The attempts in a row that may bring no new byte.
const ATTEMPTS: u32 = 3;
/// The longest that a busy server's Retry-After is obeyed.
const MAX_PAUSE: Duration = Duration::from_secs(30);
const MAX_LISTING_BYTES: u64 = 64 << 20;

/// The files of one revision of a model.
#[derive(Deserialize)]
pub(super) struct Listing {
    /// The commit.
    pub sha: String,
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
    /// A mirror may give neither this nor the hash.
    size: Option<u64>,
    lfs: Option<Large>,
}

#[derive(Deserialize)]
struct Large {
    sha256: Option<String>,
}

impl Listing {
    pub(super) fn has(&self, file: &str) -> bool {
        self.find(file).is_some()
    }

    pub(super) fn files(&self) -> Vec<&str> {
        self.siblings.iter().map(|sibling| &*sibling.rfilename).collect()
    }

    fn find(&self, file: &str) -> Option<&Sibling> {
        self.siblings.iter().find(|sibling| sibling.rfilename == file)
    }
}

impl Sibling {
    /// Checks a file against what the listing says of it, and empties one that cannot be completed.
    fn verify(&self, file: &mut File) -> std::result::Result<(), Failure> {
        let length = file.metadata()?.len();
        if let Some(size) = self.size.filter(|&size| length < size) {
            return Err(Failure::Network(format!("it ended after {length} of {size} bytes")));
        }
        let mut is_right = self.size.is_none_or(|size| size == length);
        if let Some(expected) = self.lfs.as_ref().and_then(|large| large.sha256.as_ref()) {
            let mut hasher = Sha256::new();
            file.rewind()?;
            io::copy(&mut io::BufReader::with_capacity(1 << 20, &*file), &mut hasher)?;
            is_right &= format!("{:x}", hasher.finalize()).eq_ignore_ascii_case(expected);
        }
        if is_right {
            Ok(())
        } else {
            Err(file.set_len(0).map_or_else(Failure::Disk, |()| Failure::Damaged))
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{url} answered {status}{}", advice(*status))]
    Status { url: String, status: u16, retry_after: Option<Duration> },
    #[error("what arrived differs in its size or SHA-256 from what the hub lists")]
    Damaged,
    #[error("{0}; check the network, or name a folder that holds the model")]
    Network(String),
    #[error("cannot write to the cache: {0}")]
    Disk(#[from] io::Error),
}

fn advice(status: u16) -> &'static str {
    match status {
        401 | 403 => "; check the name, and set HF_TOKEN if the model is gated or private",
        404 => "; check the name and the revision",
        429 => "; wait a while, or set HF_TOKEN for a higher limit",
        _ => "",
    }
}

impl Failure {
    /// Waits before another attempt, after so many in a row that brought nothing, or else gives up.
    fn outwait(self, fruitless: u32) -> std::result::Result<(), Self> {
        let asked = match self {
            _ if fruitless == ATTEMPTS => return Err(self),
            Self::Network(_) | Self::Damaged => None,
            Self::Status { status: 408 | 429 | 500.., retry_after, .. } => retry_after,
            _ => return Err(self),
        };
        thread::sleep(asked.unwrap_or(Duration::from_millis(500) * fruitless).min(MAX_PAUSE));
        Ok(())
    }
}

pub(super) struct Client<'a> {
    name: Name<'a>,
    hub: &'a Hub,
    agent: ureq::Agent,
}

impl<'a> Client<'a> {
    pub(super) fn new(hub: &'a Hub, name: Name<'a>) -> Self {
        let agent = ureq::builder()
            .user_agent(concat!("heapwise/", env!("CARGO_PKG_VERSION")))
            .try_proxy_from_env(hub.system_proxy)
            .redirect_auth_headers(ureq::RedirectAuthHeaders::SameHost)
            .timeout_read(PATIENCE)
            .build();
        Self { name, hub, agent }
    }

    pub(super) fn list(&self) -> Result<Listing> {
        let (id, revision) = (self.name.id, self.name.branch().replace('/', "%2F"));
        let failed =
            |problem| Error::Download { what: format!("{id} (no folder has that name)"), problem };
        let fetch = || {
            let response =
                self.get(&format!("api/models/{id}/revision/{revision}?blobs=true"), 0)?;
            let mut body = Vec::new();
            let read = response.into_reader().take(MAX_LISTING_BYTES).read_to_end(&mut body);
            read.map(|_| body).map_err(|cause| Failure::Network(cause.to_string()))
        };
        let mut attempts = 0;
        let body = loop {
            attempts += 1;
            match fetch() {
                Ok(body) => break body,
                Err(failure) => {
                    failure.outwait(attempts).map_err(|last| failed(last.to_string()))?
                }
            }
        };
        let listing: Listing = serde_json::from_slice(&body)
            .map_err(|cause| failed(format!("{} sent no listing: {cause}", self.hub.endpoint)))?;
        // The commit names a folder.
        if !is_commit(&listing.sha) {
            return Err(failed(format!("the listing's commit is {:?}", listing.sha)));
        }
        Ok(listing)
    }

    /// Fetches `file` into `snapshot` unless it is there. Only a whole file gets its name.
    pub(super) fn download(
        &self,
        listing: &Listing,
        file: &str,
        snapshot: &Path,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<()> {
        let (id, target) = (self.name.id, snapshot.join(file));
        if target.exists() {
            return Ok(());
        }
        let resource = format!("{id}/resolve/{}/{file}", listing.sha);
        let mut report = |done, total| progress(Progress { item: file, done, total });
        let completed = self.complete(&resource, listing.find(file), &target, &mut report);
        completed.map_err(|failure| Error::Download {
            what: format!("{file} of {id} into {}", self.hub.cache.display()),
            problem: failure.to_string(),
        })
    }

    fn complete(
        &self,
        resource: &str,
        listed: Option<&Sibling>,
        target: &Path,
        report: &mut dyn FnMut(u64, u64),
    ) -> std::result::Result<(), Failure> {
        fs::create_dir_all(target.parent().unwrap_or(target))?;
        let partial = target.with_added_extension("incomplete");
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).open(&partial)?;
        file.lock()?;
        if target.exists() {
            // Another process finished it while this one waited.
            return Ok(());
        }
        let (mut furthest, mut fruitless) = (0, 0);
        let mut attempt = |file: &mut File| {
            self.resume(resource, file, report)?;
            listed.map_or(Ok(()), |listed| listed.verify(file))
        };
        while let Err(failure) = attempt(&mut file) {
            let length = file.metadata()?.len();
            fruitless = if length > furthest { 0 } else { fruitless + 1 };
            furthest = furthest.max(length);
            failure.outwait(fruitless)?;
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
            ureq::Error::Status(status, response) => {
                let seconds = response.header("retry-after").and_then(|text| text.parse().ok());
                Failure::Status { url, status, retry_after: seconds.map(Duration::from_secs) }
            }
            ureq::Error::Transport(cause) => Failure::Network(cause.to_string()),
        })
    }
}
