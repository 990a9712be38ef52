//! The forms in which a file may hold a weight.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    SafeTensors,
    Gguf,
}

impl Format {
    /// What the names of a layer's tensors start with.
    pub(crate) fn prefix(self, layer: Option<usize>) -> String {
        match (self, layer) {
            (_, None) => String::new(),
            (Self::SafeTensors, Some(layer)) => format!("model.layers.{layer}."),
            (Self::Gguf, Some(layer)) => format!("blk.{layer}."),
        }
    }
}

/// Every `step`th index from `first`, of an axis that is `length` long in the file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    pub axis: usize,
    pub first: usize,
    pub step: usize,
    pub length: usize,
}

/// A tensor in a file, and how a weight is made of it. Inside a layer, names leave out its prefix.
///
/// The changes apply in the order in which they are listed here, on the host, while the model loads.
#[derive(Clone, Debug)]
pub struct Stored {
    pub(crate) format: Format,
    pub(crate) name: String,
    pub(crate) is_transposed: bool,
    pub(crate) part: Option<Part>,
    pub(crate) map: Option<fn(f32) -> f32>,
}

impl Stored {
    /// A tensor of a Hugging Face checkpoint. A name with `{}` stands for one tensor for each index of
    /// the weight's first axis, as experts are often saved.
    pub fn safetensors(name: impl Into<String>) -> Self {
        Self::new(Format::SafeTensors, name.into())
    }

    /// A tensor of a GGUF file.
    pub fn gguf(name: impl Into<String>) -> Self {
        Self::new(Format::Gguf, name.into())
    }

    pub(crate) fn new(format: Format, name: String) -> Self {
        Self { format, name, is_transposed: false, part: None, map: None }
    }

    /// The file has the last two axes the other way round.
    pub fn transposed(self) -> Self {
        Self { is_transposed: true, ..self }
    }

    /// The weight is a run from `first` along an axis, which is `length` long in the file.
    pub fn part(self, axis: usize, first: usize, length: usize) -> Self {
        Self { part: Some(Part { axis, first, step: 1, length }), ..self }
    }

    /// The weight is every second index from `first` along an axis, which is `length` long in the file.
    pub fn alternate(self, axis: usize, first: usize, length: usize) -> Self {
        Self { part: Some(Part { axis, first, step: 2, length }), ..self }
    }

    /// The weight is this function of each element, in f32.
    pub fn mapped(self, function: fn(f32) -> f32) -> Self {
        Self { map: Some(function), ..self }
    }
}
