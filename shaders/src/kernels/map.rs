//! Elementwise formulas.

use heapwise_core::DType;
use heapwise_core::backend::{BinaryOp, Map, Node, Op, Scalar, UnaryOp};
use minijinja::{Value, context};

use super::THREADS;
use crate::launch::Launch;

pub(super) fn launch(map: &Map) -> Launch {
    let Map { expr, inputs, counters, constants, out } = map;
    let rank = out.rank();
    let has_i64 = inputs.iter().chain([out]).any(|view| view.dtype == DType::I64);
    let lanes = if !has_i64 && out.shape[rank - 1].is_multiple_of(4) { 4 } else { 1 };
    let mut launch = Launch::flat("primitives/map", THREADS, out.len() / lanes);
    for (axis, &length) in out.shape.iter().enumerate().skip(1) {
        launch.param(format!("length{axis}"), length / if axis == rank - 1 { lanes } else { 1 });
    }

    let copies = match expr.nodes[..] {
        [Node { op: Op::Input(i), .. }] => inputs[i].dtype == out.dtype && out.dtype.is_float(),
        _ => false,
    };
    if copies {
        launch.copy_bits();
    }
    let value_type = |dtype: DType| wgsl_type(if copies { Scalar::U32 } else { dtype.into() });
    let uses = |op| expr.nodes.iter().any(|node| node.op == op);
    let mut arguments = Vec::new();
    for (i, input) in inputs.iter().enumerate().filter(|&(i, _)| uses(Op::Input(i))) {
        let name = format!("input{i}");
        arguments.push(context! { name, type => value_type(input.dtype) });
        launch.input(name, input, lanes);
    }
    for (i, counter) in counters.iter().enumerate() {
        let name = format!("counter{i}");
        arguments.push(context! { name, type => "u32", counter => true });
        launch.layout(&name, counter);
    }
    if uses(Op::Output) {
        arguments.push(context! { name => "out", type => value_type(out.dtype) });
    }
    for (i, constant) in constants.iter().enumerate() {
        launch.param(format!("low{i}"), constant.0 as u32 as usize);
        launch.param(format!("high{i}"), (constant.0 >> 32) as usize);
    }
    let nodes: Value = expr.nodes.iter().map(|node| expression(node, &expr.nodes)).collect();
    launch.output("out", out, lanes).set("result", value_type(out.dtype));
    launch.set("nodes", nodes).set("arguments", arguments).set("rank", rank).set("lanes", lanes);
    launch
}

fn wgsl_type(scalar: Scalar) -> &'static str {
    match scalar {
        Scalar::F32 => "f32",
        Scalar::I32 => "i32",
        Scalar::I64 => "vec2u",
        Scalar::U32 => "u32",
    }
}

/// The WGSL of one node, in which `v3` is the value of node 3.
fn expression(node: &Node, nodes: &[Node]) -> String {
    match node.op {
        Op::Input(i) => format!("input{i}"),
        Op::Output => "out".into(),
        Op::Counter(i) => format!("counter{i}"),
        Op::Constant(i) if node.scalar == Scalar::I64 => {
            format!("vec2u(params.low{i}, params.high{i})")
        }
        Op::Constant(i) => format!("bitcast<{}>(params.low{i})", wgsl_type(node.scalar)),
        Op::Cast(a) => cast(a, nodes[a].scalar, node.scalar),
        Op::Unary(op, a) => match op {
            UnaryOp::Exp => format!("exp(v{a})"),
            UnaryOp::Log => format!("precise_log(v{a})"),
            UnaryOp::Rsqrt => format!("inverseSqrt(v{a})"),
            UnaryOp::Sin => format!("sin_cos(v{a}).x"),
            UnaryOp::Cos => format!("sin_cos(v{a}).y"),
            UnaryOp::Sigmoid => format!("sigmoid(v{a})"),
        },
        Op::Binary(op, a, b) => binary(op, a, b, nodes[a].scalar),
        Op::Select(condition, a, b) => format!("select(v{b}, v{a}, v{condition} != 0u)"),
    }
}

fn cast(a: usize, from: Scalar, to: Scalar) -> String {
    let target = wgsl_type(to);
    match (from, to) {
        _ if from == to => format!("v{a}"),
        (_, Scalar::I64) => format!("i64_from_{}(v{a})", wgsl_type(from)),
        (Scalar::I64, Scalar::F32) => format!("f32_from_i64(v{a})"),
        (Scalar::I64, _) => format!("{target}(v{a}.x)"),
        (Scalar::F32, _) => format!("{target}_from_f32(v{a})"),
        _ => format!("{target}(v{a})"),
    }
}

fn binary(op: BinaryOp, a: usize, b: usize, scalar: Scalar) -> String {
    let infix = |symbol: &str| format!("v{a} {symbol} v{b}");
    let call = |function: &str| format!("{function}(v{a}, v{b})");
    let ordered = |symbol| format!("u32({} && !is_nan(v{a}) && !is_nan(v{b}))", infix(symbol));
    match (op, scalar) {
        (BinaryOp::Add, Scalar::I64) => call("i64_add"),
        (BinaryOp::Add, _) => infix("+"),
        (BinaryOp::Sub, Scalar::I64) => call("i64_sub"),
        (BinaryOp::Sub, _) => infix("-"),
        (BinaryOp::Mul, Scalar::I64) => call("i64_mul"),
        (BinaryOp::Mul, _) => infix("*"),
        (BinaryOp::Div, _) => call("divide"),
        (BinaryOp::Max, _) => call("max_or_nan"),
        (BinaryOp::Less, Scalar::F32) => ordered("<"),
        (BinaryOp::Less, Scalar::I64) => format!("u32({})", call("i64_less")),
        (BinaryOp::Less, _) => format!("u32({})", infix("<")),
        (BinaryOp::Equal, Scalar::F32) => ordered("=="),
        (BinaryOp::Equal, _) => format!("u32(all({}))", infix("==")),
        (BinaryOp::Xor, _) => infix("^"),
        (BinaryOp::ShiftRight, _) => infix(">>"),
    }
}
