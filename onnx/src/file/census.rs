//! Counts a file's fields before it is decoded, since two bytes of protobuf can ask for hundreds in
//! memory.

use prost::encoding::{self, DecodeContext, WireType};

use crate::limits::{MAX_FIELDS, MAX_NESTING, MAX_NODES};
use crate::{Error, Result};

/// The messages of `proto` that hold others, or lists.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    ValueInfo,
    Type,
    Container,
    TensorType,
    Shape,
}

impl Kind {
    fn of_field(self, tag: u32) -> Option<Self> {
        Some(match (self, tag) {
            (Self::Model, 7) | (Self::Attribute, 6) => Self::Graph,
            (Self::Model, 25) => Self::Function,
            (Self::Graph, 1) | (Self::Function, 7) => Self::Node,
            (Self::Graph | Self::Attribute, 5) => Self::Tensor,
            (Self::Graph, 11 | 12) => Self::ValueInfo,
            (Self::Node, 5) | (Self::Function, 11) => Self::Attribute,
            (Self::ValueInfo, 2) | (Self::Container, 1) => Self::Type,
            (Self::Type, 1) => Self::TensorType,
            (Self::Type, 4 | 9) => Self::Container,
            (Self::TensorType, 2) => Self::Shape,
            _ => return None,
        })
    }
}

#[derive(Default)]
struct Census {
    fields: usize,
    nodes: usize,
}

/// Refuses a model that is past a limit, or whose fields do not add up to its length.
pub fn check(model: &[u8]) -> Result<()> {
    Census::default().count(Kind::Model, model, 0)
}

pub fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format_args!("it is damaged or incomplete ({cause}); download it again"))
}

pub fn too_many_nodes() -> Error {
    Error::invalid(format_args!("it is past the limit of {MAX_NODES} nodes"))
}

pub fn too_many_fields() -> Error {
    Error::invalid(format_args!("it is past the limit of {MAX_FIELDS} fields"))
}

pub fn too_deep() -> Error {
    Error::invalid(format_args!(
        "it is past the limit of {MAX_NESTING} subgraphs or function calls inside one another"
    ))
}

impl Census {
    fn count(&mut self, kind: Kind, mut rest: &[u8], depth: usize) -> Result<()> {
        self.nodes += usize::from(kind == Kind::Node);
        if self.nodes > MAX_NODES {
            return Err(too_many_nodes());
        }
        // A subgraph lies in an attribute of a node, and the innermost has types below it.
        if depth > 3 * MAX_NESTING + 12 {
            return Err(too_deep());
        }
        while !rest.is_empty() {
            self.fields += 1;
            if self.fields > MAX_FIELDS {
                return Err(too_many_fields());
            }
            let (tag, wire_type) = encoding::decode_key(&mut rest).map_err(damaged)?;
            if wire_type == WireType::StartGroup {
                return Err(damaged("a group, which ONNX does not use"));
            }
            match kind.of_field(tag).filter(|_| wire_type == WireType::LengthDelimited) {
                Some(inner) => {
                    let length = prost::decode_length_delimiter(&mut rest).map_err(damaged)?;
                    let message = rest.split_off(..length);
                    let message = message.ok_or_else(|| damaged("a message passes the end"))?;
                    self.count(inner, message, depth + 1)?;
                }
                None => encoding::skip_field(wire_type, tag, &mut rest, DecodeContext::default())
                    .map_err(damaged)?,
            }
        }
        Ok(())
    }
}
