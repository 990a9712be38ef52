use heapwise::interop::wgpu::{self as interop, api};
use heapwise::prelude::*;
use pollster::block_on;

use crate::{BYTES, open, ramp, read_and_change};

pub fn trials() -> Vec<heapwise_conformance::Trial> {
    heapwise_conformance::trials![a_renderer_and_heapwise_share_a_buffer,]
}

fn a_renderer_and_heapwise_share_a_buffer() {
    open("wgpu");
    let defaults = api::InstanceDescriptor::new_without_display_handle();
    let instance = api::Instance::new(api::InstanceDescriptor {
        flags: api::InstanceFlags::empty(),
        ..defaults
    });
    let adapter = block_on(instance.request_adapter(&Default::default())).unwrap();
    let (gpu, queue) = block_on(adapter.request_device(&Default::default())).unwrap();
    let make = |usage| {
        let usage = usage | api::BufferUsages::COPY_DST;
        gpu.create_buffer(&api::BufferDescriptor {
            label: None,
            size: BYTES,
            usage,
            mapped_at_creation: false,
        })
    };
    let read = |buffer: &api::Buffer| {
        let (target, mut encoder) =
            (make(api::BufferUsages::MAP_READ), gpu.create_command_encoder(&Default::default()));
        encoder.copy_buffer_to_buffer(buffer, 0, &target, 0, BYTES);
        queue.submit([encoder.finish()]);
        target.map_async(api::MapMode::Read, .., Result::unwrap);
        gpu.poll(api::PollType::wait_indefinitely()).unwrap();
        bytemuck::pod_collect_to_vec::<u8, f32>(&target.get_mapped_range(..).unwrap())
    };
    let buffer = make(api::BufferUsages::STORAGE | api::BufferUsages::COPY_SRC);
    queue.write_buffer(&buffer, 0, bytemuck::cast_slice(&ramp()));

    let device = interop::open(&adapter, &gpu, &queue, &DeviceOptions::default()).unwrap();
    let mut tensor = interop::wrap(&device, &buffer, DType::F32, &[8, 8]).unwrap();
    let expected = read_and_change(&mut tensor);
    assert_eq!(interop::buffer_of(&tensor).unwrap(), (buffer.clone(), 0));
    let own = tensor.add(0).unwrap();
    assert_eq!(read(&interop::buffer_of(&own).unwrap().0), expected);

    let refusal =
        |buffer, shape| interop::wrap(&device, buffer, DType::F32, shape).unwrap_err().to_string();
    assert!(refusal(&buffer, &[65]).contains("needs 512"));
    assert!(refusal(&make(api::BufferUsages::VERTEX), &[8]).contains("STORAGE"));
    assert!(interop::wrap(&Device::cpu().unwrap(), &buffer, DType::F32, &[8]).is_err());
    drop((tensor, own, device));
    assert_eq!(read(&buffer), expected);
}
