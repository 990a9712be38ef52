//! The steps that scale each row by its own statistics.

use crate::View;

/// The settings of `x * weight / sqrt(mean(x²) + eps)` along the last axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Norm {
    /// Float `[columns]`.
    pub weight: View,
    /// Added to the mean square.
    pub eps: f32,
}

/// Fused: normalises each row.
#[derive(Clone, Debug, PartialEq)]
pub struct RmsNorm {
    /// Float `[rows, columns]`.
    pub x: View,
    /// The weight and epsilon.
    pub norm: Norm,
    /// `[rows, columns]`, in the dtype of `x`.
    pub out: View,
}

operands!(RmsNorm, |RmsNorm { x, norm: Norm { weight, .. }, out }, inputs, outputs| {
    inputs.extend([x, weight]);
    outputs.push(out);
});

/// Fused: `form(x) * weight + bias` along each row, which it reads from memory once.
#[derive(Clone, Debug, PartialEq)]
pub struct Normalize {
    /// Float `[rows, columns]`.
    pub x: View,
    /// What becomes of a row.
    pub form: RowForm,
    /// Added to the mean square or the variance.
    pub eps: f32,
    /// Float `[columns]`.
    pub weight: Option<View>,
    /// Float `[columns]`.
    pub bias: Option<View>,
    /// `[rows, columns]`, in the dtype of `x`.
    pub out: View,
}

operands!(Normalize, |Normalize { x, weight, bias, out, .. }, inputs, outputs| {
    inputs.push(x);
    inputs.extend(weight);
    inputs.extend(bias);
    outputs.push(out);
});

/// Fused: standardises each group of channels, and then scales and shifts each channel.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupNorm {
    /// Float `[batch, groups, channels, pixels]`.
    pub x: View,
    /// Added to the variance.
    pub eps: f32,
    /// Float `[groups, channels, 1]`.
    pub weight: Option<View>,
    /// The same.
    pub bias: Option<View>,
    /// The shape and the dtype of `x`.
    pub out: View,
}

operands!(GroupNorm, |GroupNorm { x, weight, bias, out, .. }, inputs, outputs| {
    inputs.push(x);
    inputs.extend(weight);
    inputs.extend(bias);
    outputs.push(out);
});

/// Fused: the gradients of a [`GroupNorm`]. A layer norm or an RMSNorm has one group, and one pixel.
#[derive(Clone, Debug, PartialEq)]
pub struct NormGradient {
    /// Float `[batch, groups, channels, pixels]`.
    pub x: View,
    /// Float, in the same shape.
    pub cotangent: View,
    /// Float `[groups, channels, 1]`.
    pub weight: Option<View>,
    /// Whether the norm takes the mean away, as all but an RMSNorm do.
    pub is_centred: bool,
    /// Added to the variance or the mean square.
    pub eps: f32,
    /// Those of `x`, a weight and a bias, in f32.
    pub gradients: [View; 3],
}

operands!(NormGradient, |NormGradient { x, cotangent, weight, gradients, .. }, inputs, outputs| {
    inputs.extend([x, cotangent]);
    inputs.extend(weight);
    outputs.extend(gradients);
});

/// What a [`Normalize`] makes of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RowForm {
    /// `e^x` over its sum. A row that is all -∞ gives NaN.
    Softmax,
    /// The logarithm of that.
    LogSoftmax,
    /// `(x - mean) / sqrt(variance + eps)`, with the variance taken around the mean.
    Standard,
    /// `x / sqrt(mean(x²) + eps)`. The engine asks for it as an [`RmsNorm`], which it may fuse.
    RootMeanSquare,
}

impl RowForm {
    /// The name of its op.
    pub fn name(self) -> &'static str {
        match self {
            Self::Softmax => "softmax",
            Self::LogSoftmax => "log_softmax",
            Self::Standard => "layer_norm",
            Self::RootMeanSquare => "rms_norm",
        }
    }
}

impl From<&RmsNorm> for Normalize {
    fn from(RmsNorm { x, norm, out }: &RmsNorm) -> Self {
        let (x, weight, out) = (x.clone(), Some(norm.weight.clone()), out.clone());
        Self { x, form: RowForm::RootMeanSquare, eps: norm.eps, weight, bias: None, out }
    }
}
