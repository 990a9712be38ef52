//! Kernels that are generated from an expression: maps and reductions.

use heapwise_backend::{
    BinaryOp, Constant, DType, Expr, Map, Node, Op, Reduce, Scalar, SideOutput, UnaryOp, View,
};
use minijinja::{Value, context};

use super::{Launcher, THREADS, with_axis};
use crate::launch::Launch;

/// The most columns that one thread of a reduction combines, or twice as many across rows.
const COLUMNS_PER_THREAD: usize = 64;
/// The threads of a compute unit that keep enough loads in flight, at one each.
const BUSY_THREADS: usize = 1024;
/// The most nodes over all of a thread's elements. More would compile slowly, and gain nothing.
const MAX_REPEATED_NODES: usize = 384;

pub(super) fn map(map: &Map, is_lone_step: bool) -> Launch {
    let copies = match map.expr.nodes[..] {
        [Node { op: Op::Input(i), .. }] if map.side_outputs.is_empty() => {
            map.inputs[i].dtype == map.out.dtype && map.out.dtype.is_float()
        }
        _ => false,
    };
    let most = |out: &View| match out.dtype {
        DType::I64 => 1,
        dtype if copies || !dtype.is_float() => 4,
        _ => 8,
    };
    let lanes = map.outputs().map(most).fold(lanes(map, is_lone_step), usize::min);
    let mut launch = Launch::flat("primitives/map", THREADS, map.out.len() / lanes);
    describe(&mut launch, map, lanes, copies);
    for (number, out) in map.outputs().enumerate() {
        launch.output(output_name(number), out, lanes);
    }
    let sides = map.side_outputs.iter().map(|SideOutput { node, out }| {
        context! { node, type => wgsl_type(out.dtype.into()) }
    });
    launch.set("sides", sides.collect::<Value>());
    launch
}

impl Launcher<'_> {
    /// Reduces each row by chunks, and then the results of the chunks, until one is left.
    pub(super) fn reduce(&mut self, step: &Reduce) -> Vec<Launch> {
        let (mut launches, mut next) = (Vec::new(), Some(step.clone()));
        while let Some(step) = next.take() {
            let ((rows, columns), results) = (step.rows_and_columns(), step.results());
            let (across, scalar) = (step.runs_across(), results.dtype.into());
            let terms = step.terms_in_order();
            let lanes = lanes(&terms, false);
            let (reduction_groups, groups) =
                if across { (rows / lanes, columns) } else { (rows, columns / lanes) };
            let reduction_group =
                if across { 1 } else { self.reduction_group_size(columns.div_ceil(8)) };
            let chunk_groups = match across {
                // Too few threads to hide the wait for each load, so two launches share the row.
                true if reduction_groups * columns
                    < self.units() * THREADS * COLUMNS_PER_THREAD
                    && columns > 32 =>
                {
                    (columns.isqrt() + 1).min(COLUMNS_PER_THREAD)
                }
                true => (reduction_groups * columns / (self.units() * BUSY_THREADS))
                    .next_power_of_two()
                    .clamp(COLUMNS_PER_THREAD / 2, 2 * COLUMNS_PER_THREAD),
                // There is a second launch anyway, and the device has threads to spare.
                false
                    if columns > reduction_group * COLUMNS_PER_THREAD
                        && rows * columns <= self.units() * THREADS * COLUMNS_PER_THREAD / 8 =>
                {
                    reduction_group * 8 / lanes
                }
                false => reduction_group * COLUMNS_PER_THREAD / lanes,
            };
            let chunks = groups.div_ceil(chunk_groups);
            let mut out = with_axis(&results, results.rank());
            if chunks > 1 {
                let scratch = self.scratch(launches.len() % 2, results.dtype, &[rows * chunks]);
                let (partial, finish) = step.in_chunks(chunks, &scratch);
                (out, next) = (partial, Some(finish));
            }
            let workgroups = (reduction_groups * chunks).div_ceil(THREADS / reduction_group);
            let mut launch = Launch::new("primitives/reduce", THREADS, workgroups);
            launch
                .reduction_group(self.capabilities, reduction_group)
                .set("across", across)
                .set("kept", results.rank());
            launch.set("combine", binary(step.op.binary(), 0, 1, scalar));
            launch.set("identity", literal(step.op.identity(scalar), scalar));
            launch
                .param("rows", reduction_groups)
                .param("row_groups", groups)
                .param("chunks", chunks);
            launch.param("chunk_groups", chunk_groups);
            describe(&mut launch, &terms, lanes, false);
            launch.output("out", &out, 1);
            launches.push(launch);
        }
        launches
    }
}

