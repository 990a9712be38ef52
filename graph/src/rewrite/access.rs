//! Looks through views and casts, so that a pattern matches however its operands are laid out.
//!
//! A rule follows the operands of its root value down the graph, and sees each of them from the
//! root's own indices. Two paths lead to the same elements if their accesses are equal.

use std::rc::Rc;

use heapwise_backend::{Constant, DType, Dims, Layout, Scalar, Uniform};
use smallvec::SmallVec;

use super::{Knowledge, Rewriter};
use crate::ops::{
    AsStrided, Cast, Create, Elementwise, Function, NumberPlaces, Pattern, Reduction, Reshape,
    Statistic,
};
use crate::{Number, Type, Value};

/// How many views in a row are looked through, so that rewriting stays linear.
const MAX_VIEWS: usize = 16;

/// The most elements of a constant that are read.
const MAX_READ: usize = 1 << 24;

/// How many of the latest reads are kept. Each waits for the device, and layers repeat them.
const KEPT_READS: usize = 4;

/// Some elements of a value, which `layout` counts in row-major order. Its axes of length 1 have
/// stride 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Access {
    pub value: Value,
    pub layout: Layout,
}

#[derive(Clone, Debug)]
pub(super) enum Operand {
    Tensor(Access),
    Number(Constant),
}

pub(super) type Operands = SmallVec<[Operand; 3]>;

impl Access {
    pub fn new(value: Value, mut layout: Layout) -> Self {
        let axes = layout.shape.iter().zip(&mut layout.strides);
        axes.filter(|&(&length, _)| length == 1).for_each(|(_, stride)| *stride = 0);
        Self { value, layout }
    }

    pub fn with(&self, layout: Layout) -> Self {
        Self::new(self.value, layout)
    }

    pub fn varies_along(&self, axis: usize) -> bool {
        self.layout.strides[axis] != 0
    }

    /// The same access with length 1 along each axis that it repeats.
    pub fn without_repeats(&self) -> Layout {
        let shape = self.layout.axes().map(|(length, stride)| if stride == 0 { 1 } else { length });
        Layout { shape: shape.collect(), ..self.layout.clone() }
    }
}

