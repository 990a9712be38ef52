//! Opening files, and naming what a failed download leaves in their place.

use std::fs::{self, File};
use std::path::Path;

use crate::{Error, Result};

/// Opens a regular file, and gives its length.
pub(crate) fn open(path: &Path) -> Result<(File, u64)> {
    // Opening a pipe would block, so look first.
    let metadata = fs::metadata(path).map_err(|cause| Error::io(path, cause))?;
    if !metadata.is_file() {
        return Err(Error::invalid(path, "is not a regular file"));
    }
    Ok((File::open(path).map_err(|cause| Error::io(path, cause))?, metadata.len()))
}

/// Says what a file that failed to parse really is, where its first bytes tell.
pub(crate) fn identify(path: &Path, bytes: &[u8]) -> Option<Error> {
    let start = bytes[..bytes.len().min(256)].trim_ascii_start().to_ascii_lowercase();
    if start.starts_with(b"version https://git-lfs") {
        return Some(Error::LfsPointer { path: path.into() });
    }
    let problem = if bytes.is_empty() {
        "is empty; download it again"
    } else if start.starts_with(b"<!doctype html") || start.starts_with(b"<html") {
        "is a web page; download the raw file instead of the page about it"
    } else if bytes.starts_with(b"GGUF") {
        "is a GGUF file; name that file as the model"
    } else if [b"tjgg", b"fmgg", b"lmgg"].iter().any(|magic| bytes.starts_with(*magic)) {
        "is in the GGML format that came before GGUF; download the model as GGUF"
    } else if bytes.starts_with(b"PK\x03\x04") {
        "is a zip archive, perhaps a PyTorch checkpoint; convert it to safetensors"
    } else {
        return None;
    };
    Some(Error::invalid(path, problem))
}
