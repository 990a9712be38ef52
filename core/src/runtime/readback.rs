//! Reads tensors while the device goes on working.

use std::fmt;
use std::ops::Range;

use super::OpContext;
use crate::error::Fault;
use crate::memory::{DownloadBuffer, spans};
use crate::tensor::error_flag;
use crate::{Bytes, DType, Device, Element, Result, Tensor};

/// A reusable copy of some tensors to the host.
///
/// [`start`](Self::start) queues the copy and returns, so more work can be queued behind it, and
/// waiting for the copy does not wait for that work. With contiguous tensors no larger than
/// before, it allocates nothing.
pub struct Readback {
    downloads: Vec<DownloadBuffer>,
    /// How many downloads the copy uses.
    busy: usize,
    /// The dtype of each tensor, and its bytes in `host`.
    tensors: Vec<(DType, Range<usize>)>,
    /// How many of them the caller gave. The others are their error flags.
    given: usize,
    /// Words, so that every dtype is aligned.
    host: Vec<u64>,
    stage: Stage,
    device: Device,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Idle,
    Started,
    Arrived,
}

impl Readback {
    /// Makes one for tensors on this device.
    pub fn new(device: &Device) -> Self {
        Self {
            downloads: Vec::new(),
            busy: 0,
            tensors: Vec::new(),
            given: 0,
            host: Vec::new(),
            stage: Stage::Idle,
            device: device.clone(),
        }
    }

    /// Queues a copy of the values that these tensors have now, in place of any earlier copy.
    pub fn start(&mut self, tensors: &[&Tensor]) -> Result<()> {
        let device = self.device.clone();
        let mut context = OpContext::on("readback", &device);
        context.operands = tensors;
        (self.stage, self.busy) = (Stage::Idle, 0);
        self.tensors.clear();
        self.downloads.iter_mut().for_each(DownloadBuffer::clear);

        // A copy that was made here must not be recycled before its download is queued.
        let mut copies = Vec::new();
        let mut pins = smallvec::SmallVec::<[_; 8]>::new();
        let mut end = 0usize;
        let flags = Vec::from_iter(tensors.iter().filter_map(|tensor| tensor.error_flag_tensor()));
        self.given = tensors.len();
        for tensor in tensors.iter().copied().chain(&flags) {
            context.require_here(tensor)?;
            let tensor = match tensor.layout.is_contiguous() {
                true => tensor,
                false => &*copies.push_mut(tensor.contiguous()?),
            };
            pins.push(tensor.data.stored(&context)?.pin());
            for span in spans(&pins[pins.len() - 1], &tensor.layout) {
                if self.busy == 0 || !self.downloads[self.busy - 1].has_space(&span) {
                    self.busy += 1;
                    self.downloads
                        .resize_with(self.downloads.len().max(self.busy), DownloadBuffer::default);
                }
                self.downloads[self.busy - 1].add(span);
            }
            let start = end.next_multiple_of(size_of::<u64>());
            end = start + tensor.bytes() as usize;
            self.tensors.push((tensor.dtype(), start..end));
        }
        self.launch(end).map_err(|fault| context.failed(fault))
    }

    fn launch(&mut self, bytes: usize) -> Result<(), Fault> {
        let words = bytes.div_ceil(size_of::<u64>());
        let reserved = self.host.try_reserve(words.saturating_sub(self.host.len()));
        reserved.map_err(|_| Fault::HostRefused(Bytes(bytes as u64)))?;
        self.host.resize(words, 0);
        self.downloads[..self.busy]
            .iter_mut()
            .try_for_each(|download| download.start(&self.device))?;
        self.stage = Stage::Started;
        Ok(())
    }

    /// Blocks until the copy has arrived.
    #[cfg(not(target_family = "wasm"))]
    pub fn wait(&mut self) -> Result<()> {
        self.finish()
    }

    /// Waits until the copy has arrived. It yields only on the web, and blocks elsewhere.
    pub async fn wait_async(&mut self) -> Result<()> {
        if self.stage == Stage::Started {
            for download in &mut self.downloads[..self.busy] {
                download.ready().await;
            }
        }
        self.finish()
    }

    fn finish(&mut self) -> Result<()> {
        let context = OpContext::on("readback", &self.device);
        context.require(self.stage != Stage::Idle, "there is no copy to wait for; call `start`")?;
        if std::mem::replace(&mut self.stage, Stage::Idle) == Stage::Started {
            let host: &mut [u8] = bytemuck::cast_slice_mut(&mut self.host);
            let mut places =
                self.tensors.iter().map(|(_, at)| at.clone()).filter(|at| !at.is_empty());
            let mut place = 0..0;
            let mut receive = |bytes: &[u8]| {
                if place.is_empty() {
                    place = places.next().unwrap_or_default();
                }
                host[place.start..][..bytes.len()].copy_from_slice(bytes);
                place.start += bytes.len();
            };
            for download in &mut self.downloads[..self.busy] {
                download.finish(&mut receive).map_err(|fault| context.failed(fault))?;
            }
            for (_, at) in &self.tensors[self.given..] {
                let flag = bytemuck::cast_slice::<_, u32>(&self.host)[at.start / 4];
                error_flag::verdict(flag).map_err(|fault| context.failed(fault))?;
            }
        }
        self.stage = Stage::Arrived;
        Ok(())
    }

    /// The elements of one of the tensors, in row-major order, once the copy has been waited for.
    pub fn get<T: Element>(&self, index: usize) -> Result<&[T]> {
        let context = OpContext::on("readback", &self.device);
        context.require(
            self.stage == Stage::Arrived,
            "nothing has arrived; call `start`, then `wait`",
        )?;
        let (dtype, bytes) = self.tensors[..self.given].get(index).ok_or_else(|| {
            context.invalid(format_args!("there is no tensor {index} among {}", self.given))
        })?;
        context.require(
            *dtype == T::DTYPE,
            format_args!("tensor {index} is {dtype}, not {}", T::DTYPE),
        )?;
        let bytes = &bytemuck::cast_slice::<_, u8>(&self.host)[bytes.clone()];
        bytemuck::checked::try_cast_slice(bytes).map_err(|cause| context.invalid(cause))
    }
}

impl fmt::Debug for Readback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Readback({:?} on {})", self.stage, self.device)
    }
}
