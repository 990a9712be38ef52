//! The settings of a node.

use crate::file::Stored;
use crate::file::proto::AttributeProto;

#[derive(Clone, Debug)]
pub enum Attribute {
    Int(i64),
    Float(f32),
    Text(String),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Texts(Vec<String>),
    Tensor(Stored),
    /// A graph, a type or a sparse tensor, which no op reads.
    Other,
}

pub type Attributes = Vec<(String, Attribute)>;

impl Attribute {
    /// The linker reads a tensor, which may lie in another file.
    pub(super) fn read(proto: &AttributeProto) -> Self {
        let text = |bytes: &bytes::Bytes| String::from_utf8_lossy(bytes).into_owned();
        match proto.r#type {
            1 => Self::Float(proto.f),
            2 => Self::Int(proto.i),
            3 => Self::Text(text(&proto.s)),
            6 => Self::Floats(proto.floats.clone()),
            7 => Self::Ints(proto.ints.clone()),
            8 => Self::Texts(proto.strings.iter().map(text).collect()),
            _ => Self::Other,
        }
    }

    /// About how many words a copy of it takes.
    pub(super) fn size_of(proto: &AttributeProto) -> usize {
        let texts = proto.strings.iter().chain([&proto.s]).map(|text| 1 + text.len() / 8);
        proto.name.len() / 8 + proto.floats.len() + proto.ints.len() + texts.sum::<usize>()
    }
}
