//! Integers that are a linear function of a pattern's indices, as positions and their ranges are.

use heapwise_backend::{DType, Layout, Scalar};
use smallvec::{SmallVec, smallvec};

use super::access::integer;
use super::{Access, Knowledge, Operand, Rewriter};
use crate::Value;
use crate::ops::{Create, Function, Pattern};

/// How many sums deep an integer is followed.
const MAX_DEPTH: usize = 4;

/// No number in a form is larger, so none of its sums overflows, and an f32 holds each exactly.
const MAX_NUMBER: i64 = 1 << 24;

/// `constant + Σ steps[axis] * index[axis]`, plus or minus a tensor that only a run knows.
#[derive(Clone, Debug)]
pub(super) struct Affine {
    pub steps: SmallVec<[i64; 8]>,
    pub constant: i64,
    /// With its sign.
    pub tensor: Option<(Access, i64)>,
}

impl Affine {
    pub fn number(rank: usize, constant: i64) -> Option<Self> {
        let is_small = (-MAX_NUMBER..MAX_NUMBER).contains(&constant);
        is_small.then(|| Self { steps: smallvec![0; rank], constant, tensor: None })
    }

    /// The element numbers of a layout.
    pub fn counting(layout: &Layout) -> Option<Self> {
        let steps = layout.strides.iter().map(|&stride| stride as i64).collect();
        Self::number(0, (layout.offset + layout.span()).try_into().ok()?)?;
        Some(Self { steps, constant: layout.offset as i64, tensor: None })
    }

    pub fn times(mut self, factor: i64) -> Self {
        let sign = self.tensor.as_mut().map(|(_, sign)| sign);
        self.steps
            .iter_mut()
            .chain([&mut self.constant])
            .chain(sign)
            .for_each(|own| *own *= factor);
        self
    }

    /// `None` if both have a tensor.
    pub fn plus(mut self, other: Self) -> Option<Self> {
        self.steps.iter_mut().zip(other.steps).for_each(|(own, other)| *own += other);
        let tensor = match (self.tensor, other.tensor) {
            (Some(_), Some(_)) => return None,
            (first, second) => first.or(second),
        };
        Some(Self { steps: self.steps, constant: self.constant + other.constant, tensor })
    }
}

/// The indices of each element of a shape, in row-major order.
pub(super) fn each_index(shape: &[usize], mut visit: impl FnMut(usize, &[usize]) -> bool) -> bool {
    let mut index = vec![0; shape.len()];
    (0..shape.iter().product()).all(|element| {
        let holds = visit(element, &index);
        for (at, &length) in index.iter_mut().zip(shape).rev() {
            *at += 1;
            if *at < length {
                break;
            }
            *at = 0;
        }
        holds
    })
}

impl Rewriter<'_> {
    /// The index along one axis of a value, at each of the elements that an access names.
    pub(super) fn index_along(&self, access: &Access, axis: usize) -> Option<Layout> {
        let mut index = self.dense(access.value);
        index.strides.iter_mut().enumerate().for_each(|(at, stride)| *stride = (at == axis).into());
        index.compose(&access.layout)
    }

    /// The first of two signed integers less the second. Their tensor may not vary along `axes`.
    pub(super) fn difference(&self, sides: &[Operand], axes: &[usize]) -> Option<Affine> {
        self.sum(sides, -1, axes, MAX_DEPTH)
    }

    fn sum(&self, sides: &[Operand], sign: i64, axes: &[usize], depth: usize) -> Option<Affine> {
        let (tensor, _) = super::access::both_orders(sides).next()?;
        let dtype =
            Some(self.dtype(tensor.value)).filter(|own| [DType::I32, DType::I64].contains(own))?;
        let [first, second] = [0, 1].map(|side| match &sides[side] {
            Operand::Tensor(access) => self.affine(access, axes, depth),
            Operand::Number(own) => {
                Affine::number(tensor.layout.rank(), integer(*own, dtype.into()))
            }
        });
        first?.plus(second?.times(sign))
    }

    fn affine(&self, access: &Access, axes: &[usize], depth: usize) -> Option<Affine> {
        let access = self.unwidened(access);
        let varies = axes.iter().any(|&axis| access.varies_along(axis));
        let known = match self.call(&access).filter(|_| depth > 0) {
            Some((Function::Add, sides)) => self.sum(&sides, 1, axes, depth - 1),
            Some((Function::Subtract, sides)) => self.sum(&sides, -1, axes, depth - 1),
            Some(_) => None,
            None => self.range(&access).or_else(|| {
                // A position that is captured changes on every run.
                self.fit(&access, if varies { Knowledge::Assumed } else { Knowledge::Constant })
            }),
        };
        let stays = |form: &Affine| {
            form.steps.iter().enumerate().all(|(at, &n)| n == 0 || axes.contains(&at))
        };
        known.filter(stays).or_else(|| {
            let zero = Affine::number(access.layout.rank(), 0)?;
            (!varies).then_some(Affine { tensor: Some((access, 1)), ..zero })
        })
    }

    /// The result of an `arange` that counts by 1.
    fn range(&self, access: &Access) -> Option<Affine> {
        let (&Create { pattern: Pattern::Arange, dtype, .. }, _) = self.op(access.value)? else {
            return None;
        };
        let [start, step] =
            [0, 1].map(|at| Some(integer(self.number(access.value, at)?, dtype.into())));
        let start = Affine::number(access.layout.rank(), start?).filter(|_| step == Some(1))?;
        Affine::counting(&access.layout)?.plus(start)
    }

    /// The form of a parameter's elements, if they are known and have one.
    fn fit(&self, access: &Access, least: Knowledge) -> Option<Affine> {
        let elements = self.read(access, least)?;
        elements.iter().all(|element| element.abs() < MAX_NUMBER as f32).then_some(())?;
        let dense = Layout::dense(&access.without_repeats().shape);
        let constant = elements[0] as i64;
        let step =
            |(length, stride)| if length > 1 { elements[stride] as i64 - constant } else { 0 };
        let steps: SmallVec<[i64; 8]> = dense.axes().map(step).collect();
        let fits = each_index(&dense.shape, |element, index| {
            let sum: i64 = index.iter().zip(&steps).map(|(&at, step)| at as i64 * step).sum();
            elements[element] as i64 == constant + sum
        });
        fits.then_some(Affine { steps, constant, tensor: None })
    }

    /// An i32 `[batch]` of positions, from a tensor that may vary only along a first, batch axis.
    pub(super) fn positions(&mut self, tensor: &Access, batch: Option<usize>) -> Option<Value> {
        let fixed = usize::from(batch.is_some())..tensor.layout.rank();
        if fixed.into_iter().any(|axis| tensor.varies_along(axis)) {
            return None;
        }
        let mut line =
            Layout { offset: tensor.layout.offset, ..Layout::dense(&[batch.unwrap_or(1)]) };
        line.strides[0] = tensor.layout.strides[0];
        let mut positions = self.value_of(&tensor.with(line))?;
        if self.dtype(positions) == DType::I64 {
            // Any that is further out lies outside every cache too.
            let ends = [i32::MIN, i32::MAX].map(|end| Scalar::I64.constant(end.into()));
            positions = self.compute(Function::Clip, &[positions], &ends)?;
        }
        self.cast(positions, DType::I32)
    }
}
