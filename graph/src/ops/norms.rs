//! Softmax and the norms. Their statistics are in f32.

use std::ops::Mul;

use heapwise_backend::{self as backend, Layout, Normalize, RmsNorm, RowForm, Step, View};

use super::norm_gradient::NormGradient;
use crate::autodiff::Backward;
use crate::check::{self, Checked};
use crate::steps::Steps;
use crate::{Dim, Float, Op, Operands, Type, Types, Views};

/// Which of a weight and a bias are a norm's last operands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Affine {
    pub has_weight: bool,
    pub has_bias: bool,
}

impl Affine {
    fn of<T>(self, operands: &[T]) -> [Option<&T>; 2] {
        let mut last = operands.iter().rev();
        let bias = self.has_bias.then(|| last.next()).flatten();
        [self.has_weight.then(|| last.next()).flatten(), bias]
    }

    fn check(self, inputs: &[&Type], length: Dim, Float(eps): Float) -> Checked<Types> {
        check::floats(inputs)?;
        for (name, vector) in ["weight", "bias"].into_iter().zip(self.of(inputs)) {
            vector.map_or(Ok(()), |vector| check::vector(name, vector, length))?;
        }
        require!(eps.is_finite() && eps >= 0.0, "`eps` must be finite and at least 0, not {eps}");
        check::one(inputs[0].dtype, &inputs[0].shape)
    }

    /// The gradient of a norm whose input is seen as `[batch, groups, channels, pixels]`.
    fn backward(self, b: &Backward<'_, '_>, op: NormGradient, shape: [usize; 4]) {
        let places = Vec::from_iter(0..b.inputs.len());
        let [weight, bias] = self.of(&places).map(Option::<&usize>::copied);
        let mut inputs = vec![b.inputs[0].reshape(&shape), b.cotangent().reshape(&shape)];
        inputs.extend(weight.map(|place| b.inputs[place].reshape(&[shape[1], shape[2], 1])));
        let [of_x, of_weight, of_bias] = b.builder().several(op, &inputs, &[]);
        for (place, gradient) in [(weight, of_weight), (bias, of_bias), (Some(0), of_x)] {
            if let Some(place) = place {
                b.give(place, || gradient.reshape(&b.inputs[place].shape()));
            }
        }
    }

    fn step(self, operands: &Operands<'_>, form: RowForm, eps: f32, out: View) -> Normalize {
        let [weight, bias] = self.of(operands.inputs).map(Option::<&View>::cloned);
        Normalize { x: operands.inputs[0].clone(), form, eps, weight, bias, out }
    }
}

/// Scales each line along an axis by its own statistics. Except for a softmax, that is the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Norm {
    pub form: RowForm,
    pub axis: usize,
    pub eps: Float,
    pub affine: Affine,
}

impl Norm {
    /// One with no epsilon, weight or bias, such as a softmax.
    pub fn plain(form: RowForm, axis: usize) -> Self {
        Self { form, axis, eps: Float(0.0), affine: Affine::default() }
    }
}

impl Op for Norm {
    fn name(&self) -> &'static str {
        self.form.name()
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        check::rows(inputs[0])?;
        self.affine.check(inputs, inputs[0].shape[self.axis], self.eps)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let step = self.affine.step(operands, self.form, self.eps.0, operands.output(steps));
        let Normalize { x, out, .. } = &step;
        if x.is_empty() {
            return [step.out].into();
        }
        let matrix = [x.len() / x.shape[self.axis], x.shape[self.axis]];
        let rows = x.reshape(&matrix).filter(|_| self.axis + 1 == x.rank());
        let out = out.with_layout(Layout::dense(&matrix));
        match (self.form, &step.weight, &step.bias, rows) {
            (RowForm::RootMeanSquare, Some(weight), None, _) => {
                let norm = backend::Norm { weight: weight.clone(), eps: step.eps };
                let x = steps.reshape(x, &matrix);
                steps.push(Step::RmsNorm(RmsNorm { x, norm, out }));
            }
            (.., Some(rows)) => {
                steps.push(Step::Normalize(Normalize {
                    x: x.with_layout(rows),
                    out,
                    ..step.clone()
                }));
            }
            (.., None) => steps.normalize(&step, &[self.axis]),
        }
        [step.out].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let (y, g, axes) = (b.results[0].f32(), b.cotangent().f32(), &[self.axis]);
        match self.form {
            RowForm::Softmax => b.give(0, || y * (g - (g * y).sum(axes))),
            RowForm::LogSoftmax => b.give(0, || g - y.exp() * g.sum(axes)),
            RowForm::Standard | RowForm::RootMeanSquare => {
                let op = NormGradient { is_centred: self.form == RowForm::Standard, eps: self.eps };
                let width = b.inputs[0].shape()[self.axis];
                self.affine.backward(b, op, [y.elements() / width, 1, width, 1]);
            }
        }
        Ok(())
    }
}

