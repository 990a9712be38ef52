//! The steps that slide a window over images: the convolution, the pool and their gradients.

use crate::{Constant, Expr, ReduceOp, Scalar, View};

/// How a window moves along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slide {
    /// The elements that it takes, which are its taps.
    pub size: usize,
    /// The distance from one of its places to the next.
    pub stride: usize,
    /// The indices that are added at both ends of the axis.
    pub padding: usize,
    /// The distance from one tap to the next.
    pub dilation: usize,
}

impl Slide {
    /// Takes each element alone.
    pub const NONE: Self = Self { size: 1, stride: 1, padding: 0, dilation: 1 };

    /// How many places it has along an axis of this length. There is at least one.
    pub fn places(self, length: usize) -> usize {
        (length + 2 * self.padding - (self.size - 1) * self.dilation - 1) / self.stride + 1
    }
}

/// Each place of a window on some images.
#[derive(Clone, Debug, PartialEq)]
pub struct Windows {
    /// Float `[batch, channels, height, width]`.
    pub x: View,
    /// Down the height, and across the width.
    pub slides: [Slide; 2],
}

impl Windows {
    /// Where the channels are last, kernels take so many at a time.
    pub const CHANNEL_VECTOR: usize = 8;

    /// A view of `[batch, channels, ..]` as `[batch, .., channels]`.
    pub fn by_pixel(view: &View) -> View {
        view.with_layout(view.move_axis(1, view.rank() - 1))
    }

    /// Whether the channels of each pixel are whole, aligned vectors.
    pub fn has_channel_vectors(view: &View) -> bool {
        Self::by_pixel(view).has_aligned_rows(Self::CHANNEL_VECTOR)
    }

    /// Whether a kernel can find each tap with an `i32`.
    pub fn is_countable(&self) -> bool {
        self.slides.iter().zip(&self.x.shape[2..]).all(|(slide, length)| {
            (length + 2 * slide.padding).max(slide.stride).max(slide.dilation) < 1 << 27
        })
    }

    /// The elements of one channel under the window.
    pub fn taps(&self) -> usize {
        self.slides[0].size * self.slides[1].size
    }

    /// `[batch, channels, rows, columns]`, with an element for each place.
    pub fn result_shape(&self, channels: usize) -> [usize; 4] {
        let [rows, columns] = [0, 1].map(|axis| self.slides[axis].places(self.x.shape[axis + 2]));
        [self.x.shape[0], channels, rows, columns]
    }
}

/// Fused: `out[b, o, r, c]` is the sum of `weight[o, :]` times the window at `(r, c)`, over the
/// channels of the group that `o` is in. Padding is zeros, and the rules of [`MatMul`](crate::MatMul) hold.
#[derive(Clone, Debug, PartialEq)]
pub struct Convolution {
    /// The input.
    pub windows: Windows,
    /// Float `[outputs, channels / groups * taps]`.
    pub weight: View,
    /// Whether the channels are last, as a GPU has them where it can. Then:
    /// - the input has [channel vectors](Windows::has_channel_vectors), and each pixel of `out` is contiguous
    /// - the weight has the input's dtype, and each row goes through the channels of one tap after another
    /// - if it is [depthwise](Self::is_depthwise), a channel has one output, and the weight's columns are
    ///   aligned to a vector. Otherwise its rows are, and with several groups so is each group's share of
    ///   the channels and of the outputs
    pub channels_last: bool,
    /// It divides both the channels and the outputs.
    pub groups: usize,
    /// Applied to the sums, which may or may not be rounded to the dtype of the input first.
    pub epilogue: Option<ConvolutionEpilogue>,
    /// `[batch, outputs, rows, columns]`, in f32 or the dtype of the input. Each plane is contiguous,
    /// unless the channels are last.
    pub out: View,
}

/// A function of the sums of a [`Convolution`], such as a batch norm, a residual and an activation.
#[derive(Clone, Debug, PartialEq)]
pub struct ConvolutionEpilogue {
    /// Floats of the output's shape, fewer than a map's [inputs](crate::Map::MAX_INPUTS).
    pub operands: Vec<View>,
    /// As that of a [`Gate`](crate::Gate). Its inputs are the operands, and then the sum.
    pub expr: Expr,
}

