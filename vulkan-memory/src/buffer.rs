//! A Vulkan buffer with its memory.

use std::sync::Arc;
use std::{mem, slice};

use ash::vk::{self, BufferUsageFlags as Uses};
use heapwise_backend::{BackendError, BackendResult, Buffer, copy_in_parallel};

use crate::allocator::{ATOM_BYTES, Grant};
use crate::error::During;
use crate::{Allocator, Handles, Purpose};

/// A buffer with memory. Dropping it frees it at once, so work in flight must hold it.
pub struct BoundBuffer {
    /// The handle, for commands to name.
    pub raw: vk::Buffer,
    /// What it was made for.
    pub purpose: Purpose,
    bytes: u64,
    grant: Grant,
    /// Whether an application owns it.
    is_foreign: bool,
    allocator: Arc<Allocator>,
}

impl BoundBuffer {
    /// Makes one of a positive size within the device's limit, with undefined contents.
    pub fn new(allocator: &Arc<Allocator>, bytes: u64, purpose: Purpose) -> BackendResult<Self> {
        let bytes = bytes.next_multiple_of(ATOM_BYTES);
        let uses = match purpose {
            Purpose::Tensor | Purpose::HostTensor => {
                Uses::STORAGE_BUFFER
                    | Uses::UNIFORM_BUFFER
                    | Uses::INDIRECT_BUFFER
                    | Uses::TRANSFER_SRC
                    | Uses::TRANSFER_DST
            }
            Purpose::Staging => Uses::TRANSFER_SRC,
            Purpose::Readback => Uses::TRANSFER_DST,
        };
        let Handles { device, families, .. } = &allocator.handles;
        let mut info = vk::BufferCreateInfo::default().size(bytes).usage(uses);
        if families.len() > 1 {
            info = info.sharing_mode(vk::SharingMode::CONCURRENT).queue_family_indices(families);
        }
        // SAFETY: The size is positive, and the engine keeps it within the device's limit.
        let raw = unsafe { device.create_buffer(&info, None) }.during("vkCreateBuffer")?;
        let (grant, is_foreign) = (Grant::default(), false);
        let mut buffer =
            Self { raw, purpose, bytes, grant, is_foreign, allocator: allocator.clone() };
        buffer.grant = allocator.allocate(raw, purpose)?;
        let allocation = &buffer.grant.allocation;
        // SAFETY: The allocation was made for this buffer's requirements, and is bound to no other.
        unsafe { device.bind_buffer_memory(raw, allocation.memory(), allocation.offset()) }
            .during("vkBindBufferMemory")?;
        Ok(buffer)
    }

    /// An application's buffer, which is never mapped or freed.
    ///
    /// # Safety
    /// It must be the allocator's device's, have this size, and outlive every use.
    pub unsafe fn foreign(allocator: &Arc<Allocator>, raw: vk::Buffer, bytes: u64) -> Self {
        let (purpose, grant) = (Purpose::Tensor, Grant::default());
        Self { raw, purpose, bytes, grant, is_foreign: true, allocator: allocator.clone() }
    }

    /// Tells the engine where the memory behind its handle is.
    ///
    /// # Safety
    /// The handle must hold this buffer, and be no larger. Its backend's `wait` must show the host
    /// what the device wrote.
    pub unsafe fn locate(&self, handle: Buffer) -> Buffer {
        let Grant { allocation, heap, .. } = &self.grant;
        let ordinary =
            vk::MemoryPropertyFlags::HOST_COHERENT | vk::MemoryPropertyFlags::HOST_CACHED;
        let address = allocation.mapped_ptr().filter(|_| {
            self.purpose == Purpose::HostTensor && allocation.memory_properties().contains(ordinary)
        });
        let handle = handle.in_heap(*heap);
        match address {
            // SAFETY: The memory is cached and coherent, and stays mapped while `self` lives. The
            // caller answers for the rest.
            Some(address) => unsafe { handle.at_host_address(address.as_ptr().cast()) },
            None => handle,
        }
    }

