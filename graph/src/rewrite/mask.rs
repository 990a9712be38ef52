//! Tells whether a mask of `[.., tokens, keys]` is causal, however it was made.

use heapwise_backend::{DType, Scalar};

use super::Operand::Tensor;
use super::access::integer;
use super::indices::{Affine, each_index};
use super::{Access, Knowledge, Rewriter};
use crate::ops::{Cast, Function, Triangle, Where};

/// How many negations, casts and choices are looked through.
const MAX_DEPTH: usize = 4;

/// Query `t` sees the keys up to `past + offset`, plus `t` if it advances.
pub(super) struct Causal {
    pub advances: bool,
    pub past: Option<Access>,
    pub offset: i32,
}

impl Rewriter<'_> {
    /// The keys that are seen where a mask is not 0, or where it is 0 if not `shows_nonzero`.
    pub(super) fn causal(&mut self, mask: &Access, shows_nonzero: bool) -> Option<Causal> {
        let key = (mask.clone(), shows_nonzero);
        if !self.masks.contains_key(&key) {
            self.masks.insert(key.clone(), self.region(mask, shows_nonzero, MAX_DEPTH));
        }
        let Affine { steps, constant, tensor } = self.masks[&key].clone()?;
        let (&[token @ (-1 | 0), 1], leading) = steps.split_last_chunk().map(|(a, b)| (b, a))?
        else {
            return None;
        };
        let is_causal =
            leading.iter().all(|&step| step == 0) && tensor.iter().all(|own| own.1 == -1);
        let offset = i32::try_from(-constant).ok().filter(|_| is_causal)?;
        Some(Causal { advances: token == -1, past: tensor.map(|(past, _)| past), offset })
    }

    /// A form that is at most 0 just where the elements are not 0, or where they are.
    fn region(&self, access: &Access, nonzero: bool, depth: usize) -> Option<Affine> {
        let (access, rank) = (self.unwidened(access), access.layout.rank());
        let under = |x: &Access, nonzero| self.region(x, nonzero, depth.checked_sub(1)?);
        // The integers for which a form is above 0.
        let opposite = |form: Affine| form.times(-1).plus(Affine::number(rank, 1)?);
        let oriented =
            |form: Affine, agrees: bool| if agrees { Some(form) } else { opposite(form) };
        if let Some((function, sides)) =
            self.function(access.value).and_then(|_| self.call(&access))
        {
            let difference = || self.difference(&sides, &[rank - 2, rank - 1]);
            let is_zero = |side| matches!(side, &super::Operand::Number(own) if own.0 == 0);
            return match (function, &sides[..]) {
                (Function::LogicalNot, [Tensor(x)]) => under(x, !nonzero),
                (Function::BitwiseInvert, [Tensor(x)]) if self.dtype(x.value) == DType::Bool => {
                    under(x, !nonzero)
                }
                (Function::Equal, [Tensor(x), zero]) if is_zero(zero) => under(x, !nonzero),
                (Function::NotEqual, [Tensor(x), zero]) if is_zero(zero) => under(x, nonzero),
                (Function::LessEqual, _) => oriented(difference()?, nonzero),
                (Function::Greater, _) => oriented(difference()?, !nonzero),
                (Function::GreaterEqual, _) => oriented(difference()?.times(-1), nonzero),
                (Function::Less, _) => oriented(difference()?.times(-1), !nonzero),
                _ => None,
            };
        }
        if let Some((Cast(DType::Bool), &[x])) = self.op(access.value) {
            return under(&self.resolve(x, access.layout), nonzero);
        }
        if let Some((condition, [yes, _])) = self.choice(&access) {
            return under(&condition, nonzero == (yes != 0.0));
        }
        if let Some((&Triangle { keeps_lower }, _)) = self.op(access.value) {
            self.greatest_nonzero(&access)?;
            let last = self.graph.type_of(access.value).rank() - 1;
            let [row, column] =
                [last - 1, last].map(|axis| Affine::counting(&self.index_along(&access, axis)?));
            let edge = Affine::number(rank, integer(self.number(access.value, 0)?, Scalar::I64))?;
            let above = column?.plus(row?.plus(edge)?.times(-1))?;
            return oriented(if keeps_lower { above } else { above.times(-1) }, nonzero);
        }
        self.region_of_constant(&access, nonzero)
    }

    fn region_of_constant(&self, access: &Access, nonzero: bool) -> Option<Affine> {
        let (elements, shape) =
            (self.read(access, Knowledge::Assumed)?, access.without_repeats().shape);
        let [tokens, keys] = [shape.len() - 2, shape.len() - 1];
        let is_inside = |element: &f32| (*element != 0.0) == nonzero;
        let first_row = elements[..shape[keys]].iter().copied().take_while(is_inside).count();
        let is_causal = each_index(&shape, |element, index| {
            is_inside(&elements[element]) == (index[keys] < first_row + index[tokens])
        });
        let mut form = Affine::number(shape.len(), 1 - first_row as i64)?;
        (form.steps[tokens], form.steps[keys]) = (-i64::from(shape[tokens] > 1), 1);
        (is_causal && access.varies_along(keys)).then_some(form)
    }

    /// The condition of a `where` between 0 and another float, and those two in their order.
    fn choice(&self, access: &Access) -> Option<(Access, [f32; 2])> {
        let (&Where { dtype, numbers }, _) =
            self.op(access.value).filter(|(own, _): &(&Where, _)| own.dtype.is_float())?;
        let operands = self.operands(access, numbers, 3)?;
        let [Tensor(condition), yes, no] = &operands[..] else { return None };
        let floats = [self.float(yes)?, self.float(no)?];
        // A smaller number might be stored as 0.
        let is_choice = floats.contains(&0.0) && floats.iter().any(|own| own.abs() >= 1.0);
        (is_choice && dtype.is_float()).then(|| (condition.clone(), floats))
    }

    /// The greatest of the elements of a mask that are not 0, if it is known.
    pub(super) fn greatest_nonzero(&self, access: &Access) -> Option<f32> {
        let access = self.unwidened(access);
        if let Some((_, [yes, no])) = self.choice(&access) {
            return Some(yes + no);
        }
        if let Some((Triangle { .. }, &[x])) = self.op(access.value) {
            return self.filler(self.whole(x).value).filter(|filler| filler.abs() >= 1.0);
        }
        let elements = self.read(&access, Knowledge::Assumed)?;
        let nonzero = elements.iter().copied().filter(|&element| element != 0.0);
        (!elements.iter().any(|own| own.is_nan()))
            .then(|| nonzero.fold(f32::NEG_INFINITY, f32::max))
    }
}
