//! Losses.

use heapwise_graph::check;
use heapwise_graph::ops::CrossEntropyTerms;

use super::linear_to_f32;
use crate::ops::{flag_bad_indices, specialized};
use crate::runtime::OpContext;
use crate::{DType, Result, Tensor, checkpoint};

/// How many classes [`linear_cross_entropy`] holds the logits of at a time.
const CLASSES_AT_ONCE: usize = 8192;

/// `-log_softmax(logits)[target]` for each row, from `[.., classes]` and integers `[..]` to f32 `[..]`.
///
/// A negative target marks a row to ignore, whose loss is 0. One past the classes is reported as
/// [`Tensor::take`] says. Neither pass makes an f32 copy of 16-bit logits.
pub fn cross_entropy(logits: &Tensor, targets: &Tensor) -> Result<Tensor> {
    let operands = [logits, targets];
    let context = OpContext::new("cross_entropy", &operands)?;
    let terms = terms(&context, logits, targets)?;
    finish(&context, terms, targets, logits.shape()[logits.rank() - 1])
}

/// The [`cross_entropy`] of `x × weightᵀ`, where the weight may be quantised. Neither pass holds the
/// logits of more than 8,192 classes, and the backward pass computes them again.
pub fn linear_cross_entropy(x: &Tensor, weight: &Tensor, targets: &Tensor) -> Result<Tensor> {
    let operands = [x, weight, targets];
    let context = OpContext::packed("linear_cross_entropy", &operands)?;
    context.check(check::axes("weight", &weight.ty(), ["classes", "inputs"]))?;
    context.check(check::DTypeClass::Integers.check(targets.dtype()))?;
    let (classes, ids) = (specialized(weight.shape()[0]), targets.astype(DType::I64)?);
    let part = |first: usize| {
        let rows = weight.narrow(0, first, CLASSES_AT_ONCE.min(classes - first))?;
        checkpoint(&[x.clone(), rows, ids.subtract(first as i64)?], |[x, rows, ids]| {
            terms(&context, &linear_to_f32(x, rows)?, ids)
        })
    };
    let mut firsts = (CLASSES_AT_ONCE..classes).step_by(CLASSES_AT_ONCE);
    let terms = firsts.try_fold(part(0)?, |[total, picked], first| {
        let [more, own] = part(first)?;
        Ok::<_, crate::Error>([total.logaddexp(more)?, picked.add(own)?])
    })?;
    finish(&context, terms, targets, classes)
}

fn terms(context: &OpContext<'_>, logits: &Tensor, targets: &Tensor) -> Result<[Tensor; 2]> {
    let mut terms = context.apply(CrossEntropyTerms, &[logits, targets], &[])?;
    Ok([terms.remove(0), terms.remove(0)])
}

fn finish(
    context: &OpContext<'_>,
    [total, picked]: [Tensor; 2],
    targets: &Tensor,
    classes: usize,
) -> Result<Tensor> {
    let losses = targets.less(0)?.r#where(0, total.subtract(picked)?)?;
    flag_bad_indices(context, &targets.maximum(0)?, classes, false, losses)
}
