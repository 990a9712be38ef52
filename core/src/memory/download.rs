//! Brings bytes to the host in bounded pieces.

use std::future::poll_fn;
use std::ops::Range;

use heapwise_backend::{Backend, Buffer, Download, Layout, Region};
use heapwise_compiler::Sharding;

use super::Shards;
use super::transfer::HostBytes;
use crate::Device;
use crate::error::Fault;

/// The most bytes in one copy, so that host-visible memory does not grow with a tensor.
const MAX_BYTES: usize = 16 << 20;

/// Some bytes of a buffer, and the whole words around them that a backend can copy.
pub(crate) struct Span {
    region: Region,
    wanted: Range<usize>,
}

impl Span {
    pub fn pieces(buffer: &Buffer, bytes: Range<usize>) -> impl Iterator<Item = Self> {
        let (most, end) = (MAX_BYTES - 4, bytes.end);
        bytes.step_by(most).map(move |start| {
            let wanted = start % 4..start % 4 + most.min(end - start);
            let (offset, bytes) =
                ((start - wanted.start) as u64, wanted.end.next_multiple_of(4) as u64);
            Self { region: Region { buffer: buffer.clone(), offset, bytes }, wanted }
        })
    }
}

/// The spans of a contiguous layout, in order.
pub(crate) fn spans<'a>(
    shards: &'a Shards,
    layout: &Layout,
) -> impl Iterator<Item = Span> + use<'a> {
    let Sharding { shard_len, dtype, .. } = shards.sharding;
    let (start, end) = (layout.offset, layout.offset + layout.len());
    let touched = start / shard_len..if start < end { end.div_ceil(shard_len) } else { 0 };
    touched.flat_map(move |shard| {
        let byte =
            |at: usize| dtype.bytes(at.saturating_sub(shard * shard_len).min(shard_len)) as usize;
        Span::pieces(shards.buffer(shard), byte(start)..byte(end))
    })
}

/// Where the bytes of one span are.
enum Piece {
    Downloaded(Range<usize>),
    /// They never were on the device.
    Held(Vec<u8>),
}

/// One path to the host, and the spans of its next or current copy. It allocates only to grow.
#[derive(Default)]
pub(crate) struct DownloadBuffer {
    download: Option<(u64, Box<dyn Download>)>,
    regions: Vec<Region>,
    pieces: Vec<Piece>,
    /// Those of all the spans, and of the ones that are downloaded.
    bytes: u64,
    downloaded: u64,
}

impl DownloadBuffer {
    pub fn clear(&mut self) {
        self.regions.clear();
        self.pieces.clear();
        (self.bytes, self.downloaded) = (0, 0);
    }

    pub fn has_space(&self, span: &Span) -> bool {
        self.bytes + span.region.bytes <= MAX_BYTES as u64
    }

    pub fn add(&mut self, Span { region, wanted }: Span) {
        self.bytes += region.bytes;
        if let Some(HostBytes(host)) = region.buffer.try_native() {
            return self
                .pieces
                .push(Piece::Held(host.lock()[region.offset as usize..][wanted].into()));
        }
        let start = self.downloaded as usize;
        self.pieces.push(Piece::Downloaded(start + wanted.start..start + wanted.end));
        self.downloaded += region.bytes;
        self.regions.push(region);
    }

    /// Starts to copy the spans, behind the work queued so far.
    pub fn start(&mut self, device: &Device) -> Result<(), Fault> {
        if self.downloaded == 0 {
            return Ok(());
        }
        let (_, download) =
            match self.download.take().filter(|(capacity, _)| *capacity >= self.downloaded) {
                Some(large_enough) => self.download.insert(large_enough),
                None => {
                    let capacity = self.downloaded.next_power_of_two().max(256);
                    let download =
                        device.with_free_memory(|| device.0.backend.download(capacity))?;
                    self.download.insert((capacity, download))
                }
            };
        device.with_free_memory(|| download.start(&self.regions))?;
        self.regions.clear();
        device.count(|counters| {
            counters.downloads += 1;
            counters.downloaded_bytes += self.downloaded;
        });
        Ok(())
    }

    pub async fn ready(&mut self) {
        if let Some((_, download)) = self.download.as_mut().filter(|_| self.downloaded > 0) {
            poll_fn(|context| download.poll_ready(context)).await;
        }
    }

    /// Waits for the copy, and lends the bytes of each span in turn.
    pub fn finish(&mut self, mut receive: impl FnMut(&[u8])) -> Result<(), Fault> {
        let mut each = |downloaded: &[u8]| {
            self.pieces.iter().for_each(|piece| match piece {
                Piece::Downloaded(at) => receive(&downloaded[at.clone()]),
                Piece::Held(bytes) => receive(bytes),
            });
        };
        match self.download.as_mut().filter(|_| self.downloaded > 0) {
            Some((_, download)) => download.finish(&mut each)?,
            None => each(&[]),
        }
        Ok(())
    }
}
