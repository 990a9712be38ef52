//! Reads what an entry point of a SPIR-V module takes and needs.

use std::collections::{BTreeSet, HashMap, HashSet};

use heapwise_backend::{Declared, Interface};
use rspirv::dr::{self, Instruction, Operand};
use rspirv::spirv::{
    self, BuiltIn, Capability, Decoration, ExecutionMode, ExecutionModel, Op, StorageClass, Word,
};

use super::translate::guarded;

const HEADER_WORDS: usize = 5;

pub struct Reflection {
    pub interface: Interface,
    pub capabilities: Vec<Capability>,
    pub workgroup_bytes: u64,
    pub version: (u8, u8),
}

/// The words of a module, from bytes of any alignment.
pub fn words(bytes: &[u8]) -> Result<Vec<u32>, String> {
    let (words, rest) = bytes.as_chunks();
    let words: Vec<_> = words.iter().copied().map(u32::from_le_bytes).collect();
    if words.first() != Some(&spirv::MAGIC_NUMBER) {
        return Err("it does not start as little-endian SPIR-V does; pass a compiled module".into());
    }
    if !rest.is_empty() {
        return Err(damaged(format_args!("its {} bytes are not whole words", bytes.len())));
    }
    // An instruction starts with its length. The parser would read past the end of the last one.
    let mut next = HEADER_WORDS;
    while let Some(length) = words.get(next).map(|first| *first as usize >> 16).filter(|&n| n > 0) {
        next += length;
    }
    if next != words.len() {
        return Err(damaged("it does not end with a whole instruction"));
    }
    Ok(words)
}

pub fn no_such_entry(names: &[&str]) -> String {
    format!("there is no such compute entry point; the code has {names:?}")
}

fn damaged(why: impl std::fmt::Display) -> String {
    format!("the module is truncated or damaged: {why}")
}

pub fn reflect(words: &[u32], entry: &str) -> Result<Reflection, String> {
    let module = guarded(|| dr::load_words(words).map_err(damaged))?;
    let computes = module.entry_points.iter().filter_map(|point| match &point.operands[..] {
        [
            Operand::ExecutionModel(ExecutionModel::GLCompute),
            Operand::IdRef(function),
            Operand::LiteralString(name),
            ..,
        ] => Some((name.as_str(), *function)),
        _ => None,
    });
    let (names, functions): (Vec<_>, Vec<_>) = computes.unzip();
    let used_by = functions.iter().map(|&function| used_ids(&module, function));
    let mut used_by = used_by.collect::<Result<Vec<_>, _>>()?;
    if module.functions.is_empty() {
        return Err(damaged("it has no function"));
    }
    let at = names.iter().position(|&name| name == entry).ok_or_else(|| no_such_entry(&names))?;
    let (used, reader) = (used_by.swap_remove(at), Reader::new(&module));

    let workgroup = reader.workgroup(functions[at]).ok_or("it has no constant workgroup size")?;
    let mut found = Reflection {
        interface: Interface {
            workgroup: Some(workgroup),
            bindings: Vec::new(),
            constant_bytes: 0..=0,
        },
        capabilities: module.capabilities.iter().filter_map(capability).collect(),
        workgroup_bytes: 0,
        version: module.header.as_ref().map_or((1, 0), dr::ModuleHeader::version),
    };
    for global in
        module.types_global_values.iter().filter(|global| global.class.opcode == Op::Variable)
    {
        if global.result_id.is_some_and(|id| used.contains(&id)) {
            reader.add_variable(global, &mut found)?;
        }
    }
    Ok(found)
}

fn capability(declaration: &Instruction) -> Option<Capability> {
    if let [Operand::Capability(own)] = declaration.operands[..] { Some(own) } else { None }
}

