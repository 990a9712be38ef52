//! Reads a model's protobuf, and finds the bytes of its tensors.

pub mod census;
mod data_type;
pub mod proto;
mod source;
mod stored;

use bytes::Bytes;
use prost::Message;

pub use data_type::DataType;
pub use source::Source;
pub use stored::Stored;

use crate::limits::MAX_FILE_BYTES;
use crate::{Error, Result};

pub fn parse(bytes: Bytes) -> Result<proto::ModelProto> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(Error::invalid(
            "it is past protobuf's limit of 2 GiB; save it with its weights as external data",
        ));
    }
    census::check(&bytes)?;
    proto::ModelProto::decode(bytes).map_err(census::damaged)
}
