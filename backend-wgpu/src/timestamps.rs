//! Readings of the device's clock around dispatches. WebGPU takes them only around a pass.

use std::sync::Arc;

use heapwise_backend::{BackendResult, Buffer, Download, Region};
use wgpu::BufferUsages as Uses;

use crate::download::WgpuDownload;
use crate::memory::DeviceBuffer;
use crate::queue::Queue;

/// The most passes that one set of queries covers.
pub const MAX_PASSES: usize = wgpu::QUERY_SET_MAX_QUERIES as usize / 2;

/// Has `fill` make each of so many passes, and gives the ticks at their starts and ends.
pub fn around_passes(
    queue: &Arc<Queue>,
    passes: usize,
    fill: impl Fn(usize, &mut wgpu::ComputePass<'_>),
) -> BackendResult<Vec<u64>> {
    let (gpu, count) = (&queue.gpu, 2 * passes as u32);
    let bytes = u64::from(count * wgpu::QUERY_SIZE);
    let queries = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count };
    let query_set = &gpu.make(|device| device.create_query_set(&queries))?;
    let resolved = DeviceBuffer::new(gpu, bytes, Uses::QUERY_RESOLVE | Uses::COPY_SRC)?;
    let mut download =
        WgpuDownload::new(queue.clone(), bytes, |bytes, uses| DeviceBuffer::new(gpu, bytes, uses))?;

    let mut batch = queue.batch()?;
    for at in 0..passes {
        let timestamp_writes = Some(wgpu::ComputePassTimestampWrites {
            query_set,
            beginning_of_pass_write_index: Some(2 * at as u32),
            end_of_pass_write_index: Some(2 * at as u32 + 1),
        });
        let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
        fill(at, batch.begin_pass(&descriptor));
    }
    batch.encoder().resolve_query_set(query_set, 0..count, resolved.for_device(), 0);
    drop(batch);

    let mut ticks = Vec::new();
    download.start(&[Region { buffer: Buffer::new(bytes, resolved), offset: 0, bytes }])?;
    download.finish(&mut |bytes| {
        ticks.extend(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes));
    })?;
    Ok(ticks)
}
