//! The few calls that compile with a Linux build of DXC from before 1.7.2212.
//!
//! Its vtables have two more entries than later ones, and no crate for it still builds.

use std::ffi::c_void;
use std::{mem, ptr, slice};

use libloading::Library;

#[repr(C)]
struct Guid(u32, u16, u16, [u8; 8]);

const fn guid(id: u128) -> Guid {
    Guid((id >> 96) as u32, (id >> 80) as u16, (id >> 64) as u16, (id as u64).to_be_bytes())
}

const CLSID_COMPILER: Guid = guid(0x73e22d93_e6ce_47f3_b5bf_f0664f39c1b0);
const IID_COMPILER_3: Guid = guid(0x228b4687_5a6a_4730_900c_9702b2203f54);
const IID_RESULT: Guid = guid(0x58346cda_dde7_4497_9461_6f87af5e0659);
const UTF_8: u32 = 65001;

/// The places of methods in their vtables. `IUnknown` has three, and two destructors.
const RELEASE: usize = 2;
const COMPILE: usize = 5;
const GET_STATUS: usize = 5;
const GET_ERROR_BUFFER: usize = 7;
const GET_BUFFER_POINTER: usize = 5;
const GET_BUFFER_SIZE: usize = 6;

#[repr(C)]
struct DxcBuffer {
    bytes: *const u8,
    size: usize,
    encoding: u32,
}

type This = *const *const *const c_void;
type Create = unsafe extern "C" fn(&Guid, &Guid, &mut This) -> i32;
type Compile =
    unsafe extern "C" fn(This, &DxcBuffer, *const *const u32, u32, This, &Guid, &mut This) -> i32;
type Getter<T> = unsafe extern "C" fn(This, &mut T) -> i32;
type Property<T> = unsafe extern "C" fn(This) -> T;

/// # Safety
/// The object must be alive, and have a method of type `F` at that place.
unsafe fn method<F>(this: This, place: usize) -> F {
    // SAFETY: An object starts with the address of its vtable.
    unsafe { mem::transmute_copy(&*(*this).add(place)) }
}

/// Gives the compiler's messages if it fails. `arguments` are separated by spaces.
///
/// # Safety
/// `dxc` must be a Linux build from before 1.7.2212.
pub unsafe fn compile(dxc: &Library, hlsl: &str, arguments: &str) -> Result<(), String> {
    let wide = |text: &str| Vec::from_iter(text.chars().map(u32::from).chain([0]));
    let arguments = Vec::from_iter(arguments.split(' ').map(wide));
    let pointers = Vec::from_iter(arguments.iter().map(Vec::as_ptr));
    let (list, count) = (pointers.as_ptr(), pointers.len() as u32);
    let source = DxcBuffer { bytes: hlsl.as_ptr(), size: hlsl.len(), encoding: UTF_8 };
    let [mut compiler, mut result, mut errors, no_includes]: [This; 4] = [ptr::null(); 4];
    let mut status = -1;
    // SAFETY: The types and places are those of `dxcapi.h`. Each object is used only after the call
    // that made it has succeeded, and before it is released.
    unsafe {
        let create = dxc.get::<Create>(b"DxcCreateInstance").unwrap();
        assert_eq!(create(&CLSID_COMPILER, &IID_COMPILER_3, &mut compiler), 0);
        let compile = method::<Compile>(compiler, COMPILE);
        assert_eq!(
            compile(compiler, &source, list, count, no_includes, &IID_RESULT, &mut result),
            0
        );
        assert_eq!(method::<Getter<i32>>(result, GET_STATUS)(result, &mut status), 0);
        let mut outcome = Ok(());
        if status != 0 {
            assert_eq!(method::<Getter<This>>(result, GET_ERROR_BUFFER)(result, &mut errors), 0);
            let text = method::<Property<*const u8>>(errors, GET_BUFFER_POINTER)(errors);
            let size = method::<Property<usize>>(errors, GET_BUFFER_SIZE)(errors);
            outcome = Err(String::from_utf8_lossy(slice::from_raw_parts(text, size)).into());
        }
        for object in [errors, result, compiler].into_iter().filter(|object| !object.is_null()) {
            method::<Property<u32>>(object, RELEASE)(object);
        }
        outcome
    }
}
