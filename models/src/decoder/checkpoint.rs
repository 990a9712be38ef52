//! Finds each weight of a model in its files.

use std::collections::HashSet;
use std::sync::Arc;

use heapwise::formats::{Gguf, SafeTensors, StoredTensor};
use heapwise::{DType, Device, Tensor};

use super::check_dtype;
use super::dtypes::packed_dtype;
use super::recipe::Recipe;
use super::scaled::Scaled;
use crate::architecture::{Blueprint, Format, WeightSpec};
use crate::blocks::{EMBEDDING, OUTPUT};
use crate::files::{folder, gguf};
use crate::{Config, Error, GeneratorOptions, MemoryPlan, MemoryTarget, ModelFiles, Result};

/// Where a checkpoint may keep its text model. The first is that of one with no other.
const TEXT_MODELS: [&str; 3] = ["model.", "model.language_model.", "language_model.model."];

/// The mapped weights of a model, and its config as they bear it out.
pub(crate) struct Checkpoint<'a> {
    files: &'a ModelFiles,
    store: Store,
    pub config: Config,
    pub blueprint: Arc<Blueprint>,
}

enum Store {
    /// With one of [`TEXT_MODELS`].
    SafeTensors(SafeTensors, &'static str),
    Gguf(Arc<Gguf>),
}

/// A weight's tensors in a file.
struct Found<'a> {
    names: Vec<String>,
    tensors: Vec<StoredTensor<'a>>,
    recipe: Recipe,
    /// The one that it gets on a device.
    dtype: DType,
}

impl Store {
    fn format(&self) -> Format {
        match self {
            Self::SafeTensors(..) => Format::SafeTensors,
            Self::Gguf(_) => Format::Gguf,
        }
    }

    /// The file's name for a tensor of the text model.
    fn own_name(&self, name: &str) -> String {
        let Self::SafeTensors(_, text_model) = self else { return name.into() };
        match name.strip_prefix("model.") {
            Some(rest) => format!("{text_model}{rest}"),
            None if text_model.starts_with("language_model.") => format!("language_model.{name}"),
            None => name.into(),
        }
    }

    fn contains(&self, name: &str) -> bool {
        match self {
            Self::SafeTensors(file, _) => file.contains(name),
            Self::Gguf(file) => file.contains(name),
        }
    }

    fn get(&self, name: &str) -> Result<StoredTensor<'_>> {
        Ok(match self {
            Self::SafeTensors(file, _) => file.get(name)?,
            Self::Gguf(file) => file.get(name)?,
        })
    }

    fn get_codes(&self, name: &str, scaled: Option<Scaled>) -> Result<StoredTensor<'_>> {
        match (self, scaled) {
            (Self::SafeTensors(file, _), Some(Scaled::Fp8)) => Ok(file.get_fp8_codes(name)?),
            _ => self.get(name),
        }
    }

    /// Whether the output projection was trained apart from the embedding, as fine-tuning may do while
    /// the config still ties them. It may have changed only the rows of added tokens.
    fn holds_distinct_tables(&self) -> Result<bool> {
        let [embedding, output] = [EMBEDDING[0], OUTPUT[0]].map(|name| self.own_name(name));
        if !(self.contains(&embedding) && self.contains(&output)) {
            return Ok(false);
        }
        let [embedding, output] = [self.get(&embedding)?, self.get(&output)?]
            .map(|table| (table.dtype, table.shape, table.bytes));
        Ok(embedding != output)
    }
}

impl<'a> Checkpoint<'a> {
    pub fn open(files: &'a ModelFiles) -> Result<Self> {
        let mut config = files.config().clone();
        let store = match &files.gguf {
            Some(file) => Store::Gguf(file.clone()),
            None => {
                let file = folder::weights(files.path())?;
                let is_used = |start: &&str| file.names().any(|name| name.starts_with(start));
                let text_model = TEXT_MODELS.into_iter().rfind(is_used).unwrap_or(TEXT_MODELS[0]);
                Store::SafeTensors(file, text_model)
            }
        };
        config.tied_embeddings = config.tied_embeddings && !store.holds_distinct_tables()?;
        Ok(Self { files, store, blueprint: Arc::new(Blueprint::of(&config)?), config })
    }

    /// Takes the first form of a weight that the file has, and checks it.
    fn find(&self, weight: &WeightSpec) -> Result<Found<'_>> {
        let store = &self.store;
        let mut forms = Vec::from_iter(
            weight.stored.iter().filter(|own| own.format == store.format()).cloned(),
        );
        if weight.name == EMBEDDING[0] && self.config.tied_embeddings {
            // Of two tied names, a writer may have kept either.
            forms.push(crate::architecture::Stored::safetensors(OUTPUT[0]));
        }
        let is_there = |name: &str| store.contains(&store.own_name(&name.replace("{}", "0")));
        let stored =
            forms.swap_remove(forms.iter().position(|own| is_there(&own.name)).unwrap_or(0));

