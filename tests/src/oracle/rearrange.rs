//! Ops that only move elements.

use super::elementwise::Operand;
use super::reductions::Axes;
use super::{Array, Result};

#[derive(Clone, Copy)]
pub enum Slice {
    Index(isize),
    Range(Option<isize>, Option<isize>, isize),
}

impl From<isize> for Slice {
    fn from(index: isize) -> Self {
        Self::Index(index)
    }
}

impl Slice {
    pub fn new(start: Option<isize>, stop: Option<isize>, step: isize) -> Self {
        Self::Range(start, stop, step)
    }

    pub fn step(step: isize) -> Self {
        Self::Range(None, None, step)
    }

    fn indices(self, length: usize) -> Vec<usize> {
        let absolute = |index: isize| if index < 0 { index + length as isize } else { index };
        let (start, stop, step) = match self {
            Self::Index(index) => return vec![absolute(index) as usize],
            Self::Range(start, stop, step) => (start, stop, step),
        };
        let has_reached = |index: usize, end| (index as isize - absolute(end)) * step.signum() >= 0;
        let mut indices = Vec::from_iter(0..length);
        if step < 0 {
            indices.reverse();
        }
        indices.retain(|&index| start.is_none_or(|start| has_reached(index, start)));
        indices.retain(|&index| stop.is_none_or(|stop| !has_reached(index, stop)));
        indices.into_iter().step_by(step.unsigned_abs()).collect()
    }
}

impl Array {
    /// Index `i` of the result's axis is index `indices[i]` of this one's.
    fn pick(&self, axis: usize, indices: impl IntoIterator<Item = usize>) -> Result<Self> {
        let indices = Vec::from_iter(indices);
        self.gather(&self.shape_with(axis, indices.len()), |index| {
            index[axis] = indices[index[axis]];
            true
        })
    }

    pub fn slice<const N: usize>(&self, slices: [Slice; N]) -> Result<Self> {
        slices.into_iter().enumerate().rev().try_fold(self.clone(), |array, (axis, slice)| {
            let kept = array.pick(axis, slice.indices(array.shape()[axis]))?;
            if matches!(slice, Slice::Index(_)) { kept.squeeze(axis as isize) } else { Ok(kept) }
        })
    }

    pub fn assign<const N: usize>(
        &mut self,
        slices: [Slice; N],
        value: impl Operand,
    ) -> Result<()> {
        let places = self.places().slice(slices)?;
        let values = value.into_array(self.dtype()).broadcast_to(places.shape())?;
        for (place, value) in places.elements.iter().zip(values.elements) {
            self.elements[place.integer() as usize] = value;
        }
        Ok(())
    }

    pub fn as_strided(&self, shape: &[usize], strides: &[usize], offset: usize) -> Result<Self> {
        Ok(Self::from_fn(self.dtype(), shape, |index| {
            self.elements[index.iter().zip(strides).fold(offset, |at, (i, stride)| at + i * stride)]
        }))
    }

    pub fn assign_strided(
        &mut self,
        strides: &[usize],
        offset: usize,
        values: &Self,
    ) -> Result<()> {
        let places = self.places().as_strided(values.shape(), strides, offset)?;
        for (place, value) in places.elements.iter().zip(&values.elements) {
            self.elements[place.integer() as usize] = *value;
        }
        Ok(())
    }

    pub fn expand_dims(&self, axis: isize) -> Result<Self> {
        let mut shape = self.shape().to_vec();
        shape.insert(axis.rem_euclid(shape.len() as isize + 1) as usize, 1);
        self.reshape(&shape)
    }

    pub fn squeeze(&self, axes: impl Axes) -> Result<Self> {
        let rank = self.shape().len();
        let kept = (0..rank).filter(|&axis| !axes.names(axis, rank));
        self.reshape(&Vec::from_iter(kept.map(|axis| self.shape()[axis])))
    }

    pub fn concat(arrays: &[Self], axis: isize) -> Result<Self> {
        let axis = arrays[0].axis(axis);
        let sources = arrays.iter().flat_map(|x| (0..x.shape()[axis]).map(move |index| (x, index)));
        let sources = Vec::from_iter(sources);
        Ok(Self::from_fn(arrays[0].dtype(), &arrays[0].shape_with(axis, sources.len()), |index| {
            let (array, own) = sources[index[axis]];
            array.at(&[&index[..axis], &[own], &index[axis + 1..]].concat())
        }))
    }

