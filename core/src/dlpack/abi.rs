//! The structures of `dlpack.h`, and the ownership of one.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

pub(super) const VERSION: [u32; 2] = [1, 0];
pub(super) const READ_ONLY: u64 = 1;
pub(super) const IS_COPIED: u64 = 2;

/// `DLTensor`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Description {
    pub data: *mut c_void,
    pub device: [i32; 2],
    pub rank: i32,
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
    pub shape: *const i64,
    pub strides: *const i64,
    pub byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    tensor: Description,
}

/// `DLManagedTensor`.
#[repr(C)]
struct Legacy {
    tensor: Description,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

struct OwnedLegacy(NonNull<Legacy>);

impl Drop for OwnedLegacy {
    fn drop(&mut self) {
        // SAFETY: `self` owns the structure, whose deleter is called once.
        unsafe { self.0.as_ref().deleter.inspect(|delete| delete(self.0.as_ptr())) };
    }
}

/// A tensor on its way between two libraries. Dropping it calls its deleter.
#[derive(Debug)]
pub struct ManagedTensor(NonNull<Versioned>);

// SAFETY: DLPack lets any thread call a deleter, and the structure is only read.
unsafe impl Send for ManagedTensor {}
// SAFETY: as above.
unsafe impl Sync for ManagedTensor {}

impl ManagedTensor {
    /// `owner` keeps alive all that `tensor` points to.
    pub(super) fn new<T>(tensor: Description, flags: u64, owner: T) -> Self {
        unsafe extern "C" fn delete<T>(managed: *mut Versioned) {
            // SAFETY: both boxes were made below, and a deleter is called once.
            drop(unsafe { Box::from_raw(Box::from_raw(managed).context.cast::<T>()) });
        }
        let context = Box::into_raw(Box::new(owner)).cast();
        let managed =
            Versioned { version: VERSION, context, deleter: Some(delete::<T>), flags, tensor };
        Self(Box::leak(Box::new(managed)).into())
    }

    /// Takes over a `DLManagedTensorVersioned`.
    ///
    /// # Safety
    /// It must be valid and the caller's to give. Until it is dropped, and every tensor made from
    /// it, others may write to its memory only while heapwise has no work on that.
    pub unsafe fn from_raw(versioned: NonNull<c_void>) -> Self {
        Self(versioned.cast())
    }

    /// Takes over a `DLManagedTensor`, the form before DLPack 1.
    ///
    /// # Safety
    /// As [`from_raw`](Self::from_raw).
    pub unsafe fn from_legacy(legacy: NonNull<c_void>) -> Self {
        let legacy = OwnedLegacy(legacy.cast());
        // SAFETY: the caller says that it is valid.
        Self::new(unsafe { legacy.0.as_ref() }.tensor, 0, legacy)
    }

    /// A `DLManagedTensorVersioned`, whose deleter the receiver must call.
    pub fn into_raw(self) -> NonNull<c_void> {
        ManuallyDrop::new(self).0.cast()
    }

    /// A `DLManagedTensor`, whose deleter the receiver must call. That form has no flags, so a
    /// tensor that is [read-only](Self::is_read_only) gives `None`.
    pub fn into_legacy(self) -> Option<NonNull<c_void>> {
        unsafe extern "C" fn delete(legacy: *mut Legacy) {
            // SAFETY: the box and its context were made below, and a deleter is called once.
            drop(NonNull::new(unsafe { Box::from_raw(legacy) }.context.cast()).map(ManagedTensor));
        }
        let (tensor, _) = self.contents().filter(|_| !self.is_read_only())?;
        let legacy = Legacy { tensor, context: self.into_raw().as_ptr(), deleter: Some(delete) };
        Some(NonNull::from(Box::leak(Box::new(legacy))).cast())
    }

    /// Whether the receiver must not write to it.
    pub fn is_read_only(&self) -> bool {
        self.contents().is_none_or(|(_, flags)| flags & READ_ONLY != 0)
    }

    /// Tells the receiver that nobody else uses the memory.
    pub fn marked_as_copied(mut self) -> Self {
        if self.contents().is_some() {
            // SAFETY: `self` owns the structure, which is of this version.
            unsafe { self.0.as_mut().flags |= IS_COPIED };
        }
        self
    }

    /// The tensor and its flags, unless it is of another major version.
    pub(super) fn contents(&self) -> Option<(Description, u64)> {
        let managed = self.0.as_ptr();
        // SAFETY: every version starts with its number, and the rest is read only in this one.
        unsafe {
            ((*managed).version[0] == VERSION[0]).then(|| ((*managed).tensor, (*managed).flags))
        }
    }
}

impl Drop for ManagedTensor {
    fn drop(&mut self) {
        let managed = self.0.as_ptr();
        // SAFETY: `self` owns the structure, and every version has its deleter in this place.
        unsafe { (*managed).deleter.inspect(|delete| delete(managed)) };
    }
}