impl Rewriter<'_> {
    pub(super) fn dense(&self, value: Value) -> Layout {
        Layout::dense(&self.graph.type_of(value).lengths())
    }

    /// Follows some elements of a value down through the views that it is made by.
    pub(super) fn resolve(&self, mut value: Value, mut layout: Layout) -> Access {
        for _ in 0..MAX_VIEWS {
            let Some(node) = self.graph.producer(value).filter(|node| node.inputs.len() == 1)
            else {
                break;
            };
            let view = node.op.view(&self.dense(node.inputs[0]));
            let Some(composed) = view.and_then(|view| view.compose(&layout)) else { break };
            (value, layout) = (node.inputs[0], composed);
        }
        Access::new(value, layout)
    }

    pub(super) fn whole(&self, value: Value) -> Access {
        self.resolve(value, self.dense(value))
    }

    /// An operand that is broadcast to the value of `access`, as that sees it.
    pub(super) fn operand(&self, access: &Access, operand: Value) -> Option<Access> {
        let repeated = self.dense(operand).repeat(&self.graph.type_of(access.value).lengths());
        Some(self.resolve(operand, repeated.compose(&access.layout)?))
    }

    /// The first operands of an elementwise op.
    pub(super) fn operands(
        &self,
        access: &Access,
        places: NumberPlaces,
        count: usize,
    ) -> Option<Operands> {
        let node = self.graph.producer(access.value)?;
        let operand = |place| match places.find(place) {
            Ok(number) => constant(node.numbers[number]).map(Operand::Number),
            Err(tensor) => self.operand(access, node.inputs[tensor]).map(Operand::Tensor),
        };
        (0..count).map(operand).collect()
    }

    /// The function that makes some elements, whatever floats they were cast to since.
    pub(super) fn call(&self, access: &Access) -> Option<(Function, Operands)> {
        let access = self.uncast(access);
        let (&Elementwise { function, numbers }, _) = self.op(access.value)?;
        Some((function, self.operands(&access, numbers, function.arity())?))
    }

    fn before_casts(&self, access: &Access, skips: fn(DType, DType) -> bool) -> Access {
        let mut access = access.clone();
        for _ in 0..MAX_VIEWS {
            match self.op(access.value) {
                Some((&Cast(to), &[from])) if skips(self.dtype(from), to) => {
                    access = self.resolve(from, access.layout);
                }
                _ => break,
            }
        }
        access
    }

    /// The elements before any casts between floats. It is for a value that a rule does not keep.
    pub(super) fn uncast(&self, access: &Access) -> Access {
        self.before_casts(access, |from, to| from.is_float() && to.is_float())
    }

    /// The elements before the casts that change no value.
    pub(super) fn unwidened(&self, access: &Access) -> Access {
        self.before_casts(access, |from, to| {
            from == to
                || from.is_float() && to == DType::F32
                || (from, to) == (DType::I32, DType::I64)
        })
    }

    /// The statistic and the operand of a reduction whose every result is seen along the last axis,
    /// as if that axis ran along the line that was reduced.
    pub(super) fn reduction(&self, access: &Access) -> Option<(Statistic, Access)> {
        let access = self.uncast(access);
        let (Reduction { statistic, axes, .. }, &[x]) = self.op(access.value)? else { return None };
        let (&[axis], dense, last) = (&axes[..], self.dense(x), access.layout.rank() - 1) else {
            return None;
        };
        let mut lines = dense.narrow(axis, 0, 1).compose(&access.layout)?;
        lines.strides[last] = dense.strides[axis];
        let is_along = !access.varies_along(last) && dense.shape[axis] == lines.shape[last];
        is_along.then(|| (*statistic, self.resolve(x, lines)))
    }

    /// The elements of a parameter that is known so well, less those that the access repeats.
    pub(super) fn read(&self, access: &Access, least: Knowledge) -> Option<Rc<[f32]>> {
        let wanted = access.with(access.without_repeats());
        if self.knowledge(wanted.value) < least || wanted.layout.len() > MAX_READ {
            return None;
        }
        let mut reads = self.reads.borrow_mut();
        let elements = match reads.iter().position(|(known, _)| *known == wanted) {
            Some(place) => reads.remove(place).1,
            None => self.constants.read(wanted.value.0, &wanted.layout)?.into(),
        };
        reads.insert(0, (wanted, elements.clone()));
        reads.truncate(KEPT_READS);
        Some(elements)
    }

    /// The one float that an operand holds everywhere.
    pub(super) fn float(&self, operand: &Operand) -> Option<f32> {
        let access = match operand {
            Operand::Number(number) => return Some(f32::from_bits(number.0 as u32)),
            Operand::Tensor(access) => self.unwidened(access),
        };
        if let Some(number) = self.filler(access.value) {
            return Some(number);
        }
        (access.layout.span() == 1)
            .then(|| self.read(&access, Knowledge::Constant))??
            .first()
            .copied()
    }

    /// The number that a value was filled with, as its dtype holds it.
    pub(super) fn filler(&self, value: Value) -> Option<f32> {
        let (&Create { pattern: Pattern::Full, dtype, .. }, _) = self.op(value)? else {
            return None;
        };
        let Constant(bits) = self.number(value, 0)?;
        let float = f32::from_bits(bits as u32);
        Some(match (dtype, Scalar::from(dtype)) {
            (DType::F16, _) => heapwise_backend::f16::from_f32(float).to_f32(),
            (DType::BF16, _) => heapwise_backend::bf16::from_f32(float).to_f32(),
            (_, Scalar::F32) => float,
            (_, scalar) => integer(Constant(bits), scalar) as f32,
        })
    }

    /// One of the numbers of the node that makes a value.
    pub(super) fn number(&self, value: Value, place: usize) -> Option<Constant> {
        constant(*self.graph.producer(value)?.numbers.get(place)?)
    }

    /// A value with just these elements.
    pub(super) fn value_of(&mut self, Access { value, layout }: &Access) -> Option<Value> {
        match layout.is_whole(self.graph.type_of(*value).elements()) {
            true => self.reshape(*value, &layout.shape),
            false => self.add(AsStrided(layout.clone()), &[*value]),
        }
    }

    pub(super) fn reshape(&mut self, value: Value, shape: &[usize]) -> Option<Value> {
        if self.graph.type_of(value).lengths()[..] == *shape {
            return Some(value);
        }
        self.add(Reshape(Type::fixed(self.dtype(value), shape).shape), &[value])
    }

    /// Undoes a permutation: `value` has the elements of `shape`, with the axes in this order.
    pub(super) fn unpermute(
        &mut self,
        value: Value,
        shape: &[usize],
        order: &[usize],
    ) -> Option<Value> {
        let permuted = Layout::dense(&Dims::from_iter(order.iter().map(|&axis| shape[axis])));
        let mut layout = Layout::dense(shape);
        order.iter().zip(&permuted.strides).for_each(|(&axis, &own)| layout.strides[axis] = own);
        self.value_of(&Access::new(value, layout))
    }
}

fn constant(number: Number) -> Option<Constant> {
    if let Number::Uniform(Uniform::Fixed(constant)) = number { Some(constant) } else { None }
}

pub(super) fn integer(Constant(bits): Constant, scalar: Scalar) -> i64 {
    if scalar == Scalar::I32 { (bits as i32).into() } else { bits as i64 }
}

/// Both orders of two operands, for a function that does not mind which is first.
pub(super) fn both_orders(operands: &[Operand]) -> impl Iterator<Item = (&Access, &Operand)> {
    [(0, 1), (1, 0)].into_iter().filter_map(|(first, second)| match operands.get(first)? {
        Operand::Tensor(access) => Some((access, operands.get(second)?)),
        Operand::Number(_) => None,
    })
}
