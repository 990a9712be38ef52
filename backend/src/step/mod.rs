//! The steps that a plan is made of.
//!
//! A float operand is f32, f16 or bf16, whatever the other operands are, unless its field says
//! otherwise. Kernels accumulate in f32. Every view may have any offset and strides, so a
//! primitive handles them all, and a backend declines the fused steps that it cannot run.
//!
//! A quantised view counts elements like any other, and its rows are contiguous and made of whole
//! blocks. Only a gather's table, the weights of a linear step, grouped or not, and attention's keys and
//! values can be quantised.

/// Lists a step's inputs and outputs once, for shared and for mutable references.
macro_rules! operands {
    ($step:ty, |$fields:pat_param, $inputs:ident, $outputs:ident| $body:block) => {
        impl $step {
            pub(super) fn list<'a>(
                &'a self,
                $inputs: &mut super::Operands<&'a $crate::View>,
                $outputs: &mut super::Operands<&'a $crate::View>,
            ) {
                let $fields = self;
                $body
            }

            pub(super) fn list_mut<'a>(
                &'a mut self,
                $inputs: &mut super::Operands<&'a mut $crate::View>,
                $outputs: &mut super::Operands<&'a mut $crate::View>,
            ) {
                let $fields = self;
                $body
            }
        }
    };
}

mod attention;
mod causal_convolution;
mod convolution;
mod custom;
mod delta_rule;
mod experts;
mod linear;
mod map;
mod matmul;
mod normalize;
mod prefix_scan;
mod reduce;
mod resample;
mod rope;
mod rows;
mod sample;
mod segment_sum;
mod sort;

use std::hash::{Hash, Hasher};

pub use attention::*;
pub use causal_convolution::*;
pub use convolution::*;
pub use custom::*;
pub use delta_rule::*;
pub use experts::*;
pub use linear::*;
pub use map::*;
pub use matmul::*;
pub use normalize::*;
pub use prefix_scan::*;
pub use reduce::*;
pub use resample::*;
pub use rope::*;
pub use rows::*;
pub use sample::*;
pub use segment_sum::*;
use smallvec::SmallVec;
pub use sort::*;

use crate::View;

/// Some of a step's views.
pub type Operands<V> = SmallVec<[V; 8]>;

/// Declares [`Step`], with a variant for each type of step and the name that messages give it.
macro_rules! steps {
    ($($kind:ident = |$step:pat_param| $name:expr,)*) => {
        /// One step of a plan.
        #[derive(Clone, Debug, PartialEq)]
        #[allow(missing_docs, clippy::large_enum_variant)]
        pub enum Step {
            $($kind($kind),)*
        }

        impl Step {
            /// The step's name, for messages and profiles.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$kind($step) => $name,)*
                }
            }

            fn inputs_and_outputs(&self) -> [Operands<&View>; 2] {
                let [mut inputs, mut outputs] = [Operands::new(), Operands::new()];
                match self {
                    $(Self::$kind(step) => step.list(&mut inputs, &mut outputs),)*
                }
                [inputs, outputs]
            }

            /// As [`operands`](Self::operands), to change them.
            pub fn operands_mut(&mut self) -> Operands<&mut View> {
                let [mut inputs, mut outputs] = [Operands::new(), Operands::new()];
                match self {
                    $(Self::$kind(step) => step.list_mut(&mut inputs, &mut outputs),)*
                }
                inputs.extend(outputs);
                inputs
            }
        }
    };
}

