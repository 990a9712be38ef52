//! One safetensors file: the length of a JSON header in 8 bytes, the header, then the data.

use std::path::{Path, PathBuf};

use safetensors::tensor::Metadata;

use super::DTYPES;
use crate::{Error, Result, StoredTensor, file};

const PREFIX_BYTES: usize = 8;
/// The format's own limit.
pub(super) const MAX_HEADER_BYTES: u64 = 100_000_000;

#[derive(Debug)]
pub(super) struct Shard {
    path: PathBuf,
    map: file::Mapping,
    header: Metadata,
    data_start: usize,
}

impl Shard {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let map = file::map(path)?;
        let (header, data_start) =
            read_header(path, &map).map_err(|error| file::identify(path, &map).unwrap_or(error))?;
        Ok(Self { path: path.into(), map, header, data_start })
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    pub(super) fn get(&self, name: &str) -> Result<StoredTensor<'_>> {
        let Some(info) = self.header.info(name) else {
            return Err(Error::MissingTensor { path: self.path.clone(), name: name.into() });
        };
        let Some(&(dtype, _)) = DTYPES.iter().find(|(_, stored)| *stored == info.dtype) else {
            let (path, dtype) = (self.path.clone(), info.dtype.to_string());
            return Err(Error::UnsupportedDType { path, name: name.into(), dtype });
        };
        let (start, end) = info.data_offsets;
        Ok(StoredTensor {
            file: &self.map,
            dtype,
            shape: &info.shape,
            bytes: &self.map[self.data_start..][start..end],
        })
    }
}

/// The header and where the data starts. Unlike the library's reader, this tells a short file from
/// a foreign one, and gives its sizes.
fn read_header(path: &Path, bytes: &[u8]) -> Result<(Metadata, usize)> {
    let actual = bytes.len() as u64;
    let incomplete = |expected| Error::Incomplete { path: path.into(), expected, actual };
    let Some((prefix, rest)) = bytes.split_first_chunk::<PREFIX_BYTES>() else {
        return Err(incomplete(PREFIX_BYTES as u64));
    };
    let header_bytes = u64::from_le_bytes(*prefix);
    if header_bytes == 0 || header_bytes > MAX_HEADER_BYTES {
        return Err(Error::invalid(path, "is not a safetensors file: it starts with no header"));
    }
    let data_start = PREFIX_BYTES + header_bytes as usize;
    let header = rest.get(..header_bytes as usize).ok_or_else(|| incomplete(data_start as u64))?;
    // Deserialising checks that the tensors tile the data, and that each fills its range.
    let header: Metadata = serde_json::from_slice(header)
        .map_err(|error| Error::invalid(path, format!("has a damaged header: {error}")))?;
    let expected = (data_start as u64).saturating_add(header.data_len() as u64);
    if actual < expected {
        return Err(incomplete(expected));
    }
    if actual > expected {
        let problem = format!(
            "is damaged: it has {actual} bytes but its header describes {expected}; \
             download it again"
        );
        return Err(Error::invalid(path, problem));
    }
    Ok((header, data_start))
}
