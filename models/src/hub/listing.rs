//! What the hub says of the files of one commit.

use serde::Deserialize;

#[derive(Deserialize)]
pub(super) struct Listing {
    /// The commit.
    pub sha: String,
    pub siblings: Vec<Sibling>,
}

/// A mirror may give no more than the name.
#[derive(Deserialize)]
pub(super) struct Sibling {
    pub rfilename: String,
    pub size: Option<u64>,
    #[serde(rename = "blobId")]
    blob_id: Option<String>,
    lfs: Option<Lfs>,
}

#[derive(Deserialize)]
struct Lfs {
    sha256: Option<String>,
}

impl Listing {
    pub fn has(&self, file: &str) -> bool {
        self.find(file).is_some()
    }

    pub fn files(&self) -> Vec<String> {
        self.siblings.iter().map(|sibling| sibling.rfilename.clone()).collect()
    }

    pub fn find(&self, file: &str) -> Option<&Sibling> {
        self.siblings.iter().find(|sibling| sibling.rfilename == file)
    }
}

impl Sibling {
    pub fn sha256(&self) -> Option<&str> {
        self.lfs.as_ref()?.sha256.as_deref()
    }

    /// The ETag that a download would come with: the SHA-256 of an LFS file, or else Git's id.
    pub fn etag(&self) -> Option<String> {
        as_hash(if self.lfs.is_some() { self.sha256()? } else { self.blob_id.as_ref()? })
    }
}

/// The hash in an ETag. Any other kind of ETag may be the same for two files, so it names no blob.
pub(super) fn as_hash(etag: &str) -> Option<String> {
    let hash = etag.trim_start_matches("W/").trim_matches('"');
    (is_hex(hash) && (32..=64).contains(&hash.len())).then(|| hash.to_ascii_lowercase())
}

pub(super) fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}
