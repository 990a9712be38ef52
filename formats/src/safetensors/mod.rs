//! Weights in the safetensors format: one file, or several behind an index.

mod receiver;
#[cfg(not(target_family = "wasm"))]
mod save;
mod shard;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use heapwise_core::{DType, Device, Tensor};
use safetensors::Dtype;
use serde::Deserialize;

use crate::{Error, Result, StoredTensor, read_json};
pub use receiver::Receiver;
use shard::Shard;

/// Each dtype, and the format's name for it.
const DTYPES: [(DType, Dtype); 11] = [
    (DType::F32, Dtype::F32),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::U32, Dtype::U32),
    (DType::I16, Dtype::I16),
    (DType::U16, Dtype::U16),
    (DType::I8, Dtype::I8),
    (DType::U8, Dtype::U8),
    (DType::Bool, Dtype::BOOL),
];

/// Named tensors in memory-mapped files. Once a file has changed, its tensors give
/// [`Error::Changed`].
#[derive(Debug)]
pub struct SafeTensors {
    path: PathBuf,
    shards: Vec<Shard>,
    shard_of: BTreeMap<String, usize>,
}

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

impl Index {
    /// The files that it lists, in order. They stay inside the index's folder.
    fn files(&self, path: &Path) -> Result<Vec<String>> {
        let files: BTreeSet<&String> = self.weight_map.values().collect();
        let stays_inside =
            |part: Component| matches!(part, Component::Normal(_) | Component::CurDir);
        match files.iter().find(|file| !Path::new(file).components().all(stays_inside)) {
            Some(file) => Err(Error::invalid(path, format!("lists {file}, outside its folder"))),
            None => Ok(files.into_iter().cloned().collect()),
        }
    }
}

impl SafeTensors {
    /// Maps a `.safetensors` file, or all those that a `.json` index lists, and checks that each is
    /// whole. No tensor's data is read until it is used.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if path.extension().is_some_and(|extension| extension == "json") {
            return Self::open_index(path);
        }
        let shard = Shard::open(path)?;
        let shard_of = shard.names().into_iter().map(|name| (name, 0)).collect();
        Ok(Self { path: path.into(), shards: vec![shard], shard_of })
    }

    fn open_index(path: &Path) -> Result<Self> {
        let index: Index = read_json(path)?;
        let files = index.files(path)?;
        let open = |file| Shard::open(&path.with_file_name(file)).map_err(Error::listed_in(path));
        let shards: Vec<Shard> = files.iter().map(open).collect::<Result<_>>()?;
        let place = |(name, file)| (name, files.partition_point(|other| *other < file));
        // As in transformers, a tensor of a shard counts even if the index leaves it out.
        let held = (0..)
            .zip(&shards)
            .flat_map(|(at, own)| own.names().into_iter().map(move |name| (name, at)));
        let shard_of = held.chain(index.weight_map.into_iter().map(place)).collect();
        Ok(Self { path: path.into(), shards, shard_of })
    }

    /// The files that an index lists, relative to its folder. They need not exist yet.
    pub fn files_in_index(index: impl AsRef<Path>) -> Result<Vec<String>> {
        read_json::<Index>(&index)?.files(index.as_ref())
    }

    /// The text in the header's `__metadata__`. Where shards differ on a key, the first counts.
    pub fn metadata(&self) -> BTreeMap<&str, &str> {
        let entries = self.shards.iter().rev().flat_map(Shard::metadata);
        entries.map(|(key, value)| (key.as_str(), value.as_str())).collect()
    }

    /// The names of the tensors, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.shard_of.keys().map(String::as_str)
    }

    /// Whether there is a tensor of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.shard_of.contains_key(name)
    }

    /// The tensor of this name.
    pub fn get(&self, name: &str) -> Result<StoredTensor<'_>> {
        self.shard(name)?.get(name)
    }

    /// A tensor of `F8_E4M3`, as bytes. With their scales, they make the blocks of [`DType::FP8`].
    pub fn get_fp8_codes(&self, name: &str) -> Result<StoredTensor<'_>> {
        self.shard(name)?.get_fp8_codes(name)
    }

    fn shard(&self, name: &str) -> Result<&Shard> {
        match self.shard_of.get(name) {
            Some(&shard) => Ok(&self.shards[shard]),
            None => Err(Error::MissingTensor { path: self.path.clone(), name: name.into() }),
        }
    }

    /// Uploads the tensor of this name to a device.
    pub fn load(&self, name: &str, device: &Device) -> Result<Tensor> {
        self.get(name)?.load(&self.path, name, device)
    }
}
