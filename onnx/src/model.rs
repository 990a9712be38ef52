//! A model that has been read, and is on no device yet.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use crate::code::{self, Linked};
use crate::file::{self, Source};
use crate::{Port, Result};

/// An ONNX model whose weights are still in its files. Clones are cheap.
#[derive(Clone)]
pub struct Model(pub(crate) Arc<Contents>);

pub(crate) struct Contents {
    pub linked: Linked,
    pub source: Source,
    producer: String,
    opsets: BTreeMap<String, i64>,
    metadata: BTreeMap<String, String>,
}

impl Model {
    /// Maps a file, and the files of external data in its folder.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (source, bytes) = Source::open(path.as_ref())?;
        Self::read(source, bytes)
    }

    /// Reads a model that has no external data.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Self::from_parts(bytes, [])
    }

    /// Reads a model, with the contents of each file of external data under its location.
    pub fn from_parts(
        model: Vec<u8>,
        external: impl IntoIterator<Item = (String, Vec<u8>)>,
    ) -> Result<Self> {
        let external = external.into_iter().map(|(location, bytes)| (location, bytes.into()));
        Self::read(Source::with_external(external.collect()), model.into())
    }

    fn read(mut source: Source, bytes: Bytes) -> Result<Self> {
        let read =
            file::parse(bytes).and_then(|model| Ok((code::link(&model, &mut source)?, model)));
        let (linked, model) = read.map_err(|error| source.explain(error))?;
        source.verify()?;
        let opsets = model.opset_import.into_iter().map(|own| (own.domain, own.version)).collect();
        let metadata = model.metadata_props.into_iter().map(|own| (own.key, own.value)).collect();
        let producer = model.producer_name;
        Ok(Self(Arc::new(Contents { linked, source, producer, opsets, metadata })))
    }

    /// What a run must be given. An input that has an initializer is a constant, and is not listed.
    pub fn inputs(&self) -> &[Port] {
        &self.0.linked.inputs
    }

    /// What a run gives.
    pub fn outputs(&self) -> &[Port] {
        &self.0.linked.outputs
    }

    /// Every op and type of the model that heapwise lacks, in order. A session needs none.
    pub fn missing(&self) -> impl Iterator<Item = &str> {
        self.0.linked.missing.iter().map(String::as_str)
    }

    /// How many nodes each op has, with subgraphs, and with functions wherever they are called.
    pub fn ops(&self) -> &BTreeMap<String, usize> {
        &self.0.linked.op_counts
    }

    /// The bytes of its initializers and constants, as they are stored.
    pub fn weight_bytes(&self) -> u64 {
        self.0.linked.constants.iter().map(|(_, stored)| stored.bytes.len() as u64).sum()
    }

    /// The program that wrote it.
    pub fn producer(&self) -> &str {
        &self.0.producer
    }

    /// The version of each domain of ops. The standard one is `""`.
    pub fn opsets(&self) -> &BTreeMap<String, i64> {
        &self.0.opsets
    }

    /// Its `metadata_props`.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.0.metadata
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Model({} nodes)", self.ops().values().sum::<usize>())
    }
}
