//! The two terms of a cross-entropy, from logits that stay in their own dtype.

use heapwise_backend::DType::{F32, I32, I64};
use heapwise_backend::{Layout, ReduceOp, Scalar};

use crate::autodiff::Backward;
use crate::check::{self, Checked, DTypeClass};
use crate::expr::map;
use crate::steps::Steps;
use crate::{Op, Operands, Type, Types, Views};

/// For each row of logits, in f32: the logarithm of the sum of their exponentials, and the logit at
/// the row's target, or 0 if it has none there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CrossEntropyTerms;

impl Op for CrossEntropyTerms {
    fn name(&self) -> &'static str {
        "cross_entropy"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (logits, targets) = (inputs[0], inputs[1]);
        check::floats(&[logits])?;
        DTypeClass::Integers.check(targets.dtype)?;
        let (classes, rows) = check::rows(logits)?;
        require!(classes.get() > 0, "there must be at least one class");
        check::countable("the number of classes", classes)?;
        check::form("targets", targets, &[targets.dtype], rows)?;
        Ok([Type::new(F32, rows), Type::new(F32, rows)].into_iter().collect())
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let [logits, targets] = operands.first();
        let (classes, last) = (logits.shape[logits.rank() - 1], [logits.rank() - 1]);
        let top = steps.reduce_rows(ReduceOp::Max, logits);
        // A row that is all -∞ has no difference from its greatest.
        let top = steps.compute(F32, &top.shape, |f| f.load(&top).maximum(f32::MIN));
        let sum = steps.reduce((ReduceOp::Sum, Scalar::F32), &logits.shape, &last, |f| {
            (f.load(logits) - f.load(&top)).exp()
        });
        let total = steps.compute(F32, &top.shape, |f| f.load(&top) + f.load(&sum).log());

        let targets = steps.reshape(targets, &[targets.len(), 1, 1]);
        let ids = steps.compute(I64, &targets.shape, |f| {
            let target = f.load(&targets).cast(Scalar::I64);
            target.unless(target.less(0), f.long(classes as i64))
        });
        let lines = steps.reshape(logits, &[targets.len(), classes, 1]);
        let picked = steps.lookup(&lines, &ids);
        let shape = Layout::dense(&operands.shape());
        [total, steps.convert(&picked, F32)]
            .iter()
            .map(|own| own.with_layout(shape.clone()))
            .collect()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let (logits, shape) = (b.inputs[0], b.inputs[0].shape());
        let targets = b.inputs[1].cast(I64).maximum(-1).minimum(shape[shape.len() - 1] as i64);
        let rows = [targets.cast(I32), b.results[0], b.cotangent_of(0), b.cotangent_of(1)];
        b.give(0, || logits.with(LogitGradient, &rows.map(|own| own.leading(shape.len()))));
        Ok(())
    }
}

/// The gradient of [`CrossEntropyTerms`] in one pass, which no shard or budget can part into f32 steps.
/// It takes the logits, and then for each row the target, the first term and both cotangents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LogitGradient;

impl Op for LogitGradient {
    fn name(&self) -> &'static str {
        "cross_entropy_gradient"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        check::one(inputs[0].dtype, &inputs[0].shape)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let logits = &operands.inputs[0];
        let out = steps.matrix(logits.dtype, &logits.shape);
        steps.push(map(&out, |f| {
            let [logit, target, total, of_total, of_picked] =
                operands.first().map(|own| f.load(own));
            // The logits of a row that is ignored may be anything.
            let share = ((logit - total.maximum(f32::MIN)).exp() * of_total)
                .unless(of_total.equals(0.0), 0.0);
            share.unless(
                f.index(logits.rank() - 1).cast(Scalar::I32).equals(target),
                share + of_picked,
            )
        }));
        [out].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let ([logits, targets, total, of_total, of_picked], shape) =
            (b.first(), b.inputs[0].shape());
        b.like(0, || {
            let is_target = b.builder().arange(I32, shape[shape.len() - 1]).equals(targets);
            (logits.f32() - total.maximum(f32::MIN)).exp() * of_total + of_picked.only(is_target)
        })
    }
}
