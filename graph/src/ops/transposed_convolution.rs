//! Transposed convolutions, as sub-pixel convolutions.
//!
//! Input `i` and tap `j` add to output `i * stride + j * dilation`. The outputs of one phase, which are
//! a stride apart, meet the same taps, so they are a plain convolution by those. No zeros are put
//! between the inputs, and no output is written twice.

use heapwise_backend::DType::{self, U32};
use heapwise_backend::{Dims, Layout, Slide, Step, TransposedDepthwise, View, Windows};

use super::convolution::{add_bias, give_bias, sum_dtype};
use super::{Convolution, Window};
use crate::autodiff::Backward;
use crate::check::{self, Checked};
use crate::dim::lengths;
use crate::steps::{Steps, maps};
use crate::{Op, Operands, Shape, Type, Types, Views};

/// Spreads `[batch, inputs, ..]` by `[inputs, outputs / groups, ..]`, and adds a third operand to each
/// channel if there is one. The window's padding is cut from the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TransposedConvolution<const N: usize> {
    pub window: Window<N>,
    pub output_padding: [usize; N],
    pub groups: usize,
}

/// Along one axis, neighbouring phases with equally many taps. Phase `r` has the taps `r + t * period`.
#[derive(Clone, Copy)]
struct Phases {
    first: usize,
    count: usize,
    taps: usize,
    period: usize,
    /// The distance between the inputs that two such taps meet.
    dilation: usize,
}

impl Phases {
    /// All those of a filter: the first ones may have one more tap than the rest.
    fn of(size: usize, stride: usize, dilation: usize) -> Vec<Self> {
        let common = num_integer::gcd(stride, dilation);
        let (period, dilation) = (stride / common, dilation / common);
        let (taps, longer) = (size / period, size % period);
        let runs = [
            Self { first: 0, count: longer, taps: taps + 1, period, dilation },
            Self { first: longer, count: period - longer, taps, period, dilation },
        ];
        runs.into_iter().filter(|run| run.count > 0 && run.taps > 0).collect()
    }

    fn reach(self) -> usize {
        (self.taps - 1) * self.dilation
    }
}

impl<const N: usize> TransposedConvolution<N> {
    /// The filters of some phases, the last tap first, as `[groups * phases * outputs, inputs * taps]`.
    fn filters(&self, steps: &mut Steps, weight: &View, phases: [Phases; N]) -> View {
        let filter = Layout::dense(&weight.shape[2..]);
        let shape = [phases.map(|own| own.taps), phases.map(|own| own.count)].concat();
        let flat = steps.reshape(weight, &[weight.shape[0], weight.shape[1], filter.len()]);
        let mut taken = flat.transposed(1, 2);
        if filter.len() > 1 {
            let ids = steps.compute(U32, &shape, |f| {
                phases.iter().enumerate().fold(f.word(0), |id, (axis, own)| {
                    let last = f.word((own.first + (own.taps - 1) * own.period) as u32);
                    let tap = last + f.index(N + axis) - f.index(axis) * f.word(own.period as u32);
                    id + tap * f.word(filter.strides[axis] as u32)
                })
            });
            taken = steps.take(&taken, 1, &ids.with_layout(Layout::dense(&[ids.len()])));
        }
        let terms = weight.shape[0] / self.groups * shape[..N].iter().product::<usize>();
        let by_group =
            steps.reshape(&taken, &[self.groups, terms, taken.len() / self.groups / terms]);
        let filters = steps.copy(&by_group.transposed(1, 2));
        filters.with_layout(Layout::dense(&[taken.len() / terms, terms]))
    }

    /// The sums of some phases, less so many at both ends of each axis.
    fn correlate(
        &self,
        steps: &mut Steps,
        [x, weight]: [&View; 2],
        phases: [Phases; N],
        cut: [usize; N],
        dtype: DType,
    ) -> View {
        let padding = std::array::from_fn(|axis| phases[axis].reach() - cut[axis]);
        let window = Window { stride: [1; N], padding, dilation: phases.map(|own| own.dilation) };
        let filters = self.filters(steps, weight, phases);
        Convolution { window, groups: self.groups }.correlate(
            steps,
            [x, &filters],
            &phases.map(|own| own.taps),
            dtype,
        )
    }

