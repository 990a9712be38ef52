//! Ops on values, in an order in which they can be computed.

use std::fmt;
use std::ops::Range;

use heapwise_backend::{Scalar, Uniform};
use smallvec::SmallVec;

use crate::check::Checked;
use crate::{Dim, OpRef, Type};

/// The most ops in one graph.
const MAX_NODES: usize = 1 << 20;

/// The most loops, branches and gradients inside one another.
const MAX_DEPTH: usize = 32;

/// A parameter of a graph, or a result of one of its nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub(crate) usize);

pub type Values = SmallVec<[Value; 4]>;

/// An operand that is one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Number {
    Uniform(Uniform),
    /// A symbolic length, as a number of this type.
    Length(Dim, Scalar),
}

pub type Numbers = SmallVec<[Number; 2]>;

impl From<heapwise_backend::Constant> for Number {
    fn from(constant: heapwise_backend::Constant) -> Self {
        Self::Uniform(constant.into())
    }
}

/// One use of an op.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub op: OpRef,
    pub inputs: Values,
    pub numbers: Numbers,
    pub(crate) results: Range<usize>,
}

impl Node {
    pub fn results(&self) -> impl Iterator<Item = Value> + use<> {
        self.results.clone().map(Value)
    }
}

/// A function from its parameters to its results. `Display` prints the nodes that those need.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Graph {
    pub parameters: Vec<Value>,
    pub results: Vec<Value>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) types: Vec<Type>,
    /// For each value, the place of its node, unless it is a parameter.
    pub(crate) producers: Vec<Option<usize>>,
}

impl Graph {
    pub fn add_parameter(&mut self, ty: Type) -> Value {
        self.types.push(ty);
        self.producers.push(None);
        self.parameters.push(Value(self.types.len() - 1));
        Value(self.types.len() - 1)
    }

    /// Checks an op, and adds it.
    pub fn add(&mut self, op: OpRef, inputs: Values, numbers: Numbers) -> Checked<&Node> {
        require!(self.nodes.len() < MAX_NODES, "a program has at most {MAX_NODES} ops; use `scan`");
        require!(
            op.depth <= MAX_DEPTH,
            "loops, branches and gradients nest at most {MAX_DEPTH} deep"
        );
        let types = op.result_types(&self.types_of(&inputs))?;
        Ok(self.push(op, inputs, numbers, types))
    }

    /// Adds an op whose results are known to have these types.
    pub(crate) fn push(
        &mut self,
        op: OpRef,
        inputs: Values,
        numbers: Numbers,
        types: impl IntoIterator<Item = Type>,
    ) -> &Node {
        let (place, first) = (self.nodes.len(), self.types.len());
        self.types.extend(types);
        self.producers.resize(self.types.len(), Some(place));
        self.nodes.push(Node { op, inputs, numbers, results: first..self.types.len() });
        &self.nodes[place]
    }

    pub fn type_of(&self, value: Value) -> &Type {
        &self.types[value.0]
    }

    pub fn types_of(&self, values: &[Value]) -> SmallVec<[&Type; 4]> {
        values.iter().map(|&value| self.type_of(value)).collect()
    }

    /// The node that makes a value, unless it is a parameter.
    pub fn producer(&self, value: Value) -> Option<&Node> {
        self.producers[value.0].map(|place| &self.nodes[place])
    }

    pub(crate) fn depth(&self) -> usize {
        self.nodes.iter().map(|node| node.op.depth).max().unwrap_or(0)
    }

    /// The nodes that the results need, in order.
    pub fn live_nodes(&self) -> Vec<&Node> {
        let mut is_live = vec![false; self.nodes.len()];
        let need = |is_live: &mut [bool], values: &[Value]| {
            values
                .iter()
                .filter_map(|value| self.producers[value.0])
                .for_each(|at| is_live[at] = true);
        };
        need(&mut is_live, &self.results);
        for (place, node) in self.nodes.iter().enumerate().rev() {
            if is_live[place] {
                need(&mut is_live, &node.inputs);
            }
        }
        self.nodes.iter().zip(is_live).filter_map(|(node, live)| live.then_some(node)).collect()
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = self.live_nodes();
        // Values are numbered as they are printed, so dead nodes leave no gaps.
        let mut numbers = vec![0; self.types.len()];
        let printed = self.parameters.iter().copied().chain(nodes.iter().flat_map(|n| n.results()));
        printed.enumerate().for_each(|(number, value)| numbers[value.0] = number);
        let list = |values: &[Value], with_types: bool| {
            let word = |value: &Value| match with_types {
                true => format!("%{} {}", numbers[value.0], self.type_of(*value)),
                false => format!("%{}", numbers[value.0]),
            };
            Vec::from_iter(values.iter().map(word)).join(", ")
        };
        writeln!(f, "graph({})", list(&self.parameters, true))?;
        for node in nodes {
            let results = list(&Values::from_iter(node.results()), true);
            writeln!(f, "{results} = {}({})", node.op.name(), list(&node.inputs, false))?;
            if node.op.depth > 0 {
                for body in node.op.boxed().bodies_mut() {
                    body.to_string().lines().try_for_each(|line| writeln!(f, "    {line}"))?;
                }
            }
        }
        write!(f, "return {}", list(&self.results, false))
    }
}
