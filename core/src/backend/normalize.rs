//! The kernel that scales each row by its own statistics.

use super::{RmsNorm, View};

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

/// What a [`Normalize`] makes of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
