//! Copies that repeat, reverse, pad or blank elements.

use heapwise_backend::{Dims, MAX_RANK};
use heapwise_graph::ops::{
    Broadcast, Contiguous, Cut, ExpandDims, Pad, Padding, Reshape, Roll, Slice, Triangle,
};

use super::axes::{self, Axes};
use super::{Literal, Number};
use crate::runtime::OpContext;
use crate::{DType, Length, Result, Tensor};

/// What is repeated along an axis.
#[derive(Clone, Copy)]
enum Repeated {
    Whole,
    EachIndex,
}

impl Repeated {
    fn apply(
        self,
        context: &OpContext<'_>,
        x: &Tensor,
        axis: usize,
        count: usize,
    ) -> Result<Tensor> {
        let reshape = |x: &Tensor, shape: &[usize]| {
            context.apply_one(Reshape(context.shape(shape)?), &[x], &[])
        };
        let mut shape = Dims::from_slice(x.shape());
        shape[axis] = (Length::from(shape[axis]) * count).get();
        if x.shape().contains(&0) {
            return reshape(x, &shape);
        }
        if x.rank() == MAX_RANK {
            // There is no room for another axis.
            let product = |axes: &[usize]| {
                axes.iter().fold(Length::from(1usize), |all, &own| all * own).get()
            };
            let around = [product(&shape[..axis]), x.shape()[axis], product(&shape[axis + 1..])];
            return reshape(&self.apply(context, &reshape(x, &around)?, 1, count)?, &shape);
        }
        let place = match self {
            Self::Whole => axis,
            Self::EachIndex => axis + 1,
        };
        let mut wide = Dims::from_slice(x.shape());
        wide.insert(place, count);
        let expanded = context.apply_one(ExpandDims(place), &[x], &[])?;
        let repeated = context.apply_one(Broadcast(context.shape(&wide)?), &[&expanded], &[])?;
        reshape(&context.apply_one(Contiguous, &[&repeated], &[])?, &shape)
    }
}

impl Tensor {
    /// Repeats each index of an axis `count` times in a row.
    #[doc(alias = "repeat_interleave")]
    pub fn repeat(&self, count: usize, axis: isize) -> Result<Self> {
        let operands = [self];
        let context = OpContext::new("repeat", &operands)?;
        Repeated::EachIndex.apply(&context, self, context.axis(self.rank(), axis)?, count)
    }

    /// Repeats the whole tensor so many times along each of its last axes. More counts than axes
    /// add leading ones.
    pub fn tile(&self, counts: &[usize]) -> Result<Self> {
        let operands = [self];
        let context = OpContext::new("tile", &operands)?;
        let mut x = self.clone();
        while x.rank() < counts.len() {
            x = context.apply_one(ExpandDims(0), &[&x], &[])?;
        }
        for (axis, &count) in (0..x.rank()).rev().zip(counts.iter().rev()) {
            if count != 1 {
                x = Repeated::Whole.apply(&context, &x, axis, count)?;
            }
        }
        Ok(x)
    }

    /// Reverses some axes.
    pub fn flip(&self, axes: impl Axes) -> Result<Self> {
        let operands = [self];
        let context = OpContext::new("flip", &operands)?;
        let axes = axes::resolve(&context, self.rank(), &axes)?;
        let cut = |axis| Cut::Range {
            start: None,
            stop: None,
            step: if axes.contains(&axis) { -1 } else { 1 },
        };
        context.apply_one(Slice((0..self.rank()).map(cut).collect()), &operands, &[])
    }

    /// Moves each index of an axis on by `shift`. Those that pass the end come in at the start.
    pub fn roll(&self, shift: isize, axis: isize) -> Result<Self> {
        let operands = [self];
        let context = OpContext::new("roll", &operands)?;
        context.check_number(shift as f64)?;
        context.apply_one(Roll { axis: context.axis(self.rank(), axis)?, shift }, &operands, &[])
    }

    /// Adds `[before, after]` indices that hold `value` to each of the last axes, in their order.
    pub fn pad(&self, margins: &[[usize; 2]], value: impl Number) -> Result<Self> {
        self.padded("pad", margins, Padding::Constant, Some(value.literal()))
    }

    /// As [`pad`](Self::pad), with copies of the nearest element.
    pub fn pad_edge(&self, margins: &[[usize; 2]]) -> Result<Self> {
        self.padded("pad_edge", margins, Padding::Edge, None)
    }

    /// As [`pad`](Self::pad), with the elements mirrored in the first and the last. A margin is
    /// shorter than its axis.
    pub fn pad_reflect(&self, margins: &[[usize; 2]]) -> Result<Self> {
        self.padded("pad_reflect", margins, Padding::Reflect, None)
    }

    fn padded(
        &self,
        name: &'static str,
        margins: &[[usize; 2]],
        padding: Padding,
        value: Option<Literal>,
    ) -> Result<Self> {
        let operands = [self];
        let context = OpContext::new(name, &operands)?;
        let resolve =
            |&[before, after]: &[usize; 2]| Ok([context.dim(before)?, context.dim(after)?]);
        let margins = margins.iter().map(resolve).collect::<Result<_>>()?;
        let value = value.map(|value| value.resolve(&context, self.dtype())).transpose()?;
        context.apply_one(Pad { padding, margins }, &operands, value.as_slice())
    }

    /// Zeroes what lies above the diagonal that is `k` above the main one, in the last two axes.
    pub fn tril(&self, k: isize) -> Result<Self> {
        self.triangle("tril", Triangle { keeps_lower: true }, k)
    }

    /// Zeroes what lies below the diagonal that is `k` above the main one, in the last two axes.
    pub fn triu(&self, k: isize) -> Result<Self> {
        self.triangle("triu", Triangle { keeps_lower: false }, k)
    }

    fn triangle(&self, name: &'static str, op: Triangle, k: isize) -> Result<Self> {
        let operands = [self];
        let context = OpContext::new(name, &operands)?;
        // No length is greater.
        let most = i64::from(i32::MAX);
        let height =
            Literal::Integer((k as i64).clamp(-most, most)).resolve(&context, DType::I64)?;
        context.apply_one(op, &operands, &[height])
    }
}
