//! When a device with an interrupt asks it, and when it waits for its queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use heapwise_core::{DType, Interrupt, Tensor};

use crate::dry::Dry;

/// The questions and the waits in 40 matmuls, of which 16 fill the queue.
fn questions_and_waits(reads_each: bool) -> (u64, u64) {
    let (dry, questions) =
        (Dry { can_download: true, ..Dry::default() }, Arc::new(AtomicU64::new(0)));
    let counted = questions.clone();
    let interrupt = Interrupt::new(move || counted.fetch_add(1, Relaxed) == u64::MAX);
    let device = dry.open(|options| options.interrupt = Some(interrupt));
    let x = Tensor::zeros(&device, DType::F32, &[4096, 4096]).unwrap();
    for _ in 0..40 {
        let corner = x.matmul(&x).unwrap().narrow(0, 0, 1).unwrap();
        if reads_each {
            corner.to_vec::<f32>().unwrap();
        }
    }
    (questions.load(Relaxed), dry.tally.waits.load(Relaxed))
}

#[test]
fn only_a_queue_that_nothing_has_read_from_is_waited_for() {
    assert_eq!(questions_and_waits(false), (2, 2));
    assert_eq!(questions_and_waits(true), (2, 0));
}