steps! {
    Map = |_| "map",
    Reduce = |_| "reduce",
    MatMul = |_| "matmul",
    Gather = |_| "gather",
    Scatter = |_| "scatter",
    CopyRows = |_| "copy_rows",
    WriteRows = |_| "write_rows",
    RmsNorm = |_| "rms_norm",
    Normalize = |step| step.form.name(),
    GroupNorm = |_| "group_norm",
    NormGradient = |_| "norm_gradient",
    Linear = |_| "linear",
    GroupedLinear = |_| "grouped_linear",
    Route = |_| "route",
    DeltaRule = |_| "delta_rule",
    CausalConvolution = |_| "causal_convolution",
    Convolution = |_| "convolution",
    TransposedDepthwise = |_| "transposed_depthwise",
    DepthwiseFilterGradient = |_| "depthwise_filter_gradient",
    Pool = |_| "pool",
    MaxPoolGradient = |_| "max_pool_gradient",
    Resample = |_| "resample",
    ResamplePlanes = |_| "resample_planes",
    Bilinear = |_| "bilinear",
    GatherAlong = |_| "gather_along",
    PrefixScan = |_| "prefix_scan",
    Rope = |_| "rope",
    Attention = |_| "attention",
    AttentionGradient = |_| "attention_gradient",
    Sample = |_| "sample",
    Sort = |_| "sort",
    SegmentSum = |_| "segment_sum",
    Custom = |step| step.signature.name,
}

impl Step {
    /// Whether every backend must run this step. The others decompose into primitives.
    pub fn is_primitive(&self) -> bool {
        match self {
            Self::Map(map) => map.side_outputs.is_empty(),
            Self::Reduce(_)
            | Self::MatMul(_)
            | Self::Gather(_)
            | Self::Scatter(_)
            | Self::WriteRows(_) => true,
            Self::CopyRows(_)
            | Self::RmsNorm(_)
            | Self::Normalize(_)
            | Self::GroupNorm(_)
            | Self::NormGradient(_)
            | Self::Linear(_)
            | Self::GroupedLinear(_)
            | Self::Route(_)
            | Self::DeltaRule(_)
            | Self::CausalConvolution(_)
            | Self::Convolution(_)
            | Self::TransposedDepthwise(_)
            | Self::DepthwiseFilterGradient(_)
            | Self::Pool(_)
            | Self::MaxPoolGradient(_)
            | Self::Resample(_)
            | Self::ResamplePlanes(_)
            | Self::Bilinear(_)
            | Self::GatherAlong(_)
            | Self::PrefixScan(_)
            | Self::Rope(_)
            | Self::Attention(_)
            | Self::AttentionGradient(_)
            | Self::Sample(_)
            | Self::Sort(_)
            | Self::SegmentSum(_)
            | Self::Custom(_) => false,
        }
    }

    /// The views that the step only reads.
    pub fn inputs(&self) -> Operands<&View> {
        let [inputs, _] = self.inputs_and_outputs();
        inputs
    }

    /// The views that the step writes.
    pub fn outputs(&self) -> Operands<&View> {
        let [_, outputs] = self.inputs_and_outputs();
        outputs
    }

    /// The inputs, then the outputs.
    pub fn operands(&self) -> Operands<&View> {
        let [mut inputs, outputs] = self.inputs_and_outputs();
        inputs.extend(outputs);
        inputs
    }

    /// The same step on slots that are numbered as it meets them, and the slot that each stands
    /// for. A model's layers have equal forms, so what is worked out for one serves them all.
    pub fn form(&self) -> (Self, Operands<usize>) {
        let (mut form, mut slots) = (self.clone(), Operands::new());
        for view in form.operands_mut() {
            view.slot = slots.iter().position(|&slot| slot == view.slot).unwrap_or_else(|| {
                slots.push(view.slot);
                slots.len() - 1
            });
        }
        (form, slots)
    }

    /// The expression of a map or a reduction, with its operands.
    pub fn elementwise(&self) -> Option<&Map> {
        match self {
            Self::Map(map) | Self::Reduce(Reduce { terms: map, .. }) => Some(map),
            _ => None,
        }
    }

    /// As [`elementwise`](Self::elementwise), to change it.
    pub fn elementwise_mut(&mut self) -> Option<&mut Map> {
        match self {
            Self::Map(map) | Self::Reduce(Reduce { terms: map, .. }) => Some(map),
            _ => None,
        }
    }
}

// No setting of a step is NaN.
impl Eq for Step {}

impl Hash for Step {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.name(), self.operands()).hash(hasher);
        if let Some(map) = self.elementwise() {
            (&map.expr, &map.counters, &map.constants).hash(hasher);
        }
    }
}
