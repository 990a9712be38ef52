//! Brings bytes to the host in bounded pieces.

use std::future::poll_fn;
use std::ops::Range;

use heapwise_backend::{Backend, Download, Layout, Region};

use crate::Device;
use crate::error::Fault;
use crate::memory::{Sharding, Storage};

/// The most bytes in one copy, so that host-visible memory does not grow with a tensor.
const LANE_BYTES: u64 = 16 << 20;

/// Some bytes of a buffer, and the whole words around them that a backend can copy.
pub(crate) struct Span {
    region: Region,
    wanted: Range<usize>,
}

/// The spans of a contiguous layout, in order.
pub(crate) fn spans<'a>(storage: &'a Storage, layout: &Layout) -> impl Iterator<Item = Span> + 'a {
    let Sharding { shard_len, dtype, .. } = storage.sharding;
    let most = dtype.fitting(LANE_BYTES as usize - 4);
    let mut left = layout.offset..layout.offset + layout.len();
    std::iter::from_fn(move || {
        let (shard, first) = (left.start / shard_len, left.start % shard_len);
        let count = left.len().min(shard_len - first).min(most);
        left.start += count;
        let [start, length] = [first, count].map(|n| dtype.bytes(n) as usize);
        let skipped = start % 4;
        let wanted = skipped..skipped + length;
        (count > 0).then(|| {
            let (offset, bytes) = ((start - skipped) as u64, wanted.end.next_multiple_of(4) as u64);
            Span { region: Region { buffer: storage.buffer(shard).clone(), offset, bytes }, wanted }
        })
    })
}

/// One path to the host, and the spans of its next or current copy. It allocates only to grow.
#[derive(Default)]
pub(crate) struct Lane {
    download: Option<(u64, Box<dyn Download>)>,
    regions: Vec<Region>,
    /// Where the wanted bytes are among those copied.
    wanted: Vec<Range<usize>>,
    bytes: u64,
}

impl Lane {
    pub fn clear(&mut self) {
        self.regions.clear();
        self.wanted.clear();
        self.bytes = 0;
    }

    pub fn has_room(&self, span: &Span) -> bool {
        self.bytes + span.region.bytes <= LANE_BYTES
    }

    pub fn add(&mut self, Span { region, wanted }: Span) {
        self.wanted.push(self.bytes as usize + wanted.start..self.bytes as usize + wanted.end);
        self.bytes += region.bytes;
        self.regions.push(region);
    }

    /// Starts to copy the spans, behind the work queued so far.
    pub fn start(&mut self, device: &Device) -> Result<(), Fault> {
        let (_, download) = match self.download.take().filter(|(room, _)| *room >= self.bytes) {
            Some(large_enough) => self.download.insert(large_enough),
            None => {
                let capacity = self.bytes.next_power_of_two().max(256);
                let download = device.with_free_memory(|| device.0.backend.download(capacity))?;
                self.download.insert((capacity, download))
            }
        };
        device.with_free_memory(|| download.start(&self.regions))?;
        self.regions.clear();
        device.count(|counters| {
            counters.downloads += 1;
            counters.downloaded_bytes += self.bytes;
        });
        Ok(())
    }

    pub async fn ready(&mut self) {
        if let Some((_, download)) = &mut self.download {
            poll_fn(|context| download.poll_ready(context)).await;
        }
    }

    /// Waits for the copy, and lends the bytes of each span in turn.
    pub fn finish(&mut self, mut receive: impl FnMut(&[u8])) -> Result<(), Fault> {
        let Some((_, download)) = &mut self.download else { return Ok(()) };
        let mut each = |bytes: &[u8]| self.wanted.iter().for_each(|at| receive(&bytes[at.clone()]));
        Ok(download.finish(&mut each)?)
    }
}
