//! Declares the calls of a library, which are all looked up when it is loaded.

use std::ffi::{CStr, c_char};

use libloading::Library;

/// A library's call, or the reason why the library will not do.
///
/// # Safety
/// `F` must be the call's type, and must not be used once the library is closed.
pub(super) unsafe fn symbol<F: Copy>(library: &Library, name: &str) -> Result<F, String> {
    // SAFETY: the caller vouches for it.
    unsafe { library.get::<F>(name) }.map(|symbol| *symbol).map_err(|_| format!("it lacks {name}"))
}

/// The name that a call of the form `const char* (status)` gives a status, or else its number.
///
/// # Safety
/// The library's `call` must be of that form, and give null or a static string.
pub(super) unsafe fn status_name(library: Option<&Library>, call: &str, status: u32) -> String {
    type GetName = unsafe extern "C" fn(u32) -> *const c_char;
    // SAFETY: the caller vouches for it.
    let name = library.and_then(|library| unsafe {
        let name = symbol::<GetName>(library, call).ok()?(status);
        (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into())
    });
    name.unwrap_or_else(|| status.to_string())
}

/// Makes a `Table`, the `LOADED` one, and a function for each call. That is as unsafe as NVIDIA's
/// manual says, and gives the module's `failure` for any status but 0.
macro_rules! calls {
    (
        required { $(fn $name:ident($($arg:ident: $ty:ty),*);)* }
        optional { $(fn $late:ident($($late_arg:ident: $late_ty:ty),*);)* }
    ) => {
        pub(super) struct Table {
            $($name: unsafe extern "C" fn($($ty),*) -> u32,)*
            $($late: Option<unsafe extern "C" fn($($late_ty),*) -> u32>,)*
            pub library: libloading::Library,
        }

        pub(super) static LOADED: std::sync::OnceLock<Table> = std::sync::OnceLock::new();

        impl Table {
            pub fn new(library: libloading::Library) -> Result<Self, String> {
                use super::table::symbol;
                // SAFETY: the types are those of NVIDIA's headers, and the table owns the library.
                unsafe {
                    Ok(Self {
                        $($name: symbol(&library, stringify!($name))?,)*
                        $($late: symbol(&library, stringify!($late)).ok(),)*
                        library,
                    })
                }
            }
        }

        $(calls!(@call $name($($arg: $ty),*), |table| Some(table.$name));)*
        $(calls!(@call $late($($late_arg: $late_ty),*), |table| table.$late);)*
    };
    (@call $name:ident($($arg:ident: $ty:ty),*), $find:expr) => {
        #[allow(clippy::too_many_arguments)]
        pub unsafe fn $name($($arg: $ty),*) -> heapwise_backend::BackendResult<()> {
            let Some(call) = LOADED.get().and_then($find) else {
                let reason = concat!(stringify!($name), " is not loaded");
                return Err(heapwise_backend::BackendError::Unavailable(reason.into()));
            };
            // SAFETY: the caller vouches for the arguments.
            match unsafe { call($($arg),*) } {
                0 => Ok(()),
                status => Err(failure(stringify!($name), status)),
            }
        }
    };
}

pub(super) use calls;
