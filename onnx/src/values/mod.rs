//! What slots hold while a model runs.

mod array;

use std::sync::Arc;

pub use array::{Array, MAX_KNOWN};
use heapwise_core::{Device, Result, Tensor};

/// A tensor or a sequence of them, as a run takes and gives it.
#[derive(Clone, Debug, Default)]
pub enum Value {
    /// A tensor.
    Tensor(Tensor),
    /// A sequence.
    Sequence(Vec<Tensor>),
    /// An optional value that is not there.
    #[default]
    None,
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<&Tensor> for Value {
    fn from(tensor: &Tensor) -> Self {
        Self::Tensor(tensor.clone())
    }
}

impl From<Vec<Tensor>> for Value {
    fn from(tensors: Vec<Tensor>) -> Self {
        Self::Sequence(tensors)
    }
}

impl Value {
    /// Its one tensor, or those of its sequence.
    pub fn tensors(&self) -> &[Tensor] {
        match self {
            Self::Tensor(tensor) => std::slice::from_ref(tensor),
            Self::Sequence(items) => items,
            Self::None => &[],
        }
    }

    pub(crate) fn describe(&self) -> String {
        let ty = |tensor: &Tensor| format!("{}{:?}", tensor.dtype(), tensor.shape());
        match self {
            Self::Tensor(tensor) => ty(tensor),
            Self::Sequence(items) => {
                format!(
                    "a sequence of [{}]",
                    Vec::from_iter(items.iter().take(8).map(ty)).join(", ")
                )
            }
            Self::None => "none".into(),
        }
    }
}

/// A value inside a run. A tensor is behind an `Arc`, so that one which is only passed on is known
/// for the same.
#[derive(Clone, Default)]
pub enum Held {
    #[default]
    Absent,
    /// A small tensor whose elements the host has, such as a shape.
    Known(Array),
    Tensor(Arc<Tensor>),
    Sequence(Vec<Arc<Tensor>>),
}

impl From<Tensor> for Held {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor.into())
    }
}

impl From<Array> for Held {
    fn from(array: Array) -> Self {
        Self::Known(array)
    }
}

impl From<Value> for Held {
    fn from(value: Value) -> Self {
        match value {
            Value::Tensor(tensor) => tensor.into(),
            Value::Sequence(items) => Self::Sequence(items.into_iter().map(Arc::new).collect()),
            Value::None => Self::Absent,
        }
    }
}

impl Held {
    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }

    /// The tensors that it has on the device.
    pub fn tensors(&self) -> &[Arc<Tensor>] {
        match self {
            Self::Absent | Self::Known(_) => &[],
            Self::Tensor(tensor) => std::slice::from_ref(tensor),
            Self::Sequence(items) => items,
        }
    }

    /// The same kind of value, with another in place of each of its [`tensors`](Self::tensors).
    pub fn try_map(
        &self,
        mut map: impl FnMut(&Arc<Tensor>) -> Result<Arc<Tensor>>,
    ) -> Result<Self> {
        Ok(match self {
            Self::Absent | Self::Known(_) => self.clone(),
            Self::Tensor(tensor) => Self::Tensor(map(tensor)?),
            Self::Sequence(items) => Self::Sequence(items.iter().map(map).collect::<Result<_>>()?),
        })
    }

    /// Uploads what is known.
    pub fn on(self, device: &Device) -> Result<Self> {
        Ok(if let Self::Known(array) = self { array.tensor(device)?.into() } else { self })
    }

    pub fn into_value(self, device: &Device) -> Result<Value> {
        Ok(match self {
            Self::Absent => Value::None,
            Self::Known(array) => array.tensor(device)?.into(),
            Self::Tensor(tensor) => Arc::unwrap_or_clone(tensor).into(),
            Self::Sequence(items) => {
                Value::Sequence(items.into_iter().map(Arc::unwrap_or_clone).collect())
            }
        })
    }
}
