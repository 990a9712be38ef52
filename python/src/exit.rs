//! Ends a forked child without the exit handlers of its parent's Vulkan driver, which may wait for
//! threads that the child lacks.

use std::ffi::{c_int, c_void};
use std::ptr;

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

extern "C" fn leave(status: c_int, _: *mut c_void) {
    // SAFETY: null stands for every stream, and the process is ending anyway.
    unsafe {
        libc::fflush(ptr::null_mut());
        libc::_exit(status)
    }
}

/// Handlers run last to first, so Python's and those that the child adds still do.
pub fn skip_inherited_handlers() {
    // SAFETY: the name ends in a zero, the flag loads nothing, and Python never unloads `leave`.
    unsafe {
        if !libc::dlopen(c"libvulkan.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD).is_null()
        {
            on_exit(leave, ptr::null_mut());
        }
    }
}