    pub fn stack(arrays: &[Self], axis: isize) -> Result<Self> {
        Self::concat(&arrays.iter().map(|x| x.expand_dims(axis)).collect::<Result<Vec<_>>>()?, axis)
    }

    pub fn split(&self, lengths: &[usize], axis: isize) -> Result<Vec<Self>> {
        (0..lengths.len())
            .map(|i| self.narrow(axis, lengths[..i].iter().sum(), lengths[i]))
            .collect()
    }

    pub fn unstack(&self, axis: isize) -> Result<Vec<Self>> {
        (0..self.shape()[self.axis(axis)]).map(|i| self.narrow(axis, i, 1)?.squeeze(axis)).collect()
    }

    /// Applies `indices`, which takes an axis's length, to one axis.
    fn reorder<I: IntoIterator<Item = usize>>(
        &self,
        axis: isize,
        indices: impl Fn(usize) -> I,
    ) -> Result<Self> {
        self.pick(self.axis(axis), indices(self.shape()[self.axis(axis)]))
    }

    pub fn repeat(&self, count: usize, axis: isize) -> Result<Self> {
        self.reorder(axis, |length| (0..length * count).map(move |i| i / count))
    }

    pub fn tile(&self, counts: &[usize]) -> Result<Self> {
        if counts.len() > self.shape().len() {
            return self.expand_dims(0)?.tile(counts);
        }
        (-(counts.len() as isize)..).zip(counts).try_fold(self.clone(), |array, (axis, count)| {
            array.reorder(axis, |length| (0..length * count).map(move |i| i % length))
        })
    }

    pub fn flip(&self, axes: impl Axes) -> Result<Self> {
        let rank = self.shape().len();
        let mut named = (0..rank).filter(|&axis| axes.names(axis, rank));
        named.try_fold(self.clone(), |array, axis| array.pick(axis, (0..self.shape()[axis]).rev()))
    }

    pub fn roll(&self, shift: isize, axis: isize) -> Result<Self> {
        self.reorder(axis, |length| {
            (0..length as isize).map(move |i| (i - shift).rem_euclid(length as isize) as usize)
        })
    }

    pub fn pad(&self, margins: &[[usize; 2]], value: impl Operand) -> Result<Self> {
        let value = value.into_array(self.dtype());
        (-(margins.len() as isize)..).zip(margins).try_fold(
            self.clone(),
            |array, (axis, margin)| {
                let [Ok(before), Ok(after)] = margin
                    .map(|width| value.broadcast_to(&array.shape_with(array.axis(axis), width)));
                Self::concat(&[before, array, after], axis)
            },
        )
    }

    /// `source` takes an index that may lie outside its axis, and the last one inside.
    fn pad_with(&self, margins: &[[usize; 2]], source: fn(isize, isize) -> isize) -> Result<Self> {
        (-(margins.len() as isize)..).zip(margins).try_fold(
            self.clone(),
            |array, (axis, &[before, after])| {
                array.reorder(axis, |length| {
                    let indices = -(before as isize)..(length + after) as isize;
                    indices.map(move |i| source(i, length as isize - 1) as usize)
                })
            },
        )
    }

    pub fn pad_edge(&self, margins: &[[usize; 2]]) -> Result<Self> {
        self.pad_with(margins, |i, last| i.clamp(0, last))
    }

    pub fn pad_reflect(&self, margins: &[[usize; 2]]) -> Result<Self> {
        self.pad_with(margins, |i, last| if i > last { 2 * last - i } else { i.abs() })
    }

    fn keep_diagonals(&self, is_kept: impl Fn(isize) -> bool) -> Result<Self> {
        let rank = self.shape().len();
        self.gather(self.shape(), |index| {
            is_kept(index[rank - 1] as isize - index[rank - 2] as isize)
        })
    }

    pub fn tril(&self, k: isize) -> Result<Self> {
        self.keep_diagonals(|diagonal| diagonal <= k)
    }

    pub fn triu(&self, k: isize) -> Result<Self> {
        self.keep_diagonals(|diagonal| diagonal >= k)
    }
}
