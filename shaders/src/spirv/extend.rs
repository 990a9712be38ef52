//! Adds to naga's SPIR-V what WGSL cannot say.

use std::collections::HashMap;

use rspirv::spirv::{
    Capability, CooperativeMatrixUse, ExecutionMode, LoopControl, MemorySemantics, Op,
};

use super::repair::Instruction;
use crate::MatrixShape;

/// Makes conversions to f16 round to nearest, and all its operations keep subnormals.
pub fn control_f16(module: &mut Vec<Instruction>) {
    let find = |module: &[Instruction], op: Op| {
        let at = module.iter().rposition(|instruction| instruction.opcode == op as u32);
        at.expect("a compute shader has capabilities and a workgroup size")
    };
    let at = find(module, Op::ExecutionMode);
    let entry = module[at].operands[0];
    let modes = [ExecutionMode::DenormPreserve, ExecutionMode::RoundingModeRTE];
    let modes = modes.map(|mode| Instruction::new(Op::ExecutionMode, [entry, mode as u32, 16]));
    module.splice(at..at, modes);

    let at = find(module, Op::Capability) + 1;
    let name = b"SPV_KHR_float_controls\0\0".as_chunks().0.iter().copied().map(u32::from_le_bytes);
    let needs = [
        Instruction::new(Op::Capability, [Capability::DenormPreserve as u32]),
        Instruction::new(Op::Capability, [Capability::RoundingModeRTE as u32]),
        Instruction::new(Op::Extension, name),
    ];
    module.splice(at..at, needs);
}

/// Gives each cooperative matrix type the sides of its role. `bound` is the next free id.
pub fn reshape_matrices(module: &mut Vec<Instruction>, bound: &mut u32, shape: MatrixShape) {
    let MatrixShape { m, n, k, .. } = shape;
    for mut instruction in std::mem::take(module) {
        if let (Some(Op::TypeCooperativeMatrixKHR), &[.., role]) = instruction.parts() {
            let constant = module.iter().find_map(|known| match known.parts() {
                (Some(Op::Constant), &[unsigned, id, value]) if id == role => {
                    Some((unsigned, CooperativeMatrixUse::from_u32(value)?))
                }
                _ => None,
            });
            let (unsigned, role) = constant.expect("a role is declared before its type");
            let sides = match role {
                CooperativeMatrixUse::MatrixAKHR => [m, k],
                CooperativeMatrixUse::MatrixBKHR => [k, n],
                CooperativeMatrixUse::MatrixAccumulatorKHR => [m, n],
            };
            for (operand, side) in instruction.operands[3..5].iter_mut().zip(sides) {
                module.push(Instruction::new(Op::Constant, [unsigned, *bound, side]));
                *operand = *bound;
                *bound += 1;
            }
        }
        module.push(instruction);
    }
}

/// Gives the functions of `lib/intrinsics.wgsl` their meaning, by changing one instruction for each.
pub fn define_intrinsics(module: &mut [Instruction]) {
    let names = names(module);
    let name_of = |id: u32| names.get(&id).map_or("", String::as_str);
    let (mut function, mut parameters, mut open_loops) = ("", Vec::new(), Vec::new());
    for at in 0..module.len() {
        match (module[at].parts(), function) {
            ((Some(Op::Function), &[_, id, ..]), _) => {
                (function, parameters) = (name_of(id), Vec::new());
            }
            ((Some(Op::FunctionParameter), &[kind, id]), _) => {
                parameters.push(Parameter { kind, id })
            }
            ((Some(Op::LoopMerge), &[end, ..]), _) => open_loops.push(Loop { header: at, end }),
            ((Some(Op::Label), &[label]), _) => open_loops.retain(|own| own.end != label),
            ((Some(Op::FunctionCall), &[_, _, callee]), _) if name_of(callee) == "keep_rolled" => {
                let own = open_loops.last().expect("a loop calls it");
                module[own.header].operands[2] = LoopControl::DONT_UNROLL.bits();
            }
            ((Some(Op::Variable), &[kind, id, ..]), "element_of" | "set_element") => {
                let operands = [kind, id, parameters[0].id, parameters[1].id];
                module[at] = Instruction::new(Op::AccessChain, operands);
            }
            ((Some(Op::Load), &[kind, id, ..]), "element_count") => {
                let operands = [kind, id, parameters[0].kind];
                module[at] = Instruction::new(Op::CooperativeMatrixLengthKHR, operands);
            }
            ((Some(Op::Load), &[kind, id, ..]), "narrowed") => {
                module[at] = Instruction::new(Op::FConvert, [kind, id, parameters[0].id]);
            }
            ((Some(Op::FAdd), _), "times") => module[at].opcode = Op::FMul as u32,
            _ => {}
        }
    }
}

struct Parameter {
    kind: u32,
    id: u32,
}

/// The place of a loop's `OpLoopMerge`, and the label that follows the loop.
struct Loop {
    header: usize,
    end: u32,
}

fn names(module: &[Instruction]) -> HashMap<u32, String> {
    let named = module.iter().filter_map(|instruction| match instruction.parts() {
        (Some(Op::Name), [id, text @ ..]) => Some((*id, text)),
        _ => None,
    });
    let letters = |text: &[u32]| {
        let bytes = text.iter().flat_map(|word| word.to_le_bytes());
        bytes.take_while(|&byte| byte != 0).map(char::from).collect()
    };
    named.map(|(id, text)| (id, letters(text))).collect()
}

/// Makes each subgroup barrier order workgroup memory, in a kernel that has a workgroup barrier too.
pub fn order_subgroups(module: &mut [Instruction]) {
    let constants: HashMap<_, _> = (module.iter())
        .filter_map(|instruction| match instruction.parts() {
            (Some(Op::Constant), &[_, id, value]) => Some((id, value)),
            _ => None,
        })
        .collect();
    let orders = |id: &u32, memory: MemorySemantics| constants[id] & memory.bits() != 0;
    let barriers = module.iter_mut().filter(|own| own.opcode == Op::ControlBarrier as u32);
    let (of_subgroups, others): (Vec<_>, Vec<_>) = (barriers.map(|own| &mut own.operands[2]))
        .partition(|id| orders(id, MemorySemantics::SUBGROUP_MEMORY));
    if let Some(wanted) = others.iter().find(|id| orders(id, MemorySemantics::WORKGROUP_MEMORY)) {
        of_subgroups.into_iter().for_each(|id| *id = **wanted);
    }
}
