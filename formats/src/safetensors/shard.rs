//! One safetensors file: the length of a JSON header in 8 bytes, the header, then the data.

use std::path::{Path, PathBuf};

use heapwise_core::DType;
use safetensors::tensor::{Metadata, TensorInfo};

use super::DTYPES;
use crate::mapping::Mapping;
use crate::{Error, Result, StoredTensor, file};

const PREFIX_BYTES: usize = 8;
/// The format's own limit.
pub(super) const MAX_HEADER_BYTES: u64 = 100_000_000;

#[derive(Debug)]
pub(super) struct Shard {
    path: PathBuf,
    map: Mapping,
    header: Metadata,
    data_start: usize,
}

impl Shard {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let (map, (header, data_start)) = Mapping::open(path, |bytes| {
            let (header, data_start) = read_header(path, bytes)?;
            check_length(path, (&header, data_start), bytes.len() as u64)?;
            Ok((header, data_start))
        })?;
        Ok(Self { path: path.into(), map, header, data_start })
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    pub(super) fn metadata(&self) -> impl Iterator<Item = (&String, &String)> {
        self.header.metadata().iter().flatten()
    }

    pub(super) fn get(&self, name: &str) -> Result<StoredTensor<'_>> {
        self.get_as(name, |info| dtype_of(&self.path, name, info))
    }

    pub(super) fn get_fp8_codes(&self, name: &str) -> Result<StoredTensor<'_>> {
        self.get_as(name, |info| match info.dtype {
            safetensors::Dtype::F8_E4M3 => Ok(DType::U8),
            other => Err(Error::UnsupportedDType {
                path: self.path.clone(),
                name: name.into(),
                dtype: format!("{other} with the scales of FP8"),
            }),
        })
    }

    fn get_as(
        &self,
        name: &str,
        dtype: impl Fn(&TensorInfo) -> Result<DType>,
    ) -> Result<StoredTensor<'_>> {
        let Some(info) = self.header.info(name) else {
            return Err(Error::MissingTensor { path: self.path.clone(), name: name.into() });
        };
        let dtype = dtype(info)?;
        self.map.verify()?;
        let (start, end) = info.data_offsets;
        Ok(StoredTensor {
            file: &self.map,
            dtype,
            shape: &info.shape,
            bytes: &self.map[self.data_start..][start..end],
        })
    }
}

pub(super) fn dtype_of(path: &Path, name: &str, info: &TensorInfo) -> Result<DType> {
    let known = DTYPES.iter().find(|(_, stored)| *stored == info.dtype);
    known.map(|&(dtype, _)| dtype).ok_or_else(|| Error::UnsupportedDType {
        path: path.into(),
        name: name.into(),
        dtype: info.dtype.to_string(),
    })
}

pub(super) fn read_header(path: &Path, bytes: &[u8]) -> Result<(Metadata, usize)> {
    parse_header(path, bytes).map_err(|error| file::identify(path, bytes).unwrap_or(error))
}

/// The header and where the data starts. Unlike the library's reader, this tells a short file from
/// a foreign one, and gives its sizes.
fn parse_header(path: &Path, bytes: &[u8]) -> Result<(Metadata, usize)> {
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
    // The parser trusts text that it has checked, so it gets a copy that cannot change.
    let header = header.to_vec();
    // Deserialising checks that the tensors tile the data, and that each fills its range.
    let header: Metadata = serde_json::from_slice(&header)
        .map_err(|error| Error::invalid(path, format!("has a damaged header: {error}")))?;
    Ok((header, data_start))
}

pub(super) fn check_length(
    path: &Path,
    (header, data_start): (&Metadata, usize),
    actual: u64,
) -> Result<()> {
    let expected = (data_start as u64).saturating_add(header.data_len() as u64);
    if actual < expected {
        return Err(Error::Incomplete { path: path.into(), expected, actual });
    }
    if actual > expected {
        let problem = format!(
            "is damaged: it has {actual} bytes but its header describes {expected}; \
             download it again"
        );
        return Err(Error::invalid(path, problem));
    }
    Ok(())
}
