//! Copies that join, turn, pad or blank elements.

use heapwise_backend::DType::I32;
use heapwise_backend::Scalar;

use crate::autodiff::{Backward, cuts};
use crate::check::{self, Checked};
use crate::steps::{Steps, Taps, maps};
use crate::{Dim, Op, Operands, Type, Types, Views};

/// Joins its operands along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Concat(pub usize);

impl Op for Concat {
    fn name(&self) -> &'static str {
        "concat"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (Self(axis), first) = (*self, inputs[0]);
        let mut shape = first.shape.clone();
        for other in &inputs[1..] {
            check::same_dtype(first.dtype, other.dtype)?;
            let agrees = |at: usize| other.shape[at].get() == first.shape[at].get() || at == axis;
            require!(
                other.rank() == first.rank() && (0..first.rank()).all(agrees),
                "the shapes {:?} and {:?} must match, except along the axis that is joined",
                first.shape,
                other.shape
            );
            shape[axis] = shape[axis] + other.shape[axis];
        }
        check::one(first.dtype, &shape)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let (Self(axis), out, mut start) = (*self, operands.output_like(steps), 0);
        for part in operands.inputs {
            steps.push(maps::convert(part, &out.part(axis, start, part.shape[axis])));
            start += part.shape[axis];
        }
        [out].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let mut start = 0;
        for (place, part) in b.inputs.iter().enumerate() {
            let run = start..start + part.shape()[self.0];
            start = run.end;
            b.give(place, || b.cotangent().narrow(self.0, run));
        }
        Ok(())
    }
}

/// Moves each index of an axis on. Those that pass the end come in at the start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Roll {
    pub axis: usize,
    pub shift: isize,
}

impl Op for Roll {
    fn name(&self) -> &'static str {
        "roll"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        check::one(inputs[0].dtype, &inputs[0].shape)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let (Self { axis, shift }, [x], out) = (*self, operands.first(), operands.output(steps));
        let wrapped = shift.rem_euclid(x.shape[axis].max(1) as isize) as usize;
        let rest = x.shape[axis] - wrapped;
        steps.push(maps::convert(&x.part(axis, rest, wrapped), &out.part(axis, 0, wrapped)));
        steps.push(maps::convert(&x.part(axis, 0, rest), &out.part(axis, wrapped, rest)));
        [out].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let length = b.inputs[0].shape()[self.axis] as isize;
        b.give(0, || b.cotangent().then(Self { shift: -self.shift.rem_euclid(length), ..*self }));
        Ok(())
    }
}

/// What the margins of a [`Pad`] hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Padding {
    /// The op's number.
    Constant,
    /// Copies of the nearest element.
    Edge,
    /// The elements, mirrored in the first and the last.
    Reflect,
}

/// Adds `[before, after]` indices to each of the last axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pad {
    pub padding: Padding,
    pub margins: Vec<[Dim; 2]>,
}

