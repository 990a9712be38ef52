//! The files that a model's bytes lie in.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use heapwise_formats::MappedFile;

use super::proto::TensorProto;
use crate::{Error, Result};

/// Where a model's external data is found, and the files that have been mapped for it.
#[derive(Default)]
pub struct Source {
    /// The model's file, unless it came as bytes.
    path: Option<PathBuf>,
    /// By location.
    external: BTreeMap<String, Bytes>,
    files: Vec<Arc<MappedFile>>,
}

struct Shared(Arc<MappedFile>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        (*self.0).as_ref()
    }
}

impl Source {
    /// Also gives the bytes of the model's own file.
    pub fn open(path: &Path) -> Result<(Self, Bytes)> {
        let mut source = Self { path: Some(path.into()), ..Self::default() };
        let bytes = source.map(path)?;
        Ok((source, bytes))
    }

    pub fn with_external(external: BTreeMap<String, Bytes>) -> Self {
        Self { external, ..Self::default() }
    }

    /// Fails if a file has changed, so that what was read from it may be wrong.
    pub fn verify(&self) -> Result<()> {
        Ok(self.files.iter().try_for_each(|file| file.verify())?)
    }

    /// Names the file in an error of parsing, or says what it really is.
    pub fn explain(&self, error: Error) -> Error {
        let (Some(path), Some(file), Error::Invalid { problem }) =
            (&self.path, self.files.first(), &error)
        else {
            return error;
        };
        match file.verify().err().or_else(|| file.identify(path)) {
            Some(cause) => cause.into(),
            None => Error::invalid(format_args!("{}: {problem}", path.display())),
        }
    }

    /// The `length` bytes of a tensor that is in another file.
    pub fn external(&mut self, tensor: &TensorProto, length: usize) -> Result<Bytes> {
        let entry = |key: &str| {
            let found = tensor.external_data.iter().find(|entry| entry.key == key);
            found.map(|entry| entry.value.as_str())
        };
        let name = &tensor.name;
        let (Some(location), Ok(offset)) =
            (entry("location"), entry("offset").unwrap_or("0").parse::<usize>())
        else {
            return Err(Error::invalid(format_args!("`{name}` has no valid external location")));
        };
        if let Some(stated) = entry("length").filter(|stated| stated.parse() != Ok(length)) {
            return Err(Error::invalid(format_args!(
                "`{name}` takes {length} bytes, not {stated}"
            )));
        }
        if !self.external.contains_key(location) {
            let bytes = self.map(&self.locate(location)?)?;
            self.external.insert(location.into(), bytes);
        }
        let (bytes, end) = (&self.external[location], offset.saturating_add(length));
        if end <= bytes.len() {
            return Ok(bytes.slice(offset..end));
        }
        let path = self.path.as_ref().map_or(location.into(), |own| own.with_file_name(location));
        let file = self.files.iter().find(|file| (***file).as_ref().as_ptr() == bytes.as_ptr());
        let (expected, actual) = (end as u64, bytes.len() as u64);
        let known = file.and_then(|file| file.identify(&path));
        Err(known.unwrap_or(heapwise_formats::Error::Incomplete { path, expected, actual }).into())
    }

    /// The path of a location, which must lie in the model's folder. Where the model is itself a
    /// link, as in Hugging Face's cache, the folder that it leads to counts too.
    fn locate(&self, location: &str) -> Result<PathBuf> {
        let Some(model) = &self.path else {
            return Err(Error::invalid(format_args!(
                "its external data `{location}` was not given; open the model by its path"
            )));
        };
        let outside =
            || Error::invalid(format_args!("the external data `{location}` is outside its folder"));
        let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(location).components().all(descends) {
            return Err(outside());
        }
        let path = model.with_file_name(location);
        let real = path.canonicalize().map_err(|_| heapwise_formats::Error::MissingShard {
            path: path.clone(),
            index: model.clone(),
        })?;
        let folders = [
            model.with_file_name(".").canonicalize(),
            model.canonicalize().map(|target| target.with_file_name("")),
        ];
        let is_inside = folders.iter().flatten().any(|folder| real.starts_with(folder));
        if is_inside { Ok(path) } else { Err(outside()) }
    }

    fn map(&mut self, path: &Path) -> Result<Bytes> {
        let file = Arc::new(MappedFile::open(path)?);
        self.files.push(file.clone());
        Ok(Bytes::from_owner(Shared(file)))
    }
}
