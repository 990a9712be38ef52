//! Writes tensors as one safetensors file.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use heapwise_core::Tensor;
use safetensors::tensor::{Metadata, TensorInfo};

use super::shard::MAX_HEADER_BYTES;
use super::{DTYPES, SafeTensors};
use crate::{Error, Result};

/// The key under which a header holds text instead of a tensor.
const RESERVED: &str = "__metadata__";

impl SafeTensors {
    /// Saves named tensors, from any devices. The host holds one at a time, and a file that is at
    /// `path` is replaced only once the new one is whole.
    pub fn save<'a>(
        path: impl AsRef<Path>,
        tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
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
        let header = header(&named)
            .map_err(|cause| Error::invalid(path, format!("cannot hold these tensors: {cause}")))?;

        let unwritable = |cause| Error::Unwritable { path: path.into(), cause };
        let folder = path.parent().unwrap_or(path);
        let mut file = tempfile::Builder::new()
            .make_in(folder, |path| File::create_new(path))
            .map_err(unwritable)?;
        file.write_all(&header).map_err(unwritable)?;
        for (name, tensor) in &named {
            let bytes = tensor.to_bytes().map_err(Error::of_tensor(path, name))?;
            file.write_all(&bytes).map_err(unwritable)?;
        }
        file.as_file().sync_all().map_err(unwritable)?;
        file.persist(path).map(drop).map_err(|failure| unwritable(failure.error))
    }
}

/// The bytes that come before the data.
fn header(
    tensors: &[(String, &Tensor)],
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
    let mut text = serde_json::to_vec(&Metadata::new(None, infos)?)?;
    text.resize(text.len().next_multiple_of(8), b' ');
    if text.len() as u64 > MAX_HEADER_BYTES {
        return Err(format!("their names take more than {MAX_HEADER_BYTES} bytes").into());
    }
    Ok([&(text.len() as u64).to_le_bytes(), &text[..]].concat())
}