/// How many neighbours a thread evaluates the expression for. Where it `ignores_size`, all sizes share a shader.
fn lanes(map: &Map, ignores_size: bool) -> usize {
    let has_i64 = map.inputs.iter().any(|view| view.dtype == DType::I64);
    let (length, nodes) = (map.out.shape[map.out.rank() - 1], map.expr.nodes.len());
    // Four elements of 16 bits leave too few bytes in flight for a large tensor.
    let wants_eight = (ignores_size || map.out.len() >= 65536)
        && map.counters.is_empty()
        && map.inputs.iter().all(|view| view.dtype.is_float())
        && map.inputs.iter().any(|view| view.dtype.size() == 2 && view.has_aligned_rows(8));
    let fits = |lanes: usize| length.is_multiple_of(lanes) && lanes * nodes <= MAX_REPEATED_NODES;
    match () {
        () if wants_eight && fits(8) => 8,
        () if !has_i64 && fits(4) => 4,
        () => 1,
    }
}

/// Gives a launch what `lib/expr.wgsl` and `lib/terms.wgsl` need. One that `copies` moves bits.
fn describe(launch: &mut Launch, map: &Map, lanes: usize, copies: bool) {
    let Map { expr, inputs, counters, constants, out, .. } = map;
    let rank = out.rank();
    for (axis, &length) in out.shape.iter().enumerate().skip(1) {
        launch.param(format!("length{axis}"), length / if axis == rank - 1 { lanes } else { 1 });
    }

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
    for (i, out) in map.outputs().enumerate().filter(|&(i, _)| uses(Op::Output(i))) {
        arguments.push(context! { name => output_name(i), type => value_type(out.dtype) });
    }
    for (i, &constant) in constants.iter().enumerate() {
        launch.uniform([format!("low{i}"), format!("high{i}")], constant);
    }
    let nodes = statements(expr);
    launch.set("result", value_type(out.dtype));
    launch.set("nodes", nodes).set("arguments", arguments).set("rank", rank).set("lanes", lanes);
}

/// Gives a launch what `lib/expr.wgsl` needs for a function of so many f32, such as an epilogue.
pub(super) fn describe_function(launch: &mut Launch, expr: &Expr, inputs: usize) {
    let arguments = (0..inputs).map(|i| context! { name => format!("input{i}"), type => "f32" });
    launch.set("result", "f32");
    launch.set("nodes", statements(expr)).set("arguments", Value::from_iter(arguments));
}

fn statements(expr: &Expr) -> Value {
    expr.nodes.iter().map(|node| expression(node, &expr.nodes)).collect()
}

