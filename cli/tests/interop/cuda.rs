use std::ptr::NonNull;
use std::slice::from_ref;
use std::thread;

use cudarc::driver::{result, sys};
use heapwise::interop::cuda as interop;
use heapwise::prelude::*;

use crate::{BYTES, ELEMENTS, open, ramp, read_and_change};

pub fn trials() -> Vec<heapwise_conformance::Trial> {
    heapwise_conformance::trials![
        an_application_and_heapwise_share_memory_in_its_context,
        an_application_may_wait_for_the_context_at_any_time,
    ]
}

/// Makes a context, which is then the thread's current one.
fn new_context() -> sys::CUcontext {
    let (mut context, device) = (std::ptr::null_mut(), result::device::get(0).unwrap());
    // SAFETY: the call writes one handle.
    unsafe { sys::cuCtxCreate_v4(&mut context, std::ptr::null_mut(), 0, device) }.result().unwrap();
    context
}

fn an_application_and_heapwise_share_memory_in_its_context() {
    open("cuda");
    let context = new_context();
    // SAFETY: the context is current until it is destroyed, after heapwise has let go.
    unsafe {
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

fn an_application_may_wait_for_the_context_at_any_time() {
    open("cuda");
    let (context, options) = (new_context(), DeviceOptions::default());
    // SAFETY: the context is destroyed after the device.
    let device = unsafe { interop::open(NonNull::new(context.cast()).unwrap(), &options) }.unwrap();
    thread::scope(|scope| {
        let worker = scope.spawn(|| {
            let x = Tensor::from_slice(&device, &ramp(), &[8, 8]).unwrap();
            for shift in 0..100 {
                let work =
                    |x: &[Tensor], _: &mut [Tensor]| Ok(vec![x[0].add(shift)?.sum(.., false)?]);
                let mut program = heapwise::compile(from_ref(&x), &[], work).unwrap();
                let sum = program.run(from_ref(&x), &mut []).unwrap()[0].to_vec::<f32>().unwrap();
                assert_eq!(sum, [2016.0 + 64.0 * shift as f32]);
            }
        });
        while !worker.is_finished() {
            result::ctx::synchronize().unwrap();
        }
    });
    drop(device);
    // SAFETY: nothing uses the context any more.
    unsafe { sys::cuCtxDestroy_v2(context) }.result().unwrap();
}
