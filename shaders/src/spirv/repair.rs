//! Mends the places where naga's SPIR-V breaks Vulkan's rules.

use std::collections::HashSet;
use std::iter;

use rspirv::spirv::{Capability, Decoration, MemoryAccess, Op, Scope, StorageClass};

/// The words before a module's first instruction.
pub const HEADER: usize = 5;

/// One instruction of a module.
pub struct Instruction {
    pub opcode: u32,
    pub operands: Vec<u32>,
}

impl Instruction {
    pub fn new(op: Op, operands: impl IntoIterator<Item = u32>) -> Self {
        Self { opcode: op as u32, operands: operands.into_iter().collect() }
    }

    pub fn parts(&self) -> (Option<Op>, &[u32]) {
        (Op::from_u32(self.opcode), &self.operands)
    }
}

/// Makes a module valid, and keeps its meaning.
pub fn repair(module: &mut Vec<Instruction>) {
    remove_private_layouts(module);
    let memory_model = (Some(Op::Capability), &[Capability::VulkanMemoryModel as u32][..]);
    if module.iter().any(|instruction| instruction.parts() == memory_model) {
        share_workgroup_memory(module);
        // Atomics on buffers need it, and naga leaves it out.
        let device_scope = Capability::VulkanMemoryModelDeviceScope as u32;
        module.insert(0, Instruction::new(Op::Capability, [device_scope]));
    }
}

/// The words of a module.
pub fn assemble(header: &[u32], module: Vec<Instruction>) -> Vec<u32> {
    let body = module.into_iter().flat_map(|Instruction { opcode, operands }| {
        iter::once((operands.len() as u32 + 1) << 16 | opcode).chain(operands)
    });
    header.iter().copied().chain(body).collect()
}

/// Splits a module. The first word of each instruction holds its length and its opcode.
pub fn instructions(words: &[u32]) -> Vec<Instruction> {
    let mut rest = &words[HEADER..];
    let next = || {
        let length = *rest.first()? >> 16;
        let (first, operands) = rest.split_off(..length as usize)?.split_first()?;
        Some(Instruction { opcode: first & 0xffff, operands: operands.to_vec() })
    };
    iter::from_fn(next).collect()
}

/// Removes the offsets and strides from types that are in no buffer. naga gives them to every array
/// and structure, and Vulkan forbids them elsewhere (VUID-StandaloneSpirv-None-10684).
fn remove_private_layouts(module: &mut Vec<Instruction>) {
    use Decoration::{ArrayStride, ColMajor, MatrixStride, Offset};
    use StorageClass::{PushConstant, StorageBuffer, Uniform};
    let mut in_buffers = HashSet::new();
    // A type is declared after its parts, so going backwards meets each before them.
    for instruction in module.iter().rev() {
        match instruction.parts() {
            (Some(Op::TypePointer), &[_, class, pointee]) => {
                if let Some(PushConstant | StorageBuffer | Uniform) = StorageClass::from_u32(class)
                {
                    in_buffers.insert(pointee);
                }
            }
            (Some(Op::TypeArray | Op::TypeRuntimeArray | Op::TypeStruct), [id, parts @ ..])
                if in_buffers.contains(id) =>
            {
                in_buffers.extend(parts);
            }
            _ => {}
        }
    }
    module.retain(|instruction| match instruction.parts() {
        (Some(Op::Decorate), &[id, decoration, ..])
        | (Some(Op::MemberDecorate), &[id, _, decoration, ..]) => {
            let decoration = Decoration::from_u32(decoration);
            in_buffers.contains(&id)
                || !matches!(decoration, Some(ArrayStride | ColMajor | MatrixStride | Offset))
        }
        _ => true,
    });
}

/// Marks each access to workgroup memory as one that other invocations see. Cooperative matrices
/// bring in the Vulkan memory model, where a barrier does not order accesses without that mark.
fn share_workgroup_memory(module: &mut [Instruction]) {
    // The operand is the id of a constant, which any shader with a workgroup barrier has.
    let (mut unsigned, mut scope) = (None, None);
    let mut pointers = HashSet::new();
    for instruction in module {
        let access = match instruction.parts() {
            (Some(Op::TypeInt), &[id, 32, 0]) => {
                unsigned = Some(id);
                None
            }
            (Some(Op::Constant), &[kind, id, value]) => {
                let is_scope = Some(kind) == unsigned && value == Scope::Workgroup as u32;
                scope = scope.or(is_scope.then_some(id));
                None
            }
            // The set holds both the pointer types and the values of those types.
            (Some(Op::TypePointer), &[id, class, _]) if class == StorageClass::Workgroup as u32 => {
                pointers.insert(id);
                None
            }
            (Some(Op::Variable | Op::AccessChain | Op::FunctionParameter), &[kind, id, ..]) => {
                pointers.extend(pointers.contains(&kind).then_some(id));
                None
            }
            (Some(Op::Load), &[_, _, pointer])
            | (Some(Op::CooperativeMatrixLoadKHR), &[_, _, pointer, _, _]) => {
                Some((pointer, MemoryAccess::MAKE_POINTER_VISIBLE))
            }
            (Some(Op::Store), &[pointer, _])
            | (Some(Op::CooperativeMatrixStoreKHR), &[pointer, _, _, _]) => {
                Some((pointer, MemoryAccess::MAKE_POINTER_AVAILABLE))
            }
            _ => None,
        };
        if let (Some((pointer, access)), Some(scope)) = (access, scope)
            && pointers.contains(&pointer)
        {
            let access = access | MemoryAccess::NON_PRIVATE_POINTER;
            instruction.operands.extend([access.bits(), scope]);
        }
    }
}