fn output_name(number: usize) -> String {
    if number == 0 { "out".into() } else { format!("out{number}") }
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
    let is_product = |at: usize| matches!(nodes[at].op, Op::Binary(BinaryOp::Mul, ..));
    match node.op {
        Op::Input(i) => format!("input{i}"),
        Op::Output(i) => output_name(i),
        Op::Counter(i) => format!("counter{i}"),
        Op::Constant(i) if node.scalar == Scalar::I64 => {
            format!("vec2u(params.low{i}, params.high{i})")
        }
        Op::Constant(i) => format!("bitcast<{}>(params.low{i})", wgsl_type(node.scalar)),
        Op::Literal(constant) => literal(constant, node.scalar),
        Op::Bits(a) => format!("bitcast<{}>(v{a})", wgsl_type(node.scalar)),
        Op::Cast(a) => cast(a, nodes[a].scalar, node.scalar),
        Op::Unary(op, a) => match op {
            UnaryOp::Exp => format!("exp(v{a})"),
            UnaryOp::Log => format!("precise_log(v{a})"),
            UnaryOp::Rsqrt => format!("inverseSqrt(v{a})"),
            UnaryOp::Sin => format!("sin_cos(v{a}).x"),
            UnaryOp::Cos => format!("sin_cos(v{a}).y"),
            UnaryOp::Sigmoid => format!("sigmoid(v{a})"),
            UnaryOp::Sqrt => format!("sqrt(v{a})"),
            UnaryOp::Floor => format!("floor(v{a})"),
            UnaryOp::RoundEven => format!("round(v{a})"),
            UnaryOp::ToF16 => format!("unpack_f16(bits_f16(v{a})).x"),
            UnaryOp::ToBf16 => format!("unpack_bf16(bits_bf16(v{a})).x"),
        },
        // Compilers turn x s - y s into (x - y) s, which may overflow.
        Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b)
            if node.scalar == Scalar::F32 && a != b && is_product(a) && is_product(b) =>
        {
            let sign = if op == BinaryOp::Add { '+' } else { '-' };
            format!("v{a} {sign} opaque(bitcast<u32>(v{b}))")
        }
        Op::Binary(op, a, b) => binary(op, a, b, nodes[a].scalar),
        Op::Named(_, value, _) => format!("v{value}"),
        Op::Select(condition, a, b) => format!("select(v{b}, v{a}, v{condition} != 0u)"),
    }
}

fn literal(Constant(bits): Constant, scalar: Scalar) -> String {
    let (low, high) = (bits as u32, bits >> 32);
    match scalar {
        Scalar::F32 if !f32::from_bits(low).is_finite() => format!("opaque({low}u)"),
        Scalar::F32 => format!("from_bits({low}u)"),
        Scalar::I32 => format!("i32({})", low.cast_signed()),
        Scalar::I64 => format!("vec2u({low}u, {high}u)"),
        Scalar::U32 => format!("{low}u"),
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
    match (op, scalar) {
        (BinaryOp::Add, Scalar::I64) => call("i64_add"),
        (BinaryOp::Add, _) => infix("+"),
        (BinaryOp::Sub, Scalar::I64) => call("i64_sub"),
        (BinaryOp::Sub, Scalar::F32) if a == b => format!("less_itself(v{a})"),
        (BinaryOp::Sub, _) => infix("-"),
        (BinaryOp::Mul, Scalar::I64) => call("i64_mul"),
        (BinaryOp::Mul, _) => infix("*"),
        (BinaryOp::Div, Scalar::F32) => call("divide"),
        (BinaryOp::Div, Scalar::I64) => call("i64_div"),
        (BinaryOp::Div, _) => infix("/"),
        (BinaryOp::Rem, _) => call("truncated_remainder"),
        (BinaryOp::Max, Scalar::F32) => call("max_or_nan"),
        (BinaryOp::Max, Scalar::I64) => call("i64_max"),
        (BinaryOp::Max, _) => call("max"),
        (BinaryOp::Less, Scalar::F32) => format!("u32({})", call("is_less")),
        (BinaryOp::Less, Scalar::I64) => format!("u32({})", call("i64_less")),
        (BinaryOp::Less, _) => format!("u32({})", infix("<")),
        (BinaryOp::Equal, Scalar::F32) => format!("u32({})", call("is_equal")),
        (BinaryOp::Equal, _) => format!("u32(all({}))", infix("==")),
        (BinaryOp::Xor, _) => infix("^"),
        (BinaryOp::And, _) => infix("&"),
        (BinaryOp::Or, _) => infix("|"),
        (BinaryOp::ShiftLeft, Scalar::I64) => format!("i64_shift_left(v{a}, v{b}.x)"),
        (BinaryOp::ShiftLeft, _) => format!("v{a} << u32(v{b})"),
        (BinaryOp::ShiftRight, Scalar::I64) => format!("i64_shift_right(v{a}, v{b}.x)"),
        (BinaryOp::ShiftRight, _) => format!("v{a} >> u32(v{b})"),
    }
}
