//! Reads and writes at indices that a tensor holds. One that is outside its axis touches nothing.

use heapwise_backend::{DType, Dims, Layout, ReduceOp, Scalar, View};

use crate::autodiff::{Backward, Var};
use crate::check::{self, Checked, DTypeClass};
use crate::steps::{Steps, maps};
use crate::{Dim, Op, Operands, Shape, Type, Types, Views};

fn check_indices(x: &Type, indices: &Type, axis: usize) -> Checked {
    DTypeClass::Integers.check(indices.dtype)?;
    check::indexable(&x.shape, axis)
}

/// The shapes of a tensor and its indices, once they are broadcast along every axis but one.
fn aligned_shapes(x: &Type, indices: &Type, axis: usize) -> Checked<[Shape; 2]> {
    check_indices(x, indices, axis)?;
    require!(x.rank() == indices.rank(), "the indices must have as many axes as the tensor");
    let with = |shape: &[Dim], length: Dim| {
        let mut shape = Shape::from_slice(shape);
        shape[axis] = length;
        shape
    };
    let common = check::broadcast(&with(&x.shape, Dim::ONE), &with(&indices.shape, Dim::ONE))?;
    let shapes = [x, indices].map(|own| with(&common, own.shape[axis]));
    shapes.iter().try_for_each(|shape| check::indexable(shape, axis))?;
    Ok(shapes)
}

/// A view with the lengths of `shape` along every axis but one.
fn aligned(view: &View, shape: &[usize], axis: usize) -> View {
    let mut shape = Dims::from_slice(shape);
    shape[axis] = view.shape[axis];
    view.with_layout(view.repeat(&shape))
}

/// `[outer, count, 1]`, if the indices only repeat along the axes after one, so that whole rows can move.
fn ids_of_rows(steps: &mut Steps, indices: &View, axis: usize) -> Option<View> {
    let mut later = indices.axes().skip(axis + 1).filter(|&(length, _)| length != 1).peekable();
    if indices.is_empty() || later.peek().is_none() || later.any(|(_, stride)| stride != 0) {
        return None;
    }
    let once = (axis + 1..indices.rank()).fold(indices.clone(), |own, at| own.part(at, 0, 1));
    Some(steps.around(&once, axis))
}

fn check_values(x: &Type, values: &Type, shape: &[Dim], adds: bool) -> Checked<Types> {
    if adds { DTypeClass::Numbers } else { DTypeClass::Any }.check(x.dtype)?;
    check::same_dtype(x.dtype, values.dtype)?;
    require!(check::broadcasts_to(&values.shape, shape), "the values must broadcast to {shape:?}");
    check::one(x.dtype, &x.shape)
}

/// The gradient of a `write`, whose places `read` takes. Where it overwrites, the values are numbered
/// in `order` and written to a tensor of `shape`, which tells those that a later one has replaced.
fn write_gradient<'a>(
    b: &Backward<'_, 'a>,
    write: impl Op + Copy,
    read: impl Op + Copy,
    order: Option<Var<'a>>,
    shape: &[usize],
) {
    let (indices, g) = (b.inputs[1], b.cotangent());
    let Some(order) = order else {
        b.give(0, || g);
        return b.give(2, || g.with(read, &[indices]));
    };
    b.give(0, || g.with(write, &[indices, b.builder().zeros(g.dtype(), &[])]));
    b.give(2, || {
        let last = b.builder().zeros(DType::I32, shape).with(write, &[indices, order]);
        g.with(read, &[indices]).only(last.with(read, &[indices]).equals(order))
    });
}

/// The parts of an axis that the indices name. Their axes take the place of that one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Take(pub usize);

