//! Loops and branches. Each holds graphs, whose steps are compiled once.

mod backward;

use heapwise_backend::{DType, Layout, Scatter, Step, View};

use super::Launch;
use crate::autodiff::Backward;
use crate::check::{self, Checked};
use crate::expr::map;
use crate::steps::{Life, Steps, maps};
use crate::{Argument, Dim, Graph, Op, Operands, Type, Types, Views};

/// Branches that touch no more elements than this both run, which costs less than a wait.
const CHEAP_ELEMENTS: usize = 1 << 16;

/// A loop over the first axis of some sequences, with state that is carried from turn to turn.
///
/// Its operands are the state, the sequences, and what the body captures. The body takes the same,
/// with one part of each sequence, and gives the new state and one part of each further result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scan {
    pub body: Graph,
    pub carried: usize,
    pub sequences: usize,
    pub turns: Dim,
}

impl Op for Scan {
    fn name(&self) -> &'static str {
        "scan"
    }

    /// The body may capture a quantised weight.
    fn takes_quantized(&self) -> bool {
        true
    }

    fn lengths_mut(&mut self) -> Vec<&mut Dim> {
        vec![&mut self.turns]
    }

    fn bodies_mut(&mut self) -> &mut [Graph] {
        std::slice::from_mut(&mut self.body)
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (turns, results) = (self.turns, self.body.types_of(&self.body.results));
        check::countable("the number of turns", turns)?;
        for (index, sequence) in inputs[self.carried..][..self.sequences].iter().enumerate() {
            check::plain(sequence.dtype)?;
            require!(
                sequence.shape.first().is_some_and(|length| length.get() == turns.get()),
                "sequence {index} is {sequence}, and its first axis must have length {turns:?}"
            );
        }
        let (state, parts) = results.split_at(self.carried);
        let mut types = Types::new();
        for (index, (new, &old)) in state.iter().zip(inputs).enumerate() {
            check::alike("the new state", index, new, old)?;
            types.push(old.clone());
        }
        for part in parts {
            check::plain(part.dtype)?;
            types.push(Type::new(part.dtype, &[&[turns], &part.shape[..]].concat()));
        }
        Ok(types)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let turns = self.turns.get();
        let (initial, rest) = operands.inputs.split_at(self.carried);
        let (sequences, captured) = rest.split_at(self.sequences);
        let carry = |ty: &Type| steps.slot(ty.dtype, &ty.lengths(), Life::Carried);
        let results = Views::from_iter(operands.results.iter().map(carry));
        let (state, stacked) = results.split_at(self.carried);
        steps.write_back(state, initial);
        let turn = steps.slot(DType::I32, &[1], Life::Carried);
        steps.push(maps::zero(&turn));
        let width = |view: &View| view.shape[1..].iter().product();
        let tables = Vec::from_iter(sequences.iter().map(|x| steps.reshape(x, &[turns, width(x)])));

        steps.repeat(turns, |steps| {
            let in_place = |view: &View| Argument { view: view.clone(), is_writable: true };
            let mut arguments = Vec::from_iter(state.iter().map(in_place));
            for (sequence, table) in sequences.iter().zip(tables) {
                let part = steps.temporary(table.dtype, &sequence.shape[1..]);
                let (ids, out) = (turn.clone(), part.with_layout(Layout::dense(&[1, part.len()])));
                steps.gather(table, ids, out);
                arguments.push(in_place(&part));
            }
            arguments.extend(captured.iter().map(Argument::read_only));
            let made = self.body.lower(steps, &arguments);
            let (new_state, parts) = made.split_at(self.carried);
            for (part, whole) in parts.iter().zip(stacked) {
                let rows = steps.reshape(part, &[1, part.len()]);
                let out = whole.with_layout(Layout::dense(&[turns, part.len()]));
                steps.push(Step::Scatter(Scatter { rows, ids: turn.clone(), base: 0, out }));
            }
            steps.write_back(state, new_state);
            steps.push(map(&turn, |f| f.output() + 1));
        });
        results
    }

    /// The state that each turn started from.
    fn with_residuals(&self, _: &[Type]) -> Option<Box<dyn Op>> {
        let mut scan = self.clone();
        scan.body.results.extend(&self.body.parameters[..self.carried]);
        Some(Box::new(scan))
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        backward::scan(self, b)
    }
}

/// The results of the first branch where its first operand, one bool, is true, and else the second's.
///
/// The other operands are the parameters of the first branch, and then those of the second.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cond {
    pub branches: [Graph; 2],
}

impl Cond {
    fn is_cheap(&self) -> bool {
        let mut elements = 0usize;
        for branch in &self.branches {
            for node in branch.live_nodes() {
                // Neither has a cost that its operands tell.
                if node.op.depth > 0 || node.op.downcast::<Launch>().is_some() {
                    return false;
                }
                let values = node.inputs.iter().copied().chain(node.results());
                let touched = values.map(|value| branch.type_of(value).elements());
                elements = touched.fold(elements, usize::saturating_add);
            }
        }
        elements <= CHEAP_ELEMENTS
    }
}

impl Op for Cond {
    fn name(&self) -> &'static str {
        "cond"
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn bodies_mut(&mut self) -> &mut [Graph] {
        &mut self.branches
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let condition = inputs[0];
        require!(
            condition.dtype == DType::Bool && condition.elements() == 1,
            "the condition must be one bool, not {condition}"
        );
        let [first, second] = self.branches.each_ref().map(|own| own.types_of(&own.results));
        require!(
            first.len() == second.len(),
            "the branches give {} and {} tensors, and must give as many",
            first.len(),
            second.len()
        );
        for (index, (first, second)) in first.iter().zip(&second).enumerate() {
            check::alike("the second branch's result", index, second, first)?;
        }
        Ok(first.into_iter().cloned().collect())
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let condition = &operands.inputs[0];
        let condition =
            condition.with_layout(Layout { offset: condition.offset, ..Layout::dense(&[]) });
        let arguments = Vec::from_iter(operands.inputs[1..].iter().map(Argument::read_only));
        let arguments: [&[Argument]; 2] =
            arguments.split_at(self.branches[0].parameters.len()).into();
        if !steps.can_wait || self.is_cheap() {
            let [yes, no] = [0, 1].map(|arm| self.branches[arm].lower(steps, arguments[arm]));
            let choose = |(yes, no): (&View, &View)| {
                steps.compute(yes.dtype, &yes.shape, |f| {
                    f.load(&condition).select(f.load(yes), f.load(no))
                })
            };
            return yes.iter().zip(&no).map(choose).collect();
        }
        let carry = |ty: &Type| steps.slot(ty.dtype, &ty.lengths(), Life::Carried);
        let results = Views::from_iter(operands.results.iter().map(carry));
        steps.branch(&condition, |steps, arm| {
            let made = self.branches[arm].lower(steps, arguments[arm]);
            steps.write_back(&results, &made);
        });
        results
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        backward::cond(self, b)
    }
}
