//! The convolution, which decomposes into im2col and a matmul, and the pool.

use heapwise_backend::{
    Constant, Convolution, ConvolutionEpilogue, DType, DepthwiseFilterGradient, Map, MatMul,
    MaxPoolGradient, Pool, ReduceOp, Scalar, Slide, Step, TransposedDepthwise, View,
};
use heapwise_graph::steps::{Steps, maps};

use super::{AxisNames, Rules};
use crate::Pace;

/// About the most bytes of input that are unfolded at a time.
const UNFOLDED_BYTES: u64 = 128 << 20;

/// The most pieces along each of the batch and the rows.
const MAX_PIECES: usize = 64;

impl Rules for Convolution {
    fn axis_names(&self) -> AxisNames {
        if self.epilogue.is_some() {
            AxisNames::new()
        } else {
            ["b", "", "b"].into_iter().collect()
        }
    }

    fn flops(&self, pace: Pace) -> f64 {
        pace.matmul_flops(
            &self.windows.x.with_layout(self.out.layout.clone()),
            self.weight.shape[1],
        )
    }

    fn rereads(&self) -> usize {
        2
    }

    fn decompose(&self, steps: &mut Steps) {
        if let Some(ConvolutionEpilogue { operands: mut inputs, expr }) = self.epilogue.clone() {
            let out = match self.channels_last {
                true => steps.channels_last(DType::F32, &self.out.shape),
                false => steps.temporary(DType::F32, &self.out.shape),
            };
            inputs.push(out.clone());
            steps.push(Step::Convolution(Self { epilogue: None, out, ..self.clone() }));
            return steps.push(Step::Map(Map { expr, inputs, ..Map::empty(self.out.clone()) }));
        }
        if self.has_small_images() && !self.is_depthwise() && !self.channels_last {
            return multiply_across_images(steps, self);
        }
        let windows = steps.unfold(&self.windows.x, &self.windows.slides, Constant(0));
        if self.is_depthwise() {
            sum_directly(steps, self, &windows)
        } else if self.channels_last {
            multiply_by_pixel(steps, self, &windows)
        } else {
            multiply_unfolded(steps, self, &windows)
        }
    }
}

impl Rules for TransposedDepthwise {
    fn axis_names(&self) -> AxisNames {
        ["bc", "c", "bc"].into_iter().collect()
    }

    fn flops(&self, _: Pace) -> f64 {
        2.0 * self.x.len() as f64 * self.weight.shape[1] as f64
    }

    fn decompose(&self, steps: &mut Steps) {
        steps.transposed_depthwise(self);
    }
}

impl Rules for DepthwiseFilterGradient {
    fn axis_names(&self) -> AxisNames {
        ["-c", "-c", "c"].into_iter().collect()
    }

    fn flops(&self, _: Pace) -> f64 {
        2.0 * self.cotangent.len() as f64 * self.windows.taps() as f64
    }

    fn decompose(&self, steps: &mut Steps) {
        steps.depthwise_filter_gradient(self);
    }
}

impl Rules for Pool {
    fn axis_names(&self) -> AxisNames {
        // A cut through the channels could fall inside one of their vectors.
        [if self.channels_last { "b" } else { "bc" }; 2].into_iter().collect()
    }

    fn flops(&self, _: Pace) -> f64 {
        self.out.len() as f64 * self.windows.taps() as f64
    }

    fn decompose(&self, steps: &mut Steps) {
        let (windows, out) =
            (steps.unfold(&self.windows.x, &self.windows.slides, self.filler()), &self.out);
        if self.is_max && out.dtype == DType::F32 {
            let how = (ReduceOp::Max, Scalar::F32);
            return steps
                .reduce_into(how, &windows.shape, &[4, 5], &out.leading(6), |f| f.load(&windows));
        }
        let pooled = steps.pool(&windows, &[4, 5], self.is_max);
        steps.push(maps::convert(&pooled, &out.leading(6)));
    }
}

impl Rules for MaxPoolGradient {
    fn axis_names(&self) -> AxisNames {
        ["bc"; 3].into_iter().collect()
    }

    fn flops(&self, _: Pace) -> f64 {
        self.cotangent.len() as f64 * self.windows.taps() as f64
    }

    fn decompose(&self, steps: &mut Steps) {
        steps.max_pool_gradient(self);
    }
}

/// Where a few outputs read each channel alone, there is no matrix worth multiplying.
fn sum_directly(
    steps: &mut Steps,
    Convolution { weight, groups, out, .. }: &Convolution,
    windows: &View,
) {
    // All are [batch, groups, outputs, rows, columns, height, width].
    let x = windows.with_layout(windows.insert_axis(2, 1));
    let filters = weight.split_axis(1, windows.shape[4]).split_axis(0, *groups);
    let filters = weight.with_layout(filters.insert_axis(2, 1).insert_axis(2, 1));
    let out = out.with_layout(out.split_axis(1, *groups)).leading(7);
    let shape = [&out.shape[..5], &windows.shape[4..]].concat();
    let sums =
        if out.dtype == DType::F32 { out.clone() } else { steps.temporary(DType::F32, &out.shape) };
    steps.reduce_into((ReduceOp::Sum, Scalar::F32), &shape, &[5, 6], &sums, |f| {
        f.load(&x) * f.load(&filters)
    });
    if sums != out {
        steps.push(maps::convert(&sums, &out));
    }
}

