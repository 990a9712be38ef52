//! Makes a weight's bytes from those of the tensors that a file holds it in.

use std::borrow::Cow;

use heapwise::{DType, bf16, f16};
use rayon::prelude::*;

use super::scaled::Scaled;
use crate::architecture::{Part, Stored};

/// A [`Stored`], with what the file has shown of it.
#[derive(Clone)]
pub(super) struct Recipe {
    pub stored: Stored,
    /// That of the file's elements.
    pub dtype: DType,
    /// With the dtype of the scales, if the tensors are pairs of codes and scales.
    pub scaled: Option<(Scaled, DType)>,
    /// That of the weight.
    pub shape: Vec<usize>,
}

impl Recipe {
    /// The shape that a file must have for a weight, with its tensors stacked.
    pub fn stored_shape(stored: &Stored, shape: &[usize]) -> Vec<usize> {
        let mut shape = shape.to_vec();
        if let Some((part, length)) =
            stored.part.and_then(|part| Some((part, shape.get_mut(part.axis)?)))
        {
            *length = part.length;
        }
        if let ([.., rows, columns], true) = (&mut shape[..], stored.is_transposed) {
            std::mem::swap(rows, columns);
        }
        shape
    }

    /// Whether its changes can be made to these elements.
    pub fn is_possible(&self) -> bool {
        let (Stored { is_transposed, part, map, .. }, rank) = (&self.stored, self.shape.len());
        let is_inside = |Part { axis, first, step, length }| {
            let is_whole = axis + 1 < rank || axis < rank && self.dtype.is_float();
            is_whole && self.shape[axis] > 0 && first + (self.shape[axis] - 1) * step < length
        };
        (self.dtype.is_float() || !is_transposed && map.is_none())
            && (rank >= 2 || !is_transposed)
            && part.is_none_or(is_inside)
    }

    /// That of the bytes that it makes.
    pub fn result(&self) -> DType {
        if self.stored.map.is_some() { DType::F32 } else { self.dtype }
    }

    /// A tensor that needs no change is not copied.
    pub fn make<'a>(&self, tensors: &[&'a [u8]]) -> Cow<'a, [u8]> {
        let shape = Self::stored_shape(&self.stored, &self.shape);
        let mut bytes = match (tensors, self.scaled.zip(shape.last_chunk())) {
            (_, Some(((kind, dtype), &matrix))) => {
                let join = |pair: &[&[u8]]| kind.join(pair[0], (dtype, pair[1]), matrix);
                Vec::from_iter(tensors.chunks(2).map(join)).concat().into()
            }
            ([only], None) => Cow::Borrowed(*only),
            (_, None) => tensors.concat().into(),
        };
        if self.stored.is_transposed {
            bytes = self.transposed(&bytes).into();
        }
        if let Some(part) = self.stored.part {
            bytes = self.part(&bytes, part).into();
        }
        if let Some(map) = self.stored.map {
            let elements = bytes.chunks(self.dtype.size()).map(|own| widen(self.dtype, own));
            bytes = elements.flat_map(|element| map(element).to_le_bytes()).collect();
        }
        bytes
    }

    fn transposed(&self, bytes: &[u8]) -> Vec<u8> {
        let [.., rows, columns] = Self::stored_shape(&self.stored, &self.shape)[..] else {
            return bytes.into();
        };
        let (size, mut all) = (self.dtype.size(), vec![0; bytes.len()]);
        all.par_chunks_mut(rows * size).enumerate().for_each(|(line, elements)| {
            let first = line / columns * rows * columns + line % columns;
            for (row, element) in elements.chunks_mut(size).enumerate() {
                element.copy_from_slice(&bytes[(first + row * columns) * size..][..size]);
            }
        });
        all
    }

    fn part(&self, bytes: &[u8], Part { axis, first, step, length }: Part) -> Vec<u8> {
        let index = self.dtype.bytes(self.shape[axis + 1..].iter().product()) as usize;
        let mut kept = Vec::with_capacity(bytes.len() / length * self.shape[axis]);
        for run in bytes.chunks(length * index) {
            let indices = run.chunks(index).skip(first).step_by(step).take(self.shape[axis]);
            indices.for_each(|own| kept.extend_from_slice(own));
        }
        kept
    }
}

/// One little-endian float.
pub(super) fn widen(dtype: DType, bytes: &[u8]) -> f32 {
    match dtype {
        DType::F16 => f16::from_le_bytes([bytes[0], bytes[1]]).into(),
        DType::BF16 => bf16::from_le_bytes([bytes[0], bytes[1]]).into(),
        _ => f32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]),
    }
}
