//! DLPack's capsules.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

use heapwise::dlpack::ManagedTensor;
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;

use crate::device::Device;
use crate::error::{Raised, Result};
use crate::gil::Unlock;
use crate::tensor::{Given, Tensor};

/// A capsule's name, its name once it is used, and how its pointer is taken over.
type Form = (&'static CStr, &'static CStr, unsafe fn(NonNull<c_void>) -> ManagedTensor);

const VERSIONED: Form =
    (c"dltensor_versioned", c"used_dltensor_versioned", ManagedTensor::from_raw);
const LEGACY: Form = (c"dltensor", c"used_dltensor", ManagedTensor::from_legacy);

/// Takes the tensor of a capsule that has not been used, and marks it as used.
///
/// # Safety
/// The object must be alive, and the GIL held.
unsafe fn take(capsule: *mut ffi::PyObject) -> Option<ManagedTensor> {
    // SAFETY: a capsule of such a name holds a valid tensor, which is its to give until renamed.
    unsafe {
        let is_named = |form: &Form| ffi::PyCapsule_IsValid(capsule, form.0.as_ptr()) == 1;
        let (name, used, take_over) = [VERSIONED, LEGACY].into_iter().find(is_named)?;
        let pointer = NonNull::new(ffi::PyCapsule_GetPointer(capsule, name.as_ptr()))?;
        ffi::PyCapsule_SetName(capsule, used.as_ptr());
        Some(take_over(pointer))
    }
}

unsafe extern "C" fn destroy(capsule: *mut ffi::PyObject) {
    // SAFETY: Python calls a capsule's destructor with the GIL held.
    drop(unsafe { take(capsule) });
}

/// The protocol has `BufferError` for what cannot be shared.
fn unshared(error: heapwise::Error) -> Raised {
    match error {
        heapwise::Error::InvalidArgument { .. } => PyBufferError::new_err(error.to_string()).into(),
        other => other.into(),
    }
}

#[pyfunction]
pub fn to_dlpack<'py>(
    py: Python<'py>,
    x: Given,
    stream: isize,
    versioned: bool,
    copied: bool,
) -> Result<Bound<'py, PyAny>> {
    // SAFETY: the protocol has the consumer give a live stream of its own.
    let managed = py.unlocked(|| unsafe { x.0.to_dlpack_on(stream) }).map_err(unshared)?;
    let managed = if copied { managed.marked_as_copied() } else { managed };
    let (name, pointer) = match versioned {
        true => (VERSIONED.0, Some(managed.into_raw())),
        false => (LEGACY.0, managed.into_legacy()),
    };
    let pointer = pointer.ok_or_else(|| {
        PyBufferError::new_err(
            "the tensor is read-only, which only DLPack 1 can say; ask for a copy",
        )
    })?;
    // SAFETY: the name is static, and the call gives a new reference or sets an exception.
    Ok(unsafe {
        Bound::from_owned_ptr_or_err(
            py,
            ffi::PyCapsule_New(pointer.as_ptr(), name.as_ptr(), Some(destroy)),
        )
    }?)
}

#[pyfunction]
pub fn from_dlpack(device: &Device, capsule: &Bound<'_, PyAny>) -> Result<Tensor> {
    // SAFETY: `capsule` is a live object, and the GIL is held.
    let managed = unsafe { take(capsule.as_ptr()) };
    let managed =
        managed.ok_or_else(|| PyBufferError::new_err("it is no unused DLPack capsule"))?;
    let tensor = capsule.py().unlocked(|| heapwise::Tensor::from_dlpack(&device.0, managed));
    Ok(tensor.map_err(unshared)?.into())
}
