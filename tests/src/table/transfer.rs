//! Moves arrays to a device, in the layout that a mode asks for, and back.

use half::{bf16, f16};
use heapwise_core::{DType, Device, Element, Error, Tensor};

use crate::oracle::{Array, Estimate, Number};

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

natives!(floats: f32: f32::from, f16: f16::from_f32, bf16: bf16::from_f32; integers: i32, i64, u32);

/// Evaluates `$body` with `$native` naming the Rust type of `$dtype`.
macro_rules! with_native {
    ($dtype:expr, $native:ident => $body:expr) => {
        with_native!($dtype, $native => $body; F32 f32, F16 f16, BF16 bf16, I32 i32, I64 i64, U32 u32)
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
    with_native!(array.dtype(), T => Tensor::from_slice(device, &encode::<T>(array), array.shape()))
}

pub fn overwrite(tensor: &mut Tensor, array: &Array) -> Result<(), Error> {
    with_native!(array.dtype(), T => tensor.write(&encode::<T>(array)))
}

pub fn download(tensor: &Tensor) -> Result<Vec<Number>, Error> {
    with_native!(tensor.dtype(), T => Ok(tensor.to_vec::<T>()?.into_iter().map(T::into_number).collect()))
}

impl Placement {
    /// A tensor with the shape and the elements of `array`.
    pub fn place(self, device: &Device, array: &Array) -> Result<Tensor, Error> {
        let (shape, count) = (array.shape(), array.elements.len());
        match self {
            Self::Padded if !shape.is_empty() => upload_padded(device, array, 8, 8),
            Self::Dense | Self::Padded => upload(device, array),
            Self::Offset => {
                let Ok(flat) = array.reshape(&[count]);
                upload_padded(device, &flat, 1, 2)?.reshape(shape)
            }
            Self::Strided => {
                let backwards: Vec<_> = (0..shape.len() as isize).rev().collect();
                let Ok(reversed) = array.permute_dims(&backwards);
                let Ok(column) = reversed.reshape(&[count, 1]);
                upload_padded(device, &column, 1, 0)?
                    .reshape(reversed.shape())?
                    .permute_dims(&backwards)
            }
        }
    }
}

/// Uploads `array` with padding around each row, and gives the view that leaves it out.
fn upload_padded(
    device: &Device,
    array: &Array,
    before: usize,
    after: usize,
) -> Result<Tensor, Error> {
    let (dtype, width) = (array.dtype(), array.width());
    let padding = match dtype.is_float() {
        true => Number::Real(Estimate::exact(f64::NAN)),
        false => Number::Integer(0x5a5a_5a5a),
    };
    let mut shape = array.shape().to_vec();
    shape.pop();
    let rows = shape.iter().product();
    shape.push(before + width + after);
    let mut elements = vec![padding; rows * (before + width + after)];
    for row in 0..rows {
        let start = row * (before + width + after) + before;
        elements[start..][..width].copy_from_slice(&array.elements[row * width..][..width]);
    }
    upload(device, &Array::new(dtype, &shape, elements))?.narrow(-1, before, width)
}
