//! Memory that heapwise shares with an application or another library.

mod cuda;
mod dlpack;
mod vulkan;
mod wgpu;

use heapwise::prelude::*;

const ELEMENTS: usize = 64;
const BYTES: u64 = 4 * ELEMENTS as u64;

/// They share a thread: NVIDIA's driver can deadlock if one ends while another destroys a device.
fn main() -> std::process::ExitCode {
    let modules = [cuda::trials, dlpack::trials, vulkan::trials, wgpu::trials];
    heapwise_conformance::run_trials_in_turn(modules.into_iter().flat_map(|trials| trials()))
}

/// What the application puts in its buffer.
fn ramp() -> Vec<f32> {
    Vec::from_iter((0..ELEMENTS).map(|i| i as f32))
}

/// Reads a wrapped [`ramp`] and changes it in place. Gives what the buffer must then hold.
fn read_and_change(tensor: &mut Tensor) -> Vec<f32> {
    assert_eq!(tensor.sum(.., false).unwrap().to_vec::<f32>().unwrap(), [2016.0]);
    let changed = tensor.multiply(2).and_then(|x| x.add(1)).unwrap();
    tensor.assign(.., changed).unwrap();
    ramp().iter().map(|x| 2.0 * x + 1.0).collect()
}

fn open(backend: &str) -> Device {
    let device = Device::open(backend, &DeviceOptions::default());
    device.unwrap_or_else(|reason| heapwise_conformance::skip(backend, reason))
}
