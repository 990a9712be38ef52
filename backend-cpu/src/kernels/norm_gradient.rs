//! norm_gradient: with n the normalised x and h = cotangent * weight, over each group:
//!   of_x = (h - mean(h) - n * mean(h * n)) * scale
//!   of_weight = Σ cotangent * n, and of_bias = Σ cotangent, over the batch and the pixels
//!
//! Tiling: a task takes some of the batch, and reads each element from memory once. It leaves its own sums
//! for the two vectors, which a second phase adds up. Vectors run along the pixels, or else the channels.

use heapwise_backend::{NormGradient, View};

use super::group_norm::{PIXELS, moments};
use super::{BLOCK, Phase, Phases, Split, WORKSPACE, Workspace, blocks};
use crate::operand::{Matrix, Slots};
use crate::simd::{Float, Isa, MAX_LANES, math, with_float};

/// The most channels of a group, which a task holds several numbers for.
const MAX_CHANNELS: usize = WORKSPACE / 16;

/// The most rows that are summed in f32.
const SUMMED_ROWS: usize = 64;

pub fn supports(NormGradient { x, is_centred, .. }: &NormGradient) -> bool {
    let [_, _, channels, pixels] = [0, 1, 2, 3].map(|axis| x.shape[axis]);
    let fills_vectors =
        if pixels == 1 { channels >= MAX_LANES } else { *is_centred && pixels >= MAX_LANES };
    fills_vectors && channels <= MAX_CHANNELS
}

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &NormGradient) {
    let [batch, groups, channels, pixels] = [0, 1, 2, 3].map(|axis| step.x.shape[axis]);
    let images = phases.split(batch, 4 * groups * channels * pixels);
    let own_groups = phases.split(groups, 4 * images.size * channels * pixels);
    // A long batch gives enough tasks.
    let own_groups = match images.pieces() >= 2 * phases.threads {
        true => Split { items: groups, size: groups },
        false => own_groups,
    };
    let partial = phases.scratch(&[2, groups, images.pieces(), channels]);
    let [_, of_weight, of_bias] = step.gradients.clone();
    let (step, sums) = (step.clone(), partial.clone());
    phases.push(GradientPhase { isa, step, partial, images, groups: own_groups });
    phases.push(SumPhase { isa, partial: sums, vectors: [of_weight, of_bias] });
}

struct GradientPhase<S> {
    isa: S,
    step: NormGradient,
    /// `[2, groups, pieces of the batch, channels]`, for the weight and for the bias.
    partial: View,
    images: Split,
    groups: Split,
}

/// One group of some images.
struct Group<'a> {
    index: usize,
    images: std::ops::Range<usize>,
    /// Zeros follow them, up to a whole vector.
    weights: &'a [f32],
    /// For the weight and for the bias.
    totals: [&'a mut [f64]; 2],
}

impl<S: Isa> Phase for GradientPhase<S> {
    fn tasks(&self) -> usize {
        self.images.pieces() * self.groups.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let (isa, NormGradient { x, weight, .. }) = (self.isa, &self.step);
        let ((groups, piece), channels) = (self.groups.unravel(task), x.shape[2]);
        let weights = workspace.take(channels.next_multiple_of(S::LANES));
        let (totals, narrowed) = (workspace.take(4 * channels), workspace.take(channels));
        let totals: &mut [f64] = bytemuck::cast_slice_mut(totals);
        weights[..channels].fill(1.0);
        weights[channels..].fill(0.0);
        for index in groups {
            weight.iter().for_each(|own| _ = slots.row(own, &[index]).read(isa, weights));
            totals.fill(0.0);
            let images = self.images.piece(piece);
            let group =
                Group { index, images, weights, totals: totals.split_at_mut(channels).into() };
            match x.shape[3] {
                1 => self.of_rows(slots, group, workspace.lend()),
                _ => with_float!(x.dtype, T => self.of_planes::<T>(slots, group, workspace.lend())),
            }
            for (vector, totals) in totals.chunks(channels).enumerate() {
                narrowed.iter_mut().zip(totals).for_each(|(to, &total)| *to = total as f32);
                slots.row(&self.partial, &[vector, index, piece]).write(isa, narrowed);
            }
        }
    }
}

