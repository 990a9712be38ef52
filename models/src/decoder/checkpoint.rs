//! The weights in a model's files, by the names of a Hugging Face checkpoint.

use std::collections::HashSet;
use std::sync::Arc;

use heapwise::formats::{Gguf, SafeTensors, StoredTensor};
use heapwise::{DType, Device, Tensor};

use super::check_weight;
use super::weights::{EMBEDDING, OUTPUT, packed_dtype};
use crate::files::{folder, gguf};
use crate::{Config, Error, GeneratorOptions, MemoryPlan, MemoryTarget, ModelFiles, Result};

/// The mapped weights of a model, and its config as they bear it out.
pub(crate) struct Checkpoint<'a> {
    files: &'a ModelFiles,
    store: Store,
    pub config: Config,
}

enum Store {
    SafeTensors(SafeTensors),
    Gguf(Arc<Gguf>),
}

impl<'a> Checkpoint<'a> {
    pub fn open(files: &'a ModelFiles) -> Result<Self> {
        let mut config = files.config().clone();
        let store = match &files.gguf {
            Some(file) => Store::Gguf(file.clone()),
            None => {
                let file = folder::weights(files.path())?;
                config.tied_embeddings = config.tied_embeddings && !holds_distinct_tables(&file)?;
                Store::SafeTensors(file)
            }
        };
        Ok(Self { files, store, config })
    }

    fn stored_name(&self, name: &str) -> String {
        let is_tied = name == EMBEDDING && self.config.tied_embeddings;
        match &self.store {
            Store::Gguf(_) => gguf::tensor_name(name),
            // Of two tied names, a writer may have kept either.
            Store::SafeTensors(file)
                if is_tied && file.contains(OUTPUT) && !file.contains(name) =>
            {
                OUTPUT.into()
            }
            Store::SafeTensors(_) => name.into(),
        }
    }

    /// A weight as it is stored, and the dtype that it gets on a device.
    fn get(&self, name: &str) -> Result<(StoredTensor<'_>, DType)> {
        let stored = match &self.store {
            Store::SafeTensors(file) => file.get(&self.stored_name(name))?,
            Store::Gguf(file) => file.get(&self.stored_name(name))?,
        };
        let wanted = self.files.quantize.filter(|_| stored.dtype.is_float());
        let packed = wanted.and_then(|wanted| packed_dtype(name, stored.shape, wanted));
        Ok((stored, packed.unwrap_or(stored.dtype)))
    }

    pub fn upload(&self, device: &Device, name: &str) -> Result<Tensor> {
        let (stored, dtype) = self.get(name)?;
        let (from, shape, read) = (stored.dtype, stored.shape.to_vec(), stored.reader());
        if dtype == from {
            let tensor = Tensor::from_bytes(device, dtype, &shape, stored.bytes)?;
            stored.verify()?;
            return Ok(tensor.with_source(move || Ok(read()?))?);
        }
        let pack = move |device: &Device, bytes: &[u8]| {
            Tensor::quantize(device, dtype, &shape, (from, bytes))
        };
        let tensor = pack(device, stored.bytes)?;
        stored.verify()?;
        #[cfg(not(target_family = "wasm"))]
        let tensor = tensor.with_source(move || {
            Ok(pack(&<Device as heapwise::OpenDevice>::cpu()?, &read()?)?.to_bytes()?)
        })?;
        Ok(tensor)
    }

    /// Checks every weight on the way.
    pub fn plan(
        &self,
        targets: &[MemoryTarget<'_>],
        room_for: &GeneratorOptions,
    ) -> Result<MemoryPlan> {
        let plan = MemoryPlan::new(&self.config, targets, room_for, |name, shape| {
            let (stored, dtype) = self.get(name)?;
            check_weight(&self.stored_name(name), shape, stored.dtype, stored.shape).map(|()| dtype)
        })?;
        self.refuse_unused(&plan).map(|()| plan)
    }

    /// A model that runs without one of its tensors gives wrong logits and no sign of it.
    fn refuse_unused(&self, plan: &MemoryPlan) -> Result<()> {
        let used: HashSet<_> =
            plan.weights.iter().map(|weight| self.stored_name(&weight.name)).collect();
        let is_unused = |name: &&str| !used.contains(*name);
        let (name, problem) = match &self.store {
            // GGUF has no key for much that llama.cpp does with a tensor if it is there.
            Store::Gguf(file) => (
                file.names().filter(is_unused).find(|&name| name != gguf::ROPE_DIVISORS),
                "is a tensor of a part of the model that is not implemented",
            ),
            // An output projection that is left over is a copy of the embedding.
            Store::SafeTensors(file) => (
                file.names().filter(is_unused).find(|&name| name != OUTPUT && !is_buffer(name)),
                "is a tensor that the model of config.json does not use; check that the config \
                 and the weights are of one model, and of a supported architecture",
            ),
        };
        let Some(name) = name else { return Ok(()) };
        let file = self.files.path().display().to_string();
        Err(Error::Setting { file, name: name.into(), problem: problem.into() })
    }
}

/// Whether older versions of transformers saved this tensor, which it computes from the config.
fn is_buffer(name: &str) -> bool {
    const BUFFERS: [&str; 6] = [
        ".rotary_emb.inv_freq",
        ".rotary_emb.original_inv_freq",
        ".rotary_emb.cos_cached",
        ".rotary_emb.sin_cached",
        ".position_ids",
        ".causal_mask",
    ];
    BUFFERS.iter().any(|end| name.ends_with(end))
}

/// Whether the output projection was trained apart from the embedding, as fine-tuning may do while
/// the config still ties them. It may have changed only the rows of added tokens.
fn holds_distinct_tables(file: &SafeTensors) -> Result<bool> {
    if !(file.contains(EMBEDDING) && file.contains(OUTPUT)) {
        return Ok(false);
    }
    let [embedding, output] = [file.get(EMBEDDING)?, file.get(OUTPUT)?]
        .map(|table| (table.dtype, table.shape, table.bytes));
    Ok(embedding != output)
}