    /// Whether the host can reach it.
    pub fn is_mapped(&self) -> bool {
        self.grant.allocation.mapped_ptr().is_some()
    }

    /// Copies `bytes` into mapped memory, where the next submission sees them.
    ///
    /// # Safety
    /// Neither the device nor another thread may be using that range.
    pub unsafe fn write(&self, offset: u64, bytes: &[u8]) -> BackendResult<()> {
        let target = self.mapped(offset, bytes.len() as u64)?;
        // SAFETY: `mapped` checked the range, and the caller says that nothing else uses it. That
        // rules out a slice from `read`, so `bytes` does not overlap it.
        unsafe { copy_in_parallel(bytes, target) };
        let Some(range) = self.incoherent_range(offset, bytes.len() as u64) else { return Ok(()) };
        // SAFETY: The range is mapped and made of whole atoms.
        unsafe { self.allocator.handles.device.flush_mapped_memory_ranges(&[range]) }
            .during("vkFlushMappedMemoryRanges")
    }

    /// The first `length` bytes of mapped memory, as the device left them.
    ///
    /// # Safety
    /// The device must have finished writing them, and nothing may write them while they are lent.
    pub unsafe fn read(&self, length: u64) -> BackendResult<&[u8]> {
        let source = self.mapped(0, length)?;
        if let Some(range) = self.incoherent_range(0, length) {
            // SAFETY: The range is mapped and made of whole atoms.
            unsafe { self.allocator.handles.device.invalidate_mapped_memory_ranges(&[range]) }
                .during("vkInvalidateMappedMemoryRanges")?;
        }
        // SAFETY: `mapped` checked the range, and the caller says that it stays as it is.
        Ok(unsafe { slice::from_raw_parts(source, length as usize) })
    }

    fn mapped(&self, offset: u64, length: u64) -> BackendResult<*mut u8> {
        let inside = offset.checked_add(length).is_some_and(|end| end <= self.bytes);
        let start = self.grant.allocation.mapped_ptr().filter(|_| inside).ok_or_else(|| {
            BackendError::Failed(format!("{length} bytes at {offset} are outside mapped memory"))
        })?;
        Ok(start.as_ptr().cast::<u8>().wrapping_add(offset as usize))
    }

    /// The whole atoms around a range, unless the memory needs no flushing.
    fn incoherent_range(&self, offset: u64, length: u64) -> Option<vk::MappedMemoryRange<'_>> {
        let properties = self.grant.allocation.memory_properties();
        if length == 0 || properties.contains(vk::MemoryPropertyFlags::HOST_COHERENT) {
            return None;
        }
        let (start, size) = whole_atoms(offset, length);
        let range = vk::MappedMemoryRange::default()
            // SAFETY: The handle only names the memory; it is neither freed nor mapped through it.
            .memory(unsafe { self.grant.allocation.memory() })
            .offset(self.grant.allocation.offset() + start)
            .size(size);
        Some(range)
    }
}

/// The start and size of the atoms that a range touches.
fn whole_atoms(offset: u64, length: u64) -> (u64, u64) {
    let start = offset / ATOM_BYTES * ATOM_BYTES;
    (start, (offset + length).next_multiple_of(ATOM_BYTES) - start)
}

impl Drop for BoundBuffer {
    fn drop(&mut self) {
        if self.is_foreign {
            return;
        }
        // SAFETY: Work in flight holds the buffers that it uses, so none uses this one.
        unsafe { self.allocator.handles.device.destroy_buffer(self.raw, None) };
        self.allocator.free(mem::take(&mut self.grant));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flush_covers_every_atom_that_a_range_touches_and_no_other() {
        assert_eq!(whole_atoms(0, 1), (0, 256));
        assert_eq!(whole_atoms(256, 256), (256, 256));
        assert_eq!(whole_atoms(508, 8), (256, 512));
    }
}
