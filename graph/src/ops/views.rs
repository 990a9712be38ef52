//! Ops that show their operand another way.

use heapwise_backend::{Dims, Layout};

use crate::autodiff::{Backward, cuts};
use crate::check::{self, Checked};
use crate::dim::lengths;
use crate::steps::Steps;
use crate::{Dim, Op, Operands, Shape, Type, Types, Views};

/// Lowers a view, by way of a dense copy where strides cannot say it.
pub(super) fn lower(op: &dyn Op, steps: &mut Steps, operands: &Operands<'_>) -> Views {
    let [x] = operands.first();
    let view = op.view(x).map(|layout| x.with_layout(layout)).unwrap_or_else(|| {
        let dense = steps.copy(x);
        dense.with_layout(op.view(&dense).expect("strides can say any view of a dense tensor"))
    });
    [view].into()
}

/// The same elements in row-major order under another shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reshape(pub Shape);

impl Op for Reshape {
    fn name(&self) -> &'static str {
        "reshape"
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn lengths_mut(&mut self) -> Vec<&mut Dim> {
        self.0.iter_mut().collect()
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (x, shape) = (inputs[0], lengths(&self.0));
        check::shape(&shape)?;
        let (have, wanted) = (x.elements(), shape.iter().product::<usize>());
        require!(
            have == wanted,
            "the shape {shape:?} has {wanted} elements, and the tensor {have}"
        );
        check::blocks(x.dtype, &Layout::dense(&shape))?;
        check::one(x.dtype, &self.0)
    }

    fn view(&self, operand: &Layout) -> Option<Layout> {
        operand.reshape(&lengths(&self.0))
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        lower(self, steps, operands)
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        b.give(0, || b.cotangent().reshape(&b.inputs[0].shape()));
        Ok(())
    }
}

/// `length` indices of an axis, from `start`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Narrow {
    pub axis: usize,
    pub start: Dim,
    pub length: Dim,
}

impl Op for Narrow {
    fn name(&self) -> &'static str {
        "narrow"
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn lengths_mut(&mut self) -> Vec<&mut Dim> {
        vec![&mut self.start, &mut self.length]
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (&Self { axis, start, length }, x) = (self, inputs[0]);
        let mut shape = x.shape.clone();
        let have = std::mem::replace(&mut shape[axis], length).get();
        require!(
            start.get().checked_add(length.get()).is_some_and(|end| end <= have),
            "{length:?} indices from {start:?} pass the end of axis {axis}, which has {have}"
        );
        if x.dtype.is_quantized() {
            let kept = Layout::dense(&x.lengths()).narrow(axis, start.get(), length.get());
            check::blocks(x.dtype, &kept)?;
        }
        check::one(x.dtype, &shape)
    }

    fn view(&self, operand: &Layout) -> Option<Layout> {
        Some(operand.narrow(self.axis, self.start.get(), self.length.get()))
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        lower(self, steps, operands)
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let run = self.start.get()..(self.start + self.length).get();
        b.give_slice(0, cuts(self.axis, run), b.cotangent());
        Ok(())
    }
}

/// Makes the old axis `self.0[i]` the new axis `i`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Permute(pub Dims);

impl Op for Permute {
    fn name(&self) -> &'static str {
        "permute_dims"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (Self(axes), x) = (self, inputs[0]);
        require!(
            axes.len() == x.rank() && (0..x.rank()).all(|axis| axes.contains(&axis)),
            "the axes {axes:?} must name each of the {} axes once",
            x.rank()
        );
        check::one(x.dtype, &Shape::from_iter(axes.iter().map(|&axis| x.shape[axis])))
    }

    fn view(&self, operand: &Layout) -> Option<Layout> {
        Some(operand.permute(&self.0))
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        lower(self, steps, operands)
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        b.give(0, || b.cotangent().unpermute(&self.0));
        Ok(())
    }
}

/// Repeats axes of length 1, and adds leading axes, by NumPy's rules.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Broadcast(pub Shape);

impl Op for Broadcast {
    fn name(&self) -> &'static str {
        "broadcast_to"
    }

    fn lengths_mut(&mut self) -> Vec<&mut Dim> {
        self.0.iter_mut().collect()
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (Self(shape), x) = (self, inputs[0]);
        check::shape(&lengths(shape))?;
        require!(
            check::broadcasts_to(&x.shape, shape),
            "it does not broadcast to {shape:?}; from the last axis back, its lengths must match or \
             be 1"
        );
        check::one(x.dtype, shape)
    }

    fn view(&self, operand: &Layout) -> Option<Layout> {
        Some(operand.repeat(&lengths(&self.0)))
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        lower(self, steps, operands)
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        b.give(0, || b.cotangent());
        Ok(())
    }
}

/// Adds an axis of length 1 at this place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ExpandDims(pub usize);

impl Op for ExpandDims {
    fn name(&self) -> &'static str {
        "expand_dims"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let mut shape = inputs[0].shape.clone();
        shape.insert(self.0, Dim::ONE);
        check::one(inputs[0].dtype, &shape)
    }

    fn view(&self, operand: &Layout) -> Option<Layout> {
        Some(operand.insert_axis(self.0, 1))
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        lower(self, steps, operands)
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        b.give(0, || b.cotangent().reshape(&b.inputs[0].shape()));
        Ok(())
    }
}

/// Drops some axes of length 1, which are in rising order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Squeeze(pub Dims);

impl Op for Squeeze {
    fn name(&self) -> &'static str {
        "squeeze"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let mut shape = inputs[0].shape.clone();
        for &axis in self.0.iter().rev() {
            let length = shape.remove(axis).get();
            require!(length == 1, "axis {axis} has length {length}, not 1");
        }
        check::one(inputs[0].dtype, &shape)
    }

    fn view(&self, operand: &Layout) -> Option<Layout> {
        Some(self.0.iter().rev().fold(operand.clone(), |layout, &axis| layout.select(axis, 0)))
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        lower(self, steps, operands)
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        b.give(0, || b.cotangent().reshape(&b.inputs[0].shape()));
        Ok(())
    }
}

/// The same tensor, with its elements in row-major order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Contiguous;

impl Op for Contiguous {
    fn name(&self) -> &'static str {
        "contiguous"
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        check::one(inputs[0].dtype, &inputs[0].shape)
    }

    fn view(&self, operand: &Layout) -> Option<Layout> {
        operand.is_contiguous().then(|| operand.clone())
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        lower(self, steps, operands)
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        b.give(0, || b.cotangent());
        Ok(())
    }
}