    /// Writes the outputs of some phases to `whole`, from which no padding has been cut. It is dense if
    /// there are several groups.
    fn spread(
        &self,
        steps: &mut Steps,
        [x, weight]: [&View; 2],
        phases: [Phases; N],
        whole: &View,
    ) {
        let sums = self.correlate(steps, [x, weight], phases, [0; N], whole.dtype);

        // Both are [batch * groups, phases.., outputs, places..].
        let (outputs, plane) = (weight.shape[1], whole.strides[1]);
        let (mut axes, mut offset) =
            (vec![(x.shape[0] * self.groups, whole.strides[0] / self.groups)], 0);
        for (axis, own) in phases.iter().enumerate() {
            let between =
                self.window.dilation[axis].min(whole.shape[axis + 2]) * whole.strides[axis + 2];
            axes.push((own.count, between));
            offset += own.first * between;
        }
        axes.push((outputs, plane));
        for axis in 2..N + 2 {
            let stride = self.window.stride[axis - 2].min(whole.shape[axis]);
            axes.push((sums.shape[axis], stride * whole.strides[axis]));
        }
        let (shape, strides): (Dims, Dims) = axes.into_iter().unzip();
        let sums = steps.reshape(&sums, &shape);
        steps.push(maps::convert(&sums, &whole.with_layout(Layout { shape, strides, offset })));
    }

    /// The sums, in a result of this shape.
    fn by_phases(
        &self,
        steps: &mut Steps,
        [x, weight]: [&View; 2],
        shape: &[usize],
        dtype: DType,
    ) -> View {
        let Window { stride, padding, dilation } = self.window;
        let runs: [_; N] = std::array::from_fn(|axis| {
            Phases::of(weight.shape[axis + 2], stride[axis], dilation[axis])
        });
        let is_empty = x.is_empty() || weight.is_empty();
        let is_plain = |axis: usize| stride[axis] == 1 && padding[axis] <= runs[axis][0].reach();
        if !is_empty && self.output_padding == [0; N] && (0..N).all(is_plain) {
            // There is one phase, and what would be cut from it is not computed.
            let phases = runs.each_ref().map(|runs| runs[0]);
            return self.correlate(steps, [x, weight], phases, padding, dtype);
        }

        let mut uncut = Dims::from_slice(shape);
        uncut[2..].iter_mut().zip(padding).for_each(|(length, padding)| *length += 2 * padding);
        let counts = [x.shape[1], shape[1], 1, weight.shape[2..].iter().product()];
        let whole = match self.groups == 1 && !is_empty && steps.convolves_channels_last(counts) {
            true => steps.channels_last(dtype, &uncut),
            false => steps.temporary(dtype, &uncut),
        };
        let reaches_all = runs.iter().zip(2..).all(|(runs, axis)| {
            let reached = runs.iter().map(|run| run.count * (x.shape[axis] + run.reach()));
            reached.sum::<usize>() == uncut[axis]
        });
        if is_empty || !reaches_all {
            steps.push(maps::zero(&whole));
        }
        let choices = if is_empty { 0 } else { runs.iter().map(Vec::len).product() };
        for mut choice in 0..choices {
            let phases = runs.each_ref().map(|runs| {
                let run = runs[choice % runs.len()];
                choice /= runs.len();
                run
            });
            self.spread(steps, [x, weight], phases, &whole);
        }
        let cut = |view: View, axis: usize| view.part(axis, padding[axis - 2], shape[axis]);
        (2..N + 2).fold(whole, cut)
    }
}

