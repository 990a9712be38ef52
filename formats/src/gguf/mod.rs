//! Weights and metadata in the GGUF format: one file, or the numbered parts of a split one.
//!
//! The `gguf-rs-lib` crate is not used, because it refuses version 2, in which many Llama 2 files
//! are, and any file with a capital or a hyphen in a key.

mod cursor;
mod header;
mod part;
mod types;

use std::collections::BTreeMap;
use std::path::Path;

use heapwise_core::{Device, Tensor};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, Result, StoredTensor};
use header::{Header, MAX_TENSORS};
use part::Part;

/// Named tensors and metadata in memory-mapped files. Once a file has changed, its tensors give
/// [`Error::Changed`]. The metadata is a copy, and stays.
#[derive(Debug)]
pub struct Gguf {
    /// The first holds the metadata.
    parts: Vec<Part>,
    part_of: BTreeMap<String, usize>,
}

impl Gguf {
    /// Maps a file, with the other parts if it is any part of a split one, and checks that each is
    /// whole. No tensor's data is read until it is used.
    ///
    /// A header may take 64 MiB, for 16,384 keys and 65,536 tensors with names of 256 bytes, and
    /// 4,194,304 values in arrays that are nested 8 deep.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let named = Part::open(path)?;
        let count = named.metadata("split.count")?.unwrap_or(1usize);
        if count <= 1 {
            let part_of = named.header.tensors.keys().map(|name| (name.clone(), 0)).collect();
            return Ok(Self { parts: vec![named], part_of });
        }
        let files = Self::files_in_split(&path.file_name().unwrap_or_default().to_string_lossy());
        if files.len() != count {
            let problem = format!(
                "is one of {count} parts, so its name must end like -00001-of-{count:05}.gguf"
            );
            return Err(Error::invalid(path, problem));
        }
        let mut whole = Self { parts: Vec::new(), part_of: BTreeMap::new() };
        for file in files {
            whole.add(Part::open(&path.with_file_name(file)).map_err(Error::listed_in(path))?)?;
        }
        let found = whole.part_of.len();
        match whole.metadata::<usize>("split.tensors.count")? {
            Some(expected) if expected != found => {
                let problem = format!("and its parts hold {found} tensors, not {expected}");
                Err(Error::invalid(path, problem))
            }
            _ => Ok(whole),
        }
    }

    /// Looks at the start of a file that is still to be fetched. It refuses a tensor of a type that
    /// heapwise lacks, and gives `general.architecture`. Without a whole header, it finds nothing.
    pub fn preview(path: impl AsRef<Path>, start: &[u8]) -> Result<Option<String>> {
        let path = path.as_ref();
        let Ok(header) = Header::read_alone(path, start) else { return Ok(None) };
        for (name, entry) in &header.tensors {
            types::dtype_of(path, name, entry.kind)?;
        }
        header.metadata(path, "general.architecture")
    }

    fn add(&mut self, part: Part) -> Result<()> {
        let (place, before) = (self.parts.len(), self.part_of.len());
        self.part_of.extend(part.header.tensors.keys().map(|name| (name.clone(), place)));
        let is_new = self.part_of.len() == before + part.header.tensors.len();
        if !is_new || part.metadata("split.no")? != Some(place) {
            let problem = format!("is not part {} of the same model; download it again", place + 1);
            return Err(Error::invalid(&part.path, problem));
        }
        if self.part_of.len() as u64 > MAX_TENSORS {
            return Err(Error::invalid(
                &part.path,
                format!("takes the tensors past {MAX_TENSORS}"),
            ));
        }
        self.parts.push(part);
        Ok(())
    }

    /// The names of all the parts, in order, if `name` ends like `-00002-of-00003.gguf`. Otherwise
    /// just that name.
    pub fn files_in_split(name: &str) -> Vec<String> {
        let number = |text: &str| {
            let is_plain = text.len() == 5 && text.bytes().all(|byte| byte.is_ascii_digit());
            text.parse::<usize>().ok().filter(|_| is_plain)
        };
        let parts = || {
            let (rest, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
            let (stem, place) = rest.rsplit_once('-')?;
            let all =
                Some(1..=number(count)?).filter(|all| all.contains(&number(place).unwrap_or(0)));
            Some(all?.map(|place| format!("{stem}-{place:05}-of-{count}.gguf")).collect())
        };
        parts().unwrap_or_else(|| vec![name.into()])
    }

    /// The keys of the metadata, sorted.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.parts[0].header.keys.keys().map(String::as_str)
    }

    /// The value of a key, as a number, `bool`, `String` or `Vec` of these. A float that is not
    /// finite reads only as a string.
    pub fn metadata<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.parts[0].metadata(key)
    }

    /// All the metadata, as the text of a JSON object.
    pub fn metadata_json(&self) -> Result<String> {
        let entry = |key| Ok((key, self.metadata::<Value>(key)?));
        Ok(self.keys().map(entry).collect::<Result<Value>>()?.to_string())
    }

    /// The names of the tensors, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.part_of.keys().map(String::as_str)
    }

    /// Whether there is a tensor of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.part_of.contains_key(name)
    }

    /// The tensor of this name. Its axes are in our order, the reverse of the file's.
    pub fn get(&self, name: &str) -> Result<StoredTensor<'_>> {
        self.part_of.get(name).and_then(|&part| self.parts[part].get(name)).unwrap_or_else(|| {
            Err(Error::MissingTensor { path: self.parts[0].path.clone(), name: name.into() })
        })
    }

    /// Uploads the tensor of this name to a device. A quantised one stays packed.
    pub fn load(&self, name: &str, device: &Device) -> Result<Tensor> {
        self.get(name)?.load(&self.parts[0].path, name, device)
    }
}
