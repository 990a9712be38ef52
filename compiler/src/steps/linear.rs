//! The linear layer, with its prologue and epilogue.

use heapwise_backend::DType::F32;
use heapwise_backend::{BinaryOp, Epilogue, Linear, LinearPart, Map, MatMul, RmsNorm, Step, View};
use heapwise_graph::steps::{Steps, maps};

use super::{AxisNames, LongSum, Rules};
use crate::Pace;

/// The most elements of a quantised weight that are held as floats at a time.
const DECODED_ELEMENTS: usize = 1 << 21;
/// Kernels for so few rows share each sum among many threads.
const FEW_ROWS: usize = 8;

/// The one part, if nothing has been fused with it.
fn plain(linear: &Linear) -> Option<&LinearPart> {
    match linear {
        Linear { norm: None, gate: None, epilogue: None, parts, .. } if parts.len() == 1 => {
            parts.first().filter(|part| part.addend.is_none())
        }
        _ => None,
    }
}

impl Rules for Linear {
    fn axis_names(&self) -> AxisNames {
        plain(self).iter().flat_map(|_| ["m-", "n-", "mn"]).collect()
    }

    fn flops(&self, pace: Pace) -> f64 {
        let gate = self.gate.iter().map(|gate| &gate.weight);
        let weights = self.parts.iter().map(|part| &part.weight).chain(gate);
        pace.matmul_flops(&self.x, weights.map(|weight| weight.shape[0]).sum())
    }

    fn long_sum(&self) -> Option<LongSum> {
        let (x, weight) = (&self.x, &self.parts[0].weight);
        let is_f32 = x.dtype == F32 && !weight.dtype.is_quantized();
        let is_shared = x.shape[0] <= FEW_ROWS && weight.strides[1] == 1;
        Some(LongSum { operand: 0, axis: 1, terms_per_index: 1, is_f32, is_shared })
    }

    /// One row meets each element of the weight once.
    fn rereads(&self) -> usize {
        if self.x.shape[0] == 1 { 1 } else { 2 }
    }

    fn decompose(&self, steps: &mut Steps) {
        if let Some(Epilogue { operand, expr }) = self.epilogue.clone() {
            let (mut rest, out) = (Self { epilogue: None, ..self.clone() }, &self.parts[0].out);
            let sums = steps.temporary(F32, &out.shape);
            rest.parts[0].out = sums.clone();
            steps.push(Step::Linear(rest));
            let inputs = vec![operand.unwrap_or_else(|| sums.clone()), sums];
            return steps.push(Step::Map(Map { expr, inputs, ..Map::empty(out.clone()) }));
        }
        if let Some(part) = plain(self) {
            return multiply(steps, &self.x, part);
        }
        let mut x = self.x.clone();
        if let Some(norm) = self.norm.clone() {
            let out = steps.temporary(x.dtype, &x.shape);
            steps.push(Step::RmsNorm(RmsNorm {
                x: std::mem::replace(&mut x, out.clone()),
                norm,
                out,
            }));
        }
        for LinearPart { weight, addend, out } in &self.parts {
            let mut product = |weight: &View| {
                let sums = steps.temporary(out.dtype, &out.shape);
                steps.linear(&x, weight, &sums);
                sums
            };
            let mut value = product(weight);
            if let Some(gate) = &self.gate {
                let inputs = vec![product(&gate.weight), value];
                value = steps.temporary(out.dtype, &out.shape);
                steps.push(Step::Map(Map {
                    expr: gate.expr.clone(),
                    inputs,
                    ..Map::empty(value.clone())
                }));
            }
            steps.push(match addend {
                Some(addend) => maps::binary(BinaryOp::Add, &value, addend, out),
                None => maps::convert(&value, out),
            });
        }
    }
}

fn multiply(steps: &mut Steps, x: &View, LinearPart { weight, out, .. }: &LinearPart) {
    let (n, is_packed) = (weight.shape[0], weight.dtype.is_quantized());
    let count = if is_packed { (DECODED_ELEMENTS / x.shape[1]).max(1) } else { n };
    for first in (0..n).step_by(count) {
        let rows = weight.part(0, first, count.min(n - first));
        let rows = if is_packed { steps.decode(&rows, F32) } else { rows };
        steps.push(Step::MatMul(MatMul {
            a: x.with_layout(x.insert_axis(0, 1)),
            b: rows.with_layout(rows.transpose(0, 1).insert_axis(0, 1)),
            out: out.with_layout(out.narrow(1, first, rows.shape[0]).insert_axis(0, 1)),
        }));
    }
}
