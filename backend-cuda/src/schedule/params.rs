//! The argument of a kernel, before its buffers are known.

use heapwise_backend::{BackendError, BackendResult, Buffer, Constant, Uniform, View};

use crate::driver::TensorMap;
use crate::memory::address_of;

/// A byte of a slot.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    slot: usize,
    offset: u64,
}

impl Address {
    /// Where the first element of a view is.
    pub fn of(view: &View) -> Self {
        Self { slot: view.slot, offset: view.dtype.bytes(view.offset) }
    }

    pub fn resolve(self, buffers: &[Buffer]) -> BackendResult<u64> {
        let missing = || BackendError::Failed(format!("slot {} has no buffer", self.slot));
        Ok(address_of(buffers.get(self.slot).ok_or_else(missing)?)? + self.offset)
    }
}

/// A kernel's `Params` struct, built field by field with C's padding.
#[derive(Clone, Debug, Default)]
pub struct Params {
    words: Vec<u32>,
    /// The first word of each pointer, and where it points.
    pointers: Vec<(usize, Address)>,
    /// The first word of each tensor map, and its matrix.
    tensor_maps: Vec<(usize, Address, TensorMap)>,
    /// The first word of each number that a run gives, and its place among the arguments.
    arguments: Vec<(usize, usize)>,
}

impl Params {
    /// Adds a `View<T, RANK>`.
    pub fn view(self, view: &View) -> Self {
        self.optional(Some(view), view.rank())
    }

    /// Adds a `View<T, RANK>` that may be null.
    pub fn optional(mut self, view: Option<&View>, rank: usize) -> Self {
        self.align();
        let start = self.words.len();
        if let Some(view) = view {
            self.pointers.push((start, Address::of(view)));
            self = self.numbers([0, 0]).numbers(view.strides.iter().copied());
        }
        self.words.resize(start + 2 + rank, 0);
        self.align();
        self
    }

    /// Adds a `TensorMap` of a 16-bit matrix, or else an unused one. Maps must be the first fields.
    pub fn tensor_map(mut self, matrix: Option<&View>, box_rows: usize) -> Self {
        if let Some(matrix) = matrix {
            let [rows, columns] = super::shape(matrix);
            let stride = if rows == 1 { columns } else { matrix.strides[0] };
            let map = TensorMap { rows, columns, row_bytes: stride * size_of::<u16>(), box_rows };
            self.tensor_maps.push((self.words.len(), Address::of(matrix), map));
        }
        self.numbers([0; TensorMap::WORDS])
    }

    /// Adds a `u32` for each number.
    pub fn numbers(mut self, numbers: impl IntoIterator<Item = usize>) -> Self {
        self.words.extend(numbers.into_iter().map(|number| number as u32));
        self
    }

    /// Adds a `Divisor` for each length, which is from 1 to 2^31.
    pub fn divisors(self, lengths: impl IntoIterator<Item = usize>) -> Self {
        lengths.into_iter().fold(self, |params, length| {
            let (multiplier, shift) = reciprocal(length as u64);
            params.numbers([length]).word(multiplier).word(shift)
        })
    }

    /// Adds a `u32`, an `i32` or an `f32`.
    pub fn word(mut self, word: impl bytemuck::Pod) -> Self {
        self.words.push(bytemuck::cast(word));
        self
    }

    /// Adds a `u32[2]`.
    pub fn uniform(mut self, uniform: Uniform) -> Self {
        let bits = match uniform {
            Uniform::Fixed(Constant(bits)) => bits,
            Uniform::Argument(index) => {
                self.arguments.push((self.words.len(), index));
                0
            }
        };
        self.word(bits as u32).word((bits >> 32) as u32)
    }

    /// Pads the struct as C does, and gives its size in bytes.
    pub fn finish(&mut self) -> usize {
        let alignment = if self.tensor_maps.is_empty() { 2 } else { TensorMap::WORDS / 2 };
        self.words.resize(self.words.len().next_multiple_of(alignment), 0);
        size_of_val(&self.words[..])
    }

    fn align(&mut self) {
        self.words.resize(self.words.len().next_multiple_of(2), 0);
    }

    /// The struct, pointing into these buffers.
    pub fn resolve(&self, buffers: &[Buffer], arguments: &[Constant]) -> BackendResult<Vec<u32>> {
        let mut words = self.words.clone();
        for &(at, address) in &self.pointers {
            let pointer: [u32; 2] = bytemuck::cast(address.resolve(buffers)?);
            words[at..at + 2].copy_from_slice(&pointer);
        }
        for &(at, address, map) in &self.tensor_maps {
            words[at..][..TensorMap::WORDS]
                .copy_from_slice(&map.encode(address.resolve(buffers)?)?);
        }
        for &(at, index) in &self.arguments {
            words[at..at + 2].copy_from_slice(&bytemuck::cast::<_, [u32; 2]>(arguments[index]));
        }
        Ok(words)
    }
}

/// The numbers for which `n / divisor` is `((n * multiplier >> 32) + n) >> shift`.
fn reciprocal(divisor: u64) -> (u32, u32) {
    let power = divisor.next_power_of_two();
    (((((power - divisor) << 32) / divisor) + 1) as u32, power.ilog2())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reciprocal_divides_exactly_up_to_the_largest_index() {
        let largest = i32::MAX as u32;
        for divisor in (1..300).chain([65_535, 151_936, (1 << 30) + 1, largest]) {
            let (multiplier, shift) = reciprocal(divisor.into());
            let last_multiple = largest / divisor * divisor;
            for n in [0, divisor - 1, divisor, last_multiple - 1, last_multiple, largest] {
                let high = ((u64::from(n) * u64::from(multiplier)) >> 32) as u32;
                assert_eq!((high + n) >> shift, n / divisor, "{n} / {divisor}");
            }
        }
    }
}