        let (name, mut shape) =
            (store.own_name(&stored.name), Recipe::stored_shape(&stored, &weight.shape));
        let names = match name.contains("{}") && !shape.is_empty() {
            true => {
                (0..shape.remove(0)).map(|index| name.replace("{}", &index.to_string())).collect()
            }
            false => vec![name],
        };
        let (mut used, mut tensors) = (Vec::new(), Vec::new());
        let mut recipe =
            Recipe { stored, dtype: DType::F32, scaled: None, shape: weight.shape.clone() };
        for (index, name) in names.iter().enumerate() {
            let (dtype, scaled) = self.read(name, &shape, &mut used, &mut tensors)?;
            check_dtype(name, dtype, &weight.shape)?;
            if index == 0 {
                (recipe.dtype, recipe.scaled) = (dtype, scaled);
            }
            if (dtype, scaled) != (recipe.dtype, recipe.scaled) || !recipe.is_possible() {
                let problem = format!("is {dtype}, of which {} cannot be made", weight.name);
                return Err(self.error(name, &problem));
            }
        }
        let wanted = self.files.quantize.filter(|_| recipe.dtype.is_float());
        let dtype =
            wanted.and_then(|wanted| packed_dtype(weight, wanted)).unwrap_or(recipe.result());
        Ok(Found { names: used, tensors, recipe, dtype })
    }

    /// Adds a tensor and any scales of it to the lists. It gives their [`Recipe`]'s `dtype` and `scaled`.
    fn read<'s>(
        &'s self,
        name: &str,
        shape: &[usize],
        names: &mut Vec<String>,
        tensors: &mut Vec<StoredTensor<'s>>,
    ) -> Result<(DType, Option<(Scaled, DType)>)> {
        let mut add = |name: String, scaled: Option<Scaled>, shape: &[usize]| {
            let tensor = self.store.get_codes(&name, scaled)?;
            let axes =
                |shape: &[usize]| Vec::from_iter(shape.iter().copied().filter(|&own| own != 1));
            if axes(tensor.shape) != axes(shape) {
                let (expected, found) = (shape.into(), tensor.shape.into());
                return Err(Error::WeightShape { name, expected, found });
            }
            let dtype = tensor.dtype;
            names.push(name);
            tensors.push(tensor);
            Ok(dtype)
        };
        let Some(kind) = Scaled::of(name, |scales| self.store.contains(scales)) else {
            return Ok((add(name.into(), None, shape)?, None));
        };
        let (dtype, block) = (kind.dtype(), kind.dtype().block_len());
        let Some([codes, scales]) = kind.shapes(shape) else {
            return Err(self.error(name, &format!("is {dtype}, but not in rows of {block}s")));
        };
        let [codes, scales] =
            [add(name.into(), Some(kind), &codes)?, add(kind.scales(name), None, &scales)?];
        match kind.accepts(codes, scales) {
            true => Ok((dtype, Some((kind, scales)))),
            false => {
                Err(self.error(name, &format!("is {codes} with scales of {scales}, not {dtype}")))
            }
        }
    }

    pub fn upload(&self, device: &Device, weight: &WeightSpec) -> Result<Tensor> {
        let Found { tensors, recipe, dtype, .. } = self.find(weight)?;
        let (from, shape) = (recipe.result(), weight.shape.clone());
        let pack = move |device: &Device, bytes: &[u8]| match dtype == from {
            true => Tensor::from_bytes(device, dtype, &shape, bytes),
            false => Tensor::quantize(device, dtype, &shape, (from, bytes)),
        };
        let tensor =
            pack(device, &recipe.make(&Vec::from_iter(tensors.iter().map(|own| own.bytes))))?;
        tensors.iter().try_for_each(StoredTensor::verify)?;

        let readers = Vec::from_iter(tensors.iter().map(StoredTensor::reader));
        let read = move || -> heapwise::formats::Result<Vec<u8>> {
            let tensors =
                readers.iter().map(|read| read()).collect::<heapwise::formats::Result<Vec<_>>>()?;
            Ok(recipe.make(&Vec::from_iter(tensors.iter().map(Vec::as_slice))).into_owned())
        };
        if dtype == from {
            return Ok(tensor.with_source(move || Ok(read()?))?);
        }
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
        let mut used = HashSet::new();
        let plan = MemoryPlan::new(&self.config, &self.blueprint, targets, room_for, |weight| {
            let Found { names, dtype, .. } = self.find(weight)?;
            used.extend(names);
            Ok(dtype)
        })?;
        self.refuse_unused(&used).map(|()| plan)
    }

    /// A model that runs without one of its tensors gives wrong logits and no sign of it.
    fn refuse_unused(&self, used: &HashSet<String>) -> Result<()> {
        let ignored =
            Vec::from_iter(self.blueprint.ignored.iter().map(|start| self.store.own_name(start)));
        let is_unused = |name: &&str| {
            !used.contains(*name) && !ignored.iter().any(|start| name.starts_with(start))
        };
        let (name, problem) = match &self.store {
            // GGUF has no key for much that llama.cpp does with a tensor if it is there.
            Store::Gguf(file) => (
                file.names().filter(is_unused).find(|&name| name != gguf::ROPE_DIVISORS),
                "is a tensor of a part of the model that is not implemented",
            ),
            Store::SafeTensors(file, text_model) => {
                // An output projection that is left over is a copy of the embedding.
                let output = self.store.own_name(OUTPUT[0]);
                let is_of_text =
                    |name: &str| *text_model == TEXT_MODELS[0] || name.starts_with(text_model);
                let is_weight =
                    |name: &&str| *name != output && is_of_text(name) && !is_buffer(name);
                (
                    file.names().filter(is_unused).find(is_weight),
                    "is a tensor that the model of config.json does not use; check that the config \
                     and the weights are of one model, and of a supported architecture",
                )
            }
        };
        name.map_or(Ok(()), |name| Err(self.error(name, problem)))
    }

    fn error(&self, name: &str, problem: &str) -> Error {
        let file = self.files.path().display().to_string();
        Error::Setting { file, name: name.into(), problem: problem.into() }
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
