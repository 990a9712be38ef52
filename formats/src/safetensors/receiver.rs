//! A safetensors file that arrives in pieces, as from a network.

use std::collections::BTreeMap;
use std::path::PathBuf;

use heapwise_core::{Device, Tensor};
use safetensors::tensor::Metadata;

use super::shard::{check_length, dtype_of, read_header};
use crate::{Error, Result};

/// So much of a file's start tells what it is, if it is not safetensors.
const TELLING_BYTES: usize = 256;

/// Uploads each tensor of a safetensors file as soon as its bytes have come, so the host never
/// holds more than one. Such tensors have no [source](Tensor::with_source).
#[derive(Debug)]
pub struct Receiver {
    name: PathBuf,
    device: Device,
    header: Option<(Metadata, usize)>,
    /// The names still to come, the next one last.
    awaited: Vec<String>,
    pending: Vec<u8>,
    received: u64,
    tensors: BTreeMap<String, Tensor>,
}

impl Receiver {
    /// `name` is the file's, for errors.
    pub fn new(name: impl Into<PathBuf>, device: &Device) -> Self {
        let (header, awaited, pending, received, tensors) = Default::default();
        Self {
            name: name.into(),
            device: device.clone(),
            header,
            awaited,
            pending,
            received,
            tensors,
        }
    }

    /// Takes the next bytes of the file.
    pub fn push(&mut self, piece: &[u8]) -> Result<()> {
        let reserved = self.pending.try_reserve(piece.len());
        reserved.map_err(|_| {
            Error::invalid(&self.name, "has a tensor too large for the host's memory")
        })?;
        self.pending.extend_from_slice(piece);
        self.received += piece.len() as u64;
        if self.header.is_none() {
            match self.take_header() {
                Err(Error::Incomplete { .. }) => return Ok(()),
                Err(_) if self.pending.len() < TELLING_BYTES => return Ok(()),
                outcome => outcome?,
            }
        }
        self.take_tensors()
    }

    /// Checks that the file was whole, and gives its tensors by name.
    pub fn finish(mut self) -> Result<BTreeMap<String, Tensor>> {
        let (header, data_start) = match self.header.take() {
            Some(header) => header,
            None => read_header(&self.name, &self.pending)?,
        };
        check_length(&self.name, (&header, data_start), self.received)?;
        match self.awaited.pop() {
            Some(name) => Err(Error::MissingTensor { path: self.name, name }),
            None => Ok(self.tensors),
        }
    }

    fn take_header(&mut self) -> Result<()> {
        let (header, data_start) = self.header.insert(read_header(&self.name, &self.pending)?);
        self.awaited = header.offset_keys().into_iter().rev().collect();
        self.pending.drain(..*data_start);
        Ok(())
    }

    fn take_tensors(&mut self) -> Result<()> {
        let Some((header, data_start)) = &self.header else { return Ok(()) };
        while let Some((name, info)) =
            self.awaited.last().and_then(|name| Some((name, header.info(name)?)))
        {
            let (dtype, length) =
                (dtype_of(&self.name, name, info)?, info.data_offsets.1 - info.data_offsets.0);
            let Some(bytes) = self.pending.get(..length) else { return Ok(()) };
            let tensor = Tensor::from_bytes(&self.device, dtype, &info.shape, bytes);
            self.tensors.insert(name.clone(), tensor.map_err(Error::of_tensor(&self.name, name))?);
            self.awaited.pop();
            self.pending.drain(..length);
        }
        check_length(&self.name, (header, *data_start), self.received)
    }
}
