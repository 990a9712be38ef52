use heapwise::dlpack::ManagedTensor;
use heapwise::prelude::*;

use crate::{open, ramp};

pub fn trials() -> Vec<heapwise_conformance::Trial> {
    heapwise_conformance::trials![
        a_view_goes_to_another_device_with_no_copy_and_keeps_its_memory_alive on ["cpu", "cuda"],
        a_write_on_either_side_makes_a_copy,
        what_cannot_be_shared_says_why,
        vulkan_has_no_address_to_share,
    ]
}

fn a_view_goes_to_another_device_with_no_copy_and_keeps_its_memory_alive(backend: &str) {
    let producer = open(backend);
    // The consumer's buffers are smaller than the tensor, so it takes it in shards.
    let mut options = DeviceOptions::default();
    options.max_buffer = Some(256);
    let consumer = Device::open(backend, &options).unwrap();
    let whole = Tensor::arange(&producer, DType::I32, 0, 600, 1).unwrap();
    let view = whole.reshape(&[20, 30]).unwrap().slice((3.., Slice::new(Some(1), None, 7)));
    let view = view.unwrap().transpose(0, 1).unwrap();
    let expected = view.to_vec::<i32>().unwrap();
    let legacy = view.to_dlpack().unwrap().into_legacy().unwrap();
    // SAFETY: it was just exported, and nobody writes to it.
    let taken = Tensor::from_dlpack(&consumer, unsafe { ManagedTensor::from_legacy(legacy) });
    let taken = taken.unwrap();
    drop((whole, view));
    assert_eq!(consumer.memory().device.peak, 0);
    assert!(producer.memory().device.in_use > 0 && taken.shard_count() > 1);
    assert_eq!(taken.to_vec::<i32>().unwrap(), expected);
    drop(taken);
    assert_eq!(producer.memory().device.in_use, 0);
}

fn a_write_on_either_side_makes_a_copy() {
    let device = Device::cpu().unwrap();
    let mut first = Tensor::from_slice(&device, &ramp(), &[64]).unwrap();
    let [mut second, third] =
        [(); 2].map(|()| Tensor::from_dlpack(&device, first.to_dlpack().unwrap()).unwrap());
    first.assign(.., 1).unwrap();
    second.assign(.., 2).unwrap();
    assert_eq!(third.to_vec::<f32>().unwrap(), ramp());
}

fn what_cannot_be_shared_says_why() {
    let device = Device::cpu().unwrap();
    let x = Tensor::from_slice(&device, &ramp(), &[64]).unwrap();
    let sourced = x.clone().with_source(|| Ok(vec![0; 256])).unwrap().to_dlpack().unwrap();
    assert!(sourced.is_read_only() && sourced.into_legacy().is_none());
    let bad = x.take(&Tensor::from_slice(&device, &[64], &[1]).unwrap(), 0).unwrap();
    assert!(matches!(bad.to_dlpack(), Err(heapwise::Error::BadIndex { .. })));
}

fn vulkan_has_no_address_to_share() {
    let gpu = open("vulkan");
    let x = Tensor::from_slice(&Device::cpu().unwrap(), &ramp(), &[64]).unwrap();
    let out = x.to_device(&gpu).unwrap().to_dlpack().unwrap_err();
    for error in [out, Tensor::from_dlpack(&gpu, x.to_dlpack().unwrap()).unwrap_err()] {
        assert!(error.to_string().contains("to_device"), "{error}");
    }
}