impl<const N: usize> Op for TransposedConvolution<N> {
    fn name(&self) -> &'static str {
        ["conv_transpose1d", "conv_transpose2d", "conv_transpose3d"][N - 1]
    }

    fn check(&self, operands: &[&Type]) -> Checked<Types> {
        let (x, weight, Self { window, output_padding, groups }) =
            (operands[0], operands[1], *self);
        check::floats(operands)?;
        require!(weight.rank() == N + 2, "`weight` must have {} axes", N + 2);
        let filters = weight.lengths();
        window.check(x, &filters[2..])?;
        let inputs = x.shape[1].get();
        require!(
            filters[0] == inputs
                && (1..=inputs.max(1)).contains(&groups)
                && inputs.is_multiple_of(groups),
            "the weight's {} inputs must be the {inputs} channels of `x`, and divide into {groups} groups",
            filters[0]
        );
        check::countable("the size of the weight", weight.elements())?;
        let mut shape = Shape::from_slice(&[x.shape[0], weight.shape[1] * groups]);
        let mut whole = lengths(&shape);
        for (axis, (&length, &size)) in x.shape[2..].iter().zip(&filters[2..]).enumerate() {
            let (stride, dilation) = (window.stride[axis], window.dilation[axis]);
            require!(
                length.get() > 0,
                "`x` needs at least one element along each axis of the window"
            );
            require!(
                output_padding[axis] < stride.max(dilation),
                "`output_padding` must be under the stride or the dilation"
            );
            let reach = (size - 1).saturating_mul(dilation).saturating_add(output_padding[axis]);
            let spread = (length - 1) * stride + reach + 1;
            let cut = window.padding[axis].saturating_mul(2);
            require!(cut < spread.get(), "the padding would cut {cut} of only {spread:?} results");
            whole.push(spread.get());
            shape.push(spread - cut);
        }
        check::shape(&whole)?;
        operands[2..].iter().try_for_each(|bias| check::vector("bias", bias, shape[1]))?;
        check::one(x.dtype, &shape)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let ([x, weight], shape, dtype) = (operands.first(), operands.shape(), sum_dtype(operands));
        let is_depthwise = N < 3 && weight.shape[..2] == [self.groups, 1] && !x.is_empty();
        // A GPU keeps the channels last through its convolutions. With no stride, there is only one.
        if !is_depthwise || steps.is_gpu || self.window.stride == [1; N] {
            let sums = self.by_phases(steps, [x, weight], &shape, dtype);
            return add_bias(steps, operands, sums);
        }
        let (size, sums) = (&weight.shape[2..], steps.temporary(dtype, &shape));
        let [Windows { x, slides }, out] = [x, &sums].map(|own| self.window.over(own, size));
        let weight = steps.reshape(weight, &[self.groups, size.iter().product()]);
        steps.push(Step::TransposedDepthwise(TransposedDepthwise {
            x,
            weight,
            slides,
            out: out.x,
        }));
        add_bias(steps, operands, sums)
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let ([x, weight], g) = (b.first(), b.cotangent());
        give_bias(b);
        if x.elements() == 0 || weight.elements() == 0 {
            return Ok(());
        }
        let (convolution, shape) =
            (Convolution { window: self.window, groups: self.groups }, x.shape());
        // Output padding may give the window more places than there are inputs.
        b.give(0, || {
            (2..N + 2)
                .fold(g.with(convolution, &[weight]), |all, axis| all.narrow(axis, 0..shape[axis]))
        });
        b.give(1, || convolution.filter_gradient([g, x], &weight.shape()));
        Ok(())
    }
}

impl Steps {
    /// The decomposition of the fused step.
    pub fn transposed_depthwise(&mut self, step: &TransposedDepthwise) {
        let TransposedDepthwise { x, weight, slides, out } = step;
        let output_padding = [0, 1].map(|axis| {
            let Slide { size, stride, padding, dilation } = slides[axis];
            let spread = (x.shape[axis + 2] - 1) * stride + (size - 1) * dilation + 1;
            out.shape[axis + 2] + 2 * padding - spread
        });
        let groups = x.shape[1];
        let op = TransposedConvolution { window: Window::of(*slides), output_padding, groups };
        let weight = self.reshape(weight, &[groups, 1, slides[0].size, slides[1].size]);
        let sums = op.by_phases(self, [x, &weight], &out.shape, DType::F32);
        self.push(maps::convert(&sums, out));
    }
}
