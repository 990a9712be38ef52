//! Codes that are packed into words.

use heapwise_core::{DType, Tensor};

use super::call::{cast, invalid, move_axis, size};
use super::{Call, Outcome};

ops! { c:
    "Pack" => pack(c),
    "Unpack" => unpack(c),
}

/// A number that is written as so many digits, the least significant first.
#[derive(Clone, Copy)]
pub struct Digits {
    pub radix: i64,
    pub count: usize,
}

impl Digits {
    fn bits(count: usize) -> Self {
        Self { radix: 2, count }
    }

    fn weights(self, c: &Call<'_>, dtype: DType) -> Outcome {
        let powers = Vec::from_iter((0..self.count as u32).map(|power| self.radix.pow(power)));
        cast(&Tensor::from_slice(c.device, &powers, &[self.count])?, dtype)
    }

    /// Replaces each number along the last axis by its digits.
    pub fn split(self, c: &Call<'_>, x: &Tensor) -> Outcome {
        let digits =
            x.expand_dims(-1)?.floor_divide(self.weights(c, x.dtype())?)?.remainder(self.radix)?;
        let (last, outer) = x.shape().split_last().ok_or_else(|| invalid("it needs an axis"))?;
        Ok(digits.reshape(&[outer, &[last * self.count]].concat())?)
    }

    /// Joins the i64 digits along the last axis, with zeros after an incomplete number.
    fn join(self, c: &Call<'_>, x: &Tensor) -> Outcome {
        let (outer, length) = (&x.shape()[..x.rank() - 1], x.shape()[x.rank() - 1]);
        let numbers = length.div_ceil(self.count);
        let digits = x
            .pad(&[[0, numbers * self.count - length]], 0)?
            .reshape(&[outer, &[numbers, self.count]].concat())?;
        Ok(digits.multiply(self.weights(c, DType::I64)?)?.sum(-1, false)?)
    }
}

/// A group of codes, and the bits of the number that it makes.
fn groups(c: &Call<'_>) -> Outcome<[Digits; 2]> {
    let codes = match c.maybe_int("bits")? {
        Some(bits @ 1..=8) => Digits { radix: 1 << bits, count: 1 },
        Some(_) => return Err(invalid("`bits` must be from 1 to 8")),
        None => Digits { radix: c.count("radix", 0)? as i64, count: c.count("group_size", 0)? },
    };
    let span = codes.radix.checked_pow(codes.count as u32).filter(|&span| span > 1);
    let span = span
        .ok_or_else(|| invalid("`radix` to the power `group_size` must be from 2 to 2^63 - 1"))?;
    Ok([codes, Digits::bits((span - 1).ilog2() as usize + 1)])
}

/// The first input in i64, with its axis last.
fn rows(c: &Call<'_>) -> Outcome {
    let x = c.tensor(0)?.astype(DType::I64)?;
    move_axis(&x, c.axis(-1)?, x.rank().saturating_sub(1))
}

fn word(dtype: DType) -> Outcome<Digits> {
    require!(matches!(dtype, DType::U8 | DType::U32), "a word is u8 or u32, not {dtype}");
    Ok(Digits::bits(8 * dtype.size()))
}

fn pack(c: &Call<'_>) -> Outcome {
    let ([codes, bits], dtype) = (groups(c)?, c.named_dtype("output_type")?.unwrap_or(DType::U8));
    let words = word(dtype)?.join(c, &bits.split(c, &codes.join(c, &rows(c)?)?)?)?;
    move_axis(&words.astype(dtype)?, words.rank() - 1, c.axis(-1)?)
}

fn unpack(c: &Call<'_>) -> Outcome {
    let ([codes, bits], count) = (groups(c)?, size(c.read_integer(1)?)?);
    let all = codes.split(c, &bits.join(c, &word(c.dtype(0)?)?.split(c, &rows(c)?)?)?)?;
    move_axis(&all.narrow(-1, 0, count)?.astype(DType::U8)?, all.rank() - 1, c.axis(-1)?)
}
