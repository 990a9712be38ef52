//! Uniform access to the operands of any kernel.

use smallvec::SmallVec;

use super::{Kernel, Map, Mask, Positions, Reduce, View, Workgroups};

/// Lists a kernel's inputs and outputs once, for shared and for mutable references.
macro_rules! operands {
    ($kernel:expr, $($mutable:tt)?) => {{
        let mut inputs = SmallVec::<[&$($mutable)? View; 8]>::new();
        let mut outputs = SmallVec::<[&$($mutable)? View; 8]>::new();
        match $kernel {
            Kernel::Map(map) | Kernel::Reduce(Reduce { terms: map, .. }) => {
                inputs.extend(&$($mutable)? map.inputs);
                outputs.push(&$($mutable)? map.out);
            }
            Kernel::MatMul(product) => {
                inputs.extend([&$($mutable)? product.a, &$($mutable)? product.b]);
                outputs.push(&$($mutable)? product.out);
            }
            Kernel::Gather(gather) => {
                inputs.extend([&$($mutable)? gather.table, &$($mutable)? gather.ids]);
                outputs.push(&$($mutable)? gather.out);
            }
            Kernel::Scatter(scatter) => {
                inputs.extend([&$($mutable)? scatter.rows, &$($mutable)? scatter.ids]);
                outputs.push(&$($mutable)? scatter.out);
            }
            Kernel::Sort(sort) => outputs.push(&$($mutable)? sort.keys),
            Kernel::WriteRows(write) => {
                inputs.extend([&$($mutable)? write.rows, &$($mutable)? write.start]);
                outputs.push(&$($mutable)? write.out);
            }
            Kernel::RmsNorm(norm) => {
                inputs.extend([&$($mutable)? norm.x, &$($mutable)? norm.norm.weight]);
                outputs.push(&$($mutable)? norm.out);
            }
            Kernel::Normalize(step) => {
                inputs.push(&$($mutable)? step.x);
                inputs.extend(&$($mutable)? step.weight);
                inputs.extend(&$($mutable)? step.bias);
                outputs.push(&$($mutable)? step.out);
            }
            Kernel::Linear(linear) => {
                inputs.push(&$($mutable)? linear.x);
                if let Some(norm) = &$($mutable)? linear.norm {
                    inputs.push(&$($mutable)? norm.weight);
                }
                if let Some(gate) = &$($mutable)? linear.gate {
                    inputs.push(&$($mutable)? gate.weight);
                }
                for part in &$($mutable)? linear.parts {
                    inputs.push(&$($mutable)? part.weight);
                    inputs.extend(&$($mutable)? part.addend);
                    outputs.push(&$($mutable)? part.out);
                }
            }
            Kernel::Rope(rope) => {
                let (Positions::After { past: positions, .. } | Positions::Ids(positions)) =
                    &$($mutable)? rope.positions;
                inputs.extend([positions, &$($mutable)? rope.frequencies]);
                for part in &$($mutable)? rope.parts {
                    inputs.push(&$($mutable)? part.x);
                    if let Some(norm) = &$($mutable)? part.norm {
                        inputs.push(&$($mutable)? norm.weight);
                    }
                    outputs.push(&$($mutable)? part.out);
                }
            }
            Kernel::Attention(attention) => {
                inputs.push(&$($mutable)? attention.q);
                inputs.extend([&$($mutable)? attention.k, &$($mutable)? attention.v]);
                if let Mask::Causal { past, .. } = &$($mutable)? attention.mask {
                    inputs.extend(past);
                }
                outputs.push(&$($mutable)? attention.out);
                outputs.extend(&$($mutable)? attention.lse);
            }
            Kernel::Custom(custom) => {
                let tensors = (&$($mutable)? custom.tensors).into_iter();
                for (view, parameter) in tensors.zip(custom.signature.tensors) {
                    if parameter.writes { &mut outputs } else { &mut inputs }.push(view);
                }
                if let Workgroups::Indirect(counts) = &$($mutable)? custom.grid {
                    inputs.push(counts);
                }
            }
            Kernel::Sample(sample) => {
                inputs.push(&$($mutable)? sample.logits);
                if let Some(noise) = &$($mutable)? sample.noise {
                    inputs.push(&$($mutable)? noise.keys);
                }
                outputs.extend([&$($mutable)? sample.tokens, &$($mutable)? sample.logprobs]);
            }
        }
        (inputs, outputs)
    }};
}

impl Kernel {
    /// The kernel's name, for messages and profiles.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Map(_) => "map",
            Self::Reduce(_) => "reduce",
            Self::MatMul(_) => "matmul",
            Self::Gather(_) => "gather",
            Self::WriteRows(_) => "write_rows",
            Self::RmsNorm(_) => "rms_norm",
            Self::Normalize(step) => step.form.name(),
            Self::Linear(_) => "linear",
            Self::Rope(_) => "rope",
            Self::Attention(_) => "attention",
            Self::Sample(_) => "sample",
            Self::Scatter(_) => "scatter",
            Self::Sort(_) => "sort",
            Self::Custom(custom) => custom.signature.name,
        }
    }

    /// Whether every backend must run this kernel. The others decompose into primitives.
    pub fn is_primitive(&self) -> bool {
        matches!(
            self,
            Self::Map(_)
                | Self::Reduce(_)
                | Self::MatMul(_)
                | Self::Gather(_)
                | Self::Scatter(_)
                | Self::WriteRows(_)
        )
    }

    /// The views that the kernel only reads.
    pub fn inputs(&self) -> SmallVec<[&View; 8]> {
        operands!(self,).0
    }

    /// The views that the kernel writes.
    pub fn outputs(&self) -> SmallVec<[&View; 8]> {
        operands!(self,).1
    }

    /// The inputs, then the outputs.
    pub fn operands(&self) -> SmallVec<[&View; 8]> {
        let (mut inputs, outputs) = operands!(self,);
        inputs.extend(outputs);
        inputs
    }

    /// The formula of a map or a reduction, with its operands.
    pub fn formula(&self) -> Option<&Map> {
        match self {
            Self::Map(map) | Self::Reduce(Reduce { terms: map, .. }) => Some(map),
            _ => None,
        }
    }

    pub(crate) fn formula_mut(&mut self) -> Option<&mut Map> {
        match self {
            Self::Map(map) | Self::Reduce(Reduce { terms: map, .. }) => Some(map),
            _ => None,
        }
    }

    pub(crate) fn operands_mut(&mut self) -> SmallVec<[&mut View; 8]> {
        let (mut inputs, outputs) = operands!(self, mut);
        inputs.extend(outputs);
        inputs
    }
}
