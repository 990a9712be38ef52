//! A tensor that is still in its file.

use std::fmt;
use std::path::Path;

use heapwise_core::{DType, Device, Tensor};

use crate::mapping::Mapping;
use crate::{Error, Result};

/// A tensor as its file holds it.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct StoredTensor<'a> {
    /// The type of its elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: &'a [usize],
    /// Its elements, row-major and little-endian, at any alignment. They lie in the mapped file,
    /// so [`verify`](Self::verify) after reading them.
    pub bytes: &'a [u8],
    pub(crate) file: &'a Mapping,
}

impl StoredTensor<'_> {
    /// Fails if the file has changed since it was opened, so that `bytes` may have read wrong.
    pub fn verify(&self) -> Result<()> {
        self.file.verify()
    }

    /// Reads its bytes from the file again, for a [source](Tensor::with_source). That fails if the
    /// file has changed.
    pub fn reader(&self) -> impl Fn() -> Result<Vec<u8>> + Send + Sync + use<> {
        self.file.reader(self.bytes)
    }

    pub(crate) fn load(self, path: &Path, name: &str, device: &Device) -> Result<Tensor> {
        let read = self.reader();
        let uploaded = Tensor::from_bytes(device, self.dtype, self.shape, self.bytes);
        self.verify()?;
        uploaded
            .and_then(|tensor| tensor.with_source(move || Ok(read()?)))
            .map_err(Error::of_tensor(path, name))
    }
}

impl fmt::Debug for StoredTensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StoredTensor({} {:?})", self.dtype, self.shape)
    }
}
