//! Numbers for the lengths that a model leaves open.

use std::collections::BTreeMap;
use std::path::Path;

use heapwise::DType;
use heapwise::onnx::{Dim, Model, Port, SessionOptions, Type};

use super::printable;
use crate::error::{Error, Result};

/// For an axis that is neither given nor a batch.
const USUAL_LENGTH: usize = 128;

#[derive(Clone)]
pub struct Lengths {
    named: BTreeMap<String, usize>,
    batch: usize,
}

impl Lengths {
    /// `given` comes before the others, and may name only the model's own axes.
    pub fn new(
        path: &Path,
        model: &Model,
        given: &[(String, usize)],
        batch: usize,
    ) -> Result<Self> {
        let dims = model.inputs().iter().chain(model.outputs()).flat_map(|port| match &port.ty {
            Type::Tensor(_, Some(dims)) => &dims[..],
            _ => &[],
        });
        if let Some((name, _)) =
            given.iter().find(|(name, _)| !dims.clone().any(|dim| *dim == Dim::Named(name.clone())))
        {
            return Err(Error::Failed(format!(
                "the model has no axis named {name}; `heapwise inspect` lists them"
            )));
        }
        // onnxruntime-genai's builder leaves the width of a head open, and states it beside the model.
        let config = heapwise::formats::read_json::<serde_json::Value>(
            path.with_file_name("genai_config.json"),
        );
        let width = config.ok().and_then(|own| own["model"]["decoder"]["head_size"].as_u64());
        let width = width.map(|own| ("kv_cache_dim".to_owned(), own as usize));
        Ok(Self { named: width.into_iter().chain(given.iter().cloned()).collect(), batch })
    }

    /// For a decoder's run of so many tokens, with a KV cache that has room for `context`.
    pub fn for_decoder(&self, tokens: usize, context: usize) -> Self {
        let own = [
            ("sequence_length", tokens),
            ("past_sequence_length", context),
            ("total_sequence_length", context),
        ];
        let named = own
            .into_iter()
            .map(|(name, length)| (name.to_owned(), length))
            .chain(self.named.clone());
        Self { named: named.collect(), batch: self.batch }
    }

    /// The dtype and the shape of a port that is a tensor of a known rank.
    pub fn form(&self, port: &Port) -> Option<(DType, Vec<usize>)> {
        let Type::Tensor(element, Some(dims)) = &port.ty else { return None };
        let length = |(axis, dim): (usize, &Dim)| match dim {
            Dim::Fixed(length) => *length,
            Dim::Named(name) if let Some(&length) = self.named.get(name) => length,
            _ if axis == 0 => self.batch,
            _ => USUAL_LENGTH,
        };
        Some((element.dtype()?, dims.iter().enumerate().map(length).collect()))
    }

    pub fn input_form(&self, port: &Port) -> Result<(DType, Vec<usize>)> {
        let refusal =
            || printable(format_args!("`{}` is {}, so its size is not known", port.name, port.ty));
        self.form(port).ok_or_else(|| Error::Failed(refusal()))
    }
}

/// The options that bind a KV cache which is written in place, if the model has one.
pub fn cache_options(model: &Model) -> Option<SessionOptions> {
    let options = SessionOptions::default().bind_cache(model);
    let is_in_place = model.ops().contains_key("com.microsoft.GroupQueryAttention");
    (is_in_place && !options.bindings.is_empty()).then_some(options)
}