impl Op for Pad {
    fn name(&self) -> &'static str {
        "pad"
    }

    fn lengths_mut(&mut self) -> Vec<&mut Dim> {
        self.margins.iter_mut().flatten().collect()
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let x = inputs[0];
        let (count, rank, mut shape) = (self.margins.len(), x.rank(), x.shape.clone());
        require!(count <= rank, "{count} margins are too many for {rank} axes");
        let axes = || (rank - count..rank).zip(&self.margins);
        axes().for_each(|(axis, &[before, after])| shape[axis] = shape[axis] + before + after);
        for (axis, [before, after]) in axes().rev() {
            let (length, margin) = (x.shape[axis].get(), before.get().max(after.get()));
            let widest = match self.padding {
                Padding::Edge if margin > 0 => length.saturating_mul(usize::MAX),
                Padding::Reflect if margin > 0 => length.saturating_sub(1),
                Padding::Constant | Padding::Edge | Padding::Reflect => continue,
            };
            check::indexable(&shape, axis)?;
            require!(
                margin <= widest,
                "axis {axis}, of length {length}, cannot fill a margin of {margin}"
            );
        }
        check::one(x.dtype, &shape)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let (mut x, shape) = (operands.inputs[0].clone(), operands.shape());
        let margins = Vec::from_iter(self.margins.iter().map(|margin| margin.map(Dim::get)));
        if self.padding == Padding::Constant {
            return [steps.pad(&x, &margins, operands.numbers[0])].into();
        }
        let (old, first) = (x.shape.clone(), x.rank() - margins.len());
        let ids = |steps: &mut Steps, axis: usize| {
            steps.compute(I32, &[shape[axis]], |f| {
                let at = (f.index(0) - f.word(margins[axis - first][0] as u32)).cast(Scalar::I32);
                let last = f.word(old[axis] as u32 - 1).cast(Scalar::I32);
                match self.padding == Padding::Edge {
                    true => at.maximum(0).minimum(last),
                    false => last - (last - at.abs()).abs(),
                }
            })
        };
        let mut axes = Vec::from_iter((first..x.rank()).filter(|&axis| shape[axis] != old[axis]));
        if let Some(&last_two) =
            axes.last_chunk().filter(|own: &&[usize; 2]| own[0] + 2 == x.rank())
            && let Some(planes) = steps.resample_planes(
                &x,
                |steps| {
                    last_two.map(|axis| {
                        let ids = ids(steps, axis);
                        Taps { ids: ids.with_layout(ids.insert_axis(0, 1)), weights: None }
                    })
                },
                last_two.map(|axis| shape[axis]),
            )
        {
            x = planes;
            axes.truncate(axes.len() - 2);
        }
        for &axis in axes.iter().rev() {
            let ids = ids(steps, axis);
            x = steps.take(&x, axis, &ids);
        }
        [x].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let shape = b.inputs[0].shape();
        let axes = (shape.len() - self.margins.len()..).zip(&self.margins);
        let mut g = b.cotangent();
        for (axis, &margin) in axes.filter(|(_, margin)| margin.map(Dim::get) != [0, 0]) {
            let (before, length) = (margin[0].get(), shape[axis]);
            let (end, after) = (before + length, margin[1].get());
            let mut inside = g.narrow(axis, before..end);
            for (is_before, count) in [(true, before), (false, after)] {
                if count == 0 || self.padding == Padding::Constant {
                    continue;
                }
                let margin = g.narrow(axis, if is_before { 0..before } else { end..end + after });
                let (shares, skipped, count) = match self.padding {
                    Padding::Reflect => (margin.f32().flip(axis), 1, count),
                    _ => (margin.f32().sum(&[axis]), 0, 1),
                };
                let first = if is_before { skipped } else { length - skipped - count };
                inside = inside.f32().add_to_slice(cuts(axis, first..first + count), shares);
            }
            g = inside;
        }
        b.give(0, || g);
        Ok(())
    }
}

/// Zeroes one side of a diagonal of the last two axes. Its number is that diagonal's height.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Triangle {
    pub keeps_lower: bool,
}

impl Op for Triangle {
    fn name(&self) -> &'static str {
        if self.keeps_lower { "tril" } else { "triu" }
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let x = inputs[0];
        for axis in [-2, -1] {
            check::countable("a length", x.shape[check::axis(x.rank(), axis)?])?;
        }
        check::one(x.dtype, &x.shape)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let [x] = operands.first();
        let out = steps.compute(x.dtype, &x.shape, |f| {
            // Both lengths are `i32`s, so their difference is one.
            let (element, last) = (f.load(x), x.rank() - 1);
            let diagonal = (f.index(last) - f.index(last - 1)).cast(Scalar::I32);
            let edge = f.constant(Scalar::I64, operands.numbers[0]).cast(Scalar::I32);
            element.unless(
                if self.keeps_lower { diagonal.greater(edge) } else { diagonal.less(edge) },
                0,
            )
        });
        [out].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        b.give(0, || b.builder().one(*self, &[b.cotangent()], &b.numbers));
        Ok(())
    }
}
