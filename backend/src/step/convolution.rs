//! The convolution.

use crate::View;

/// Fused: `out[b, o, r, c]` is the sum of `weight[o, :]` times the window at `(r, c)`, over the
/// channels of the group that `o` is in. The rules of [`MatMul`](crate::MatMul) hold.
#[derive(Clone, Debug, PartialEq)]
pub struct Convolution {
    /// Float `[batch, channels, rows, columns, height, width]`: overlapping windows on the padded
    /// input. Its strides hold the convolution's stride and dilation.
    pub windows: View,
    /// Float `[outputs, channels / groups * height * width]`.
    pub weight: View,
    /// It divides both the channels and the outputs.
    pub groups: usize,
    /// `[batch, outputs, rows, columns]`, in f32 or the dtype of `windows`. Each plane is contiguous.
    pub out: View,
}

impl Convolution {
    /// Whether each output reads one channel.
    pub fn is_depthwise(&self) -> bool {
        self.windows.shape[1] == self.groups
    }
}

operands!(Convolution, |Convolution { windows, weight, out, .. }, inputs, outputs| {
    inputs.extend([windows, weight]);
    outputs.push(out);
});
