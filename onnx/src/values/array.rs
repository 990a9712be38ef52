//! Small tensors on the host, on which shapes are computed.

use std::sync::{Arc, OnceLock};

use heapwise_core::{DType, Device, Literal, Result, Tensor, bf16, f16};

use crate::file::Stored;

/// The most elements of a constant that is kept on the host, or of a result that is computed there.
pub const MAX_KNOWN: usize = 256;

/// Clones are cheap, and share one upload.
#[derive(Clone)]
pub struct Array(Arc<Elements>);

struct Elements {
    dtype: DType,
    shape: Vec<usize>,
    /// Each is an integer, or the bits of a float as an f32.
    words: Vec<i64>,
    uploaded: OnceLock<Tensor>,
}

impl PartialEq for Array {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype(), self.shape(), self.words()) == (other.dtype(), other.shape(), other.words())
    }
}

fn word_of(float: f32) -> i64 {
    float.to_bits().into()
}

impl Array {
    /// Takes words that are valid for the dtype, and as many as the shape has.
    pub fn of_words(dtype: DType, shape: &[usize], words: Vec<i64>) -> Self {
        Self(Arc::new(Elements { dtype, shape: shape.into(), words, uploaded: OnceLock::new() }))
    }

    /// Converts integers as the engine's `astype` does.
    pub fn of_integers(dtype: DType, shape: &[usize], numbers: impl Iterator<Item = i64>) -> Self {
        if dtype.is_float() {
            return Self::of_floats(dtype, shape, numbers.map(|number| number as f32));
        }
        let wrap = |number: i64| match dtype {
            DType::Bool => (number != 0).into(),
            DType::I32 => (number as i32).into(),
            DType::U32 => (number as u32).into(),
            DType::I16 => (number as i16).into(),
            DType::U16 => (number as u16).into(),
            DType::I8 => (number as i8).into(),
            DType::U8 => (number as u8).into(),
            _ => number,
        };
        Self::of_words(dtype, shape, numbers.map(wrap).collect())
    }

    /// Converts floats as the engine's `astype` does.
    pub fn of_floats(dtype: DType, shape: &[usize], numbers: impl Iterator<Item = f32>) -> Self {
        let convert = |number: f32| match dtype {
            DType::F32 => word_of(number),
            DType::F16 => word_of(f16::from_f32(number).to_f32()),
            DType::BF16 => word_of(bf16::from_f32(number).to_f32()),
            DType::Bool => (number != 0.0).into(),
            DType::I32 => (number as i32).into(),
            DType::U32 => (number as u32).into(),
            DType::I16 => (number as i16).into(),
            DType::U16 => (number as u16).into(),
            DType::I8 => (number as i8).into(),
            DType::U8 => (number as u8).into(),
            _ => number as i64,
        };
        Self::of_words(dtype, shape, numbers.map(convert).collect())
    }

    pub fn scalar(number: i64) -> Self {
        Self::of_words(DType::I64, &[], vec![number])
    }

    pub fn of_lengths(lengths: &[usize]) -> Self {
        Self::of_integers(DType::I64, &[lengths.len()], lengths.iter().map(|&own| own as i64))
    }

    pub fn of_stored(stored: &Stored) -> Self {
        let (dtype, bytes) = (stored.dtype(), stored.elements());
        let little_endian =
            |bytes: &[u8]| bytes.iter().rfold(0, |all, &own| all << 8 | i64::from(own));
        let bits = bytes.chunks(dtype.size()).map(little_endian);
        let float = |bits: i64| match dtype {
            DType::F16 => f16::from_bits(bits as u16).to_f32(),
            DType::BF16 => bf16::from_bits(bits as u16).to_f32(),
            _ => f32::from_bits(bits as u32),
        };
        match dtype.is_float() {
            true => Self::of_floats(dtype, &stored.shape, bits.map(float)),
            false => Self::of_integers(dtype, &stored.shape, bits),
        }
    }

