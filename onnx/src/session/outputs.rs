//! What a run gives.

use std::fmt;

use heapwise_core::Tensor;

use crate::{Error, Model, Result, Value};

/// The outputs of a run, but for those that are bound to an input.
#[derive(Clone)]
pub struct Outputs {
    model: Model,
    /// Each with its place among the model's outputs.
    values: Vec<(usize, Value)>,
}

impl Outputs {
    pub(super) fn new(model: Model, values: Vec<(usize, Value)>) -> Self {
        Self { model, values }
    }

    /// Each with its name, in the model's order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.values.iter().map(|(place, value)| (self.model.outputs()[*place].name.as_str(), value))
    }

    /// The output of this name.
    pub fn get(&self, name: &str) -> Result<&Value> {
        self.iter().find(|(own, _)| *own == name).map(|(_, value)| value).ok_or_else(|| {
            let names = Vec::from_iter(self.iter().map(|(name, _)| name)).join(", ");
            Error::argument(name, format_args!("is not an output of the run, which has {names}"))
        })
    }

    /// The output of this name, which must be a tensor.
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        match self.get(name)? {
            Value::Tensor(tensor) => Ok(tensor),
            other => Err(Error::argument(name, format_args!("is {}", other.describe()))),
        }
    }
}

impl fmt::Debug for Outputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
