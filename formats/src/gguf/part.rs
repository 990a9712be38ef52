//! One GGUF file: a header, and from an aligned place the data of its tensors.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::header::{Entry, Header};
use super::types;
use crate::mapping::Mapping;
use crate::{Result, StoredTensor};

#[derive(Debug)]
pub(super) struct Part {
    pub path: PathBuf,
    pub header: Header,
    map: Mapping,
}

impl Part {
    pub fn open(path: &Path) -> Result<Self> {
        let (map, header) = Mapping::open(path, |bytes| Header::read(path, bytes))?;
        Ok(Self { path: path.into(), header, map })
    }

    pub fn metadata<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.header.metadata(&self.path, key)
    }

    pub fn get(&self, name: &str) -> Option<Result<StoredTensor<'_>>> {
        let Entry { kind, shape, offset, bytes } = self.header.tensors.get(name)?;
        let bytes = &self.map[(self.header.data_start + offset) as usize..][..*bytes as usize];
        Some(types::dtype_of(&self.path, name, *kind).and_then(|dtype| {
            self.map.verify().map(|()| StoredTensor { file: &self.map, dtype, shape, bytes })
        }))
    }
}
