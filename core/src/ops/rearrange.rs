//! Copies that repeat, reverse, pad or blank elements.

use heapwise_backend::{Dims, Layout, Scalar, View};

use super::axes::{self, Axes};
use super::number::{Number, constant};
use crate::DType::I32;
use crate::graph::{Term, maps};
use crate::runtime::Call;
use crate::{Result, Tensor};

/// Repeats an axis `count` times: as a whole if `place` is 1, and each index in turn if it is 2.
fn repeat(call: &mut Call<'_>, x: &View, axis: usize, count: usize, place: usize) -> Result<View> {
    let mut shape = x.shape.clone();
    shape[axis] = shape[axis].saturating_mul(count);
    call.require_shape(&shape)?;
    let lines = call.graph.around(x, axis);
    let repeated = lines.with_layout(lines.insert_axis(place, count));
    Ok(call.graph.copy(&repeated).with_layout(Layout::dense(&shape)))
}

/// The shape with margins around its last axes.
fn padded(call: &Call<'_>, x: &View, margins: &[[usize; 2]]) -> Result<Dims> {
    let (count, rank, mut shape) = (margins.len(), x.rank(), x.shape.clone());
    call.require(count <= rank, format_args!("{count} margins are too many for {rank} axes"))?;
    for (length, &[before, after]) in shape[rank - count..].iter_mut().zip(margins) {
        *length = length.saturating_add(before).saturating_add(after);
    }
    call.require_shape(&shape).map(|()| shape)
}

impl Tensor {
    /// Repeats each index of an axis `count` times in a row.
    #[doc(alias = "repeat_interleave")]
    pub fn repeat(&self, count: usize, axis: isize) -> Result<Self> {
        Call::run("repeat", [self], |call, [x]| {
            let axis = call.axis(x.rank(), axis)?;
            repeat(call, &x, axis, count, 2)
        })
    }

    /// Repeats the whole tensor so many times along each of its last axes. More counts than axes
    /// add leading ones.
    pub fn tile(&self, counts: &[usize]) -> Result<Self> {
        Call::run("tile", [self], |call, [mut x]| {
            call.require_shape(&vec![1; counts.len()])?;
            while x.rank() < counts.len() {
                x.layout = x.insert_axis(0, 1);
            }
            for (axis, &count) in (0..x.rank()).rev().zip(counts.iter().rev()) {
                if count != 1 {
                    x = repeat(call, &x, axis, count, 1)?;
                }
            }
            Ok(x)
        })
    }

    /// Reverses some axes.
    pub fn flip(&self, axes: impl Axes) -> Result<Self> {
        Call::run("flip", [self], |call, [mut x]| {
            for axis in axes::resolve(call, x.rank(), &axes)? {
                call.require_indexable(&x.shape, axis)?;
                x = call.graph.flip(&x, axis);
            }
            Ok(x)
        })
    }

    /// Moves each index of an axis on by `shift`. Those that pass the end come in at the start.
    pub fn roll(&self, shift: isize, axis: isize) -> Result<Self> {
        Call::run("roll", [self], |call, [x]| {
            let axis = call.axis(x.rank(), axis)?;
            let (out, length) = (call.output(x.dtype, &x.shape)?, x.shape[axis]);
            let wrapped = shift.rem_euclid(length.max(1) as isize) as usize;
            let rest = length - wrapped;
            call.graph
                .push(maps::convert(&x.part(axis, rest, wrapped), &out.part(axis, 0, wrapped)));
            call.graph.push(maps::convert(&x.part(axis, 0, rest), &out.part(axis, wrapped, rest)));
            Ok(out)
        })
    }

    /// Adds `[before, after]` indices that hold `value` to each of the last axes, in their order.
    pub fn pad(&self, margins: &[[usize; 2]], value: impl Number) -> Result<Self> {
        Call::run("pad", [self], |call, [x]| {
            padded(call, &x, margins)?;
            let value = constant(call, value.literal(), x.dtype)?;
            Ok(call.graph.pad(&x, margins, value))
        })
    }

    /// As [`pad`](Self::pad), with copies of the nearest element.
    pub fn pad_edge(&self, margins: &[[usize; 2]]) -> Result<Self> {
        self.pad_from_inside(
            "pad_edge",
            margins,
            |length| length.saturating_mul(usize::MAX),
            |at, last| at.maximum(0).minimum(last),
        )
    }

    /// As [`pad`](Self::pad), with the elements mirrored in the first and the last. A margin is
    /// shorter than its axis.
    pub fn pad_reflect(&self, margins: &[[usize; 2]]) -> Result<Self> {
        self.pad_from_inside(
            "pad_reflect",
            margins,
            |length| length.saturating_sub(1),
            |at, last| last - (last - at.abs()).abs(),
        )
    }

    /// `source` takes a place that counts from the first element, and that of the last.
    fn pad_from_inside(
        &self,
        name: &'static str,
        margins: &[[usize; 2]],
        widest: fn(usize) -> usize,
        source: for<'a> fn(Term<'a>, Term<'a>) -> Term<'a>,
    ) -> Result<Self> {
        Call::run(name, [self], |call, [mut x]| {
            let shape = padded(call, &x, margins)?;
            for (axis, &[before, after]) in (0..x.rank()).rev().zip(margins.iter().rev()) {
                let (length, margin) = (x.shape[axis], before.max(after));
                if margin == 0 {
                    continue;
                }
                call.require_indexable(&shape, axis)?;
                call.require(
                    margin <= widest(length),
                    format_args!(
                        "axis {axis}, of length {length}, cannot fill a margin of {margin}"
                    ),
                )?;
                let ids = call.graph.compute(I32, &[shape[axis]], |f| {
                    let at = f.index(0) - f.word(before as u32);
                    source(at.cast(Scalar::I32), f.word(length as u32 - 1).cast(Scalar::I32))
                });
                x = call.graph.take(&x, axis, &ids);
            }
            Ok(x)
        })
    }

    /// Zeroes what lies above the diagonal that is `k` above the main one, in the last two axes.
    pub fn tril(&self, k: isize) -> Result<Self> {
        self.triangle("tril", k, |diagonal, k| diagonal.greater(k))
    }

    /// Zeroes what lies below the diagonal that is `k` above the main one, in the last two axes.
    pub fn triu(&self, k: isize) -> Result<Self> {
        self.triangle("triu", k, |diagonal, k| diagonal.less(k))
    }

    fn triangle(
        &self,
        name: &'static str,
        k: isize,
        is_blank: for<'a> fn(Term<'a>, Term<'a>) -> Term<'a>,
    ) -> Result<Self> {
        Call::run(name, [self], |call, [x]| {
            for axis in [-2, -1] {
                call.require_countable("a length", x.shape[call.axis(x.rank(), axis)?])?;
            }
            Ok(call.graph.compute(x.dtype, &x.shape, |f| {
                f.load(&x).unless(is_blank(f.diagonal(), f.long(k as i64)), 0)
            }))
        })
    }
}
