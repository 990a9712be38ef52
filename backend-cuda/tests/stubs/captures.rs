//! Graphs and lent tensors, beside another library's graph capture.

use std::slice::from_ref;

use heapwise_conformance::Trial;
use heapwise_core::nn::{linear, softmax};
use heapwise_core::{DType, Device, DeviceOptions, Residency, Tensor, compile};

use crate::machine::{calls, on, open, open_with, thread_is_restored};

/// The stream on which the stub's other library captures.
const CAPTURING: isize = 0xCA9;
/// The kernels in each chain of [`run_program`].
const CHAIN: i64 = 10;

pub fn trials() -> Vec<Trial> {
    vec![
        on(
            "the_oldest_driver_has_every_call",
            |m| m.cuda(12000),
            || {
                use_and_close();
                assert_eq!(
                    [calls(c"plain edges") > 0, calls(c"programmatic edges") > 0],
                    [true, false]
                );
            },
        ),
        on("a_new_driver_gets_no_call_that_voids_a_capture", |m| m.cuda(13000), use_and_close),
        on(
            "graphs_are_cut_at_cublaslt_and_have_programmatic_edges",
            |m| m.cuda(12030),
            || {
                run_program(&open(), DType::F32);
                let graphs = calls(c"cuGraphCreate");
                assert!(graphs > 0 && graphs % 2 == 0, "{graphs}");
                assert_eq!(calls(c"cuGraphAddKernelNode_v2"), graphs * CHAIN);
                assert_eq!(calls(c"programmatic edges"), graphs * (CHAIN - 1));
                assert_eq!(calls(c"plain edges"), 0);
            },
        ),
        on(
            "a_graph_holds_our_own_gemm",
            |m| m.cuda(12030),
            || {
                run_program(&open(), DType::F16);
                let graphs = calls(c"cuGraphCreate");
                assert!(graphs > 0 && calls(c"cuTensorMapEncodeTiled") > 0);
                assert_eq!(
                    calls(c"programmatic edges"),
                    calls(c"cuGraphAddKernelNode_v2") - graphs
                );
                assert!(calls(c"cuGraphAddKernelNode_v2") > graphs * 2 * CHAIN);
            },
        ),
        on(
            "graphs_can_be_turned_off",
            |m| m.cuda(13000),
            || {
                let mut options = DeviceOptions::default();
                options.no_cuda_graphs = true;
                run_program(&open_with(options), DType::F32);
                assert!(calls(c"cuGraphCreate") == 0 && calls(c"cuLaunchKernelEx") > 0);
            },
        ),
        on("lent_memory_is_reused_only_after_a_wait", |m| m.cuda(13000), lend_and_free),
        on("lent_memory_does_not_pile_up", |m| m.cuda(13000), lend_many),
        on("borrowed_memory_is_waited_for_only_if_lent_on", |m| m.cuda(13000), borrow_and_free),
        on(
            "a_capturing_consumer_is_not_tied_to_our_stream",
            |m| m.cuda(13000),
            || {
                let x = floats(&open(), 64);
                let waits = calls(c"cuStreamSynchronize");
                // SAFETY: the stub knows the stream.
                drop(unsafe { x.to_dlpack_on(CAPTURING) }.unwrap());
                assert!(calls(c"cuStreamSynchronize") > waits);
            },
        ),
    ]
}

fn floats(device: &Device, count: usize) -> Tensor {
    Tensor::from_slice(device, &vec![1f32; count], &[count]).unwrap()
}

/// Replays two chains of kernels with a large matmul between them.
fn run_program(device: &Device, dtype: DType) {
    let x = Tensor::zeros(device, dtype, &[128, 128]).unwrap();
    let chain = |x: &Tensor| (0..CHAIN).try_fold(x.clone(), |x, _| softmax(&x, -1));
    let work = |x: &[Tensor], _: &mut [Tensor]| Ok(vec![chain(&linear(&chain(&x[0])?, &x[0])?)?]);
    let mut program = compile(from_ref(&x), &[], work).unwrap();
    for _ in 0..4 {
        program.run(from_ref(&x), &mut []).unwrap()[0].to_bytes().unwrap();
    }
}

fn use_and_close() {
    let device = open();
    let run_each = || [DType::F32, DType::F16].map(|dtype| run_program(&device, dtype));
    run_each();
    assert!(calls(c"cuGraphLaunch") > 0);
    device.start_profile();
    run_each();
    assert!(!device.finish_profile().is_empty() && calls(c"cuEventElapsedTime") > 0);
    drop(floats(&device.with_residency(Residency::Host), 64));
    drop(floats(&device, 64).to_dlpack().unwrap());
    device.memory();
    device.trim().unwrap();
    drop(device);
    assert_eq!(calls(c"cuDevicePrimaryCtxRelease_v2"), calls(c"cuDevicePrimaryCtxRetain"));
    assert!(thread_is_restored());
}

/// The calls in which the driver waits for every stream.
fn waits_for_all() -> i64 {
    calls(c"cuMemFree_v2") + calls(c"cuMemFreeHost")
}

fn address(tensor: &Tensor) -> u64 {
    tensor.handle::<u64>().unwrap().0
}

fn lend_and_free() {
    let device = open();
    let mut x = floats(&device, 64);
    let lent = address(&x);
    drop(x.to_dlpack().unwrap());
    x.assign(.., 2).unwrap();
    assert_ne!(address(&x), lent, "the consumer may still be reading it");
    assert_ne!(address(&floats(&device, 64)), lent);
    assert_eq!([waits_for_all(), calls(c"cuMemFreeAsync")], [0, 0]);
    device.trim().unwrap();
    assert_eq!(calls(c"cuMemFree_v2"), 1);
    drop(x);
    device.trim().unwrap();
    assert_eq!(calls(c"cuMemFreeAsync"), calls(c"cuMemAllocFromPoolAsync"));
}

fn lend_many() {
    let device = open();
    for _ in 0..100 {
        let lent = floats(&device, 1 << 18).to_dlpack().unwrap();
        let waits = waits_for_all();
        drop(lent);
        assert_eq!(waits_for_all(), waits);
        // A 64th of the card is 16 of them.
        assert!(calls(c"cuMemAllocFromPoolAsync") - calls(c"cuMemFreeAsync") <= 17);
    }
    assert_eq!(waits_for_all(), 100 / 17);
}

fn borrow_and_free() {
    let (producer, device) = (open(), open());
    let x = floats(&producer, 64);
    let borrow = || Tensor::from_dlpack(&device, x.to_dlpack().unwrap()).unwrap();
    drop(borrow());
    assert_eq!(waits_for_all(), 0);
    drop(borrow().to_dlpack().unwrap());
    assert_eq!(waits_for_all(), 1);
}
