//! Finds fast forms in plain code.
//!
//! The nodes are copied to a new graph in order, and those that repeat are merged. Each rule may
//! then offer a replacement for the newest value. A rule may round less often than the ops that it
//! replaces, never more.

mod access;
mod attention;
mod cache;
mod indices;
mod mask;
mod norms;
mod rope;
mod simplify;

use std::cell::RefCell;
use std::rc::Rc;

use access::{Access, Operand};
use foldhash::{HashMap, HashMapExt};
use heapwise_backend::{DType, Layout};

use crate::check::Checked;
use crate::ops::{Cast, CrossEntropyTerms, Elementwise, Function, NumberPlaces, Vjp};
use crate::{Graph, Numbers, Op, OpRef, Value, Values};

/// Gives a value of the same type to use in place of this one.
type Rule = fn(&mut Rewriter<'_>, Value) -> Option<Value>;

/// The first that applies is taken.
const RULES: [Rule; 11] = [
    simplify::round_trip,
    simplify::by_one,
    simplify::narrow_again,
    norms::standardised,
    norms::softmax,
    norms::affine,
    norms::batch_norm,
    rope::rope,
    attention::attention,
    cache::masked_write,
    cache::indexed_write,
];

/// What is known of a parameter's elements while a graph is compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Knowledge {
    None,
    /// They seldom change. Whoever runs the graph notices if those that were read do.
    Assumed,
    Constant,
}

/// The elements of a graph's parameters, as far as they are known.
pub trait Constants {
    fn knowledge(&self, parameter: usize) -> Knowledge;

    /// The elements that a layout names, counted in row-major order, unless they cannot be read.
    fn read(&self, parameter: usize, layout: &Layout) -> Option<Vec<f32>>;
}

/// Nothing is known of any parameter.
pub struct Unknown;

impl Constants for Unknown {
    fn knowledge(&self, _: usize) -> Knowledge {
        Knowledge::None
    }

    fn read(&self, _: usize, _: &Layout) -> Option<Vec<f32>> {
        None
    }
}

/// What is known of a [`Vjp`]'s operands, less those whose gradient is wanted.
struct Passed<'a> {
    outer: &'a dyn Constants,
    /// For each operand, the parameter that it is.
    parameters: Vec<Option<usize>>,
}

impl Constants for Passed<'_> {
    fn knowledge(&self, operand: usize) -> Knowledge {
        self.parameters[operand].map_or(Knowledge::None, |own| self.outer.knowledge(own))
    }

    fn read(&self, operand: usize, layout: &Layout) -> Option<Vec<f32>> {
        self.outer.read(self.parameters[operand]?, layout)
    }
}

impl Graph {
    /// The same function in ops that can be lowered, and with `constants` in its fastest form. It has
    /// no symbolic length.
    pub fn optimize(self, constants: Option<&dyn Constants>) -> Checked<Self> {
        let rewritten = |graph: Self| constants.map(|own| rewrite(&graph, own)).unwrap_or(graph);
        let graph = rewritten(self);
        // The first pass gave fused ops their own gradients. The second merges what those repeat.
        if graph.has_transforms() { graph.expand().map(rewritten) } else { Ok(graph) }
    }
}