/// A layer norm over each of so many groups of the channels of `[batch, channels, ..]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GroupNorm {
    pub groups: usize,
    pub eps: Float,
    pub affine: Affine,
}

impl Op for GroupNorm {
    fn name(&self) -> &'static str {
        "group_norm"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (channels, groups) = (inputs[0].shape[check::axis(inputs[0].rank(), 1)?], self.groups);
        require!(
            (1..=channels.get().max(1)).contains(&groups) && channels.get().is_multiple_of(groups),
            "{channels:?} channels do not divide into {groups} groups"
        );
        self.affine.check(inputs, channels, self.eps)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let out = operands.output_like(steps);
        if out.is_empty() {
            return [out].into();
        }
        let by_group =
            |vector: &View| vector.with_layout(vector.split_axis(0, self.groups)).leading(3);
        let [weight, bias] = self.affine.of(operands.inputs).map(|vector| vector.map(by_group));
        let planes = steps.around(&operands.inputs[0], 1);
        let x = planes.with_layout(planes.split_axis(1, self.groups));
        let grouped = out.with_layout(out.reshape(&x.shape).expect("its pixels are in order"));
        let step = backend::GroupNorm { x, eps: self.eps.0, weight, bias, out: grouped };
        steps.push(Step::GroupNorm(step));
        [out].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let [batch, channels] = b.inputs[0].lengths();
        let shape = [
            batch,
            self.groups,
            channels / self.groups,
            b.inputs[0].elements() / (batch * channels),
        ];
        self.affine.backward(b, NormGradient { is_centred: true, eps: self.eps }, shape);
        Ok(())
    }
}

/// Takes a given mean from each channel of `[batch, channels, ..]`, and scales by a given variance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BatchNorm {
    /// `None` once the variance is folded into the weight, and so is no operand.
    pub eps: Option<Float>,
    pub affine: Affine,
}

impl Op for BatchNorm {
    fn name(&self) -> &'static str {
        "batch_norm"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let channels = inputs[0].shape[check::axis(inputs[0].rank(), 1)?];
        check::vector("mean", inputs[1], channels)?;
        self.eps.map_or(Ok(()), |_| check::vector("variance", inputs[2], channels))?;
        self.affine.check(inputs, channels, self.eps.unwrap_or(Float(0.0)))
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let eps = self.eps.map_or(0.0, |eps| eps.0);
        let mut step =
            self.affine.step(operands, RowForm::Standard, eps, operands.output_like(steps));
        let by_channel = |view: &View| view.leading(operands.inputs[0].rank() - 1);
        step.weight.iter_mut().chain(&mut step.bias).for_each(|own| *own = by_channel(own));
        let mean = by_channel(&operands.inputs[1]);
        match self.eps.map(|_| by_channel(&operands.inputs[2])) {
            Some(variance) => {
                steps.standardise(&step, &variance, |f| f.load(&step.x) - f.load(&mean))
            }
            None => steps.finish_norm(&step, |f| f.load(&step.x) - f.load(&mean)),
        }
        [step.out].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let (x, g, places) = (b.inputs[0], b.cotangent().f32(), Vec::from_iter(0..b.inputs.len()));
        let vector = |place: usize| b.inputs[place].f32().leading(x.shape().len() - 1);
        let [weight, bias] = self.affine.of(&places).map(Option::<&usize>::copied);
        let inverse = self.eps.map(|Float(eps)| (vector(2) + eps).rsqrt());
        let times =
            |own, factors: [Option<_>; 2]| factors.into_iter().flatten().fold(own, Mul::mul);
        // Two sums serve all four vectors.
        let by_channel = vector(1).shape();
        let [of_shift, of_factor] =
            [g, g * (x.f32() - vector(1))].map(|own| own.sum_to(&by_channel));
        let factors = [inverse, weight.map(vector)];
        b.give(0, || times(g, factors));
        let shares = [
            Some((1, -times(of_shift, factors))),
            inverse.map(|inverse| (2, times(of_factor, factors) * inverse.square() * -0.5)),
            weight.map(|place| (place, times(of_factor, [inverse, None]))),
            bias.map(|place| (place, of_shift)),
        ];
        for (place, share) in shares.into_iter().flatten() {
            b.give(place, || share.reshape(&by_channel[..1]));
        }
        Ok(())
    }
}
