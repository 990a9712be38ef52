//! Shapes, strides and offsets.

use smallvec::{SmallVec, smallvec};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 8;

/// One number for each axis.
pub type Dims = SmallVec<[usize; 4]>;

/// Maps an index to the element `offset + Σ index[axis] * strides[axis]`.
///
/// A stride of 0 broadcasts. An axis of length 1 may have any stride under 2^31. The methods that
/// make a new layout expect arguments that the caller has checked.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The length of each axis.
    pub shape: Dims,
    /// The elements between neighbours along each axis.
    pub strides: Dims,
    /// The element at index zero.
    pub offset: usize,
}

// Every op clones several, and a `SmallVec`'s own clone goes element by element.
impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Self {
        let (shape, strides) = (Dims::from_slice(&self.shape), Dims::from_slice(&self.strides));
        Self { shape, strides, offset: self.offset }
    }
}

impl Layout {
    /// The row-major layout that starts at element 0.
    pub fn dense(shape: &[usize]) -> Self {
        let mut strides: Dims = smallvec![1; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(shape[axis].max(1));
        }
        Self { shape: shape.into(), strides, offset: 0 }
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of indices.
    pub fn len(&self) -> usize {
        self.shape.iter().fold(1, |count, &length| count.saturating_mul(length))
    }

    /// Whether some axis has length 0.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The elements from the first to the last that the layout touches.
    pub fn span(&self) -> usize {
        if self.is_empty() {
            return 0;
        }
        1 + self.axes().map(|(length, stride)| (length - 1) * stride).sum::<usize>()
    }

    /// Whether the elements follow one another in row-major order, from any offset.
    pub fn is_contiguous(&self) -> bool {
        let mut expected = 1;
        self.is_empty()
            || self.axes().rev().all(|(length, stride)| {
                let fits = length == 1 || stride == expected;
                expected *= length;
                fits
            })
    }

    /// Whether neighbours along the last axis are neighbours in memory.
    pub fn has_contiguous_rows(&self) -> bool {
        self.axes().next_back().is_none_or(|(length, stride)| length <= 1 || stride == 1)
    }

    /// Whether the rows are contiguous, and each starts at and holds a multiple of `elements`:
    /// what a kernel needs to use vectors of that width.
    pub fn has_aligned_rows(&self, elements: usize) -> bool {
        let mut axes = self.axes().rev();
        self.has_contiguous_rows()
            && self.offset.is_multiple_of(elements)
            && axes.next().map_or(1, |(length, _)| length).is_multiple_of(elements)
            && axes.all(|(length, stride)| length == 1 || stride.is_multiple_of(elements))
    }

    /// The length and the stride of each axis.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// Keeps `length` indices of an axis, from `start`.
    pub fn narrow(&self, axis: usize, start: usize, length: usize) -> Self {
        let mut layout = self.clone();
        layout.shape[axis] = length;
        if length > 0 {
            layout.offset += start * self.strides[axis];
        }
        layout
    }

    /// Keeps `count` indices of an axis, `step` apart, from `start`.
    pub fn stepped(&self, axis: usize, start: usize, count: usize, step: usize) -> Self {
        let mut layout = self.narrow(axis, start, count);
        layout.strides[axis] *= if count > 1 { step } else { 1 };
        layout
    }

    /// Makes the old axis `axes[i]` the new axis `i`.
    pub fn permute(&self, axes: &[usize]) -> Self {
        Self {
            shape: axes.iter().map(|&axis| self.shape[axis]).collect(),
            strides: axes.iter().map(|&axis| self.strides[axis]).collect(),
            offset: self.offset,
        }
    }

    /// Exchanges two axes.
    pub fn transpose(&self, first: usize, second: usize) -> Self {
        let mut layout = self.clone();
        layout.shape.swap(first, second);
        layout.strides.swap(first, second);
        layout
    }

    /// Moves one axis to a new place, and keeps the order of the others.
    pub fn move_axis(&self, from: usize, to: usize) -> Self {
        let mut axes = Dims::from_iter((0..self.rank()).filter(|&axis| axis != from));
        axes.insert(to, from);
        self.permute(&axes)
    }

    /// Adds an axis along which the layout repeats `length` times.
    pub fn insert_axis(&self, axis: usize, length: usize) -> Self {
        let mut layout = self.clone();
        layout.shape.insert(axis, length);
        layout.strides.insert(axis, 0);
        layout
    }

    /// Keeps one index of an axis, and drops the axis.
    pub fn select(&self, axis: usize, index: usize) -> Self {
        let mut layout = self.narrow(axis, index, 1);
        layout.shape.remove(axis);
        layout.strides.remove(axis);
        layout
    }

    /// Repeats the layout to `shape` by NumPy's rules, if they allow it.
    pub fn broadcast(&self, shape: &[usize]) -> Option<Self> {
        let mut pairs = self.shape.iter().rev().zip(shape.iter().rev());
        let allowed = pairs.all(|(&length, &wanted)| length == wanted || length == 1);
        (allowed && self.rank() <= shape.len()).then(|| self.repeat(shape))
    }

    /// Repeats the layout to a shape that it is known to broadcast to.
    pub fn repeat(&self, shape: &[usize]) -> Self {
        let added = shape.len() - self.rank();
        let mut strides: Dims = smallvec![0; added];
        for ((length, stride), &wanted) in self.axes().zip(&shape[added..]) {
            strides.push(if length == wanted { stride } else { 0 });
        }
        Self { shape: shape.into(), strides, offset: self.offset }
    }

    /// Makes two axes of one, of which the outer has `groups` indices.
    pub fn split_axis(&self, axis: usize, groups: usize) -> Self {
        let mut layout = self.insert_axis(axis, groups);
        layout.shape[axis + 1] /= groups;
        layout.strides[axis] = layout.shape[axis + 1] * layout.strides[axis + 1];
        layout
    }

    /// Whether the layout visits all of `len` elements once, in order.
    pub fn is_whole(&self, len: usize) -> bool {
        self.len() == len && self.is_contiguous()
    }

    /// The same elements in row-major order under a shape of equal size, if strides can say it.
    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        let mut layout = Self { offset: self.offset, ..Self::dense(shape) };
        if self.is_contiguous() {
            return Some(layout);
        }
        // Each run of axes that could be one axis is divided among the new axes, innermost first.
        let mut runs = self.runs();
        let (mut left, mut stride) = (1, 1);
        for axis in (0..shape.len()).rev() {
            if left == 1 && shape[axis] > 1 {
                (left, stride) = runs.pop()?;
            }
            if !left.is_multiple_of(shape[axis]) {
                return None;
            }
            layout.strides[axis] = stride;
            left /= shape[axis];
            stride *= shape[axis];
        }
        Some(layout)
    }