/// The ids that a function and those that it calls name.
fn used_ids(module: &dr::Module, entry: Word) -> Result<HashSet<Word>, String> {
    let functions: HashMap<_, _> = module.functions.iter().map(|own| (own.def_id(), own)).collect();
    let (mut used, mut pending) = (HashSet::new(), vec![entry]);
    while let Some(id) = pending.pop() {
        let function = functions.get(&Some(id)).ok_or_else(|| damaged("a function is missing"))?;
        for instruction in function.all_inst_iter() {
            for (place, id) in
                instruction.operands.iter().filter_map(Operand::id_ref_any).enumerate()
            {
                if used.insert(id) && (instruction.class.opcode, place) == (Op::FunctionCall, 0) {
                    pending.push(id);
                }
            }
        }
    }
    Ok(used)
}

/// What matters of a type. One that is unknown has no size and no scalars.
#[derive(Clone, Default)]
struct Type {
    bytes: u64,
    alignment: u64,
    scalars: BTreeSet<String>,
    /// Whether it is a struct all of whose members are read-only.
    read_only: bool,
    /// Whether it is a struct that makes a buffer, and not an array of those.
    is_block: bool,
    /// The old way to say that a uniform is a storage buffer.
    is_buffer_block: bool,
}

/// The definitions of a module, by their ids.
struct Reader<'a> {
    module: &'a dr::Module,
    /// The operands of each decoration of an id, or of one of its members.
    decorations: HashMap<(Word, Option<u32>, Decoration), &'a [Operand]>,
    /// A pointer's is that of what it points to.
    types: HashMap<Word, Type>,
    /// The components of each 32-bit constant. A specialisation constant has its default.
    constants: HashMap<Word, Vec<u32>>,
}

impl<'a> Reader<'a> {
    fn new(module: &'a dr::Module) -> Self {
        let decorations = module.annotations.iter().filter_map(|own| match &own.operands[..] {
            [Operand::IdRef(id), Operand::Decoration(kind), rest @ ..] => {
                Some(((*id, None, *kind), rest))
            }
            [
                Operand::IdRef(id),
                Operand::LiteralBit32(member),
                Operand::Decoration(kind),
                rest @ ..,
            ] => Some(((*id, Some(*member), *kind), rest)),
            _ => None,
        });
        let (types, constants) = Default::default();
        let mut reader = Self { module, decorations: decorations.collect(), types, constants };
        // Everything is defined before it is used, so one pass needs no recursion.
        for definition in &module.types_global_values {
            let Some(id) = definition.result_id else { continue };
            match definition.class.opcode {
                Op::Constant
                | Op::SpecConstant
                | Op::ConstantComposite
                | Op::SpecConstantComposite => {
                    let parts = definition.operands.iter().map(|part| reader.number(part));
                    reader.constants.extend(parts.collect::<Option<_>>().map(|parts| (id, parts)));
                }
                _ => reader.types.extend(reader.define(id, definition).map(|own| (id, own))),
            }
        }
        reader
    }

    fn number(&self, operand: &Operand) -> Option<u32> {
        match operand {
            Operand::LiteralBit32(number) => Some(*number),
            other => self.constants.get(&other.id_ref_any()?)?.first().copied(),
        }
    }

    fn has(&self, id: Word, member: Option<u32>, kind: Decoration) -> bool {
        self.decorations.contains_key(&(id, member, kind))
    }

    fn value(&self, id: Word, member: Option<u32>, kind: Decoration) -> Option<u64> {
        self.number(self.decorations.get(&(id, member, kind))?.first()?).map(u64::from)
    }

