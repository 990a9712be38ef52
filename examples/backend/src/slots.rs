//! Reads and writes the elements of a step's operands.

use heapwise_backend::{BackendResult, Buffer, Constant, DType, Layout, Step, View, bf16, f16};
use parking_lot::{Mutex, MutexGuard};

use crate::expr::Value::{self, Float, Integer};

pub type Memory = Mutex<Vec<u8>>;

/// The element number at an index.
pub fn place(layout: &Layout, index: &[usize]) -> usize {
    layout.offset + index.iter().zip(&layout.strides).map(|(at, stride)| at * stride).sum::<usize>()
}

/// Visits each index of a shape, in row-major order.
pub fn for_each_index(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = vec![0; shape.len()];
    for _ in 0..shape.iter().product() {
        visit(&index);
        for (at, &length) in index.iter_mut().zip(shape).rev() {
            *at = if *at + 1 < length { *at + 1 } else { 0 };
            if *at > 0 {
                break;
            }
        }
    }
}

/// The memory that one step uses.
pub struct Slots<'a> {
    locked: Vec<MutexGuard<'a, Vec<u8>>>,
    /// The place in `locked` of each slot. Two slots may hold one buffer.
    places: Vec<usize>,
    /// The numbers that the run was given.
    pub arguments: &'a [Constant],
}

impl<'a> Slots<'a> {
    pub fn of(
        step: &Step,
        buffers: &'a [Buffer],
        arguments: &'a [Constant],
    ) -> BackendResult<Self> {
        let (mut distinct, mut places) = (Vec::new(), vec![0; buffers.len()]);
        for view in step.operands() {
            let known = distinct.iter().position(|&known| known == &buffers[view.slot]);
            places[view.slot] = known.unwrap_or(distinct.len());
            distinct.extend(known.is_none().then_some(&buffers[view.slot]));
        }
        let locked = distinct.into_iter().map(|buffer| buffer.native().map(Memory::lock));
        Ok(Self { locked: locked.collect::<BackendResult<_>>()?, places, arguments })
    }

    pub fn get(&self, view: &View, index: &[usize]) -> Value {
        let (at, block) = (place(view, index), view.dtype.block_len());
        let b = &self.locked[self.places[view.slot]][at / block * view.dtype.size()..];
        match view.dtype {
            DType::F32 => Float(f32::from_le_bytes([b[0], b[1], b[2], b[3]])),
            DType::F16 => Float(f16::from_le_bytes([b[0], b[1]]).into()),
            DType::BF16 => Float(bf16::from_le_bytes([b[0], b[1]]).into()),
            DType::I64 => Integer(i64::from_le_bytes(std::array::from_fn(|byte| b[byte]))),
            DType::I32 => Integer(i32::from_le_bytes([b[0], b[1], b[2], b[3]]).into()),
            DType::U32 => Integer(u32::from_le_bytes([b[0], b[1], b[2], b[3]]).into()),
            DType::I16 => Integer(i16::from_le_bytes([b[0], b[1]]).into()),
            DType::U16 => Integer(u16::from_le_bytes([b[0], b[1]]).into()),
            DType::I8 => Integer(b[0].cast_signed().into()),
            other => {
                other.blocks().map_or(Integer(b[0].into()), |own| Float(own.element(b, at % block)))
            }
        }
    }

    pub fn set(&mut self, view: &View, index: &[usize], value: Value) {
        let bits = match view.dtype {
            DType::F32 => value.float().to_bits().into(),
            DType::F16 => f16::from_f32(value.float()).to_bits().into(),
            DType::BF16 => bf16::from_f32(value.float()).to_bits().into(),
            _ => value.integer(),
        };
        let (size, memory) = (view.dtype.size(), &mut self.locked[self.places[view.slot]]);
        memory[place(view, index) * size..][..size].copy_from_slice(&bits.to_le_bytes()[..size]);
    }
}
