//! How a tensor's elements are divided among buffers.

use std::ops::Range;

use heapwise_backend::{DType, Layout, Residency};

/// Every buffer is a multiple of this size: the largest offset alignment that WebGPU allows.
pub const BUFFER_ALIGNMENT: u64 = 256;

/// The largest buffer, so that a kernel's byte offsets fit in an `i32`.
pub const MAX_BUFFER: u64 = (1 << 31) - BUFFER_ALIGNMENT;

/// A flat run of elements, cut into shards of one length. The last may be shorter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sharding {
    pub dtype: DType,
    pub len: usize,
    pub shard_len: usize,
    pub residency: Residency,
}

impl Sharding {
    /// Cuts along the outermost axis that allows it, so that rows and heads stay whole.
    pub fn new(dtype: DType, shape: &[usize], max_buffer: u64) -> Self {
        let len = shape.iter().product::<usize>();
        // A quantised element is less than a byte, and kernels count elements in an `i32` too.
        let most = dtype.fitting(max_buffer as usize).min(MAX_BUFFER as usize);
        if len <= most {
            return Self { dtype, len, shard_len: len.max(1), residency: Residency::Device };
        }
        let blocks = Layout::dense(shape).strides;
        let block = blocks.into_iter().find(|&block| block <= most).unwrap_or(1);
        // A multiple of 64 rows keeps tiles full, and the pieces of a product's output aligned.
        let rows = most / block;
        let rows = if rows >= 64 { rows - rows % 64 } else { rows };
        Self { dtype, len, shard_len: rows * block, residency: Residency::Device }
    }

    pub fn count(&self) -> usize {
        self.len.div_ceil(self.shard_len)
    }

    pub fn bytes(&self) -> u64 {
        self.dtype.bytes(self.len)
    }

    /// The size of the buffer that holds a shard.
    pub fn buffer_bytes(&self, shard: usize) -> u64 {
        let len = self.shard_len.min(self.len - shard * self.shard_len);
        self.dtype.bytes(len).next_multiple_of(BUFFER_ALIGNMENT)
    }

    /// The shard that holds all of a layout, if one does.
    pub fn shard_of(&self, layout: &Layout) -> Option<usize> {
        let fits = layout.offset % self.shard_len + layout.span() <= self.shard_len;
        fits.then_some(layout.offset / self.shard_len)
    }

    /// Divides an axis into the longest runs that each stay in one shard. An index that spans
    /// shards by itself gets a run of its own.
    pub fn runs(&self, layout: &Layout, axis: usize) -> Vec<Range<usize>> {
        let (length, stride) = (layout.shape[axis], layout.strides[axis]);
        let inner = layout.narrow(axis, 0, 1).span();
        let mut runs = Vec::new();
        let mut start = 0;
        while start < length {
            let room = self.shard_len - (layout.offset + start * stride) % self.shard_len;
            let end = length.min(start + 1 + room.saturating_sub(inner) / stride);
            runs.push(start..end);
            start = end;
        }
        runs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_embedding_is_cut_between_rows() {
        let sharding = Sharding::new(DType::F16, &[151_936, 1024], 128 << 20);
        assert_eq!((sharding.count(), sharding.shard_len), (3, 65_536 * 1024));
        assert_eq!(sharding.buffer_bytes(2), (151_936 - 2 * 65_536) * 2048);
    }

    #[test]
    fn a_row_larger_than_a_buffer_is_cut_too() {
        assert_eq!(Sharding::new(DType::F32, &[2, 3, 20], 256).shard_len, 60);
        assert_eq!(Sharding::new(DType::F32, &[2, 4, 20], 256).shard_len, 60);
        assert_eq!(Sharding::new(DType::F32, &[2, 100], 256).shard_len, 64);
        assert_eq!(Sharding::new(DType::F32, &[0, 100], 256).count(), 0);
    }

    #[test]
    fn a_quantised_tensor_is_cut_between_blocks_and_under_2_to_the_31_elements() {
        let sharding = Sharding::new(DType::Q6_K, &[3, 1024], 512);
        assert_eq!((sharding.shard_len, sharding.buffer_bytes(5)), (512, 512));
        assert_eq!(Sharding::new(DType::Q4_0, &[2, 4096], 256).shard_len, 448);
        #[cfg(target_pointer_width = "64")]
        assert_eq!(Sharding::new(DType::Q2_K, &[1 << 20, 4096], MAX_BUFFER).count(), 3);
    }

    #[test]
    fn a_row_that_spans_shards_gets_a_run_of_its_own() {
        let sharding = Sharding::new(DType::F32, &[150], 256);
        let rows = Layout::dense(&[6, 25]);
        assert_eq!(sharding.runs(&rows, 0), [0..2, 2..3, 3..5, 5..6]);
        assert_eq!(sharding.shard_of(&rows.narrow(0, 2, 1)), None);
        assert_eq!(sharding.shard_of(&rows.narrow(0, 3, 2)), Some(1));
    }
}
