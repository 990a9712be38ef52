//! Links the ops that have subgraphs: `If` as jumps, and `Loop`, `Scan` and `SequenceMap` as one
//! kind of loop.

use super::link::{Linker, Site};
use super::scope::Scope;
use super::{ABSENT, Attribute, Attributes, Instruction, Move, Node, Slot, Turn};
use crate::file::proto::{GraphProto, ValueInfoProto};
use crate::file::{DataType, Stored};
use crate::limits::OPSETS;
use crate::{Dim, Error, Port, Result, Type, ops};

/// A loop whose body is being linked.
struct OpenLoop {
    begin: usize,
    /// The number of the turn.
    index: Slot,
    condition: Slot,
    carried: Vec<Slot>,
    /// A sequence for each result of a turn.
    collected: Vec<Slot>,
}

/// How a loop starts.
struct Start<'a> {
    limit: Slot,
    condition: Slot,
    carried: &'a [Slot],
    collected: usize,
}

impl<'m> Site<'m> {
    fn invalid(&self, problem: impl std::fmt::Display) -> Error {
        Error::invalid(format_args!("the node `{}` {problem}", self.name))
    }

    fn graph(&self, name: &str) -> Result<&'m GraphProto> {
        let graph = self.attributes.get(name).and_then(|own| own.g.as_deref());
        graph.ok_or_else(|| self.invalid(format_args!("has no `{name}`")))
    }

    /// The body, which must take so many inputs and give at least so many outputs.
    fn body(&self, inputs: usize, least_outputs: usize) -> Result<&'m GraphProto> {
        let body = self.graph("body")?;
        let fits = body.input.len() == inputs && body.output.len() >= least_outputs;
        if fits { Ok(body) } else { Err(self.invalid("has a body that does not match its inputs")) }
    }

    /// One of a list of integers that are 0 unless they are given.
    fn listed(&self, name: &str, place: usize) -> i64 {
        self.attributes.get(name).and_then(|own| own.ints.get(place).copied()).unwrap_or(0)
    }
}

fn moves(from: &[Slot], to: &[Slot]) -> Vec<Move> {
    from.iter().zip(to).map(|(&from, &to)| Move { from, to }).collect()
}

fn int(name: &str, value: i64) -> (String, Attribute) {
    (name.into(), Attribute::Int(value))
}

impl<'m> Linker<'m> {
    pub(super) fn branch(&mut self, scope: &mut Scope<'m>, site: &Site<'m>) -> Result<Vec<Slot>> {
        let (yes, no) = (site.graph("then_branch")?, site.graph("else_branch")?);
        let (&[condition], true) = (&site.inputs[..], yes.output.len() == no.output.len()) else {
            return Err(site.invalid("needs one condition, and branches with as many outputs"));
        };
        let results = self.slots(yes.output.len());
        let skip_yes = self.push(Instruction::JumpUnless { condition, to: 0 });
        let outputs = self.graph(scope, yes, &[])?;
        self.push(Instruction::Moves(moves(&outputs, &results)));
        let skip_no = self.push(Instruction::JumpUnless { condition: ABSENT, to: 0 });
        self.land(skip_yes);
        let outputs = self.graph(scope, no, &[])?;
        self.push(Instruction::Moves(moves(&outputs, &results)));
        self.land(skip_no);
        Ok(results)
    }

    pub(super) fn repeat(&mut self, scope: &mut Scope<'m>, site: &Site<'m>) -> Result<Vec<Slot>> {
        let input = |place: usize| site.inputs.get(place).copied().unwrap_or(ABSENT);
        let carried = site.inputs.get(2..).unwrap_or_default();
        let body = site.body(2 + carried.len(), 1 + carried.len())?;
        let collected = &body.output[1 + carried.len()..];
        let start =
            Start { limit: input(0), condition: input(1), carried, collected: collected.len() };
        let open = self.open_loop(site, &start);
        let inputs = [&[open.index, open.condition], &open.carried[..]].concat();
        let outputs = self.graph(scope, body, &inputs)?;
        // ONNX ignores the body's condition where the loop has none. onnxruntime does not, and
        // exporters follow it.
        self.close_loop(&open, outputs[0], &outputs[1..]);
        let stacked = open.collected.iter().zip(collected);
        let stacked =
            Vec::from_iter(stacked.map(|(&turns, info)| self.stack(site, turns, info, 0, 0)));
        Ok([open.carried, stacked].concat())
    }

    pub(super) fn scan(&mut self, scope: &mut Scope<'m>, site: &Site<'m>) -> Result<Vec<Slot>> {
        let count = site.attributes.get("num_scan_inputs").and_then(|own| own.i.try_into().ok());
        let count = count.filter(|count| (1..=site.inputs.len()).contains(count));
        let count = count.ok_or_else(|| site.invalid("has no valid `num_scan_inputs`"))?;
        let (carried, scanned) = site.inputs.split_at(site.inputs.len() - count);
        let body = site.body(site.inputs.len(), carried.len())?;
        let collected = &body.output[carried.len()..];

        let axes = Vec::from_iter((0..count).map(|place| site.listed("scan_input_axes", place)));
        let limit = self.emit(
            site,
            ops::COUNT_TURNS,
            scanned,
            vec![("axes".into(), Attribute::Ints(axes))],
        );
        let start = Start { limit, condition: ABSENT, carried, collected: collected.len() };
        let open = self.open_loop(site, &start);
        let mut inputs = open.carried.clone();
        for (place, &input) in scanned.iter().enumerate() {
            let index = match site.listed("scan_input_directions", place) {
                0 => open.index,
                _ => self.emit(site, "BitwiseNot", &[open.index], Vec::new()),
            };
            let axis = int("axis", site.listed("scan_input_axes", place));
            inputs.push(self.emit(site, "Gather", &[input, index], vec![axis]));
        }
        let outputs = self.graph(scope, body, &inputs)?;
        self.close_loop(&open, open.condition, &outputs);

        let mut results = open.carried;
        for (place, (&turns, info)) in open.collected.iter().zip(collected).enumerate() {
            let axis = site.listed("scan_output_axes", place);
            let direction = site.listed("scan_output_directions", place);
            results.push(self.stack(site, turns, info, axis, direction));
        }
        Ok(results)
    }

