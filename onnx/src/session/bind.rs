//! Outputs that are the next run's inputs.

use std::sync::Arc;

use crate::code::{Attribute, Code, Instruction, Node, Slot};
use crate::limits::OPSETS;
use crate::values::Held;
use crate::{Error, Model, Port, Result, ops};

#[derive(Clone, Copy)]
pub struct Binding {
    pub input: Slot,
    pub output: Slot,
    /// Among the model's outputs.
    pub output_place: usize,
    /// Whether it is a KV cache that is kept as `[batch, tokens, heads, width]`, which the engine
    /// writes in place. ONNX has the heads before the tokens.
    is_swapped: bool,
}

impl Binding {
    /// From the model's layout to the one that it is kept in, or back.
    pub fn swap(&self, value: &Held) -> Result<Held> {
        match self.is_swapped {
            true => Ok(value.try_map(|tensor| tensor.transpose(1, 2).map(Arc::new))?),
            false => Ok(value.clone()),
        }
    }
}

/// Finds the slots of each pair, and has the code take and give each KV cache in our layout.
pub fn bind(model: &Model, pairs: &[(String, String)], code: &mut Code) -> Result<Vec<Binding>> {
    let place = |ports: &[Port], name: &str, kind: &str| {
        let found = ports.iter().position(|port| port.name == name);
        found.ok_or_else(|| Error::argument(name, format_args!("is not an {kind} of the model")))
    };
    let caches = Vec::from_iter(code.nodes().flat_map(ops::caches_of).copied());
    let (mut bindings, mut first) = (Vec::<Binding>::new(), Vec::new());
    for (output, input) in pairs {
        let input_place = place(model.inputs(), input, "input")?;
        let output_place = place(model.outputs(), output, "output")?;
        let (from, to) = (code.outputs[output_place], code.inputs[input_place]);
        if bindings.iter().any(|own| own.input == to || own.output_place == output_place) {
            return Err(Error::argument(input, format_args!("or `{output}` is bound twice")));
        }
        let mut binding = Binding { input: to, output: from, output_place, is_swapped: false };
        if caches.contains(&to) {
            let (kept, next) = (code.new_slot(), code.new_slot());
            binding = Binding { input: kept, output: next, is_swapped: true, ..binding };
            (code.inputs[input_place], code.outputs[output_place]) = (kept, next);
            first.push(swap(input, kept, to));
            code.instructions.push(swap(output, from, next));
        }
        bindings.push(binding);
    }
    code.prepend(first);
    Ok(bindings)
}

fn swap(name: &str, from: Slot, to: Slot) -> Instruction {
    Instruction::Node(Node {
        op: ops::named("Transpose"),
        name: name.into(),
        opset: *OPSETS.end(),
        inputs: vec![from],
        outputs: vec![to],
        attributes: vec![("perm".into(), Attribute::Ints(vec![0, 2, 1, 3]))].into(),
    })
}
