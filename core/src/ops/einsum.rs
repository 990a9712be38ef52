//! Einstein sums, as a matmul for each pair of operands from the left.

use std::borrow::Borrow;

use heapwise_backend::MAX_RANK;
use heapwise_graph::check::Checked;

use super::join::joined;
use crate::runtime::OpContext;
use crate::{DType, Length, Result, Tensor};

/// A letter, or the number of an axis of the ellipsis. Those end at `MAX_RANK`, below any letter.
type Label = u8;

/// A tensor with a label for each axis.
struct Term {
    x: Tensor,
    labels: Vec<Label>,
}

impl Tensor {
    /// An Einstein sum of tensors of one dtype, as in NumPy: `"bik,bkj->bij"` is a batch of matmuls.
    ///
    /// With no `->`, the result has the axes of `...`, and then the letters that come once, in order.
    /// A length of 1 broadcasts. Operands are multiplied from the left, each pair as one
    /// [`matmul`](Self::matmul).
    pub fn einsum(equation: &str, tensors: &[impl Borrow<Self>]) -> Result<Self> {
        let operands = joined("einsum", tensors)?;
        let context = OpContext::new("einsum", &operands)?;
        let (labels, wanted) = context.check(parse(equation, &operands))?;
        let mut terms = Vec::from_iter(labels.into_iter().zip(&operands).rev());
        let term = |(labels, x): (_, &&Self)| Term { x: (*x).clone(), labels }.diagonals();
        let mut total = term(terms.remove(terms.len() - 1))?;
        while let Some(next) = terms.pop() {
            let needed = terms.iter().flat_map(|(labels, _)| labels).chain(&wanted);
            total = total.contract(term(next)?, &Vec::from_iter(needed.copied()))?;
        }
        total.sum_all_but(&wanted)?.arranged(&wanted)
    }
}

/// The labels of a term whose ellipsis, if it has one, stands for `open(letters)` axes.
fn labels_of(term: &str, open: impl FnOnce(usize) -> usize) -> Checked<Vec<Label>> {
    let (before, after, count) = match term.split_once("...") {
        Some((before, after)) => (before, after, open(before.len() + after.len())),
        None => (term, "", 0),
    };
    if !before.bytes().chain(after.bytes()).all(|own| own.is_ascii_alphabetic()) {
        return Err(format!("`{term}` must be letters, with at most one `...`"));
    }
    let open = (MAX_RANK - count) as u8..MAX_RANK as u8;
    Ok(before.bytes().chain(open).chain(after.bytes()).collect())
}

/// The labels of each operand, and those of the result.
fn parse(equation: &str, operands: &[&Tensor]) -> Checked<(Vec<Vec<Label>>, Vec<Label>)> {
    let equation = equation.replace(' ', "");
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(l, r)| (l, Some(r)));
    if left.split(',').count() != operands.len() {
        return Err(format!("`{equation}` is not for {} operands", operands.len()));
    }
    let (mut terms, mut uses, mut lengths) = (Vec::new(), [0usize; 128], [1; 128]);
    for (text, x) in left.split(',').zip(operands) {
        heapwise_graph::check::same_dtype(operands[0].dtype(), x.dtype())?;
        let (labels, shape) =
            (labels_of(text, |own| x.rank().saturating_sub(own))?, x.ty().lengths());
        if labels.len() != shape.len() {
            return Err(format!("`{text}` does not fit the shape {shape:?}"));
        }
        for (axis, (&label, &length)) in labels.iter().zip(&shape).enumerate() {
            let known = &mut lengths[usize::from(label)];
            let own = labels[..axis].iter().position(|&own| own == label).map(|first| shape[first]);
            if own.is_some_and(|own| own != length) || ![1, *known].contains(&length) && *known != 1
            {
                return Err(format!("in `{equation}`, axes with one label have different lengths"));
            }
            *known = if length == 1 { *known } else { length };
            uses[usize::from(label)] += 1;
        }
        terms.push(labels);
    }
    let uses = |label: &Label| uses[usize::from(*label)];
    let open = Vec::from_iter((0..MAX_RANK as u8).filter(|label| uses(label) > 0));
    let wanted = match right {
        Some(text) => labels_of(text, |_| open.len())?,
        None => open.into_iter().chain((b'A'..=b'z').filter(|label| uses(label) == 1)).collect(),
    };
    match wanted.iter().enumerate().all(|(at, own)| uses(own) > 0 && !wanted[..at].contains(own)) {
        true => Ok((terms, wanted)),
        false => Err(format!("`{equation}` gives an axis twice, or one that no operand has")),
    }
}

