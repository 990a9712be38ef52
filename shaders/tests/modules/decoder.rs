//! The steps of a decoder in Qwen3-0.6B's shapes, which are too large for the conformance suite.

use heapwise_backend::{
    Angles, Attention, BinaryOp, DType, Expr, Gate, Gather, Layout, Linear, LinearPart, Mask, Node,
    Norm, Op, Plan, Positions, RmsNorm, Rope, RopeLayout, RopePart, Sample, Scalar, Step, UnaryOp,
    View,
};
use heapwise_shaders::{Capabilities, supports};

/// The embedding, one layer and the head, with bf16 weights and a slot for every view.
pub fn decoder(capabilities: &Capabilities, dtype: DType, tokens: usize, capacity: usize) -> Plan {
    let slots = std::cell::RefCell::new(Vec::new());
    let view = |dtype: DType, shape: &[usize]| {
        let (mut slots, layout) = (slots.borrow_mut(), Layout::dense(shape));
        slots.push(((layout.len() * dtype.size()) as u64).next_multiple_of(256));
        View { slot: slots.len() - 1, dtype, layout }
    };
    let rows = |columns| view(dtype, &[tokens, columns]);
    let heads = |tokens, heads| view(dtype, &[1, tokens, heads, 128]);
    let norm = |columns| Norm { weight: view(DType::BF16, &[columns]), eps: 1e-6 };
    let linear = |m, k, ns: &[usize], normed: bool, gated: bool, residual: bool| {
        let part = |&n| LinearPart {
            weight: view(DType::BF16, &[n, k]),
            addend: residual.then(|| rows(n)),
            out: view(dtype, &[m, n]),
        };
        let gate = || Gate { weight: view(DType::BF16, &[ns[0], k]), expr: swiglu() };
        Step::Linear(Linear {
            x: view(dtype, &[m, k]),
            norm: (normed && m == 1).then(|| norm(k)),
            gate: gated.then(gate),
            epilogue: None,
            parts: ns.iter().map(part).collect(),
        })
    };
    let rope_part = |count, rotate: bool, cached| RopePart {
        x: heads(tokens, count),
        norm: rotate.then(|| norm(128)),
        rotate,
        cached,
        out: heads(if cached { capacity } else { tokens }, count),
    };
    let past = view(DType::I32, &[1]);
    let [q, k, v] =
        [rope_part(16, true, false), rope_part(8, true, true), rope_part(8, false, true)];
    let attention = Attention {
        q: q.out.clone(),
        k: k.out.clone(),
        v: v.out.clone(),
        mask: Mask::Causal { past: Some(past.clone()), offset: 0, window: None },
        paging: None,
        lengths: None,
        score: None,
        bias: None,
        scale: 0.088,
        out: heads(tokens, 16),
        lse: None,
    };
    let mut rope = Rope {
        layout: RopeLayout::HalfSplit,
        positions: Positions::After { past, offset: 0 },
        angles: Angles::Frequencies(view(DType::F32, &[64])),
        slots: None,
        parts: vec![q, k, v],
    };
    if !supports(capabilities, &Step::Rope(rope.clone())) {
        rope.parts.pop();
    }
    let steps = vec![
        Step::Gather(Gather {
            table: view(DType::BF16, &[151_936, 1024]),
            ids: view(DType::I32, &[tokens]),
            base: 0,
            keep_missing: false,
            skip: 0,
            out: view(DType::BF16, &[tokens, 1024]),
        }),
        Step::RmsNorm(RmsNorm { x: rows(1024), norm: norm(1024), out: rows(1024) }),
        linear(tokens, 1024, &[2048, 1024, 1024], true, false, false),
        Step::Rope(rope),
        Step::Attention(attention),
        linear(tokens, 2048, &[1024], false, false, true),
        linear(tokens, 1024, &[3072], true, true, false),
        linear(tokens, 3072, &[1024], false, false, true),
        linear(1, 1024, &[151_936], true, false, false),
        Step::Sample(Sample {
            logits: view(dtype, &[1, 151_936]),
            noise: Some(heapwise_backend::Noise {
                keys: view(DType::U32, &[1]),
                logit_scale: 1.0,
                noise_scale: 0.7,
            }),
            tokens: view(DType::I32, &[1]),
            logprobs: view(DType::F32, &[1]),
        }),
    ];
    Plan { slots: slots.into_inner(), steps, ..Plan::default() }
}

fn swiglu() -> Expr {
    let ops = [
        Op::Input(0),
        Op::Input(1),
        Op::Unary(UnaryOp::Sigmoid, 0),
        Op::Binary(BinaryOp::Mul, 0, 2),
        Op::Binary(BinaryOp::Mul, 3, 1),
    ];
    Expr { nodes: ops.map(|op| Node { op, scalar: Scalar::F32 }).into() }
}
