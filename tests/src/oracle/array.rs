//! The oracle's tensor, and its views, each of which is a copy.

use heapwise_core::DType;

use super::{Estimate, Number, Result};

/// A row-major array on the host. A computed float is held as it was before rounding to `dtype`.
#[derive(Clone, Debug)]
pub struct Array {
    dtype: DType,
    shape: Vec<usize>,
    pub elements: Vec<Number>,
}

impl Array {
    pub fn new(dtype: DType, shape: &[usize], elements: impl IntoIterator<Item = Number>) -> Self {
        let elements = Vec::from_iter(elements);
        assert_eq!(elements.len(), shape.iter().product::<usize>(), "the elements of {shape:?}");
        Self { dtype, shape: shape.to_vec(), elements }
    }

    pub fn from_reals(
        dtype: DType,
        shape: &[usize],
        reals: impl IntoIterator<Item = Estimate>,
    ) -> Self {
        Self::new(dtype, shape, reals.into_iter().map(Number::Real))
    }

    /// Calls `element` with each index in row-major order.
    pub fn from_fn(
        dtype: DType,
        shape: &[usize],
        mut element: impl FnMut(&[usize]) -> Number,
    ) -> Self {
        let mut index = vec![0; shape.len()];
        let elements = (0..shape.iter().product()).map(|_: usize| {
            let number = element(&index);
            for axis in (0..shape.len()).rev() {
                index[axis] += 1;
                if index[axis] < shape[axis] {
                    break;
                }
                index[axis] = 0;
            }
            number
        });
        Self::new(dtype, shape, elements)
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The lengths of an array of known rank.
    pub fn dims<const RANK: usize>(&self) -> [usize; RANK] {
        self.shape[..].try_into().expect("the op takes another rank")
    }

    /// The length of the last axis.
    pub fn width(&self) -> usize {
        self.shape[self.shape.len() - 1]
    }

    pub fn flat(&self, index: &[usize]) -> usize {
        index.iter().zip(&self.shape).fold(0, |flat, (i, length)| flat * length + i)
    }

    pub fn at(&self, index: &[usize]) -> Number {
        self.elements[self.flat(index)]
    }

    /// The floats as a later op may read them: rounded to the dtype, or not.
    pub fn reals(&self) -> Vec<Estimate> {
        self.elements.iter().map(|number| number.real().maybe_rounded(self.dtype)).collect()
    }

    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        Ok(Self::new(self.dtype, shape, self.elements.iter().copied()))
    }

    pub fn contiguous(&self) -> Result<Self> {
        Ok(self.clone())
    }

    pub fn narrow(&self, axis: isize, start: usize, length: usize) -> Result<Self> {
        let (axis, mut axes) = (self.axis(axis), self.axes());
        axes[axis].0 = length;
        Ok(self.walk(start * axes[axis].1, &axes))
    }

    pub fn permute_dims(&self, order: &[isize]) -> Result<Self> {
        let axes = self.axes();
        Ok(self.walk(0, &Vec::from_iter(order.iter().map(|&axis| axes[self.axis(axis)]))))
    }

    pub fn transpose(&self, first: isize, second: isize) -> Result<Self> {
        let mut axes = self.axes();
        axes.swap(self.axis(first), self.axis(second));
        Ok(self.walk(0, &axes))
    }

    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        let mut axes: Vec<_> = shape.iter().map(|&length| (length, 0)).collect();
        for (axis, own) in axes.iter_mut().rev().zip(self.axes().into_iter().rev()) {
            if own.0 != 1 {
                *axis = own;
            }
        }
        Ok(self.walk(0, &axes))
    }

    /// Stands where a formula passes a device.
    pub fn device(&self) -> &() {
        &()
    }

    /// An array of `shape` whose element at each index is the one at the index that `source` leaves,
    /// or zero if it says false.
    pub fn gather(
        &self,
        shape: &[usize],
        source: impl Fn(&mut Vec<usize>) -> bool,
    ) -> Result<Self> {
        Ok(Self::from_fn(self.dtype, shape, |index| {
            let mut index = index.to_vec();
            if source(&mut index) { self.at(&index) } else { Number::zero(self.dtype) }
        }))
    }

    /// The shape, with another length for one axis.
    pub fn shape_with(&self, axis: usize, length: usize) -> Vec<usize> {
        [&self.shape[..axis], &[length], &self.shape[axis + 1..]].concat()
    }

    /// Replaces each line along an axis by `length` numbers of `dtype`.
    pub fn map_lines(
        &self,
        axis: isize,
        (dtype, length): (DType, usize),
        change: impl Fn(&[Number]) -> Vec<Number>,
    ) -> Result<Self> {
        let lines = self.transpose(axis, -1)?;
        let (last, width) = (self.shape.len() - 1, lines.width());
        let count = lines.shape[..last].iter().product();
        let elements =
            (0..count).flat_map(|line: usize| change(&lines.elements[line * width..][..width]));
        Self::new(dtype, &lines.shape_with(last, length), elements).transpose(axis, -1)
    }

    pub fn axis(&self, axis: isize) -> usize {
        axis.rem_euclid(self.shape.len() as isize) as usize
    }

    /// The length of each axis, and the elements between neighbours along it.
    fn axes(&self) -> Vec<(usize, usize)> {
        let axis = |axis: usize| (self.shape[axis], self.shape[axis + 1..].iter().product());
        (0..self.shape.len()).map(axis).collect()
    }

    /// Copies the elements that these axes reach from `first`.
    fn walk(&self, first: usize, axes: &[(usize, usize)]) -> Self {
        let places = axes.iter().fold(vec![first], |starts, &(length, step)| {
            starts.iter().flat_map(|start| (0..length).map(move |i| start + i * step)).collect()
        });
        let shape: Vec<_> = axes.iter().map(|&(length, _)| length).collect();
        Self::new(self.dtype, &shape, places.into_iter().map(|place| self.elements[place]))
    }
}

/// The shape that two shapes broadcast to, by NumPy's rules.
pub fn common_shape(a: &[usize], b: &[usize]) -> Vec<usize> {
    let (longer, shorter) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = longer.to_vec();
    for (length, &other) in shape.iter_mut().rev().zip(shorter.iter().rev()) {
        if *length == 1 {
            *length = other;
        }
    }
    shape
}
