//! Elementwise kernels, generated from their formulas.

use heapwise_core::backend::{BinaryOp, Expr, Layout, Map, Node, Op, Scalar, UnaryOp, View};

use super::{Params, Schedule, full_vector, thread_for_each, vector_width};
use crate::compiler::Variant;

/// The lengths of the arrays in the kernel's parameters, which are the contract's limits.
const MAX_INPUTS: usize = 4;
const MAX_COUNTERS: usize = 2;
const MAX_CONSTANTS: usize = 16;
/// From this many elements, vectors are worth a second launch for the ends of the rows.
const WORTH_SPLITTING: usize = 1 << 16;

impl Schedule {
    pub(super) fn map(&mut self, map: &Map) {
        let length = map.out.shape[map.out.rank() - 1];
        let vector = full_vector(map.out.dtype);
        let whole = length / vector * vector;
        if map.out.len() >= WORTH_SPLITTING && 0 < whole && whole < length {
            let body = columns(map, 0, whole);
            if body.out.has_aligned_rows(vector) {
                self.launch_map(&body);
                return self.launch_map(&columns(map, whole, length - whole));
            }
        }
        self.launch_map(map);
    }

    /// Queues `out = from`, or with an addend `out = from + addend`.
    pub(super) fn convert(&mut self, from: &View, addend: Option<&View>, out: &View) {
        let sum = [Op::Input(1), Op::Binary(BinaryOp::Add, 0, 1)];
        let ops = [Op::Input(0)].into_iter().chain(addend.map(|_| sum).into_iter().flatten());
        self.map(&Map {
            expr: Expr { nodes: ops.map(|op| Node { op, scalar: Scalar::F32 }).collect() },
            inputs: [from].into_iter().chain(addend).cloned().collect(),
            counters: Vec::new(),
            constants: Vec::new(),
            out: out.clone(),
        });
    }

    fn launch_map(&mut self, map: &Map) {
        let rank = map.out.rank();
        let vector = vector_width(full_vector(map.out.dtype), [&map.out]);
        let inputs = map.inputs.iter().enumerate().map(|(number, input)| {
            let packed = vector > 1 && input.has_aligned_rows(vector);
            format!("INPUT({number}, {}, {packed}) ", input.dtype)
        });
        let variant = Variant::new("map")
            .define("OUT", map.out.dtype)
            .define("RANK", rank)
            .define("VEC", vector)
            .define("INPUTS", inputs.collect::<String>())
            .define("FORMULA", formula(&map.expr));

        let mut params = Params::default().view(&map.out);
        for number in 0..MAX_INPUTS {
            params = params.optional(map.inputs.get(number), rank);
        }
        for number in 0..MAX_CONSTANTS {
            let bits = map.constants.get(number).map_or(0, |constant| constant.0);
            params = params.word(bits as u32).word((bits >> 32) as u32);
        }
        for number in 0..MAX_COUNTERS {
            let counter = map.counters.get(number).unwrap_or(&map.out);
            params = params.numbers([counter.offset]).numbers(counter.strides.iter().copied());
        }
        let mut shape = map.out.shape.clone();
        shape[rank - 1] /= vector;
        let vectors = map.out.len() / vector;
        self.launch(variant, thread_for_each(vectors), params.divisors(shape).numbers([vectors]));
    }
}

/// The part of a map in a range of its last axis.
fn columns(map: &Map, start: usize, length: usize) -> Map {
    let narrow = |layout: &Layout| layout.narrow(layout.rank() - 1, start, length);
    let narrow_view = |view: &View| view.with_layout(narrow(view));
    Map {
        inputs: map.inputs.iter().map(narrow_view).collect(),
        counters: map.counters.iter().map(narrow).collect(),
        out: narrow_view(&map.out),
        ..map.clone()
    }
}

/// One line of statements, in the terms of `map.cu`.
fn formula(expr: &Expr) -> String {
    let statement = |(number, node): (usize, &Node)| {
        let scalar = match node.scalar {
            Scalar::F32 => "f32",
            Scalar::I32 => "i32",
            Scalar::I64 => "i64",
            Scalar::U32 => "u32",
        };
        format!("const {scalar} v{number} = {}; ", value(node.op, scalar))
    };
    let statements: String = expr.nodes.iter().enumerate().map(statement).collect();
    format!("{statements}result[e] = v{};", expr.nodes.len() - 1)
}

fn value(op: Op, scalar: &str) -> String {
    match op {
        Op::Input(number) => format!("input{number}[e]"),
        Op::Output => "load<VEC>(out)[e]".into(),
        Op::Counter(number) => format!("count(p.counters[{number}], index, e)"),
        Op::Constant(number) => format!("constant<{scalar}>(p.constants[{number}])"),
        Op::Cast(x) => format!("cast<{scalar}>(v{x})"),
        Op::Unary(op, x) => {
            let function = match op {
                UnaryOp::Exp => "expf",
                UnaryOp::Log => "logf",
                UnaryOp::Rsqrt => "rsqrtf",
                UnaryOp::Sin => "sine",
                UnaryOp::Cos => "cosine",
                UnaryOp::Sigmoid => "sigmoid",
            };
            format!("{function}(v{x})")
        }
        Op::Binary(op, a, b) => match op {
            BinaryOp::Add => format!("add(v{a}, v{b})"),
            BinaryOp::Sub => format!("sub(v{a}, v{b})"),
            BinaryOp::Mul => format!("mul(v{a}, v{b})"),
            BinaryOp::Div => format!("v{a} / v{b}"),
            BinaryOp::Max => format!("Max::combine(v{a}, v{b})"),
            BinaryOp::Less => format!("v{a} < v{b}"),
            BinaryOp::Equal => format!("v{a} == v{b}"),
            BinaryOp::Xor => format!("v{a} ^ v{b}"),
            BinaryOp::ShiftRight => format!("v{a} >> v{b}"),
        },
        Op::Select(condition, a, b) => format!("v{condition} ? v{a} : v{b}"),
    }
}
