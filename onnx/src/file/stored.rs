//! A constant that is still in its file.

use std::borrow::Cow;

use bytes::Bytes;
use heapwise_core::DType;

use super::proto::TensorProto;
use super::{DataType, Source};
use crate::limits::{MAX_RANK, volume};
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub struct Stored {
    pub data_type: DataType,
    pub shape: Vec<usize>,
    /// Row-major and little-endian, and as many as the shape takes.
    pub bytes: Bytes,
}

impl Stored {
    /// `None` if heapwise lacks its type.
    pub fn read(tensor: &TensorProto, source: &mut Source) -> Result<Option<Self>> {
        let (name, data_type) = (&tensor.name, DataType(tensor.data_type));
        let bits = match data_type.dtype() {
            _ if data_type.has_4_bits() => 4,
            _ if data_type == DataType::DOUBLE => 64,
            Some(dtype) => 8 * dtype.size(),
            None => return Ok(None),
        };
        if tensor.dims.len() > MAX_RANK {
            return Err(Error::invalid(format_args!("`{name}` has over {MAX_RANK} axes")));
        }
        let shape = tensor.dims.iter().map(|&length| usize::try_from(length).ok());
        let sized = shape.collect::<Option<Vec<_>>>().and_then(|shape| {
            let length = (volume(&shape)? as u64).checked_mul(bits as u64)?.div_ceil(8);
            Some((shape, usize::try_from(length).ok()?))
        });
        let (shape, length) = sized.ok_or_else(|| {
            Error::invalid(format_args!("`{name}` cannot have the shape {:?}", tensor.dims))
        })?;
        let bytes = match tensor.is_external {
            true => source.external(tensor, length)?,
            false if tensor.raw_data.is_empty() => typed_data(tensor, bits.div_ceil(8)).into(),
            false => tensor.raw_data.clone(),
        };
        if bytes.len() != length {
            let given = bytes.len();
            return Err(Error::invalid(format_args!("`{name}` takes {length} bytes, not {given}")));
        }
        Ok(Some(Self { data_type, shape, bytes }))
    }

    pub fn of_integers(shape: &[usize], numbers: &[i64]) -> Self {
        let bytes = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
        Self { data_type: DataType::INT64, shape: shape.into(), bytes }
    }

    pub fn of_floats(shape: &[usize], numbers: &[f32]) -> Self {
        let bytes = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
        Self { data_type: DataType::FLOAT, shape: shape.into(), bytes }
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The dtype of its [`elements`](Self::elements).
    pub fn dtype(&self) -> DType {
        let byte = if self.data_type == DataType::INT4 { DType::I8 } else { DType::U8 };
        self.data_type.dtype().unwrap_or(byte)
    }

    /// Its bytes in a dtype of ours: doubles are rounded, and 4-bit integers take a byte each.
    pub fn elements(&self) -> Cow<'_, [u8]> {
        let bytes = self.bytes.iter();
        match self.data_type {
            DataType::DOUBLE => {
                let doubles = self.bytes.as_chunks().0.iter().map(|&own| f64::from_le_bytes(own));
                doubles.flat_map(|double| (double as f32).to_le_bytes()).collect()
            }
            DataType::UINT4 => {
                bytes.flat_map(|own| [own & 15, own >> 4]).take(self.len()).collect()
            }
            DataType::INT4 => {
                let halves = bytes.flat_map(|&own| [own << 4, own]).take(self.len());
                halves.map(|high| (high as i8 >> 4) as u8).collect()
            }
            DataType::BOOL => bytes.map(|&own| u8::from(own != 0)).collect(),
            _ => Cow::Borrowed(&self.bytes),
        }
    }
}

/// The elements that are in a list of numbers. An integer there holds `size` bytes.
fn typed_data(tensor: &TensorProto, size: usize) -> Vec<u8> {
    let floats = tensor.float_data.iter().flat_map(|number| number.to_le_bytes());
    let doubles = tensor.double_data.iter().flat_map(|number| number.to_le_bytes());
    let integers = (tensor.int32_data.iter().map(|&number| number as u64))
        .chain(tensor.int64_data.iter().map(|&number| number as u64))
        .chain(tensor.uint64_data.iter().copied());
    let integers = integers.flat_map(|number| number.to_le_bytes().into_iter().take(size));
    floats.chain(doubles).chain(integers).collect()
}
