//! Uploads a model's constants, and computes once what depends on them alone.

use foldhash::{HashMap, HashSet};
use heapwise_core::{Device, Tensor};

use super::machine::Frame;
use crate::Result;
use crate::code::{ABSENT, Code, Instruction, Node, Slot};
use crate::file::Stored;
use crate::ops::{self, Call, Packed};
use crate::values::{Array, Held, MAX_KNOWN};

struct Loader<'a> {
    device: &'a Device,
    /// Constants as the file has them. One is uploaded only if it is used in that form.
    stored: HashMap<Slot, Stored>,
    constants: Frame,
    /// The slots of the weights that have been packed, by [`Packed::identity`], so that an embedding
    /// and the head that is tied to it stay one tensor.
    packed: HashMap<Vec<usize>, Slot>,
}

/// Gives the constants that the code still reads. Nodes that it computes become empty instructions.
pub fn load(code: &mut Code, stored: &[(Slot, Stored)], device: &Device) -> Result<Frame> {
    let stored = stored.iter().cloned().collect();
    let (constants, packed) = Default::default();
    let mut loader = Loader { device, stored, constants, packed };
    let deaths = code.deaths();
    let mut kept = HashSet::from_iter(code.outputs.iter().copied());
    let mut instructions = std::mem::take(&mut code.instructions);
    for (at, instruction) in instructions.iter_mut().enumerate() {
        let read = instruction.reads();
        if let Instruction::Node(node) = instruction {
            loader.pack(node, code)?;
            if loader.reshape_stored(node) || loader.compute(node)? {
                *instruction = Instruction::Moves(Vec::new());
            } else {
                loader.lay_out_weight(node)?;
            }
        }
        for slot in instruction.reads() {
            loader.constant(slot)?;
            kept.insert(slot);
        }
        for slot in read.iter().filter(|&slot| deaths[*slot] <= at + 1 && !kept.contains(slot)) {
            loader.constants.remove(slot);
        }
    }
    code.instructions = instructions;
    code.outputs.iter().try_for_each(|&slot| loader.constant(slot).map(drop))?;
    loader.constants.retain(|slot, _| kept.contains(slot));
    Ok(loader.constants)
}

impl Loader<'_> {
    /// The value of a slot, if it is a constant.
    fn constant(&mut self, slot: Slot) -> Result<Option<Held>> {
        if let (false, Some(stored)) = (self.constants.contains_key(&slot), self.stored.get(&slot))
        {
            let (dtype, shape) = (stored.dtype(), &stored.shape);
            let held = match stored.len() <= MAX_KNOWN {
                true => Array::of_stored(stored).into(),
                false => Tensor::from_bytes(self.device, dtype, shape, &stored.elements())?.into(),
            };
            self.constants.insert(slot, held);
        }
        Ok(self.constants.get(&slot).cloned())
    }

    fn is_constant(&self, slot: &Slot) -> bool {
        *slot == ABSENT || self.stored.contains_key(slot) || self.constants.contains_key(slot)
    }

    /// Computes a node whose inputs are all constants. One that fails is left to the run, which may
    /// never reach it.
    fn compute(&mut self, node: &Node) -> Result<bool> {
        if ops::dequantizes(node.op) || !node.inputs.iter().all(|slot| self.is_constant(slot)) {
            return Ok(false);
        }
        let inputs = node.inputs.iter().map(|&slot| Ok(self.constant(slot)?.unwrap_or_default()));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let Ok(results) = Call::new(node, &inputs, self.device).evaluate() else {
            return Ok(false);
        };
        let outputs = node.outputs.iter().copied().zip(results);
        self.constants.extend(outputs.filter(|(slot, _)| *slot != ABSENT));
        Ok(true)
    }

    /// Reshapes a constant in its file, where it can still be packed.
    fn reshape_stored(&mut self, node: &Node) -> bool {
        let ("Reshape", &[data, shape], &[output]) =
            (node.op.name, &node.inputs[..], &node.outputs[..])
        else {
            return false;
        };
        let (Some(data), Some(shape)) = (self.stored.get(&data), self.stored.get(&shape)) else {
            return false;
        };
        if shape.len() > MAX_KNOWN || output == ABSENT {
            return false;
        }
        let inputs = [Held::Absent, Array::of_stored(shape).into()];
        let Ok(shape) = ops::reshaped(&Call::new(node, &inputs, self.device), &data.shape) else {
            return false;
        };
        self.stored.insert(output, Stored { shape, ..data.clone() });
        true
    }

    /// Has a node with block-quantised weights take them as one of the engine's packed dtypes.
    fn pack(&mut self, node: &mut Node, code: &mut Code) -> Result<()> {
        let stored = Vec::from_iter(node.inputs.iter().map(|slot| self.stored.get(slot)));
        let Some(packed) = Packed::of(node, &stored) else { return Ok(()) };
        let slot = match self.packed.get(&packed.identity()) {
            Some(&slot) if self.constants.contains_key(&slot) => slot,
            _ => {
                let Some(tensor) = packed.upload(self.device)? else { return Ok(()) };
                let slot = code.new_slot();
                self.packed.insert(packed.identity(), slot);
                self.constants.insert(slot, tensor.into());
                slot
            }
        };
        *node = packed.node(node, slot);
        Ok(())
    }

    /// Puts the summed axis of a matmul's weight last in memory, as the fastest kernels want it.
    fn lay_out_weight(&mut self, node: &Node) -> Result<()> {
        let Some(slot) = ops::weight_by_columns(node) else { return Ok(()) };
        if let Some(Held::Tensor(weight)) = self.constant(slot)?
            && weight.rank() == 2
        {
            let by_columns = weight.transpose(0, 1)?.contiguous()?.transpose(0, 1)?;
            self.constants.insert(slot, by_columns.into());
        }
        Ok(())
    }
}