impl Convolution {
    /// Whether each channel is a group of its own, with too few outputs to make a matrix of.
    pub fn is_depthwise(&self) -> bool {
        self.windows.x.shape[1] == self.groups && self.weight.shape[0] <= 4 * self.groups
    }

    /// Whether it has several images, each with too few pixels to be a side of a matmul.
    pub fn has_small_images(&self) -> bool {
        self.out.shape[0] > 1 && self.out.shape[2] * self.out.shape[3] < 32
    }
}

operands!(Convolution, |Convolution {
                            windows: Windows { x, .. }, weight, epilogue, out, ..
                        },
                        inputs,
                        outputs| {
    inputs.extend([x, weight]);
    if let Some(ConvolutionEpilogue { operands, .. }) = epilogue {
        inputs.extend(operands);
    }
    outputs.push(out);
});

/// Fused: a transposed convolution with one filter and one output for each channel. Each element of `x`
/// adds itself times the filter to the window at its place in `out`. Padding keeps nothing, and what no window
/// reaches is zeros.
#[derive(Clone, Debug, PartialEq)]
pub struct TransposedDepthwise {
    /// Float `[batch, channels, rows, columns]`.
    pub x: View,
    /// Float `[channels, taps]`.
    pub weight: View,
    /// How the window moves over `out`.
    pub slides: [Slide; 2],
    /// Float `[batch, channels, height, width]`. Each plane is contiguous.
    pub out: View,
}

operands!(TransposedDepthwise, |TransposedDepthwise { x, weight, out, .. }, inputs, outputs| {
    inputs.extend([x, weight]);
    outputs.push(out);
});

/// Fused: the gradient of the filters of a [`Convolution`] with one filter for each channel. `out[k, t]` is
/// the sum of `cotangent[b, k, r, c]` times tap `t` of the window at `(r, c)`.
#[derive(Clone, Debug, PartialEq)]
pub struct DepthwiseFilterGradient {
    /// The input of the convolution.
    pub windows: Windows,
    /// Float, in the shape of its result, or with fewer rows and columns.
    pub cotangent: View,
    /// f32 `[channels, taps]`.
    pub out: View,
}

operands!(DepthwiseFilterGradient, |DepthwiseFilterGradient {
                                        windows: Windows { x, .. },
                                        cotangent,
                                        out,
                                    },
                                    inputs,
                                    outputs| {
    inputs.extend([x, cotangent]);
    outputs.push(out);
});

/// Fused: `out[b, k, r, c]` is the greatest or the mean element of channel `k` under the window at `(r, c)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    /// The input.
    pub windows: Windows,
    /// Whether it takes the greatest, or NaN if there is one.
    pub is_max: bool,
    /// Whether both operands have [channel vectors](Windows::has_channel_vectors), as on a GPU after a
    /// convolution.
    pub channels_last: bool,
    /// Float `[batch, channels, rows, columns]`. Each plane is contiguous, unless the channels are last.
    pub out: View,
}

impl Pool {
    /// The f32 that padding holds: -∞ or zero.
    pub fn filler(&self) -> Constant {
        if self.is_max { ReduceOp::Max } else { ReduceOp::Sum }.identity(Scalar::F32)
    }
}

operands!(Pool, |Pool { windows: Windows { x, .. }, out, .. }, inputs, outputs| {
    inputs.push(x);
    outputs.push(out);
});

/// Fused: adds each element of `cotangent` to `out` at the first greatest tap of its window, or at the first
/// NaN. Padding holds -∞, and keeps nothing. The rest of `out` is zeros.
#[derive(Clone, Debug, PartialEq)]
pub struct MaxPoolGradient {
    /// The input of the [`Pool`].
    pub windows: Windows,
    /// Float, in the shape of its result.
    pub cotangent: View,
    /// f32, in the shape of the input. Each plane is contiguous.
    pub out: View,
}

operands!(MaxPoolGradient, |MaxPoolGradient { windows: Windows { x, .. }, cotangent, out },
                            inputs,
                            outputs| {
    inputs.extend([x, cotangent]);
    outputs.push(out);
});
