//! Maps, and the code and parameters of an expression.

use heapwise_backend::{
    BinaryOp, Constant, Expr, Function, Map, Node, Op, Scalar, SideOutput, UnaryOp, View,
};

use super::{Params, Schedule, full_vector, thread_for_each, vector_width};
use crate::compiler::Variant;

/// From this many elements, vectors are worth a second launch for the ends of the rows.
const WORTH_SPLITTING: usize = 1 << 16;
const WORTH_TURNS: usize = 1 << 20;

impl Schedule {
    pub(super) fn map(&mut self, map: &Map) {
        let length = map.out.shape[map.out.rank() - 1];
        let vector = widest_result(map);
        let whole = length / vector * vector;
        if map.out.len() >= WORTH_SPLITTING && 0 < whole && whole < length {
            let columns =
                |start, length| map.with_layouts(|l| l.narrow(l.rank() - 1, start, length));
            let body = columns(0, whole);
            if body.out.has_aligned_rows(vector) {
                self.launch_map(&body);
                return self.launch_map(&columns(whole, length - whole));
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
            ..Map::empty(out.clone())
        });
    }

    fn launch_map(&mut self, map: &Map) {
        let vector = vector_width(widest_result(map), map.outputs());
        let vectors = map.out.len() / vector;
        let params = Params::default().view(&map.out).numbers([vectors]);
        // With one element each, the threads have too few loads in flight to fill the bus.
        let is_starved = vector == 1 && vectors >= WORTH_TURNS && map.side_outputs.is_empty();
        let turns = if is_starved { widest_result(map).min(4) } else { 1 };
        self.launch(
            variant("map", map, vector).define("TURNS", turns),
            thread_for_each(vectors.div_ceil(turns)),
            terms(params, map, vector),
        );
    }
}

/// The elements of `view` that a thread should take. Each repeats the expression's code.
pub(super) fn widest_vector(map: &Map, view: &View) -> usize {
    full_vector(view.dtype).min(if map.expr.nodes.len() <= 96 { 8 } else { 2 })
}

fn widest_result(map: &Map) -> usize {
    map.outputs().map(|out| widest_vector(map, out)).min().unwrap_or(1)
}

/// A kernel with the macros of `expr.cuh`.
pub(super) fn variant(kernel: &'static str, map: &Map, vector: usize) -> Variant {
    let inputs = map.inputs.iter().enumerate().map(|(number, input)| {
        let access = match input.strides[input.rank() - 1] {
            _ if vector > 1 && input.has_aligned_rows(vector) => "packed",
            0 if vector > 1 => "repeated",
            _ => "strided",
        };
        format!("INPUT({number}, {}, {access}) ", input.dtype)
    });
    let (mut sides, mut expression) = (String::new(), statements(&map.expr));
    for (number, SideOutput { node, out }) in (1..).zip(&map.side_outputs) {
        sides += &format!("SIDE({number}, {}) ", out.dtype);
        expression += &format!(" result{number}[e] = v{node};");
    }
    Variant::new(kernel)
        .define("OUT", map.out.dtype)
        .define("RANK", map.out.rank())
        .define("VEC", vector)
        .define("INPUTS", inputs.collect::<String>())
        .define("SIDES", sides)
        .define("EXPRESSION", expression)
}

/// Adds the `Terms` of `expr.cuh`, whose arrays have the contract's limits as their lengths.
pub(super) fn terms(mut params: Params, map: &Map, vector: usize) -> Params {
    let rank = map.out.rank();
    for number in 0..Map::MAX_INPUTS {
        params = params.optional(map.inputs.get(number), rank);
    }
    for number in 0..Map::MAX_SIDE_OUTPUTS {
        params = params.optional(map.side_outputs.get(number).map(|side| &side.out), rank);
    }
    for number in 0..Map::MAX_CONSTANTS {
        params = params.uniform(map.constants.get(number).copied().unwrap_or(Constant(0).into()));
    }
    for number in 0..Map::MAX_COUNTERS {
        let counter = map.counters.get(number).unwrap_or(&map.out);
        params = params.numbers([counter.offset]).numbers(counter.strides.iter().copied());
    }
    let mut shape = map.out.shape.clone();
    shape[rank - 1] /= vector;
    params.divisors(shape)
}

/// One line of statements, in the terms of `expr.cuh`.
pub(super) fn statements(expr: &Expr) -> String {
    let statement = |(number, node): (usize, &Node)| {
        format!("const {} v{number} = {}; ", node.scalar.dtype(), value(node.op, node.scalar))
    };
    let statements: String = expr.nodes.iter().enumerate().map(statement).collect();
    format!("{statements}result[e] = v{};", expr.nodes.len() - 1)
}

pub(super) fn value(op: Op, scalar: Scalar) -> String {
    let scalar = scalar.dtype();
    match op {
        Op::Input(number) => format!("input{number}[e]"),
        Op::Output(number) => format!("load<VEC>(out{number})[e]"),
        Op::Counter(number) => format!("count(p.counters[{number}], index, e)"),
        Op::Constant(number) => format!("constant<{scalar}>(p.constants[{number}])"),
        Op::Literal(constant) => format!("from_bits<{scalar}>({}ull)", constant.0),
        Op::Bits(x) => format!("from_bits<{scalar}>(bits_of(v{x}))"),
        Op::Cast(x) => format!("cast<{scalar}>(v{x})"),
        Op::Unary(op, x) => {
            let function = match op {
                UnaryOp::Exp => "expf",
                UnaryOp::Log => "logf",
                UnaryOp::Rsqrt => "rsqrtf",
                UnaryOp::Sin => "sinf",
                UnaryOp::Cos => "cosf",
                UnaryOp::Sigmoid => "sigmoid",
                UnaryOp::Sqrt => "sqrtf",
                UnaryOp::Floor => "floorf",
                UnaryOp::RoundEven => "rintf",
                UnaryOp::ToF16 => "rounded_to<f16>",
                UnaryOp::ToBf16 => "rounded_to<bf16>",
            };
            format!("{function}(v{x})")
        }
        Op::Binary(op, a, b) => match op {
            BinaryOp::Add => format!("add(v{a}, v{b})"),
            BinaryOp::Sub => format!("sub(v{a}, v{b})"),
            BinaryOp::Mul => format!("mul(v{a}, v{b})"),
            BinaryOp::Div => format!("v{a} / v{b}"),
            BinaryOp::Rem => format!("fmodf(v{a}, v{b})"),
            BinaryOp::Max => format!("larger(v{a}, v{b})"),
            BinaryOp::Less => format!("v{a} < v{b}"),
            BinaryOp::Equal => format!("v{a} == v{b}"),
            BinaryOp::And => format!("v{a} & v{b}"),
            BinaryOp::Or => format!("v{a} | v{b}"),
            BinaryOp::ShiftLeft => format!("shift_left(v{a}, v{b})"),
            BinaryOp::Xor => format!("v{a} ^ v{b}"),
            BinaryOp::ShiftRight => format!("v{a} >> v{b}"),
        },
        Op::Named(Function::Gelu, _, [x, _]) => {
            format!("gelu(v{x}, {{{}}})", Function::ERFC.map(|own| format!("{own:e}f")).join(", "))
        }
        Op::Named(_, value, _) => format!("v{value}"),
        Op::Select(condition, a, b) => format!("v{condition} ? v{a} : v{b}"),
    }
}
