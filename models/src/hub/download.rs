//! Brings the files of one commit into its snapshot. Only a whole file gets its name.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

use sha2::{Digest, Sha256};
use url::Url;

use super::blobs::{self, Blob};
use super::cache::Repository;
use super::client::Client;
use super::failure::Failure;
use super::listing::{Listing, Sibling};
use crate::{Progress, Result};

type Outcome = std::result::Result<(), Failure>;

pub(super) struct Downloader<'a> {
    pub client: &'a Client<'a>,
    pub repository: &'a Repository<'a>,
    pub listing: &'a Listing,
    pub progress: &'a mut dyn FnMut(Progress),
}

impl Downloader<'_> {
    /// Downloads a file unless the cache holds its bytes, under any commit.
    pub fn fetch(&mut self, file: &str) -> Result<()> {
        let Repository { hub, name, .. } = self.repository;
        let what = || format!("{file} of {} into {}", name.id, hub.cache.display());
        self.store(file).map_err(|failure| failure.of(what()))
    }

    pub fn fetch_if_listed(&mut self, file: &str) -> Result<()> {
        if self.listing.has(file) {
            return self.fetch(file);
        }
        self.repository.mark_absent(&self.listing.sha, file);
        Ok(())
    }

    /// The first bytes of a file that is still to be downloaded, if it is more than twice as long.
    /// A failure is left for the download to report.
    pub fn peek(&self, file: &str, bytes: u64) -> Option<Vec<u8>> {
        let commit = &self.listing.sha;
        let is_there = self.repository.snapshot(commit).join(file).exists();
        self.listing.find(file)?.size.filter(|&size| size > 2 * bytes && !is_there)?;
        let response = self.client.get(&self.client.file_url(commit, file), 0).ok()?;
        let mut start = Vec::new();
        response.into_body().into_reader().take(bytes).read_to_end(&mut start).ok()?;
        Some(start)
    }

    fn store(&mut self, file: &str) -> Outcome {
        let (repository, commit) = (self.repository, &self.listing.sha);
        let is_there = || repository.snapshot(commit).join(file).exists();
        if is_there() {
            return Ok(());
        }
        let url = self.client.file_url(commit, file);
        let listed = self.listing.find(file);
        let etag = match listed.and_then(Sibling::etag) {
            Some(etag) => Some(etag),
            None => self.client.etag(&url)?,
        };
        let unshared = || format!("{:x}", Sha256::digest(format!("{commit}/{file}")));
        let blob = Blob::new(repository, etag.unwrap_or_else(unshared));
        let _lock = blob.lock()?;
        // Another process may have finished it while this one waited.
        if is_there() {
            return Ok(());
        }
        let is_new = !blob.path().exists();
        if is_new && !blob.adopt(file, listed.and_then(|listed| listed.size))? {
            self.transfer(&url, file, &blob.partial())?;
            fs::rename(blob.partial(), blob.path())?;
        }
        Ok(blob.place(commit, file, is_new)?)
    }

    /// Completes `partial`, for as long as attempts bring new bytes.
    fn transfer(&mut self, url: &Url, item: &str, partial: &Path) -> Outcome {
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).open(partial)?;
        let listed = self.listing.find(item);
        let (mut furthest, mut fruitless) = (0, 0);
        while let Err(failure) =
            self.resume(url, item, &mut file).and_then(|()| verify(listed, &mut file))
        {
            let length = file.metadata()?.len();
            fruitless = if length > furthest { 0 } else { fruitless + 1 };
            furthest = furthest.max(length);
            failure.back_off(fruitless)?;
        }
        Ok(file.sync_all()?)
    }

    /// Adds the rest to `file`. A body that is shorter than announced fails to read.
    fn resume(&mut self, url: &Url, item: &str, file: &mut File) -> Outcome {
        // Asking for the last byte again keeps the range valid when the file is already whole.
        let start = file.metadata()?.len().saturating_sub(1);
        let response = match self.client.get(url, start) {
            Err(Failure::Status { status: 416, .. }) => return Err(discard(file)),
            response => response?,
        };
        let mut done = if response.status() == 206 { start } else { 0 };
        let total =
            response.body().content_length().map_or(0, |length| length.saturating_add(done));
        file.set_len(done)?;
        file.seek(SeekFrom::Start(done))?;
        let (mut body, mut block) = (response.into_body().into_reader(), vec![0; 1 << 18]);
        loop {
            (self.progress)(Progress { item, done, total });
            match body.read(&mut block).map_err(Failure::network)? {
                0 => return Ok(()),
                count => {
                    file.write_all(&block[..count])?;
                    done += count as u64;
                }
            }
        }
    }
}

/// Checks a file against what the listing says of it.
fn verify(listed: Option<&Sibling>, file: &mut File) -> Outcome {
    let Some(listed) = listed else { return Ok(()) };
    let length = file.metadata()?.len();
    if let Some(size) = listed.size.filter(|&size| length < size) {
        return Err(Failure::Network(format!("it ended after {length} of {size} bytes")));
    }
    let mut is_right = listed.size.is_none_or(|size| size == length);
    if let Some(expected) = listed.sha256() {
        is_right &= blobs::sha256(file)?.eq_ignore_ascii_case(expected);
    }
    if is_right { Ok(()) } else { Err(discard(file)) }
}

/// Empties a file that cannot be completed.
fn discard(file: &File) -> Failure {
    file.set_len(0).map_or_else(Failure::Disk, |()| Failure::Damaged)
}
