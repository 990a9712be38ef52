//! The gradient of a pool along one axis. Each input gathers from the windows that it is in, so
//! nothing is scattered or sorted.

use heapwise_backend::DType::{F32, I32, I64};
use heapwise_backend::{self as backend, Slide, Step, TransposedDepthwise, Windows};

use crate::autodiff::{Backward, Builder, Var};
use crate::check::{self, Checked};
use crate::ops::{End, Statistic};
use crate::steps::Steps;
use crate::{Op, Operands, Type, Types, Views};

/// A larger window is better spread along one axis after the other.
const MAX_SPREAD_TAPS: usize = 64;

/// The windows along an axis of `old` inputs, with `new` results.
#[derive(Clone)]
pub(super) struct Cover<'a> {
    old: usize,
    new: usize,
    taps: usize,
    /// `[taps, new]`: the inputs under each window in rising order, and `old` for padding.
    members: Var<'a>,
    /// `[.., old]`: the windows that each input is in, and `new` for none.
    windows: Var<'a>,
    /// The same shape: which tap of that window the input is.
    places: Var<'a>,
    /// `[new]`, or one for all: what the sum of a window is divided by.
    divisors: Var<'a>,
}

impl<'a> Cover<'a> {
    pub fn sliding(builder: &'a Builder, slide: Slide, old: usize) -> Self {
        let (new, reach) = (slide.places(old), (slide.size - 1) * slide.dilation + 1);
        // Neither counts past these, and a larger one might not be an `i64`.
        let stride = slide.stride.min(old + 2 * slide.padding);
        let [step, padding, dilation] =
            [stride, slide.padding, slide.dilation.min(reach)].map(|n| n as i64);
        let column = |count: usize| builder.arange(I64, count).leading(2);
        let members = builder.arange(I64, new) * step + column(slide.size) * dilation - padding;
        let padded = builder.arange(I64, old) + padding;
        let windows = match reach.div_ceil(stride) {
            count if count <= slide.size => padded.floor_divide(step) - column(count),
            _ => (padded - column(slide.size) * dilation).floor_divide(step),
        };
        let offset = padded - windows * step;
        let is_member = match reach.div_ceil(stride) <= slide.size {
            true => offset.less(reach as i64) & offset.remainder(dilation).equals(0),
            false => offset.equals(column(slide.size) * dilation),
        };
        Self {
            members: members.unless(members.less(0), old as i64).minimum(old as i64).cast(I32),
            windows: windows
                .unless(!is_member | windows.less(0), new as i64)
                .minimum(new as i64)
                .cast(I32),
            places: offset.floor_divide(dilation),
            divisors: builder.zeros(I64, &[1]) + slide.size as i64,
            taps: slide.size,
            old,
            new,
        }
    }

    /// Those of the last two axes, less the first if nothing is pooled along it.
    fn of_images(builder: &'a Builder, slides: [Slide; 2], lengths: [usize; 2]) -> Vec<Self> {
        if (slides[0], lengths[0]) == (slides[1], lengths[1]) {
            return vec![Self::sliding(builder, slides[0], lengths[0]); 2];
        }
        let axes = slides.into_iter().zip(lengths).skip_while(|own| own.0 == Slide::NONE);
        axes.map(|(slide, old)| Self::sliding(builder, slide, old)).collect()
    }

    /// The windows that an input is in are those of the pool from `new` back to `old`.
    pub fn adaptive(builder: &'a Builder, old: usize, new: usize) -> Self {
        let spans = |from: usize, to: usize| {
            let taps = if from.is_multiple_of(to) { from / to } else { from.div_ceil(to) + 1 };
            let (index, from, to) = (builder.arange(I64, to), from as i64, to as i64);
            let start = (index * from).floor_divide(to);
            let end = ((index + 1) * from + (to - 1)).floor_divide(to);
            let ids = start + builder.arange(I64, taps).leading(2);
            (ids.unless(ids.at_least(end), from).cast(I32), end - start, taps)
        };
        let ((members, divisors, taps), (windows, ..)) = (spans(old, new), spans(new, old));
        let starts = (windows.cast(I64) * old as i64).floor_divide(new as i64);
        let places = builder.arange(I64, old) - starts;
        Self { old, new, taps, members, windows, places, divisors }
    }

    /// From the f32 cotangent of the means, as `[outer, new, inner]`, to `[outer, 1, old, inner]`.
    pub fn spread_means(&self, cotangent: Var<'a>) -> Var<'a> {
        (cotangent / self.divisors.f32().leading(2)).take(1, self.windows).sum(&[1])
    }

    /// The `[outer, taps, new, inner]` elements under the windows, from `[outer, old, inner]`.
    pub fn unfold(&self, x: Var<'a>) -> Var<'a> {
        let is_padding = self.members.equals(self.old as i64).reshape(&[self.taps, self.new, 1]);
        x.take(1, self.members).unless(is_padding, f32::NEG_INFINITY)
    }

    /// Gives each cotangent to the first greatest element of its window, as PyTorch does.
    pub fn spread_greatest(
        &self,
        unfolded: Var<'a>,
        cotangent: Var<'a>,
        [outer, inner]: [usize; 2],
    ) -> Var<'a> {
        // Floats are taken along an axis with no id for each element.
        let dtype = if self.taps <= 1 << f32::MANTISSA_DIGITS { F32 } else { I32 };
        let winners = unfolded.argmax(1).reshape(&[outer, self.new, inner]).cast(dtype);
        let is_winner = winners.take(1, self.windows).equals(self.places.cast(dtype).leading(3));
        cotangent.take(1, self.windows).only(is_winner).sum(&[1])
    }
}

/// The gradient of `x`, whose last axes are pooled by these covers.
pub(super) fn pool_gradient<'a>(
    x: Var<'a>,
    cotangent: Var<'a>,
    covers: &[Cover<'a>],
    is_max: bool,
) -> Var<'a> {
    let Some((cover, others)) = covers.split_last() else { return cotangent.f32() };
    pool_axis(x, cotangent, x.shape().len() - 1, &x.shape(), (cover, others), is_max)
}