impl<S: Isa> GradientPhase<S> {
    /// Short rows make each pass together, so that one need not wait for the sums of another.
    fn of_rows(&self, slots: Slots<'_>, group: Group<'_>, mut workspace: Workspace<'_>) {
        let (isa, NormGradient { x, cotangent, gradients: [out, ..], .. }) = (self.isa, &self.step);
        let (Group { index, images, weights, mut totals }, width) = (group, x.shape[2]);
        let [x, cotangent, out] = [x, cotangent, out].map(|view| {
            let (bound, strides) = (slots.bind(view), [view.strides[0], view.strides[2]]);
            Matrix::new(bound.whole, bound.offset(&[0, index]), [view.shape[0], width], strides)
        });
        let (pitch, together) = (weights.len(), (BLOCK / weights.len()).clamp(1, SUMMED_ROWS));
        let [values, cotangents] = [(); 2].map(|()| workspace.take(together * pitch));
        let [inside, of_weight, of_bias] = [(); 3].map(|()| workspace.take(pitch));
        for own in [&mut *values, cotangents, inside, of_weight, of_bias] {
            own.fill(0.0);
        }
        inside[..width].fill(1.0);
        for some in blocks(images, SUMMED_ROWS) {
            for rows in blocks(some, together) {
                let values = &mut values[..rows.len() * pitch];
                x.narrow(rows.clone(), 0..width).read_exactly(isa, values, pitch);
                cotangent.narrow(rows.clone(), 0..width).read_exactly(isa, cotangents, pitch);
                let vectors = Vectors { width, weights, inside, of_weight, of_bias };
                isa.vectorize(
                    #[inline(always)]
                    || self.differentiate_rows(values, cotangents, vectors),
                );
                out.narrow(rows, 0..width).write(isa, values, pitch);
                if pitch > width {
                    values.chunks_mut(pitch).for_each(|row| row[width..].fill(0.0));
                }
            }
            for (totals, sums) in totals.iter_mut().zip([&mut *of_weight, of_bias]) {
                totals.iter_mut().zip(&*sums).for_each(|(total, &sum)| *total += f64::from(sum));
                sums.fill(0.0);
            }
        }
    }

    /// Replaces each row of the input by its gradient. Zeros follow the rows of both operands.
    #[inline(always)]
    fn differentiate_rows(&self, values: &mut [f32], cotangents: &[f32], own: Vectors<'_>) {
        let (isa, NormGradient { is_centred, eps, .. }) = (self.isa, &self.step);
        let (pitch, share, zero) = (own.weights.len(), (own.width as f32).recip(), isa.splat(0.0));
        let (inside, starts) =
            (&own.inside[..pitch], || (0..pitch / S::LANES).map(|at| at * S::LANES));
        // For each row: its mean, and then its scale and the means of h and of h * n.
        let mut statistics = [[0.0; 3]; SUMMED_ROWS];
        if *is_centred {
            for (row, statistics) in values.chunks_exact_mut(pitch).zip(&mut statistics) {
                // From the first element, equal ones have no distance, however their mean would round.
                let (less, mut sum) = (isa.splat(-row[0]), zero);
                for at in starts() {
                    let distance = isa.mul_add(less, isa.load(&inside[at..]), isa.load(&row[at..]));
                    isa.store(&mut row[at..], distance);
                    sum = isa.add(sum, distance);
                }
                statistics[0] = isa.sums([sum, zero, zero, zero])[0] * share;
            }
        }
        let rows = values.chunks_exact_mut(pitch).zip(cotangents.chunks_exact(pitch));
        for ((row, cotangents), statistics) in rows.zip(&mut statistics) {
            let (less, [mut squares, mut sum, mut product]) =
                (isa.splat(-statistics[0]), [zero; 3]);
            for at in starts() {
                let centred = isa.mul_add(less, isa.load(&inside[at..]), isa.load(&row[at..]));
                let h = isa.mul(isa.load(&cotangents[at..]), isa.load(&own.weights[at..]));
                isa.store(&mut row[at..], centred);
                squares = isa.mul_add(centred, centred, squares);
                (sum, product) = (isa.add(sum, h), isa.mul_add(h, centred, product));
            }
            let [squares, sum, product, _] = isa.sums([squares, sum, product, zero]);
            let scale = 1.0 / (squares * share + eps).sqrt();
            *statistics =
                [scale, if *is_centred { sum * share } else { 0.0 }, product * share * scale];
        }
        let rows = values.chunks_exact_mut(pitch).zip(cotangents.chunks_exact(pitch));
        for ((row, cotangents), &[scale, mean, along]) in rows.zip(&statistics) {
            let (scale, mean, along) = (isa.splat(scale), isa.splat(-mean), isa.splat(-along));
            for at in starts() {
                let (normal, g) =
                    (isa.mul(isa.load(&row[at..]), scale), isa.load(&cotangents[at..]));
                let rest = isa.add(isa.mul(g, isa.load(&own.weights[at..])), mean);
                isa.store(&mut row[at..], isa.mul(isa.mul_add(normal, along, rest), scale));
                let [of_weight, of_bias] = [&mut own.of_weight[at..], &mut own.of_bias[at..]];
                isa.store(of_weight, isa.mul_add(g, normal, isa.load(of_weight)));
                isa.store(of_bias, isa.add(g, isa.load(of_bias)));
            }
        }
    }