fn rewrite(old: &Graph, constants: &dyn Constants) -> Graph {
    let nodes = old.live_nodes();
    let (graph, known) = (Graph::default(), HashMap::with_capacity(nodes.len()));
    let mut rewriter =
        Rewriter { graph, known, constants, masks: HashMap::new(), reads: RefCell::default() };
    rewriter.graph.nodes.reserve(nodes.len());
    rewriter.graph.types.reserve(old.types.len());
    let mut renamed = vec![Value(0); old.types.len()];
    for &parameter in &old.parameters {
        renamed[parameter.0] = rewriter.graph.add_parameter(old.type_of(parameter).clone());
    }
    for node in nodes {
        let mut inputs = Values::from_iter(node.inputs.iter().map(|input| renamed[input.0]));
        if node.op.downcast::<CrossEntropyTerms>().is_some() {
            inputs[0] = simplify::unwidened(&mut rewriter, inputs[0]);
        }
        let mut op = node.op.clone();
        if op.depth > 0 {
            let passed = op.downcast::<Vjp>().map(|vjp| {
                let parameter =
                    |input: &Value| Some(input.0).filter(|&own| own < old.parameters.len());
                let mut parameters = Vec::from_iter(inputs.iter().map(parameter));
                vjp.wanted.iter().for_each(|&place| parameters[place] = None);
                Passed { outer: constants, parameters }
            });
            let known = passed.as_ref().map_or(&Unknown as &dyn Constants, |passed| passed);
            let mut own = op.boxed();
            own.bodies_mut().iter_mut().for_each(|body| *body = rewrite(body, known));
            op = own.into();
        }
        let types = old.types[node.results.clone()].iter().cloned();
        let key = (op, inputs, node.numbers.clone());
        let first = rewriter.known.get(&key).copied().unwrap_or_else(|| {
            let (op, inputs, numbers) = key.clone();
            let made = Value(rewriter.graph.push(op, inputs, numbers, types).results.start);
            let best = if node.results.len() == 1 { rewriter.improve(made) } else { made };
            rewriter.known.insert(key, best);
            best
        });
        node.results().zip(first.0..).for_each(|(old, new)| renamed[old.0] = Value(new));
    }
    rewriter.graph.results = old.results.iter().map(|result| renamed[result.0]).collect();
    rewriter.graph
}

/// The new graph so far. Its first values are its parameters.
struct Rewriter<'a> {
    graph: Graph,
    /// The first result of each node, so that a common subexpression is computed once.
    known: HashMap<(OpRef, Values, Numbers), Value>,
    constants: &'a dyn Constants,
    /// What has been found of each mask, since every layer has the same.
    masks: HashMap<(Access, bool), Option<indices::Affine>>,
    /// The elements of the constants that were read last, the latest first.
    reads: RefCell<Vec<(Access, Rc<[f32]>)>>,
}

impl Rewriter<'_> {
    fn improve(&mut self, value: Value) -> Value {
        if self.graph.type_of(value).elements() == 0 {
            return value;
        }
        let better = RULES.iter().find_map(|rule| rule(self, value)).unwrap_or(value);
        debug_assert_eq!(self.graph.type_of(better), self.graph.type_of(value));
        better
    }

    /// Adds an op with one result, unless it fails its checks.
    fn add_with(&mut self, op: impl Op, inputs: &[Value], numbers: Numbers) -> Option<Value> {
        let key = (OpRef::new(op), Values::from_slice(inputs), numbers);
        if let Some(&known) = self.known.get(&key) {
            return Some(known);
        }
        let (op, inputs, numbers) = key.clone();
        let made = self.graph.add(op, inputs, numbers).ok()?.results().next()?;
        self.known.insert(key, made);
        Some(made)
    }

    fn add(&mut self, op: impl Op, inputs: &[Value]) -> Option<Value> {
        self.add_with(op, inputs, Numbers::new())
    }

    /// Adds a function of some tensors, and then of some numbers.
    fn compute(
        &mut self,
        function: Function,
        inputs: &[Value],
        numbers: &[heapwise_backend::Constant],
    ) -> Option<Value> {
        let places = inputs.len()..inputs.len() + numbers.len();
        let places = places.fold(NumberPlaces::default(), NumberPlaces::with);
        let numbers = numbers.iter().map(|&number| number.into()).collect();
        self.add_with(Elementwise { function, numbers: places }, inputs, numbers)
    }

    fn cast(&mut self, value: Value, dtype: DType) -> Option<Value> {
        if self.dtype(value) == dtype { Some(value) } else { self.add(Cast(dtype), &[value]) }
    }

    fn dtype(&self, value: Value) -> DType {
        self.graph.type_of(value).dtype
    }

    /// The op that makes a value, if it is of this type, and its operands.
    fn op<T: Op>(&self, value: Value) -> Option<(&T, &[Value])> {
        let node = self.graph.producer(value)?;
        Some((node.op.downcast()?, &node.inputs))
    }

    fn function(&self, value: Value) -> Option<Function> {
        self.op::<Elementwise>(value).map(|(op, _)| op.function)
    }

    fn knowledge(&self, value: Value) -> Knowledge {
        let is_parameter = value.0 < self.graph.parameters.len();
        if is_parameter { self.constants.knowledge(value.0) } else { Knowledge::None }
    }
}

/// The dtype in which to compute a result from a float, so that neither is rounded on the way.
fn wider(operand: DType, result: DType) -> DType {
    if operand == result { result } else { DType::F32 }
}