/// The rows of results whose windows may be unfolded at a time.
fn rows_that_fit(steps: &Steps, windows: &View) -> usize {
    let most = UNFOLDED_BYTES.min(steps.max_buffer) as usize / windows.dtype.size();
    most / (windows.len() / windows.shape[0] / windows.shape[2])
}

/// The start and the length of each piece of an axis.
fn pieces(length: usize, fitting: usize) -> impl Iterator<Item = (usize, usize)> {
    let step = fitting.max(length.div_ceil(MAX_PIECES));
    (0..length).step_by(step).map(move |start| (start, step.min(length - start)))
}

/// With the channels last, each pixel is a row of the matmul.
fn multiply_by_pixel(
    steps: &mut Steps,
    Convolution { weight, groups, out, .. }: &Convolution,
    windows: &View,
) {
    let ([batch, rows], groups) = ([0, 2].map(|axis| windows.shape[axis]), *groups);
    let b = weight.with_layout(weight.split_axis(0, groups).transpose(1, 2));
    // Both become [groups, batch, rows, columns, .., channels].
    let [patches, out] = [windows, out].map(|view| {
        view.with_layout(view.split_axis(1, groups).move_axis(2, view.rank()).transpose(0, 1))
    });
    let rows_that_fit = rows_that_fit(steps, windows);
    for (image, images) in pieces(batch, rows_that_fit / rows) {
        // Only the whole of each image leaves the rows of several equally far apart.
        for (row, count) in pieces(rows, if images > 1 { rows } else { rows_that_fit }) {
            let [patches, out] =
                [&patches, &out].map(|all| all.part(1, image, images).part(2, row, count));
            let pixels = out.len() / groups / b.shape[2];
            let a = steps.reshape(&patches, &[groups, pixels, b.shape[1]]);
            let layout = out.reshape(&[groups, pixels, b.shape[2]]);
            let out = out.with_layout(layout.expect("its pixels are in order"));
            steps.push(Step::MatMul(MatMul { a, b: b.clone(), out }));
        }
    }
}

/// A window of one element with stride 1 needs no copy.
fn multiply_unfolded(
    steps: &mut Steps,
    Convolution { weight, groups, out, .. }: &Convolution,
    windows: &View,
) {
    let ([batch, rows, columns], groups) = ([0, 2, 3].map(|axis| windows.shape[axis]), *groups);
    let (m, k) = (weight.shape[0] / groups, weight.shape[1]);
    let weight = steps.convert(weight, windows.dtype);
    let filters = weight.with_layout(weight.split_axis(0, groups));
    let patches = windows.with_layout(windows.permute(&[0, 1, 4, 5, 2, 3]));
    let out = out.reshape(&[batch * groups, m, rows * columns]).map(|own| out.with_layout(own));
    let out = out.expect("it is dense, but for a cut of its batch");

    let rows_that_fit = rows_that_fit(steps, windows);
    for (image, images) in pieces(batch, rows_that_fit / rows) {
        let repeated = filters.with_layout(filters.insert_axis(0, images));
        let a = steps.reshape(&repeated, &[images * groups, m, k]);
        for (row, count) in pieces(rows, rows_that_fit) {
            let piece = patches.part(0, image, images).part(4, row, count);
            let b = steps.reshape(&piece, &[images * groups, k, count * columns]);
            let out = out.part(0, image * groups, images * groups);
            let out = out.part(2, row * columns, count * columns);
            steps.push(Step::MatMul(MatMul { a: a.clone(), b, out }));
        }
    }
}

/// With the batch last, the pixels of many images are the columns of one matmul.
fn multiply_across_images(
    steps: &mut Steps,
    Convolution { windows, weight, groups, out, .. }: &Convolution,
) {
    let (groups, x, [down, across]) = (*groups, &windows.x, windows.slides);
    let (m, k, pixels) = (weight.shape[0] / groups, weight.shape[1], out.shape[2] * out.shape[3]);
    let weight = steps.convert(weight, x.dtype);
    let a = weight.with_layout(weight.split_axis(0, groups));
    let most = UNFOLDED_BYTES.min(steps.max_buffer) as usize / x.dtype.size();
    for (image, images) in pieces(x.shape[0], most / (groups * k * pixels)) {
        let [x, out] = [x, out].map(|all| {
            let own = all.part(0, image, images);
            own.with_layout(own.move_axis(0, 3))
        });
        let x = x.with_layout(x.insert_axis(0, 1));
        let patches = steps.unfold(&x, &[down, across, Slide::NONE], Constant(0));
        let patches = patches.with_layout(patches.permute(&[0, 1, 5, 6, 7, 2, 3, 4]));
        let b = steps.reshape(&patches, &[groups, k, pixels * images]);
        let sums = steps.temporary(out.dtype, &out.shape);
        let columns = steps.reshape(&sums, &[groups, m, pixels * images]);
        steps.push(Step::MatMul(MatMul { a: a.clone(), b, out: columns }));
        let [sums, out] = [sums, out].map(|own| own.with_layout(own.move_axis(3, 0)));
        steps.push(maps::convert(&sums, &out));
    }
}