    fn of_planes<T: Float>(
        &self,
        slots: Slots<'_>,
        group: Group<'_>,
        mut workspace: Workspace<'_>,
    ) {
        let (isa, NormGradient { x, cotangent, eps, gradients: [out, ..], .. }) =
            (self.isa, &self.step);
        let Group { index, images, weights, totals: [of_weight, of_bias] } = group;
        let [converted, cotangents] = [(); 2].map(|()| workspace.take(PIXELS));
        for image in images {
            let [x, g, out] = [x, cotangent, out].map(|view| slots.matrix(view, &[image, index]));
            let runs = (0..x.rows())
                .flat_map(|channel| blocks(0..x.columns(), PIXELS).map(move |own| (channel, own)));
            isa.vectorize(
                #[inline(always)]
                || {
                    let first = x.row(0).get::<T>(0).widen();
                    let (mean, variance) = moments::<S, T>(isa, x, first, converted);
                    let scale = 1.0 / (variance + eps).sqrt();
                    let normal = |value: f32| (value - first - mean) * scale;
                    let (mut sum, mut product) = (0.0, 0.0);
                    for (channel, pixels) in runs.clone() {
                        let values =
                            x.row(channel).narrow(pixels.clone()).floats::<S, T>(isa, converted);
                        let g = g.row(channel).narrow(pixels).read(isa, cotangents);
                        let own_sum = f64::from(math::sum(g));
                        g.iter_mut().zip(values).for_each(|(g, &value)| *g *= normal(value));
                        let (own_product, weight) =
                            (f64::from(math::sum(g)), f64::from(weights[channel]));
                        of_weight[channel] += own_product;
                        of_bias[channel] += own_sum;
                        (sum, product) = (sum + weight * own_sum, product + weight * own_product);
                    }
                    let count = (x.rows() * x.columns()) as f64;
                    let (mean, along) = ((sum / count) as f32, (product / count) as f32);
                    for (channel, pixels) in runs {
                        let values =
                            x.row(channel).narrow(pixels.clone()).floats::<S, T>(isa, converted);
                        let (g, weight) = (
                            g.row(channel).narrow(pixels.clone()).read(isa, cotangents),
                            weights[channel],
                        );
                        for (g, &value) in g.iter_mut().zip(values) {
                            *g = (*g * weight - mean - normal(value) * along) * scale;
                        }
                        out.row(channel).narrow(pixels).write(isa, g);
                    }
                },
            );
        }
    }
}

/// Numbers for each channel, up to a whole vector.
struct Vectors<'a> {
    width: usize,
    weights: &'a [f32],
    /// Ones, and zeros after the last channel.
    inside: &'a [f32],
    of_weight: &'a mut [f32],
    of_bias: &'a mut [f32],
}

struct SumPhase<S> {
    isa: S,
    partial: View,
    vectors: [View; 2],
}

impl<S: Isa> Phase for SumPhase<S> {
    fn tasks(&self) -> usize {
        1
    }

    fn run(&self, _: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let sums = workspace.take(self.partial.shape[3]);
        for (vector, out) in self.vectors.iter().enumerate() {
            for group in 0..self.partial.shape[1] {
                let parts = slots.matrix(&self.partial, &[vector, group]);
                sums.fill(0.0);
                for part in (0..parts.rows()).map(|piece| parts.row(piece).as_slice::<f32>()) {
                    sums.iter_mut().zip(part).for_each(|(sum, part)| *sum += part);
                }
                slots.row(out, &[group]).write(self.isa, sums);
            }
        }
    }
}
