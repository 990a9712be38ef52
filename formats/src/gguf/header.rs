//! The header of a GGUF file: counts, metadata and a table of tensors.

use std::collections::BTreeMap;
use std::path::Path;

use serde::de::DeserializeOwned;

use super::cursor::Cursor;
use super::types;
use crate::{Error, Result, file};

const MAGIC: &[u8] = b"GGUF";
const MAX_KEYS: u64 = 1 << 14;
pub(super) const MAX_TENSORS: u64 = 1 << 16;
const MAX_NAME_BYTES: u64 = 256;
const MAX_AXES: u32 = 4;
const DEFAULT_ALIGNMENT: u32 = 32;

#[derive(Debug)]
pub(super) struct Header {
    /// A copy of the file as far as the metadata goes, since the file may change.
    bytes: Vec<u8>,
    /// Where each key's type and value are.
    pub keys: BTreeMap<String, usize>,
    pub tensors: BTreeMap<String, Entry>,
    pub data_start: u64,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub kind: u32,
    pub shape: Vec<usize>,
    /// From the start of the data.
    pub offset: u64,
    /// 0 for a type that heapwise lacks.
    pub bytes: u64,
}

impl Header {
    pub fn read(path: &Path, map: &[u8]) -> Result<Self> {
        let header = Self::read_alone(path, map)?;
        header.check_data(path, map.len() as u64).map(|()| header)
    }

    /// From bytes that may end before the tensors do.
    pub fn read_alone(path: &Path, map: &[u8]) -> Result<Self> {
        if !map.starts_with(MAGIC) {
            let foreign = || Error::invalid(path, "is not a GGUF file");
            return Err(file::identify(path, map).unwrap_or_else(foreign));
        }
        let mut cursor = Cursor::new(path, map, MAGIC.len());
        check_version(path, cursor.u32()?)?;
        let counts = (cursor.count("tensors", MAX_TENSORS)?, cursor.count("keys", MAX_KEYS)?);
        let keys = read_named(&mut cursor, counts.1, |cursor, _| {
            let at = cursor.at;
            cursor.skip_value().map(|()| at)
        })?;
        let bytes = map[..cursor.at].to_vec();
        let tensors = read_named(&mut cursor, counts.0, Entry::read)?;
        let header_end = cursor.at as u64;

        let mut header = Self { bytes, keys, tensors, data_start: 0 };
        let alignment = header.metadata(path, "general.alignment")?.unwrap_or(DEFAULT_ALIGNMENT);
        if !alignment.is_power_of_two() {
            let problem = format!("has general.alignment = {alignment}, not a power of two");
            return Err(Error::invalid(path, problem));
        }
        header.data_start = header_end.next_multiple_of(alignment.into());
        Ok(header)
    }

    /// Checks that the tensors lie apart, and inside the file.
    fn check_data(&self, path: &Path, actual: u64) -> Result<()> {
        let mut tensors = Vec::from_iter(&self.tensors);
        tensors.sort_by_key(|(_, entry)| (entry.offset, entry.bytes));
        let mut end = 0;
        for (name, entry) in &tensors {
            if entry.offset < end {
                let problem = format!("has a damaged header: {name} overlaps another tensor");
                return Err(Error::invalid(path, problem));
            }
            end = entry.offset.saturating_add(entry.bytes);
        }
        let expected = self.data_start.saturating_add(end);
        if !tensors.is_empty() && actual < expected {
            return Err(Error::Incomplete { path: path.into(), expected, actual });
        }
        Ok(())
    }

    pub fn metadata<T: DeserializeOwned>(&self, path: &Path, key: &str) -> Result<Option<T>> {
        let Some(&at) = self.keys.get(key) else { return Ok(None) };
        // The copy is checked too, since it may have been made while the file was being written.
        Cursor::new(path, &self.bytes, at).skip_value()?;
        serde_json::from_value(Cursor::new(path, &self.bytes, at).value()?)
            .map_err(|cause| Error::invalid(path, format!("has a malformed {key}: {cause}")))
    }
}

/// Versions 2 and 3 differ only in that 3 may be big-endian.
fn check_version(path: &Path, version: u32) -> Result<()> {
    let problem = match version {
        2 | 3 => return Ok(()),
        _ if version.swap_bytes() == 3 => "is big-endian; use a little-endian copy".into(),
        _ => format!("is of GGUF version {version}; versions 2 and 3 are supported"),
    };
    Err(Error::invalid(path, problem))
}

fn read_named<T>(
    cursor: &mut Cursor<'_>,
    count: u64,
    read: impl Fn(&mut Cursor<'_>, &str) -> Result<T>,
) -> Result<BTreeMap<String, T>> {
    let mut named = BTreeMap::new();
    for _ in 0..count {
        let name = cursor.text(MAX_NAME_BYTES)?;
        if named.insert(name.to_string(), read(cursor, &name)?).is_some() {
            return Err(cursor.damaged(format_args!("it has {name:?} twice")));
        }
    }
    Ok(named)
}

impl Entry {
    fn read(cursor: &mut Cursor<'_>, name: &str) -> Result<Self> {
        let axes = cursor.u32()?;
        if axes > MAX_AXES {
            return Err(cursor.damaged(format_args!("{name} has {axes} axes, past {MAX_AXES}")));
        }
        let length = |_| Ok(cursor.count("elements on an axis", usize::MAX as u64)? as usize);
        let mut shape = (0..axes).map(length).collect::<Result<Vec<_>>>()?;
        // The file gives the innermost axis first.
        shape.reverse();
        let (kind, offset) = (cursor.u32()?, cursor.u64()?);
        let Ok(dtype) = types::dtype(kind) else {
            return Ok(Self { kind, shape, offset, bytes: 0 });
        };
        let elements = shape.iter().try_fold(1usize, |count, &length| count.checked_mul(length));
        let fills_blocks = shape.last().unwrap_or(&1).is_multiple_of(dtype.block_len());
        match elements.filter(|_| fills_blocks) {
            Some(elements) => Ok(Self { kind, shape, offset, bytes: dtype.bytes(elements) }),
            None => Err(cursor.damaged(format_args!("{name} cannot be {dtype}{shape:?}"))),
        }
    }
}
