//! Moves arrays to a device, in the layout that a mode asks for, and back.

use std::iter::repeat_n;

use half::{bf16, f16};
use heapwise_core::{DType, Device, Element, Error, Tensor};

use crate::oracle::{Array, Estimate, Number, blocks};

/// Where a tensor's elements lie. What lies between them is NaN, or a large integer.
#[derive(Clone, Copy, Debug)]
pub enum Placement {
    Dense,
    /// Contiguous, but one element into the buffer, so that no vector load is aligned.
    Offset,
    /// With 8 elements before and after each row, which a tuned kernel can still take.
    Padded,
    /// With the axes in reverse order, and no stride of 1.
    Strided,
}

trait Native: Element {
    fn from_number(number: Number) -> Self;
    fn into_number(self) -> Number;
}

macro_rules! natives {
    (floats: $($float:ty: $from_f32:expr),*; integers: $($integer:ty),*) => {
        $(impl Native for $float {
            fn from_number(number: Number) -> Self {
                $from_f32(number.real().value as f32)
            }

            fn into_number(self) -> Number {
                Number::Real(Estimate::exact(f32::from(self).into()))
            }
        })*
        $(impl Native for $integer {
            fn from_number(number: Number) -> Self {
                number.integer() as Self
            }

            fn into_number(self) -> Number {
                Number::Integer(self.into())
            }
        })*
    };
}

natives!(floats: f32: f32::from, f16: f16::from_f32, bf16: bf16::from_f32; integers: i32, i64, u32, i16, u16, i8, u8);

impl Native for bool {
    fn from_number(number: Number) -> Self {
        number.integer() != 0
    }

    fn into_number(self) -> Number {
        Number::Integer(self.into())
    }
}

/// Evaluates `$body` with `$native` naming the Rust type of `$dtype`.
macro_rules! with_native {
    ($dtype:expr, $native:ident => $body:expr) => {
        with_native!($dtype, $native => $body; F32 f32, F16 f16, BF16 bf16, I32 i32, I64 i64, U32 u32, I16 i16, U16 u16, I8 i8, U8 u8, Bool bool)
    };
    ($dtype:expr, $native:ident => $body:expr; $($variant:ident $rust:ty),*) => {
        match $dtype {
            $(DType::$variant => {
                type $native = $rust;
                $body
            })*
            other => panic!("the suite does not know {other}"),
        }
    };
}

fn encode<T: Native>(array: &Array) -> Vec<T> {
    array.elements.iter().map(|&number| T::from_number(number)).collect()
}

fn upload(device: &Device, array: &Array) -> Result<Tensor, Error> {
    if array.dtype().is_quantized() {
        return Tensor::from_bytes(device, array.dtype(), array.shape(), &blocks::encode(array));
    }
    with_native!(array.dtype(), T => Tensor::from_slice(device, &encode::<T>(array), array.shape()))
}

pub fn overwrite(tensor: &mut Tensor, array: &Array) -> Result<(), Error> {
    with_native!(array.dtype(), T => tensor.write(&encode::<T>(array)))
}

pub fn download(tensor: &Tensor) -> Result<Vec<Number>, Error> {
    with_native!(tensor.dtype(), T => Ok(tensor.to_vec::<T>()?.into_iter().map(T::into_number).collect()))
}

impl Placement {
    /// The padding before and after each row of the stored tensor.
    fn margins(self, dtype: DType) -> (usize, usize) {
        let block = dtype.block_len();
        match self {
            Self::Dense => (0, 0),
            Self::Offset => (block, 2 * block),
            Self::Padded => (block.max(8), block.max(8)),
            Self::Strided => (1, 0),
        }
    }

    /// The rows of a quantised tensor are always contiguous.
    fn of(self, dtype: DType) -> Self {
        if dtype.is_quantized() && matches!(self, Self::Strided) { Self::Padded } else { self }
    }

    /// A dense tensor that holds the elements of `array` among padding.
    pub fn store(self, device: &Device, array: &Array) -> Result<Tensor, Error> {
        let (count, placement) = (array.elements.len(), self.of(array.dtype()));
        let Ok(rows) = match placement {
            Self::Dense => return upload(device, array),
            Self::Padded if !array.shape().is_empty() => array.contiguous(),
            Self::Padded | Self::Offset => array.reshape(&[count]),
            Self::Strided => array
                .permute_dims(&backwards(array.shape()))
                .and_then(|reversed| reversed.reshape(&[count, 1])),
        };
        upload(device, &pad(&rows, placement.margins(array.dtype())))
    }

    /// The view, of the array's `shape`, on what [`store`](Self::store) gave.
    pub fn view(self, stored: &Tensor, shape: &[usize]) -> Result<Tensor, Error> {
        let placement = self.of(stored.dtype());
        let (before, after) = placement.margins(stored.dtype());
        let rows = || stored.narrow(-1, before, stored.shape()[stored.rank() - 1] - before - after);
        match placement {
            Self::Dense => Ok(stored.clone()),
            Self::Padded | Self::Offset => rows()?.reshape(shape),
            Self::Strided => {
                let reversed: Vec<_> = shape.iter().rev().copied().collect();
                rows()?.reshape(&reversed)?.permute_dims(&backwards(shape))
            }
        }
    }
}

fn backwards(shape: &[usize]) -> Vec<isize> {
    (0..shape.len() as isize).rev().collect()
}

fn pad(rows: &Array, (before, after): (usize, usize)) -> Array {
    let padding = match rows.dtype().is_float() || rows.dtype().is_quantized() {
        true => Number::Real(Estimate::exact(f64::NAN)),
        false => Number::Integer(0x5a5a_5a5a),
    };
    let (&width, leading) = rows.shape().split_last().expect("rows have a last axis");
    let mut elements = Vec::new();
    for row in 0..leading.iter().product() {
        elements.extend(repeat_n(padding, before));
        elements.extend_from_slice(&rows.elements[row * width..][..width]);
        elements.extend(repeat_n(padding, after));
    }
    Array::new(rows.dtype(), &[leading, &[before + width + after]].concat(), elements)
}