    pub async fn download(tensor: &Tensor) -> Result<Self> {
        let (dtype, shape) = (tensor.dtype(), tensor.shape());
        let wide = if dtype.is_float() { DType::F32 } else { DType::I64 };
        let tensor = if dtype == wide { tensor.clone() } else { tensor.astype(wide)? };
        Ok(match dtype.is_float() {
            true => Self::of_floats(dtype, shape, tensor.to_vec_async().await?.into_iter()),
            false => Self::of_words(dtype, shape, tensor.to_vec_async().await?),
        })
    }

    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    pub fn len(&self) -> usize {
        self.0.words.len()
    }

    pub fn words(&self) -> &[i64] {
        &self.0.words
    }

    pub fn floats(&self) -> impl Iterator<Item = f32> {
        let is_float = self.dtype().is_float();
        let float =
            move |&word: &i64| if is_float { f32::from_bits(word as u32) } else { word as f32 };
        self.words().iter().map(float)
    }

    /// Floats are truncated.
    pub fn integers(&self) -> Vec<i64> {
        self.astype(DType::I64).words().into()
    }

    /// Its one element, as an op takes a number.
    pub fn number(&self) -> Option<Literal> {
        match (self.words(), self.dtype().is_float()) {
            ([_], true) => self.floats().next().map(|float| Literal::Float(float.into())),
            (&[integer], false) => Some(Literal::Integer(integer)),
            _ => None,
        }
    }

    pub fn astype(&self, dtype: DType) -> Self {
        match self.dtype().is_float() {
            true => Self::of_floats(dtype, self.shape(), self.floats()),
            false => Self::of_integers(dtype, self.shape(), self.words().iter().copied()),
        }
    }

    /// The array of some shape whose elements are at these places, in row-major order.
    pub fn pick(&self, shape: &[usize], places: impl Iterator<Item = usize>) -> Self {
        Self::of_words(self.dtype(), shape, places.map(|place| self.words()[place]).collect())
    }

    /// For each axis, how far apart its elements are.
    pub fn strides(&self) -> Vec<isize> {
        let stride = |axis: usize| self.shape()[axis + 1..].iter().product::<usize>() as isize;
        (0..self.shape().len()).map(stride).collect()
    }

    /// The array whose element at `index` is at `offset + index · strides` in this one.
    pub fn strided(&self, shape: &[usize], strides: &[isize], offset: isize) -> Self {
        let place = |mut rest: usize| {
            let mut place = offset;
            for (&length, &stride) in shape.iter().zip(strides).rev() {
                place += (rest % length) as isize * stride;
                rest /= length;
            }
            place as usize
        };
        self.pick(shape, (0..shape.iter().product()).map(place))
    }

    /// Takes a shape that its own broadcasts to.
    pub fn broadcast_to(&self, shape: &[usize]) -> Self {
        let mut strides = vec![0; shape.len() - self.shape().len()];
        let own = self.strides().into_iter().zip(self.shape());
        strides.extend(own.map(|(stride, &length)| if length == 1 { 0 } else { stride }));
        self.strided(shape, &strides, 0)
    }

    /// The same on the device.
    pub fn tensor(&self, device: &Device) -> Result<Tensor> {
        if let Some(tensor) = self.0.uploaded.get() {
            return Ok(tensor.clone());
        }
        let dtype = self.dtype();
        let bits = |(&word, float): (&i64, f32)| match dtype {
            DType::F16 => f16::from_f32(float).to_bits().into(),
            DType::BF16 => bf16::from_f32(float).to_bits().into(),
            _ => word,
        };
        let words = self.words().iter().zip(self.floats()).map(bits);
        let bytes = words.flat_map(|word| word.to_le_bytes().into_iter().take(dtype.size()));
        let tensor = Tensor::from_bytes(device, dtype, self.shape(), &Vec::from_iter(bytes))?;
        Ok(self.0.uploaded.get_or_init(|| tensor).clone())
    }
}
