//! Files of weights.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use heapwise::formats::{Gguf, SafeTensors};
use pyo3::prelude::*;

use crate::device::Device;
use crate::error::Result;
use crate::gil::Unlock;
use crate::tensor::{Given, Tensor};

#[pyfunction]
pub fn load(py: Python<'_>, path: PathBuf, device: &Device) -> Result<Vec<(String, Tensor)>> {
    macro_rules! all_of {
        ($file:expr) => {{
            let file = $file;
            file.names().map(|name| Ok((name.to_owned(), file.load(name, &device.0)?))).collect()
        }};
    }
    let named: heapwise::formats::Result<Vec<_>> = py.unlocked(|| match is_gguf(&path) {
        true => all_of!(Gguf::open(&path)?),
        false => all_of!(SafeTensors::open(&path)?),
    });
    Ok(named?.into_iter().map(|(name, tensor)| (name, tensor.into())).collect())
}

#[derive(IntoPyObject)]
pub enum Metadata {
    Strings(BTreeMap<String, String>),
    Json(String),
}

#[pyfunction]
pub fn metadata(py: Python<'_>, path: PathBuf) -> Result<Metadata> {
    py.unlocked(|| {
        if is_gguf(&path) {
            return Ok(Metadata::Json(Gguf::open(&path)?.metadata_json()?));
        }
        let file = SafeTensors::open(&path)?;
        let entries = file.metadata().into_iter().map(|(key, value)| (key.into(), value.into()));
        Ok(Metadata::Strings(entries.collect()))
    })
}

#[pyfunction]
pub fn save(
    py: Python<'_>,
    path: PathBuf,
    named: Vec<(String, Given)>,
    metadata: Vec<(String, String)>,
) -> Result<()> {
    let tensors = named.iter().map(|(name, given)| (name, &given.0));
    Ok(py.unlocked(|| SafeTensors::save_with_metadata(path, tensors, metadata))?)
}

fn is_gguf(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"))
}