impl Op for Take {
    fn name(&self) -> &'static str {
        "take"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (Self(axis), x, indices) = (*self, inputs[0], inputs[1]);
        check_indices(x, indices, axis)?;
        check::one(x.dtype, &[&x.shape[..axis], &indices.shape, &x.shape[axis + 1..]].concat())
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let [x, indices] = operands.first();
        let ids = steps.reshape(indices, &[indices.len()]);
        operands.reshaped(&steps.take(x, self.0, &ids))
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let (Self(axis), [x, indices]) = (*self, b.first());
        let (mut shape, count) = (x.shape(), indices.elements());
        let length = std::mem::replace(&mut shape[axis], count);
        b.give(0, || {
            b.cotangent().reshape(&shape).sum_by_ids(axis, indices.reshape(&[count]), length)
        });
        Ok(())
    }
}

/// For each line along an axis, the elements that the same line of the indices names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TakeAlongAxis(pub usize);

impl Op for TakeAlongAxis {
    fn name(&self) -> &'static str {
        "take_along_axis"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let [_, shape] = aligned_shapes(inputs[0], inputs[1], self.0)?;
        check::one(inputs[0].dtype, &shape)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let [x, indices] = operands.first().map(|view| aligned(view, &operands.shape(), self.0));
        if let Some(ids) = ids_of_rows(steps, &indices, self.0) {
            let table = steps.around(&x, self.0);
            return operands.reshaped(&steps.lookup(&table, &ids));
        }
        steps
            .along([&x, &indices], self.0, |steps, [x, ids]| [steps.lookup_elements(&x, &ids)])
            .into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let (Self(axis), [x, indices], g) = (*self, b.first(), b.cotangent());
        let mut shape = b.results[0].shape();
        shape[axis] = x.shape()[axis];
        let zeros = b.builder().zeros(x.dtype(), &shape);
        b.give(0, || zeros.with(Scatter { axis, adds: true }, &[indices, g]));
        Ok(())
    }
}

/// A copy with values written, or added, where [`TakeAlongAxis`] would read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scatter {
    pub axis: usize,
    pub adds: bool,
}

impl Op for Scatter {
    fn name(&self) -> &'static str {
        if self.adds { "scatter_add" } else { "scatter" }
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (Self { axis, adds }, x) = (*self, inputs[0]);
        let [whole, indexed] = aligned_shapes(x, inputs[1], axis)?;
        require!(
            crate::dim::lengths(&whole) == x.lengths(),
            "except along axis {axis}, the indices must broadcast to the tensor"
        );
        check::sortable(&indexed, axis)?;
        check_values(x, inputs[2], &indexed, adds)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let (Self { axis, adds }, [x, indices, values]) = (*self, operands.first());
        let indices = aligned(indices, &x.shape, axis);
        let values = values.with_layout(values.repeat(&indices.shape));
        if let Some(ids) = ids_of_rows(steps, &indices, axis) {
            let [table, values] = [x, &values].map(|view| steps.around(view, axis));
            return operands.reshaped(&steps.scatter(&table, &ids, &values, adds));
        }
        let scattered = steps.along([x, &indices, &values], axis, |steps, [x, ids, values]| {
            [steps.scatter(&x, &ids, &values, adds)]
        });
        scattered.into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let (Self { axis, adds }, shape) = (*self, b.inputs[0].shape());
        let order = |count| b.builder().arange(DType::I32, count).leading(shape.len() - axis);
        let count = b.inputs[1].shape()[axis];
        write_gradient(b, *self, TakeAlongAxis(axis), (!adds).then(|| order(count)), &shape);
        Ok(())
    }
}

/// A copy with values written, or added, where [`Take`] would read for a vector of indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IndexCopy {
    pub axis: usize,
    pub adds: bool,
}

