use std::ptr::NonNull;

use cudarc::driver::{result, sys};
use heapwise::interop::cuda as interop;
use heapwise::prelude::*;

use crate::{BYTES, ELEMENTS, open, ramp, read_and_change};

#[test]
fn an_application_and_heapwise_share_memory_in_its_context() {
    let Some(_) = open("cuda") else { return };
    // SAFETY: the context is current until it is destroyed, after heapwise has let go.
    unsafe {
        let mut context = std::ptr::null_mut();
        sys::cuCtxCreate_v4(&mut context, std::ptr::null_mut(), 0, result::device::get(0).unwrap())
            .result()
            .unwrap();
        let address = result::malloc_sync(BYTES as usize).unwrap();
        result::memcpy_htod_sync(address, &ramp()).unwrap();
        result::ctx::synchronize().unwrap();

        let options = DeviceOptions::default();
        let device = interop::open(NonNull::new(context.cast()).unwrap(), &options).unwrap();
        let mut tensor = interop::wrap(&device, (address, BYTES), DType::F32, &[8, 8], ()).unwrap();
        let expected = read_and_change(&mut tensor);
        assert_eq!(interop::address_of(&tensor).unwrap(), address);
        drop((tensor, device));

        let mut found = [0f32; ELEMENTS];
        result::memcpy_dtoh_sync(&mut found, address).unwrap();
        assert_eq!(found[..], expected);
        sys::cuCtxDestroy_v2(context).result().unwrap();
    }
}
