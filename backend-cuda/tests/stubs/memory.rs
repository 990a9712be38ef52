//! Systems on which memory is not what the driver says.

use heapwise_conformance::Trial;
use heapwise_core::{Residency, Tensor};

use crate::machine::{on, open};

/// All that the stub says is free.
const DRIVER_FREE: u64 = 1 << 20;

pub fn trials() -> Vec<Trial> {
    vec![
        on(
            "a_discrete_gpu_has_what_its_driver_says",
            |m| m.cuda(13000),
            || {
                assert_eq!(open().memory().device.driver_free, Some(DRIVER_FREE));
            },
        ),
        on(
            "an_integrated_gpu_may_use_the_page_cache",
            |m| m.cuda(13000).set("STUB_INTEGRATED", "1"),
            || {
                let memory = open().memory().device;
                assert!(
                    memory.driver_free > Some(DRIVER_FREE) && memory.driver_free <= memory.capacity
                );
            },
        ),
        on(
            "the_host_heap_is_what_wsl_will_pin",
            |m| m.cuda(13000).set("STUB_PIN_MIB", "300"),
            || {
                assert_eq!(open().info().capacity(Residency::Host), Some(256 << 20));
            },
        ),
        on(
            "copies_go_on_when_nothing_more_can_be_pinned",
            |m| m.cuda(13000).set("STUB_PIN_MIB", "0"),
            || {
                let values = Vec::from_iter(0..100_000);
                let x = Tensor::from_slice(&open(), &values, &[values.len()]).unwrap();
                assert_eq!(x.to_vec::<i32>().unwrap(), values);
            },
        ),
    ]
}
