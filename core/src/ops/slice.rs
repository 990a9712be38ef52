//! Slices as Python writes them, and assignment to one.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use heapwise_graph::ops::{self, Assign, Cut, Position};

use super::elementwise::tensors;
use super::{Operand, Side};
use crate::runtime::OpContext;
use crate::{Length, Result, Tensor};

/// What to keep of one axis: a range such as `2..5` or `-3..`, or one index, which drops the axis.
/// A negative number counts from the end, and a range stops at the ends of its axis. A [`Length`]
/// may stand for a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Index(Index),
    Range { start: Option<Index>, stop: Option<Index>, step: isize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Index {
    Signed(isize),
    /// Past `isize::MAX`, where the placeholders of symbolic lengths are.
    Symbolic(usize),
}

impl Index {
    const fn optional(index: Option<isize>) -> Option<Self> {
        match index {
            Some(index) => Some(Self::Signed(index)),
            None => None,
        }
    }

    fn narrow(index: i32) -> Self {
        Self::Signed(index as isize)
    }

    fn unsigned(index: usize) -> Self {
        isize::try_from(index).map_or(Self::Symbolic(index), Self::Signed)
    }

    fn length(index: Length) -> Self {
        Self::unsigned(index.get())
    }

    fn resolve(self, context: &OpContext<'_>) -> Result<Position> {
        match self {
            Self::Symbolic(length) => context.dim(length).map(Position::FromStart),
            Self::Signed(index @ 0..) => Ok(Position::FromStart(index.unsigned_abs().into())),
            Self::Signed(index) => {
                context.check_number(index as f64)?;
                Ok(Position::FromEnd(index.unsigned_abs()))
            }
        }
    }
}

impl Slice {
    /// Python's `start:stop:step`. A negative step walks backwards.
    pub const fn new(start: Option<isize>, stop: Option<isize>, step: isize) -> Self {
        Self(Kind::Range { start: Index::optional(start), stop: Index::optional(stop), step })
    }

    /// Python's `::step`.
    pub const fn step(step: isize) -> Self {
        Self::new(None, None, step)
    }

    fn between(start: Option<Index>, stop: Option<Index>) -> Self {
        Self(Kind::Range { start, stop, step: 1 })
    }

    fn resolve(self, context: &OpContext<'_>) -> Result<Cut> {
        let end = |index: Option<Index>| index.map(|index| index.resolve(context)).transpose();
        Ok(match self.0 {
            Kind::Index(index) => Cut::Index(index.resolve(context)?),
            Kind::Range { start, stop, step } => {
                Cut::Range { start: end(start)?, stop: end(stop)?, step }
            }
        })
    }
}

impl From<RangeFull> for Slice {
    fn from(_: RangeFull) -> Self {
        Self::step(1)
    }
}

macro_rules! slices_of {
    ($($integer:ty => $index:path),*) => {$(
        impl From<$integer> for Slice {
            fn from(index: $integer) -> Self {
                Self(Kind::Index($index(index)))
            }
        }

        impl From<Range<$integer>> for Slice {
            fn from(range: Range<$integer>) -> Self {
                Self::between(Some($index(range.start)), Some($index(range.end)))
            }
        }

        impl From<RangeFrom<$integer>> for Slice {
            fn from(range: RangeFrom<$integer>) -> Self {
                Self::between(Some($index(range.start)), None)
            }
        }

        impl From<RangeTo<$integer>> for Slice {
            fn from(range: RangeTo<$integer>) -> Self {
                Self::between(None, Some($index(range.end)))
            }
        }
    )*};
}

slices_of!(i32 => Index::narrow, isize => Index::Signed, usize => Index::unsigned, Length => Index::length);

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

fn cuts(context: &OpContext<'_>, slices: impl Slices) -> Result<Vec<Cut>> {
    slices.listed().into_iter().map(|slice| slice.resolve(context)).collect()
}

impl Tensor {
    /// Python's `x[slices]`. It is a view, unless a step is negative.
    pub fn slice(&self, slices: impl Slices) -> Result<Self> {
        let operands = [self];
        let context = OpContext::new("slice", &operands)?;
        context.apply_one(ops::Slice(cuts(&context, slices)?), &operands, &[])
    }

    /// Python's `x[slices] = value`, where `value` is broadcast. The tensor is changed in place
    /// unless another shares its memory.
    pub fn assign(&mut self, slices: impl Slices, value: impl Operand) -> Result<()> {
        *self = {
            let operands = tensors(&[Side::Tensor(self), value.side()]);
            let context = OpContext::new("assign", &operands)?;
            let op = Assign(cuts(&context, slices)?);
            let number = match value.side() {
                Side::Number(literal) => Some(literal.resolve(&context, self.dtype())?),
                Side::Tensor(_) => None,
            };
            context.update(op, &operands, number.as_slice(), |place| place == 0)?.remove(0)
        };
        Ok(())
    }
}