impl Op for IndexCopy {
    fn name(&self) -> &'static str {
        if self.adds { "index_add" } else { "index_copy" }
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (Self { axis, adds }, x, indices) = (*self, inputs[0], inputs[1]);
        check_indices(x, indices, axis)?;
        let mut shape = x.shape.clone();
        [shape[axis]] = check::axes("indices", indices, ["count"])?;
        check::sortable(&shape, axis)?;
        check_values(x, inputs[2], &shape, adds)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let (Self { axis, adds }, [x, indices, values]) = (*self, operands.first());
        let mut shape = x.shape.clone();
        shape[axis] = indices.len();
        let values = values.with_layout(values.repeat(&shape));
        // With the axis first, the indices are sorted once, and whole parts move.
        let [table, values] = [x, &values].map(|view| steps.around(&view.transposed(0, axis), 0));
        let ids = indices.with_layout(indices.insert_axis(0, 1)).leading(3);
        let out = steps.scatter(&table, &ids, &values, adds);
        [out.with_layout(Layout::dense(&x.transpose(0, axis).shape).transpose(0, axis))].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let (Self { axis, adds }, mut shape) = (*self, b.inputs[0].shape());
        let order = |count| b.builder().arange(DType::I32, count).leading(shape.len() - axis);
        let order = (!adds).then(|| order(b.inputs[1].elements()));
        (0..shape.len()).filter(|&other| other != axis).for_each(|other| shape[other] = 1);
        write_gradient(b, *self, Take(axis), order, &shape);
        Ok(())
    }
}

/// The rows of a table, which may be quantised, at ids that do not count from the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Embedding;

impl Op for Embedding {
    fn name(&self) -> &'static str {
        "embedding"
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (table, ids) = (inputs[0], inputs[1]);
        let [rows, width] = check::axes("table", table, ["rows", "width"])?;
        check::countable("the number of rows", rows)?;
        check::form("ids", ids, &[DType::I32, DType::U32, DType::I64], &ids.shape)?;
        let dtype = if table.dtype.is_quantized() { DType::F32 } else { table.dtype };
        check::one(dtype, &[&ids.shape[..], &[width]].concat())
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let ([table, ids], whole) = (operands.first(), operands.output(steps));
        let ids = steps.reshape(ids, &[ids.len()]);
        let out = whole.with_layout(Layout::dense(&[ids.len(), table.shape[1]]));
        match table.shape[0] {
            0 => steps.push(maps::zero(&out)),
            _ => steps.gather(table.clone(), ids, out),
        }
        [whole].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let (ids, [rows, width]) = (b.inputs[1], b.inputs[0].lengths());
        let count = ids.elements();
        let ids = ids.reshape(&[count]);
        let ids = ids.unless(ids.less(0), rows as i64);
        b.give(0, || b.cotangent().reshape(&[count, width]).sum_by_ids(0, ids, rows));
        Ok(())
    }
}

/// A u32 `[1]` that is `code` if some index is outside an axis of this length, and else 0, or
/// a second operand if that is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CheckIndices {
    pub length: Dim,
    pub counts_from_end: bool,
    pub code: u32,
}

impl Op for CheckIndices {
    fn name(&self) -> &'static str {
        "check_indices"
    }

    fn lengths_mut(&mut self) -> Vec<&mut Dim> {
        vec![&mut self.length]
    }

    fn check(&self, _: &[&Type]) -> Checked<Types> {
        check::one(DType::U32, &[Dim::ONE])
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let [ids] = operands.first();
        let mut ids = ids.leading(ids.rank().max(1));
        // An index that repeats is checked once.
        for axis in 0..ids.rank() {
            if ids.strides[axis] == 0 {
                ids = ids.part(axis, 0, ids.shape[axis].min(1));
            }
        }
        let end = self.length.get() as i64;
        let start = if self.counts_from_end { -end } else { 0 };
        let axes = Vec::from_iter(0..ids.rank());
        let worst = steps.reduce((ReduceOp::Max, Scalar::U32), &ids.shape, &axes, |f| {
            let id = f.load(&ids).cast(Scalar::I64);
            let is_bad = id.less(f.long(start)) | !id.less(f.long(end));
            is_bad.select(f.word(self.code), f.word(0))
        });
        let worst = operands.inputs[1..].iter().fold(worst, |own, earlier| {
            steps.compute(DType::U32, &own.shape, |f| f.load(&own).maximum(f.load(earlier)))
        });
        operands.reshaped(&worst)
    }

    fn backward(&self, _: &Backward<'_, '_>) -> Checked {
        Ok(())
    }
}
