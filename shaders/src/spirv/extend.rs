//! Adds to naga's SPIR-V what WGSL cannot say.

use rspirv::spirv::{Capability, CooperativeMatrixUse, ExecutionMode, Op};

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
