//! Files of weights.

use std::path::PathBuf;

use heapwise::formats::{Gguf, SafeTensors};
use pyo3::prelude::*;

use crate::device::Device;
use crate::error::Result;
use crate::tensor::{Given, Tensor};

#[pyfunction]
pub fn load(py: Python<'_>, path: PathBuf, device: &Device) -> Result<Vec<(String, Tensor)>> {
    macro_rules! all_of {
        ($file:expr) => {{
            let file = $file;
            file.names().map(|name| Ok((name.to_owned(), file.load(name, &device.0)?))).collect()
        }};
    }
    let is_gguf = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"));
    let named: heapwise::formats::Result<Vec<_>> = py.detach(|| match is_gguf {
        true => all_of!(Gguf::open(&path)?),
        false => all_of!(SafeTensors::open(&path)?),
    });
    Ok(named?.into_iter().map(|(name, tensor)| (name, tensor.into())).collect())
}

#[pyfunction]
pub fn save(py: Python<'_>, path: PathBuf, named: Vec<(String, Given)>) -> Result<()> {
    Ok(py.detach(|| SafeTensors::save(path, named.iter().map(|(name, given)| (name, &given.0))))?)
}
