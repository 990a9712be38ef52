//! Writes tensors as one safetensors file.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use heapwise_core::Tensor;
use safetensors::tensor::{Metadata, TensorInfo};

use super::shard::MAX_HEADER_BYTES;
use super::{DTYPES, SafeTensors};
use crate::replace::Replacement;
use crate::{Error, Result};

/// The key under which a header holds text instead of a tensor.
const RESERVED: &str = "__metadata__";

impl SafeTensors {
    /// Saves named tensors, from any devices. The host holds one at a time, and a file that is at
    /// `path` is replaced only once the new one is whole. It keeps its mode, and its owner and
    /// group where the system allows. A symlink is followed.
    pub fn save<'a>(
        path: impl AsRef<Path>,
        tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
    ) -> Result<()> {
        Self::save_with_metadata(path, tensors, BTreeMap::<String, String>::new())
    }

    /// As [`save`](Self::save), with text for [`metadata`](Self::metadata) to give back.
    pub fn save_with_metadata<'a>(
        path: impl AsRef<Path>,
        tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
        metadata: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<()> {
        let (path, mut named) = (path.as_ref(), BTreeMap::new());
        for (name, tensor) in tensors {
            let name = name.as_ref();
            if name == RESERVED || named.insert(name.to_owned(), tensor).is_some() {
                let problem = format!("cannot hold a tensor named {name}: that name is taken");
                return Err(Error::invalid(path, problem));
            }
        }
        // With the widest elements first, every tensor is aligned for a reader that maps the file.
        let mut named = Vec::from_iter(named);
        named.sort_by_key(|(_, tensor)| Reverse(tensor.dtype().size()));
        let metadata = metadata.into_iter().map(|(key, value)| (key.into(), value.into()));
        let header = header(&named, metadata.collect())
            .map_err(|cause| Error::invalid(path, format!("cannot hold these tensors: {cause}")))?;

        let unwritable = |cause| Error::Unwritable { path: path.into(), cause };
        let mut file = Replacement::begin(path).map_err(unwritable)?;
        file.write_all(&header).map_err(unwritable)?;
        for (name, tensor) in &named {
            let bytes = tensor.to_bytes().map_err(Error::of_tensor(path, name))?;
            file.write_all(&bytes).map_err(unwritable)?;
        }
        file.commit().map_err(unwritable)
    }
}

/// The bytes that come before the data.
fn header(
    tensors: &[(String, &Tensor)],
    metadata: BTreeMap<String, String>,
) -> std::result::Result<Vec<u8>, Box<dyn std::error::Error>> {
    let (mut infos, mut start) = (Vec::new(), 0usize);
    for (name, tensor) in tensors {
        let known = DTYPES.iter().find(|(dtype, _)| *dtype == tensor.dtype());
        let &(_, dtype) = known.ok_or_else(|| format!("the format has no {}", tensor.dtype()))?;
        let end = start.saturating_add(tensor.len().saturating_mul(tensor.dtype().size()));
        let info = TensorInfo { dtype, shape: tensor.shape().into(), data_offsets: (start, end) };
        infos.push((name.clone(), info));
        start = end;
    }
    let mut json = serde_json::to_value(Metadata::new(None, infos)?)?;
    // The library would write it in hash order, and so other bytes each time.
    if !metadata.is_empty() {
        json[RESERVED] = metadata.into_iter().collect();
    }
    let mut text = serde_json::to_vec(&json)?;
    text.resize(text.len().next_multiple_of(8), b' ');
    if text.len() as u64 > MAX_HEADER_BYTES {
        return Err(format!(
            "their names and the metadata take more than {MAX_HEADER_BYTES} bytes"
        )
        .into());
    }
    Ok([&(text.len() as u64).to_le_bytes(), &text[..]].concat())
}