    /// What this layout becomes when its indices, counted in row-major order, are seen through
    /// `view`. `None` if strides cannot say it, or if either is empty.
    pub fn compose(&self, view: &Self) -> Option<Self> {
        if self.is_empty() || view.is_empty() {
            return None;
        }
        let runs = self.runs();
        let dense = Self::dense(&Dims::from_iter(runs.iter().map(|&(length, _)| length)));
        let mut last =
            Dims::from_iter(dense.axes().map(|(length, stride)| view.offset / stride % length));
        let skipped = last.iter().zip(&runs).map(|(index, (_, stride))| index * stride);
        let offset = self.offset + skipped.sum::<usize>();
        // Each axis of the view must stay inside one run.
        let stride = |(length, stride): (usize, usize)| {
            if length == 1 || stride == 0 {
                return Some(0);
            }
            let run = dense.strides.iter().position(|&own| stride.is_multiple_of(own))?;
            let step = stride / dense.strides[run];
            last[run] += step * (length - 1);
            (last[run] < dense.shape[run]).then_some(step * runs[run].1)
        };
        let strides = view.axes().map(stride).collect::<Option<_>>()?;
        Some(Self { shape: view.shape.clone(), strides, offset })
    }

    /// The same elements in the same order, with the fewest axes, and at least one.
    pub fn merged(&self) -> Self {
        let runs = self.runs();
        let (shape, strides) =
            runs.iter().copied().chain(runs.is_empty().then_some((1, 1))).unzip();
        Self { shape, strides, offset: self.offset }
    }

    /// The length and the stride of each axis of [`merged`](Self::merged) that has a second index.
    fn runs(&self) -> SmallVec<[(usize, usize); 4]> {
        let mut runs = SmallVec::<[(usize, usize); 4]>::new();
        for (length, stride) in self.axes().filter(|&(length, _)| length != 1) {
            match runs.last_mut() {
                Some(outer) if outer.1 == length * stride => *outer = (outer.0 * length, stride),
                _ => runs.push((length, stride)),
            }
        }
        runs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn elements(layout: &Layout) -> Vec<usize> {
        layout.axes().fold(vec![layout.offset], |outer, (length, stride)| {
            outer.iter().flat_map(|start| (0..length).map(move |i| start + i * stride)).collect()
        })
    }

    #[test]
    fn a_reshape_by_strides_keeps_the_order_of_the_elements() {
        let columns = Layout::dense(&[4, 6, 10]).narrow(2, 2, 4);
        for shape in [&[24, 4][..], &[2, 12, 2, 2], &[1, 24, 1, 4, 1]] {
            assert_eq!(elements(&columns.reshape(shape).unwrap()), elements(&columns));
        }
        assert_eq!(columns.reshape(&[96]), None);
        assert_eq!(columns.reshape(&[32, 3]), None);
        assert_eq!(Layout::dense(&[2, 3]).transpose(0, 1).reshape(&[6]), None);
    }

    #[test]
    fn a_composition_visits_the_elements_that_the_view_names() {
        let inner = Layout::dense(&[4, 6, 10]).narrow(2, 2, 4).transpose(0, 1);
        let all = Layout::dense(&inner.shape);
        for view in [all.transpose(0, 2), all.select(1, 3), all.split_axis(0, 2).narrow(3, 1, 2)] {
            let named = Vec::from_iter(elements(&view).into_iter().map(|at| elements(&inner)[at]));
            assert_eq!(elements(&inner.compose(&view).unwrap()), named);
        }
        assert_eq!(inner.compose(&Layout::dense(&[96])), None);
    }

    #[test]
    fn a_broadcast_repeats_only_axes_of_length_one() {
        let column = Layout::dense(&[2, 1]);
        assert_eq!(elements(&column.broadcast(&[2, 2, 2]).unwrap()), [0, 0, 1, 1, 0, 0, 1, 1]);
        assert_eq!(column.broadcast(&[3, 1]), None);
        assert_eq!(column.broadcast(&[2]), None);
    }

    #[test]
    fn rows_are_aligned_only_if_offset_length_and_strides_are() {
        let dense = Layout::dense(&[3, 16]);
        assert!(dense.narrow(1, 8, 8).has_aligned_rows(8));
        assert!(!dense.narrow(1, 4, 8).has_aligned_rows(8));
        assert!(!dense.narrow(1, 0, 12).has_aligned_rows(8));
        assert!(!Layout::dense(&[3, 12]).narrow(1, 0, 8).has_aligned_rows(8));
        assert!(!dense.transpose(0, 1).has_aligned_rows(1));
    }
}