    fn define(&self, id: Word, definition: &Instruction) -> Option<Type> {
        let operands = &definition.operands;
        let number = |at: usize| self.number(operands.get(at)?).map(u64::from);
        let part = |at: usize| self.types.get(&operands.get(at)?.id_ref_any()?).cloned();
        let scalar = |kind: &str, bits: u64| {
            let scalars = BTreeSet::from([format!("{kind}{bits}")]);
            Type { bytes: bits / 8, alignment: bits / 8, scalars, ..Type::default() }
        };
        let repeated = |part: Type, stride: Option<u64>, count: u64| Type {
            bytes: stride.unwrap_or(part.bytes).saturating_mul(count),
            is_block: false,
            ..part
        };
        Some(match definition.class.opcode {
            Op::TypeBool => scalar("u", 32),
            Op::TypeInt => scalar(if number(1)? == 0 { "u" } else { "i" }, number(0)?),
            Op::TypeFloat => scalar("f", number(0)?),
            Op::TypeVector => {
                let vector = repeated(part(0)?, None, number(1)?);
                Type { alignment: vector.bytes.checked_next_power_of_two()?, ..vector }
            }
            Op::TypeMatrix => repeated(part(0)?, Some(part(0)?.alignment), number(1)?),
            Op::TypeArray | Op::TypeRuntimeArray => {
                let stride = self.value(id, None, Decoration::ArrayStride);
                repeated(part(0)?, stride, number(1).unwrap_or(0))
            }
            Op::TypePointer => part(1)?,
            Op::TypeStruct => {
                let is_buffer_block = self.has(id, None, Decoration::BufferBlock);
                let mut whole =
                    Type { read_only: true, is_block: true, is_buffer_block, ..Type::default() };
                for index in 0..operands.len() {
                    let (own, member) = (part(index).unwrap_or_default(), Some(index as u32));
                    let start = self.value(id, member, Decoration::Offset).unwrap_or(whole.bytes);
                    whole.bytes = whole.bytes.max(start.saturating_add(own.bytes));
                    whole.alignment = whole.alignment.max(own.alignment);
                    whole.read_only &= self.has(id, member, Decoration::NonWritable);
                    whole.scalars.extend(own.scalars);
                }
                whole
            }
            _ => return None,
        })
    }

    /// A constant that is marked as the size overrides the entry point's own.
    fn workgroup(&self, entry: Word) -> Option<[u32; 3]> {
        let marked = self.decorations.iter().find_map(|(&(id, ..), operands)| {
            self.constants
                .get(&id)
                .filter(|_| *operands == [Operand::BuiltIn(BuiltIn::WorkgroupSize)])
        });
        let stated = || {
            self.module.execution_modes.iter().find_map(|mode| match &mode.operands[..] {
                [
                    Operand::IdRef(function),
                    Operand::ExecutionMode(ExecutionMode::LocalSize | ExecutionMode::LocalSizeId),
                    sides @ ..,
                ] if *function == entry => sides.iter().map(|side| self.number(side)).collect(),
                _ => None,
            })
        };
        marked.cloned().or_else(stated)?.try_into().ok()
    }

    fn add_variable(&self, variable: &Instruction, found: &mut Reflection) -> Result<(), String> {
        let (Some(id), Some(pointer), Some(&Operand::StorageClass(class))) =
            (variable.result_id, variable.result_type, variable.operands.first())
        else {
            return Err(damaged("a variable has no type"));
        };
        let own = self.types.get(&pointer).cloned().unwrap_or_default();
        if class == StorageClass::Workgroup {
            found.workgroup_bytes = found.workgroup_bytes.saturating_add(own.bytes);
        } else if class == StorageClass::PushConstant {
            let bytes = own.bytes.min(u32::MAX.into()).next_multiple_of(4);
            let padded = bytes.next_multiple_of(own.alignment.clamp(4, 16));
            found.interface.constant_bytes = bytes as usize..=padded as usize;
        } else if let Some(binding) = self.value(id, None, Decoration::Binding) {
            let set = self.value(id, None, Decoration::DescriptorSet).unwrap_or(0);
            let is_storage = class == StorageClass::StorageBuffer || own.is_buffer_block;
            if set != 0 || !is_storage || !own.is_block {
                return Err(format!(
                    "the code has a {class:?} variable at binding {binding} of group {set}, but the \
                     arguments give only single storage buffers in group 0, and push constants"
                ));
            }
            found.interface.bindings.push(Declared {
                binding: binding as usize,
                writes: Some(!own.read_only && !self.has(id, None, Decoration::NonWritable)),
                scalars: own.scalars.into_iter().collect(),
            });
        }
        Ok(())
    }
}
