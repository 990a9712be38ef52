//! Gives symbolic lengths their numbers.
//!
//! Ops know no algebra. A graph is checked again with numbers, and each symbolic length takes the
//! number of the first axis that had it. One that the traced function computed has a formula.

use foldhash::{HashMap, HashMapExt};

use crate::check::Checked;
use crate::{Arithmetic, Dim, Graph, Node, Number, OpRef, Type, Value};

/// What a traced function did with its symbolic lengths.
#[derive(Debug, Default)]
pub struct Lengths {
    formulas: HashMap<Dim, (Arithmetic, [Dim; 2])>,
    /// The comparisons that it acted on, and what they gave.
    guards: HashMap<(Comparison, [Dim; 2]), bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    Equal,
    Less,
}

impl Comparison {
    pub fn of(self, a: usize, b: usize) -> bool {
        match self {
            Self::Equal => a == b,
            Self::Less => a < b,
        }
    }
}

/// Why a graph does not hold at some lengths.
#[derive(Debug)]
pub struct Mismatch(pub String);

impl Lengths {
    /// Notes how a length was computed. It must be one that no axis or formula has had so far.
    pub fn define(&mut self, result: Dim, op: Arithmetic, operands: [Dim; 2]) {
        self.formulas.insert(result, (op, operands));
    }

    /// Compares two lengths of the example. The graph then holds only where the answer is the same.
    pub fn guard(&mut self, comparison: Comparison, operands: [Dim; 2]) -> bool {
        let answer = comparison.of(operands[0].get(), operands[1].get());
        self.guards.insert((comparison, operands), answer);
        answer
    }
}

/// The numbers of the lengths that have been met.
struct Numbering<'a> {
    lengths: &'a Lengths,
    known: HashMap<Dim, usize>,
}

impl Numbering<'_> {
    fn find(&self, dim: Dim) -> Option<usize> {
        if dim.is_symbolic() { self.known.get(&dim).copied() } else { Some(dim.get()) }
    }

    /// A loop, since a chain of formulas may be longer than the stack is deep.
    fn evaluate(&mut self, wanted: Dim) -> Checked<usize> {
        let mut pending = vec![wanted];
        loop {
            let dim = pending[pending.len() - 1];
            if let Some(number) = self.find(dim) {
                pending.pop();
                if pending.is_empty() {
                    return Ok(number);
                }
                continue;
            }
            let &(op, [a, b]) = self.lengths.formulas.get(&dim).ok_or(FOREIGN)?;
            match (self.find(a), self.find(b)) {
                (Some(a), Some(b)) => {
                    let problem = || format!("{op:?} of the lengths {a} and {b} gives no length");
                    self.known.insert(dim, op.of(a, b).ok_or_else(problem)?);
                }
                (None, _) => pending.push(a),
                (_, None) => pending.push(b),
            }
        }
    }

    /// Learns the numbers of a traced type's lengths, and holds them to those that are known.
    fn bind(&mut self, traced: &Type, now: &Type) -> Checked {
        for (&dim, now) in traced.shape.iter().zip(&now.shape) {
            let expected = match self.find(dim) {
                None if self.lengths.formulas.contains_key(&dim) => self.evaluate(dim)?,
                None => *self.known.entry(dim).or_insert(now.get()),
                Some(number) => number,
            };
            require!(
                expected == now.get(),
                "an axis has length {now:?}, where the trace took it to have {expected}"
            );
        }
        Ok(())
    }

    fn graph(&mut self, traced: &Graph, parameters: &[Type]) -> Checked<Graph> {
        let mut graph = Graph { types: traced.types.clone(), ..Graph::default() };
        for (&value, ty) in traced.parameters.iter().zip(parameters) {
            self.bind(traced.type_of(value), ty)?;
            graph.types[value.0] = ty.clone();
        }
        graph.nodes.reserve(traced.nodes.len());
        for node in &traced.nodes {
            let in_node = |problem| {
                let operands = graph.types_of(&node.inputs).into_iter().map(Type::to_string);
                format!("{}({}): {problem}", node.op.name(), Vec::from_iter(operands).join(", "))
            };
            let own = self.node(node).map_err(in_node)?;
            let types = own.op.result_types(&graph.types_of(&node.inputs)).map_err(in_node)?;
            let mut results = node.results().zip(&types);
            results
                .try_for_each(|(value, ty)| self.bind(traced.type_of(value), ty))
                .map_err(in_node)?;
            node.results().zip(types).for_each(|(Value(at), ty)| graph.types[at] = ty);
            graph.nodes.push(own);
        }
        let Graph { parameters, results, producers, .. } = traced;
        (graph.parameters, graph.results) = (parameters.clone(), results.clone());
        Ok(Graph { producers: producers.clone(), ..graph })
    }

    fn node(&mut self, traced: &Node) -> Checked<Node> {
        let mut node = traced.clone();
        for number in &mut node.numbers {
            if let Number::Length(dim, scalar) = *number {
                *number = scalar.constant(self.evaluate(dim)? as i64).into();
            }
        }
        if node.op.is_symbolic || node.op.depth > 0 {
            let mut op = node.op.boxed();
            self.substitute(op.lengths_mut())?;
            for body in op.bodies_mut() {
                let mut types =
                    Vec::from_iter(body.types_of(&body.parameters).into_iter().cloned());
                self.substitute(types.iter_mut().flat_map(|ty| &mut ty.shape))?;
                *body = self.graph(body, &types)?;
            }
            node.op = OpRef::from(op);
        }
        Ok(node)
    }

    fn substitute<'a>(&mut self, dims: impl IntoIterator<Item = &'a mut Dim>) -> Checked {
        for dim in dims.into_iter().filter(|dim| dim.is_symbolic()) {
            *dim = self.evaluate(*dim)?.into();
        }
        Ok(())
    }
}

const FOREIGN: &str = "it uses a symbolic length of another trace";

impl Graph {
    /// The same graph for parameters of these types, with no symbolic length.
    pub fn specialize(&self, lengths: &Lengths, parameters: &[Type]) -> Result<Self, Mismatch> {
        let mut numbering = Numbering { lengths, known: HashMap::new() };
        let graph = numbering.graph(self, parameters).map_err(Mismatch)?;
        for (&(comparison, [a, b]), &answer) in &lengths.guards {
            let [now_a, now_b] = [a, b].map(|dim| numbering.evaluate(dim).map_err(Mismatch));
            let (now_a, now_b) = (now_a?, now_b?);
            if comparison.of(now_a, now_b) != answer {
                return Err(Mismatch(format!(
                    "the function compared the lengths {a:?} and {b:?} while it was traced, and \
                     {now_a} and {now_b} compare differently"
                )));
            }
        }
        Ok(graph)
    }
}
