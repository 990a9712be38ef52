//! Slices as Python writes them, and assignment to one.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use heapwise_backend::{Dims, Layout};

use super::Operand;
use super::elementwise::Source;
use crate::graph::map;
use crate::runtime::{Call, Site};
use crate::{Result, Tensor};

/// What to keep of one axis: a range such as `2..5` or `-3..`, or one index, which drops the axis.
/// A negative number counts from the end, and a range stops at the ends of its axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Index(isize),
    Range { start: Option<isize>, stop: Option<isize>, step: isize },
}

impl Slice {
    /// Python's `start:stop:step`. A negative step walks backwards.
    pub const fn new(start: Option<isize>, stop: Option<isize>, step: isize) -> Self {
        Self(Kind::Range { start, stop, step })
    }

    /// Python's `::step`.
    pub const fn step(step: isize) -> Self {
        Self::new(None, None, step)
    }
}

impl From<RangeFull> for Slice {
    fn from(_: RangeFull) -> Self {
        Self::step(1)
    }
}

fn signed(index: impl TryInto<isize>) -> isize {
    index.try_into().unwrap_or(isize::MAX)
}

macro_rules! slices_of {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Slice {
            fn from(index: $integer) -> Self {
                Self(Kind::Index(signed(index)))
            }
        }

        impl From<Range<$integer>> for Slice {
            fn from(range: Range<$integer>) -> Self {
                Self::new(Some(signed(range.start)), Some(signed(range.end)), 1)
            }
        }

        impl From<RangeFrom<$integer>> for Slice {
            fn from(range: RangeFrom<$integer>) -> Self {
                Self::new(Some(signed(range.start)), None, 1)
            }
        }

        impl From<RangeTo<$integer>> for Slice {
            fn from(range: RangeTo<$integer>) -> Self {
                Self::new(None, Some(signed(range.end)), 1)
            }
        }
    )*};
}

slices_of!(i32, isize, usize);

/// A [`Slice`] for each of the first axes: one, a tuple such as `(.., -1, 2..5)`, or a list.
pub trait Slices: sealed::Sealed {}

mod sealed {
    pub trait Sealed {
        fn listed(self) -> Vec<super::Slice>;
    }
}

impl<T: Into<Slice>> Slices for T {}
impl<T: Into<Slice>> sealed::Sealed for T {
    fn listed(self) -> Vec<Slice> {
        vec![self.into()]
    }
}

impl<const N: usize> Slices for [Slice; N] {}
impl<const N: usize> sealed::Sealed for [Slice; N] {
    fn listed(self) -> Vec<Slice> {
        self.into()
    }
}

impl Slices for &[Slice] {}
impl sealed::Sealed for &[Slice] {
    fn listed(self) -> Vec<Slice> {
        self.to_vec()
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: Into<Slice>, $($rest: Into<Slice>),*> Slices for ($first, $($rest),*) {}
        impl<$first: Into<Slice>, $($rest: Into<Slice>),*> sealed::Sealed for ($first, $($rest),*) {
            #[allow(non_snake_case)]
            fn listed(self) -> Vec<Slice> {
                let ($first, $($rest),*) = self;
                vec![$first.into(), $($rest.into()),*]
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H);

/// The elements that slices keep, in the order of memory, and the axes that they walk backwards.
fn cut(site: &Site<'_>, layout: &Layout, slices: &[Slice]) -> Result<(Layout, Dims)> {
    let (count, rank) = (slices.len(), layout.rank());
    site.require(count <= rank, format_args!("{count} slices are too many for {rank} axes"))?;
    let (mut layout, mut backwards) = (layout.clone(), Dims::new());
    for (given, &Slice(kind)) in slices.iter().enumerate() {
        let axis = given + layout.rank() - rank;
        let length = layout.shape[axis] as isize;
        let from_start = |index: isize| if index < 0 { index + length } else { index };
        match kind {
            Kind::Index(index) => {
                site.require(
                    (0..length).contains(&from_start(index)),
                    format_args!("there is no index {index} in axis {given}, which has {length}"),
                )?;
                layout = layout.select(axis, from_start(index) as usize);
            }
            Kind::Range { start, stop, step } => {
                site.require(step != 0, "the step of a slice cannot be 0")?;
                // Walking backwards, `start` is the upper end, and each end lies one further on.
                let (low, high) = if step > 0 { (start, stop) } else { (stop, start) };
                let end =
                    |index| from_start(index).saturating_add((step < 0).into()).clamp(0, length);
                let (low, high) = (low.map_or(0, end) as usize, high.map_or(length, end) as usize);
                let gap = step.unsigned_abs();
                let count = high.saturating_sub(low).div_ceil(gap);
                let first = if step < 0 && count > 0 { high - 1 - (count - 1) * gap } else { low };
                layout = layout.stepped(axis, first, count, gap);
                backwards.extend((step < 0 && count > 1).then_some(axis));
            }
        }
    }
    backwards.iter().try_for_each(|&axis| site.require_indexable(&layout.shape, axis))?;
    Ok((layout, backwards))
}

impl Tensor {
    /// Python's `x[slices]`. It is a view, unless a step is negative.
    pub fn slice(&self, slices: impl Slices) -> Result<Self> {
        let operands = [self];
        let (layout, backwards) =
            cut(&Site::new("slice", &operands)?, &self.layout, &slices.listed())?;
        if backwards.is_empty() {
            return Ok(self.with_layout(layout));
        }
        Call::run("slice", [self], |call, [x]| {
            Ok(backwards.iter().fold(x.with_layout(layout), |x, &axis| call.graph.flip(&x, axis)))
        })
    }

    /// Python's `x[slices] = value`, where `value` is broadcast. The tensor is changed in place
    /// unless another shares its memory.
    pub fn assign(&mut self, slices: impl Slices, value: impl Operand) -> Result<()> {
        let (slices, value) = (slices.listed(), value.side());
        let operands = Vec::from_iter([&*self].into_iter().chain(value.tensor()));
        let mut call = Call::new("assign", &operands)?;
        let whole = call.update(self);
        let (place, backwards) = cut(&call, &whole, &slices)?;
        let mut shape = place.shape.clone();
        let mut source = value.resolve(&mut call, self.dtype, &mut shape)?;
        call.require(
            shape == place.shape,
            format_args!("the value must broadcast to the slice's shape, {:?}", place.shape),
        )?;
        if let Source::View(view) = &mut source {
            let repeated = view.with_layout(view.repeat(&shape));
            *view = backwards.iter().fold(repeated, |x, &axis| call.graph.flip(&x, axis));
        }
        call.graph.push(map(&whole.with_layout(place), |f| source.term(f)));
        *self = call.finish_one(whole)?;
        Ok(())
    }
}