/// The last axis is pooled first, so the winner of a whole window is the first in row-major order.
fn pool_axis<'a>(
    x: Var<'a>,
    cotangent: Var<'a>,
    axis: usize,
    shape: &[usize],
    (cover, others): (&Cover<'a>, &[Cover<'a>]),
    is_max: bool,
) -> Var<'a> {
    let [outer, inner] = [&shape[..axis], &shape[axis + 1..]].map(|own| own.iter().product());
    let mut pooled = shape.to_vec();
    pooled[axis] = cover.new;
    let unfolded = if is_max { cover.unfold(x.reshape(&[outer, cover.old, inner])) } else { x };
    let cotangent = match others.split_last() {
        Some(next) => {
            let stage =
                if is_max { unfolded.reduce(Statistic::Extreme(End::Greatest), &[1]) } else { x };
            pool_axis(stage, cotangent, axis - 1, &pooled, next, is_max)
        }
        None => cotangent.f32(),
    };
    let cotangent = cotangent.reshape(&[outer, cover.new, inner]);
    match is_max {
        true => cover.spread_greatest(unfolded, cotangent, [outer, inner]),
        false => cover.spread_means(cotangent),
    }
    .reshape(shape)
}

/// The f32 gradient of a max pool of `[batch, channels, height, width]`, from that and the cotangent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct MaxPoolGradient(pub [Slide; 2]);

impl MaxPoolGradient {
    /// The same in other ops.
    fn by_axes<'a>(self, [x, cotangent]: [Var<'a>; 2]) -> Var<'a> {
        let [_, _, lengths @ ..] = x.lengths::<4>();
        pool_gradient(x, cotangent, &Cover::of_images(x.builder, self.0, lengths), true)
    }
}

impl Op for MaxPoolGradient {
    fn name(&self) -> &'static str {
        "max_pool_gradient"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        Builder::rehearse(inputs, |own| self.by_axes([own[0], own[1]]))?;
        check::one(F32, &inputs[0].shape)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let ([x, cotangent], out) = (operands.first().map(Clone::clone), operands.output(steps));
        let windows = Windows { x, slides: self.0 };
        let step = backend::MaxPoolGradient { windows, cotangent, out: out.clone() };
        steps.push(Step::MaxPoolGradient(step));
        [out].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        b.like(0, || self.by_axes(b.first()))
    }
}

/// The f32 gradient of an average pool of images of some height and width, from the cotangent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct AvgPoolGradient {
    pub slides: [Slide; 2],
    pub lengths: [usize; 2],
}

impl AvgPoolGradient {
    /// The same in other ops.
    fn by_axes(self, cotangent: Var<'_>) -> Var<'_> {
        let shape = [cotangent.lengths(), self.lengths].concat();
        let covers = Cover::of_images(cotangent.builder, self.slides, self.lengths);
        // Only the shape of the input matters.
        pool_gradient(cotangent.builder.zeros(F32, &shape), cotangent, &covers, false)
    }
}

impl Op for AvgPoolGradient {
    fn name(&self) -> &'static str {
        "avg_pool_gradient"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        Builder::rehearse(inputs, |own| self.by_axes(own[0]))?;
        check::one(F32, &[&inputs[0].shape[..2], &self.lengths.map(Into::into)].concat())
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let ([x], out) = (operands.first(), operands.output(steps));
        let (slides, taps) = (self.slides, self.slides[0].size * self.slides[1].size);
        if steps.is_gpu || taps > MAX_SPREAD_TAPS {
            steps.through_ops(&[x], [&out], |inputs| [self.by_axes(inputs[0])]);
            return [out].into();
        }
        let shares = steps.compute(F32, &[taps], |f| f.float((taps as f32).recip()));
        let weight = shares.with_layout(shares.insert_axis(0, x.shape[1]));
        let step = TransposedDepthwise { x: x.clone(), weight, slides, out: out.clone() };
        steps.push(Step::TransposedDepthwise(step));
        [out].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        b.like(0, || self.by_axes(b.inputs[0]))
    }
}

impl Steps {
    /// The decomposition of the fused step.
    pub fn max_pool_gradient(&mut self, step: &backend::MaxPoolGradient) {
        let op = MaxPoolGradient(step.windows.slides);
        self.through_ops(&[&step.windows.x, &step.cotangent], [&step.out], |inputs| {
            [op.by_axes([inputs[0], inputs[1]])]
        });
    }
}