    pub(super) fn map(&mut self, scope: &mut Scope<'m>, site: &Site<'m>) -> Result<Vec<Slot>> {
        let body = site.body(site.inputs.len(), 0)?;
        let limit = self.emit(site, "SequenceLength", &site.inputs, Vec::new());
        let start = Start { limit, condition: ABSENT, carried: &[], collected: body.output.len() };
        let open = self.open_loop(site, &start);
        let item =
            |&input: &Slot| self.emit(site, ops::MAPPED_ITEM, &[input, open.index], Vec::new());
        let inputs = Vec::from_iter(site.inputs.iter().map(item));
        let outputs = self.graph(scope, body, &inputs)?;
        self.close_loop(&open, open.condition, &outputs);
        Ok(open.collected)
    }

    fn open_loop(&mut self, site: &Site<'m>, start: &Start<'_>) -> OpenLoop {
        let [counter, index, condition] = [(); 3].map(|()| self.slot());
        let (carried, collected) = (self.slots(start.carried.len()), self.slots(start.collected));
        let zero = self.constant(Stored::of_integers(&[], &[0]));
        let first_condition = match start.condition {
            ABSENT => self.constant(Stored {
                data_type: DataType::BOOL,
                shape: Vec::new(),
                bytes: vec![1].into(),
            }),
            given => given,
        };
        let empty = self.emit(site, "SequenceEmpty", &[], Vec::new());
        let mut first = moves(&[zero, first_condition], &[counter, condition]);
        first.extend(moves(start.carried, &carried));
        first.extend(collected.iter().map(|&to| Move { from: empty, to }));
        self.push(Instruction::Moves(first));
        let (name, limit) = (site.name.clone(), start.limit);
        let begin = Turn::Begin { name, counter, limit, condition, index, exit: 0 };
        OpenLoop {
            begin: self.push(Instruction::Turn(begin)),
            index,
            condition,
            carried,
            collected,
        }
    }

    /// `outputs` are the carried values, and then the turn's results.
    fn close_loop(&mut self, open: &OpenLoop, condition: Slot, outputs: &[Slot]) {
        let (carried, results) = outputs.split_at(open.carried.len());
        // A result may be a carried value itself, which the same moves replace.
        let kept = self.slots(results.len());
        let next = [
            moves(&[condition], &[open.condition]),
            moves(carried, &open.carried),
            moves(results, &kept),
        ];
        self.push(Instruction::Moves(next.concat()));
        let appended = moves(&kept, &open.collected);
        self.push(Instruction::Turn(Turn::End {
            appended,
            carried: open.carried.clone(),
            begin: open.begin,
        }));
        self.land(open.begin);
    }

    /// Joins the results of all turns. The declared type serves a loop that has none.
    fn stack(
        &mut self,
        site: &Site<'m>,
        turns: Slot,
        info: &ValueInfoProto,
        axis: i64,
        reverse: i64,
    ) -> Slot {
        let mut attributes = vec![int("axis", axis), int("reverse", reverse)];
        if let Type::Tensor(data_type, dims) = Port::read(info).ty {
            let length = |dim: &Dim| if let &Dim::Fixed(length) = dim { length as i64 } else { 0 };
            let shape = Attribute::Ints(dims.iter().flatten().map(length).collect());
            attributes.extend([int("dtype", data_type.0.into()), ("shape".into(), shape)]);
        }
        self.emit(site, ops::STACK_TURNS, &[turns], attributes)
    }

    fn slots(&mut self, count: usize) -> Vec<Slot> {
        (0..count).map(|_| self.slot()).collect()
    }

    /// Adds a node of our own with one output.
    fn emit(&mut self, site: &Site<'m>, op: &str, inputs: &[Slot], attributes: Attributes) -> Slot {
        let output = self.slot();
        self.push_node(Node {
            op: ops::named(op),
            name: site.name.clone(),
            opset: *OPSETS.end(),
            inputs: inputs.into(),
            outputs: vec![output],
            attributes: attributes.into(),
        });
        output
    }

    fn push(&mut self, instruction: Instruction) -> usize {
        self.linked.code.instructions.push(instruction);
        self.linked.code.instructions.len() - 1
    }

    /// Has a jump go to the next instruction that is added.
    fn land(&mut self, jump: usize) {
        let instructions = &mut self.linked.code.instructions;
        let next = instructions.len();
        if let Instruction::JumpUnless { to, .. }
        | Instruction::Turn(Turn::Begin { exit: to, .. }) = &mut instructions[jump]
        {
            *to = next;
        }
    }
}
