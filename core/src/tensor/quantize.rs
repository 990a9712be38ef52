//! Makes quantised tensors from floats on the host.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use parking_lot::Mutex;

use super::{Tensor, host};
use crate::runtime::OpContext;
use crate::{DType, Device, Result};

/// The fewest blocks that are worth handing to another thread.
const TASK_BLOCKS: usize = 512;

impl Tensor {
    /// Packs little-endian floats of the dtype `from` as q8_0 or q4_0, and uploads them as they are
    /// made. The blocks are those that llama.cpp makes. The last axis must be a multiple of 32.
    pub fn quantize(
        device: &Device,
        dtype: DType,
        shape: &[usize],
        (from, bytes): (DType, &[u8]),
    ) -> Result<Self> {
        let context = OpContext::making("quantize", device, dtype, shape);
        let pack = super::packers::packer(dtype)
            .ok_or_else(|| context.invalid("it makes q8_0 or q4_0"))?;
        context.check(heapwise_graph::check::DTypeClass::Floats.check(from))?;
        host::require_bytes(&context, from, shape, bytes)?;
        host::create(&context, device.placement(), dtype, shape, |shards| {
            crate::memory::transfer::upload_pieces(device, shards, |first, piece: &mut [u8]| {
                let (row, packed) = (32 * from.size(), dtype.size());
                let floats = bytes[first * from.size()..].chunks(TASK_BLOCKS * row);
                let tasks = piece.chunks_mut(TASK_BLOCKS * packed).zip(floats);
                let (count, tasks) = (tasks.len(), Mutex::new(tasks));
                heapwise_backend::in_parallel(count, |_| {
                    let Some((blocks, floats)) = tasks.lock().next() else { return };
                    let blocks = blocks.chunks_mut(packed).zip(floats.chunks(row));
                    blocks.for_each(|(block, floats)| pack(&widen(from, floats), block));
                });
                Ok(())
            })
        })
    }
}

fn widen(dtype: DType, bytes: &[u8]) -> [f32; 32] {
    let mut wide = [0.0; 32];
    match dtype {
        DType::F16 => {
            bytemuck::pod_read_unaligned::<[f16; 32]>(bytes).convert_to_f32_slice(&mut wide)
        }
        DType::BF16 => wide = bytemuck::pod_read_unaligned::<[bf16; 32]>(bytes).map(bf16::to_f32),
        _ => wide = bytemuck::pod_read_unaligned(bytes),
    }
    wide
}
