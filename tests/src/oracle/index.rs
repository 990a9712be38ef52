//! Reads and writes at indices, and sorts.

use heapwise_core::DType::I64;

use super::array::common_shape;
use super::reductions::reals;
use super::{Array, Estimate, Number, Result};

/// The index that an id names in an axis of this length.
fn inside(id: Number, length: usize) -> Option<usize> {
    let (id, length) = (id.integer(), length as i64);
    (-length..length).contains(&id).then(|| id.rem_euclid(length) as usize)
}

impl Array {
    /// The row-major number of each element.
    pub(super) fn places(&self) -> Self {
        Self::new(I64, self.shape(), (0..self.elements.len() as i64).map(Number::Integer))
    }

    pub fn take(&self, indices: &Self, axis: isize) -> Result<Self> {
        let (axis, own) = (self.axis(axis), self.shape());
        self.gather(&[&own[..axis], indices.shape(), &own[axis + 1..]].concat(), |index| {
            let place = Vec::from_iter(index.splice(axis..axis + indices.shape().len(), [0]));
            inside(indices.at(&place), own[axis]).map(|found| index[axis] = found).is_some()
        })
    }

    pub fn take_along_axis(&self, indices: &Self, axis: isize) -> Result<Self> {
        let (axis, length) = (self.axis(axis), self.shape()[self.axis(axis)]);
        let indices =
            indices.broadcast_to(&common_shape(&self.shape_with(axis, 1), indices.shape()))?;
        self.broadcast_to(&indices.shape_with(axis, length))?.gather(indices.shape(), |index| {
            inside(indices.at(index), length).map(|found| index[axis] = found).is_some()
        })
    }

    /// `read` is the op that would read the places that are written.
    fn write(
        &self,
        read: impl Fn(&Self) -> Result<Self>,
        values: &Self,
        adds: bool,
    ) -> Result<Self> {
        // Counting from 1 tells the first place from an index that names none.
        let places = read(&self.places().add(1i64)?)?;
        let mut arrivals = Vec::from_iter(self.elements.iter().map(|&old| vec![old]));
        for (place, value) in
            places.elements.iter().zip(values.broadcast_to(places.shape())?.elements)
        {
            if place.integer() > 0 {
                arrivals[place.integer() as usize - 1].push(value);
            }
        }
        let dtype = self.dtype();
        let elements = arrivals.iter().map(|all| match &all[..] {
            [_, _, ..] if adds && dtype.is_float() => Number::Real(Estimate::sum(&reals(all))),
            [_, _, ..] if adds => Number::wrapping(
                all.iter().fold(0, |sum: i64, x| sum.wrapping_add(x.integer())),
                dtype,
            ),
            _ => all[all.len() - 1],
        });
        Ok(Self::new(dtype, self.shape(), elements))
    }

    pub fn scatter(&self, indices: &Self, values: &Self, axis: isize) -> Result<Self> {
        self.write(|places| places.take_along_axis(indices, axis), values, false)
    }

    pub fn scatter_add(&self, indices: &Self, values: &Self, axis: isize) -> Result<Self> {
        self.write(|places| places.take_along_axis(indices, axis), values, true)
    }

    pub fn index_copy(&self, indices: &Self, values: &Self, axis: isize) -> Result<Self> {
        self.write(|places| places.take(indices, axis), values, false)
    }

    pub fn index_add(&self, indices: &Self, values: &Self, axis: isize) -> Result<Self> {
        self.write(|places| places.take(indices, axis), values, true)
    }

    pub fn argsort(&self, axis: isize, descending: bool) -> Result<Self> {
        self.map_lines(axis, (I64, self.shape()[self.axis(axis)]), |line| {
            let mut order = Vec::from_iter(0..line.len());
            order.sort_by(|&a, &b| {
                let (a, b) = if descending { (line[b], line[a]) } else { (line[a], line[b]) };
                a.compare(b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
            });
            order.into_iter().map(|index| Number::Integer(index as i64)).collect()
        })
    }

    pub fn sort(&self, axis: isize, descending: bool) -> Result<Self> {
        self.take_along_axis(&self.argsort(axis, descending)?, axis)
    }

    pub fn searchsorted(&self, values: &Self, right: bool) -> Result<Self> {
        Ok(Self::from_fn(I64, values.shape(), |index| {
            let (value, line) = (values.at(index), &index[..self.shape().len() - 1]);
            let is_before = |&at: &usize| {
                let own = self.at(&[line, &[at]].concat());
                let order = own.compare(value).unwrap_or(own.is_nan().cmp(&value.is_nan()));
                order.is_lt() || right && order.is_eq()
            };
            Number::Integer((0..self.width()).filter(is_before).count() as i64)
        }))
    }

    pub fn top_k(&self, k: usize, axis: isize) -> Result<(Self, Self)> {
        let indices = self.argsort(axis, true)?.narrow(axis, 0, k)?;
        Ok((self.take_along_axis(&indices, axis)?, indices))
    }
}