impl Term {
    fn place(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    fn arranged(&self, order: &[Label]) -> Result<Tensor> {
        let axes = order.iter().filter_map(|&label| self.place(label));
        self.x.permute_dims(&Vec::from_iter(axes.map(usize::cast_signed)))
    }

    /// Takes the diagonal of the axes that share a label.
    fn diagonals(mut self) -> Result<Self> {
        for axis in (0..self.labels.len()).rev() {
            let Some(first) = self.place(self.labels[axis]).filter(|&first| first < axis) else {
                continue;
            };
            let (mut shape, axis) = (vec![1; self.x.rank()], axis.cast_signed());
            shape[first] = self.x.shape()[first];
            let length = self.x.length(axis)?;
            let places = Tensor::arange(self.x.device(), DType::I32, 0.into(), length, 1.into())?;
            let diagonal = self.x.take_along_axis(&places.reshape(&shape)?, axis)?;
            self.x = diagonal.squeeze(axis)?;
            self.labels.remove(axis.cast_unsigned());
        }
        Ok(self)
    }

    fn sum_all_but(mut self, kept: &[Label]) -> Result<Self> {
        let summed = (0..self.labels.len()).filter(|&axis| !kept.contains(&self.labels[axis]));
        let summed = Vec::from_iter(summed.map(usize::cast_signed));
        if !summed.is_empty() {
            self.x = self.x.sum(&summed[..], false)?.astype(self.x.dtype())?;
            self.labels.retain(|label| kept.contains(label));
        }
        Ok(self)
    }

    /// The product with another term, summed over the labels that are not `needed` later.
    fn contract(self, other: Self, needed: &[Label]) -> Result<Self> {
        let a = self.sum_all_but(&[needed, &other.labels].concat())?;
        let b = other.sum_all_but(&[needed, &a.labels].concat())?;
        let (shared, rows): (Vec<_>, Vec<_>) =
            a.labels.iter().partition(|own| b.labels.contains(own));
        let (batch, inner): (Vec<_>, Vec<_>) = shared.iter().partition(|own| needed.contains(own));
        let columns = Vec::from_iter(b.labels.iter().copied().filter(|own| !shared.contains(own)));
        // A length of 1 is broadcast.
        let length = |&label: &Label| {
            let lengths =
                [&a, &b].map(|term| term.place(label).map_or(1, |axis| term.x.shape()[axis]));
            if lengths[0] == 1 { lengths[1] } else { lengths[0] }
        };
        let lengths = |labels: &[Label]| Vec::from_iter(labels.iter().map(length));
        let stack = |term: &Self, groups: [&[Label]; 3]| {
            let whole =
                term.arranged(&groups.concat())?.broadcast_to(&lengths(&groups.concat()))?;
            let product =
                |own| lengths(own).into_iter().fold(Length::from(1), |all, own| all * own);
            whole.reshape(&groups.map(|own| product(own).get()))
        };
        let x =
            stack(&a, [&batch, &rows, &inner])?.matmul(&stack(&b, [&batch, &inner, &columns])?)?;
        let labels = [&batch[..], &rows, &columns].concat();
        Ok(Self { x: x.reshape(&lengths(&labels))?, labels })
    }
}
