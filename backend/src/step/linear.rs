//! The linear layer, with its prologue and epilogue.

use crate::{Expr, Norm, View};

/// Fused: products of one input with weights, and the steps before and after them.
///
/// With `h = norm(x)`, each part is `out = gate.expr(h × gate.weightᵀ, h × weightᵀ) + addend` or
/// `out = epilogue.expr(epilogue.operand, h × weightᵀ + addend)`, less what is absent. Intermediates
/// may or may not be rounded to the dtype of `x`; otherwise the rules of [`MatMul`](crate::MatMul)
/// hold. The compiler offers each fusion in turn, and keeps those that are supported.
#[derive(Clone, Debug, PartialEq)]
pub struct Linear {
    /// Float `[m, k]`, with `k` at least 1.
    pub x: View,
    /// Applied to `x` first.
    pub norm: Option<Norm>,
    /// Only with a single part.
    pub gate: Option<Gate>,
    /// Only with a single part, and no gate.
    pub epilogue: Option<Epilogue>,
    /// One to three products.
    pub parts: Vec<LinearPart>,
}

impl Linear {
    /// The products alone.
    pub fn new(x: View, parts: Vec<LinearPart>) -> Self {
        Self { x, norm: None, gate: None, epilogue: None, parts }
    }

    /// The expression of its gate or its epilogue.
    pub fn expr(&self) -> Option<&Expr> {
        self.gate.as_ref().map(|gate| &gate.expr).or(self.epilogue.as_ref().map(|own| &own.expr))
    }

    /// The operand of its epilogue.
    pub fn operand(&self) -> Option<&View> {
        self.epilogue.as_ref()?.operand.as_ref()
    }
}

/// One product of a [`Linear`].
#[derive(Clone, Debug, PartialEq)]
pub struct LinearPart {
    /// Float or quantised `[n, k]`. Parts may differ in `n`.
    pub weight: View,
    /// Float `[m, n]`: a residual, or a bias with stride 0 along `m`.
    pub addend: Option<View>,
    /// `[m, n]`, in f32 or the dtype of `x`, and alike in all parts.
    pub out: View,
}

/// The gate of a [`Linear`].
#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    /// Float or quantised `[n, k]`.
    pub weight: View,
    /// An `F32` from input 0, the gate's sum, and input 1, the part's. It has no
    /// counter, constant or output, and at most [`MAX_NODES`](Self::MAX_NODES) nodes.
    pub expr: Expr,
}

impl Gate {
    /// The most nodes in its expression.
    pub const MAX_NODES: usize = 128;
}

/// A function of the result of a [`Linear`], such as an activation.
#[derive(Clone, Debug, PartialEq)]
pub struct Epilogue {
    /// Float `[m, n]`, such as a residual.
    pub operand: Option<View>,
    /// As that of a [`Gate`]. Input 0 is the operand, and input 1 the sum with its addend.
    pub expr: Expr,
}

operands!(Linear, |Linear { x, norm, gate, epilogue, parts }, inputs, outputs| {
    inputs.push(x);
    if let Some(Norm { weight, .. }) = norm {
        inputs.push(weight);
    }
    if let Some(Gate { weight, .. }) = gate {
        inputs.push(weight);
    }
    if let Some(Epilogue { operand, .. }) = epilogue {
        inputs.extend(operand);
    }
    for LinearPart { weight, addend, out } in parts {
        inputs.push(weight);
        inputs.extend(addend);
        outputs.push(out);
    }
});
