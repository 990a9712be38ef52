//! Matrices as Hopper's tensor memory accelerator (TMA) reads them.

use cudarc::driver::sys;
use heapwise_backend::BackendResult;

use crate::libraries::cu;

/// A matrix of 16-bit elements with contiguous rows, which is copied a box at a time.
#[derive(Clone, Copy, Debug)]
pub struct TensorMap {
    pub rows: usize,
    pub columns: usize,
    /// A multiple of 16, as the matrix's address must be.
    pub row_bytes: usize,
    /// At most 256.
    pub box_rows: usize,
}

impl TensorMap {
    /// `SLAB_WIDTH` in `warp_groups.cuh`.
    pub const BOX_COLUMNS: usize = 64;
    /// The size of its encoding.
    pub const WORDS: usize = 32;

    /// The encoding for a matrix at this address. The context must be current.
    pub fn encode(&self, address: u64) -> BackendResult<[u32; Self::WORDS]> {
        let mut map = sys::CUtensorMap { opaque: [0; 16] };
        let shape = [self.columns as u64, self.rows as u64];
        let box_shape = [Self::BOX_COLUMNS as u32, self.box_rows as u32];
        // SAFETY: each array is as long as the call reads for two axes. It writes one map, and does
        // not follow the address.
        unsafe {
            cu::cuTensorMapEncodeTiled(
                &mut map,
                sys::CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT16,
                2,
                address,
                shape.as_ptr(),
                [self.row_bytes as u64].as_ptr(),
                box_shape.as_ptr(),
                [1, 1].as_ptr(),
                sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
                sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        }?;
        Ok(bytemuck::cast(map.opaque))
    }
}
