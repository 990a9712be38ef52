//! The inputs and outputs that a model declares.

use std::fmt;

use crate::file::proto::{ContainerProto, DimensionProto, TypeProto, ValueInfoProto};
use crate::{DataType, Value};

/// An input or an output.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Port {
    /// What a run calls it.
    pub name: String,
    /// What it takes or gives.
    pub ty: Type,
}

/// What an input takes, or an output gives.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Type {
    /// A tensor, with its shape unless even the rank is open.
    Tensor(DataType, Option<Vec<Dim>>),
    /// Any number of values of one type.
    Sequence(Box<Type>),
    /// A value or none.
    Optional(Box<Type>),
    /// A map, which heapwise lacks.
    Map,
    /// The model does not say.
    Unknown,
}

/// The length of an axis.
#[derive(Clone, Debug, PartialEq)]
pub enum Dim {
    /// Only this one.
    Fixed(usize),
    /// Any, under a name such as `batch_size`.
    Named(String),
    /// Any.
    Unnamed,
}

impl Port {
    pub(crate) fn read(info: &ValueInfoProto) -> Self {
        Self { name: info.name.clone(), ty: Type::read(info.r#type.as_ref()) }
    }
}

impl Dim {
    fn read(dim: &DimensionProto) -> Self {
        match dim.dim_value.and_then(|length| length.try_into().ok()) {
            Some(length) => Self::Fixed(length),
            None if dim.dim_param.is_empty() => Self::Unnamed,
            None => Self::Named(dim.dim_param.clone()),
        }
    }
}

impl Type {
    fn read(ty: Option<&TypeProto>) -> Self {
        let inner = |container: &ContainerProto| Self::read(container.elem_type.as_deref()).into();
        match ty {
            Some(TypeProto { tensor_type: Some(tensor), .. }) => {
                let shape =
                    tensor.shape.as_ref().map(|own| own.dim.iter().map(Dim::read).collect());
                Self::Tensor(DataType(tensor.elem_type), shape)
            }
            Some(TypeProto { sequence_type: Some(own), .. }) => Self::Sequence(inner(own)),
            Some(TypeProto { optional_type: Some(own), .. }) => Self::Optional(inner(own)),
            Some(TypeProto { map_type: Some(_), .. }) => Self::Map,
            _ => Self::Unknown,
        }
    }

    /// The type under any sequences and optionals.
    pub fn innermost(&self) -> &Self {
        match self {
            Self::Sequence(inner) | Self::Optional(inner) => inner.innermost(),
            _ => self,
        }
    }

    pub(crate) fn takes(&self, value: &Value) -> bool {
        match (self, value) {
            (Self::Unknown, _) | (Self::Optional(_), Value::None) => true,
            (Self::Optional(inner), _) => inner.takes(value),
            (Self::Sequence(inner), Value::Sequence(items)) => {
                items.iter().all(|item| inner.takes(&item.into()))
            }
            (Self::Tensor(data_type, dims), Value::Tensor(tensor)) => {
                let fits =
                    |(dim, &length): (&Dim, _)| !matches!(dim, &Dim::Fixed(own) if own != length);
                let all_fit = |dims: &Vec<Dim>| {
                    dims.len() == tensor.rank() && dims.iter().zip(tensor.shape()).all(fits)
                };
                data_type.dtype() == Some(tensor.dtype()) && dims.iter().all(all_fit)
            }
            _ => false,
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(length) => write!(f, "{length}"),
            Self::Named(name) => f.write_str(name),
            Self::Unnamed => f.write_str("?"),
        }
    }
}

/// In the engine's words where it has them, as in `i64[batch, 128]`.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(data_type, dims) => {
                match data_type.dtype().filter(|_| *data_type != DataType::DOUBLE) {
                    Some(dtype) => write!(f, "{dtype}")?,
                    None => write!(f, "{data_type}")?,
                }
                let Some(dims) = dims else { return f.write_str("[..]") };
                write!(f, "[{}]", Vec::from_iter(dims.iter().map(Dim::to_string)).join(", "))
            }
            Self::Sequence(inner) => write!(f, "a sequence of {inner}"),
            Self::Optional(inner) => write!(f, "{inner} or none"),
            Self::Map => f.write_str("a map"),
            Self::Unknown => f.write_str("any type"),
        }
    }
}
