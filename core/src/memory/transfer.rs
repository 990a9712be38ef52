//! Moves bytes between the host and buffers.

use heapwise_backend::{Backend, Buffer, Layout};
use heapwise_compiler::Sharding;
use parking_lot::Mutex;

use super::Shards;
use super::download::{Span, spans};
use crate::error::Fault;
use crate::{Device, Element};

/// The buffer of a tensor in host memory, where kernels cannot read that. The backend never sees it.
pub(crate) struct HostBytes(pub Mutex<Vec<u8>>);

/// The most bytes that an upload in pieces holds on the host.
const PIECE_BYTES: usize = 4 << 20;

pub(crate) fn upload(device: &Device, shards: &Shards, bytes: &[u8]) -> Result<(), Fault> {
    let shard_bytes = shards.sharding.dtype.bytes(shards.sharding.shard_len) as usize;
    let mut pieces = bytes.chunks(shard_bytes).enumerate();
    pieces.try_for_each(|(shard, bytes)| write(device, shards.buffer(shard), 0, bytes))
}

/// Asks `fill` for each piece, by its first element. `T` is the shards' own type, or `u8`.
pub(crate) fn upload_pieces<T: Element>(
    device: &Device,
    shards: &Shards,
    mut fill: impl FnMut(usize, &mut [T]) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let Sharding { len, shard_len, dtype, .. } = shards.sharding;
    // An even number of blocks is whole words.
    let piece_len = 2 * dtype.fitting(PIECE_BYTES / 2);
    let items = |elements| dtype.bytes(elements) as usize / size_of::<T>();
    let mut host = vec![T::zeroed(); items(piece_len.min(len))];
    for (shard, start) in (0..len).step_by(shard_len).enumerate() {
        let end = len.min(start + shard_len);
        for first in (start..end).step_by(piece_len) {
            let piece = &mut host[..items(piece_len.min(end - first))];
            fill(first, piece)?;
            write(
                device,
                shards.buffer(shard),
                dtype.bytes(first - start),
                bytemuck::cast_slice(piece),
            )?;
        }
    }
    Ok(())
}

pub(crate) fn write(
    device: &Device,
    buffer: &Buffer,
    offset: u64,
    bytes: &[u8],
) -> Result<(), Fault> {
    if let Some(HostBytes(host)) = buffer.try_native() {
        host.lock()[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        return Ok(());
    }
    device.with_free_memory(|| device.0.backend.write(buffer, offset, bytes))?;
    device.count(|counters| {
        counters.uploads += 1;
        counters.uploaded_bytes += bytes.len() as u64;
    });
    Ok(())
}

/// Fills `left` with the bytes of a contiguous layout.
pub(crate) async fn read(
    device: &Device,
    shards: &Shards,
    layout: &Layout,
    bytes: &mut [u8],
) -> Result<(), Fault> {
    read_spans(device, spans(shards, layout), bytes).await
}

/// Blocks until it has filled `bytes` from the start of a buffer.
pub(crate) fn read_now(device: &Device, buffer: &Buffer, bytes: &mut [u8]) -> Result<(), Fault> {
    if cfg!(target_family = "wasm") {
        return Err(Fault::Invalid(
            "a browser cannot write to a tensor in host memory; make it on the device".into(),
        ));
    }
    pollster::block_on(read_spans(device, Span::pieces(buffer, 0..bytes.len()), bytes))
}

/// Copies all of some shards to others, through the host, and blocks.
pub(crate) fn copy(device: &Device, from: &Shards, to: &Shards) -> Result<(), Fault> {
    upload_pieces(device, to, |first, piece: &mut [u8]| {
        let flat = Layout::dense(&[from.sharding.dtype.fitting(piece.len())]);
        pollster::block_on(read(device, from, &Layout { offset: first, ..flat }, piece))
    })
}

async fn read_spans(
    device: &Device,
    spans: impl Iterator<Item = Span>,
    mut left: &mut [u8],
) -> Result<(), Fault> {
    let mut download = device.0.downloads.lock().pop().unwrap_or_default();
    let mut spans = spans.peekable();
    while spans.peek().is_some() {
        download.clear();
        while let Some(span) = spans.next_if(|span| download.has_space(span)) {
            download.add(span);
        }
        let finished = device.0.checkpoint.as_ref().map(|own| own.on_finish());
        download.start(device)?;
        download.ready().await;
        finished.into_iter().for_each(|call| call());
        download.finish(|bytes| {
            if let Some(place) = left.split_off_mut(..bytes.len()) {
                place.copy_from_slice(bytes);
            }
        })?;
    }
    device.0.downloads.lock().push(download);
    Ok(())
}
