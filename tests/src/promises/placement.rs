//! Tensors in host memory, and tensors that move.

use heapwise_core::{DType, MemoryUse, Residency, Tensor, compile, f16, nn};

use super::{MIB, assert_same, numbered_rows, slow_one, vector};
use crate::case::Outcome;
use crate::lab::Lab;

promises![
    a_weight_past_the_budget_runs_from_host_memory,
    experts_larger_than_one_copy_run_from_host_memory,
    streamed_weights_wait_for_their_turn_in_the_ring,
    a_streamed_weight_is_read_after_the_work_that_wrote_it,
    tensors_overflow_once_the_reserve_is_reached,
    memory_is_counted_by_residency_and_by_heap,
    a_tensor_moves_between_memories_and_devices,
    a_shared_tensor_is_a_value_on_both_devices,
];

fn a_weight_past_the_budget_runs_from_host_memory(lab: &Lab) -> Outcome {
    let device = lab.device_with(|options| {
        (options.budget, options.max_buffer) = (Some(MIB), Some(MIB / 2));
    })?;
    let host = device.with_residency(Residency::Host);
    let weight = numbered_rows(&host, 1000)?;
    assert_eq!((weight.residency(), device.memory().device.peak), (Residency::Host, 0));
    assert_eq!(device.memory().host.in_use, 1000 * 4096);

    let sums = Vec::from_iter((0..1000).map(|row| (row % 251 * 1024) as f32));
    for rows in [1, 20] {
        let ones = Tensor::full(weight.device(), DType::F32, &[rows, 1024], 1)?;
        let product = nn::linear(&ones, &weight)?;
        assert_eq!([ones.residency(), product.residency()], [Residency::Device; 2]);
        assert_same(&product.to_vec::<f32>()?, &sums.repeat(rows));
    }
    let gathered = nn::embedding(&weight, &vector(&device, &[0, 127, 128, 999])?)?;
    assert_same(&gathered.narrow(1, 1023, 1)?.to_vec::<f32>()?, &[0.0, 127.0, 128.0, 246.0]);
    Ok(())
}

/// One token reads them in place, and many from copies of a few experts each.
fn experts_larger_than_one_copy_run_from_host_memory(lab: &Lab) -> Outcome {
    let (device, [experts, n, k]) = (lab.device()?, [9, 1024, 4096]);
    let blocks = (1..=experts).map(|scale| {
        let block = [&f16::from_f32(scale as f32).to_le_bytes()[..], &[1; 32]].concat();
        block.repeat(n * k / 32)
    });
    let (host, bytes) = (device.with_residency(Residency::Host), Vec::from_iter(blocks).concat());
    let weight = Tensor::from_bytes(&host, DType::Q8_0, &[experts, n, k], &bytes)?;
    for tokens in [1, 36] {
        let ids = Vec::from_iter((0..tokens).map(|token| 8 - token % 9));
        let ones = Tensor::full(&device, DType::F32, &[ids.len(), k], 1)?;
        let product = nn::grouped_linear(&ones, &weight, &vector(&device, &ids)?)?;
        let sums = ids.iter().flat_map(|id| vec![(id + 1) as f32 * k as f32; n]);
        assert_same(&product.to_vec::<f32>()?, &Vec::from_iter(sums));
    }
    Ok(())
}

/// Each weight takes a slot that an earlier product has read, so a copy that starts too soon, or a
/// product that does, changes the result.
fn streamed_weights_wait_for_their_turn_in_the_ring(lab: &Lab) -> Outcome {
    const WIDTH: usize = 256;
    let device = lab.device_with(|options| {
        (options.budget, options.max_buffer) = (Some(16 * MIB), Some(MIB / 8));
    })?;
    let host = device.with_residency(Residency::Host);
    let rotation = |by: usize| {
        let one_at = |index: usize| (index / WIDTH + by) % WIDTH == index % WIDTH;
        let elements = Vec::from_iter((0..WIDTH * WIDTH).map(|index| f32::from(one_at(index))));
        Tensor::from_slice(&host, &elements, &[WIDTH, WIDTH])
    };
    let weights = (1..=10).map(rotation).collect::<Result<Vec<_>, _>>()?;
    let row = |by: usize| Vec::from_iter((0..WIDTH).map(|at| ((at + by) % WIDTH) as f32));
    let x = [Tensor::from_slice(&device, &row(0).repeat(32), &[32, WIDTH])?];
    let mut program = compile(&x, &[], |x, _| {
        Ok(vec![weights.iter().try_fold(x[0].clone(), |x, weight| nn::linear(&x, weight))?])
    })?;
    for _ in 0..3 {
        program.run(&x, &mut [])?;
    }
    assert_same(&program.run(&x, &mut [])?[0].to_vec::<f32>()?, &row(55).repeat(32));
    Ok(())
}

fn a_streamed_weight_is_read_after_the_work_that_wrote_it(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let x = Tensor::full(&device, DType::F32, &[8, 64], 1)?;
    let twos = slow_one(&device)?.broadcast_to(&[64, 64])?.add(1)?;
    let mut weight = twos.to_device(&device.with_residency(Residency::Host))?;
    let before = nn::linear(&x, &weight)?;
    weight.write(&[3f32; 64 * 64])?;
    let after = nn::linear(&x, &weight)?;
    assert_same(&before.to_vec::<f32>()?, &[128.0; 8 * 64]);
    assert_same(&after.to_vec::<f32>()?, &[192.0; 8 * 64]);
    Ok(())
}

fn tensors_overflow_once_the_reserve_is_reached(lab: &Lab) -> Outcome {
    let device = lab.device_with(|options| options.budget = Some(3 * MIB))?.with_overflow(MIB);
    let tensors = (0..4).map(|_| numbered_rows(&device, 256)).collect::<Result<Vec<_>, _>>()?;
    let expected = [Residency::Device, Residency::Device, Residency::Host, Residency::Host];
    assert_eq!(Vec::from_iter(tensors.iter().map(Tensor::residency)), expected);
    // Half of the rows leave room for a copy, on a device that cannot read host memory.
    let doubled = tensors[0].narrow(0, 128, 128)?.add(&tensors[3].narrow(0, 128, 128)?)?;
    assert_same(&doubled.narrow(0, 122, 1)?.to_vec::<f32>()?, &[500.0; 1024]);
    Ok(())
}

fn memory_is_counted_by_residency_and_by_heap(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let kept = numbered_rows(&device, 256)?;
    drop(numbered_rows(&device, 512)?);
    let on_host = numbered_rows(&device.with_residency(Residency::Host), 1024)?;
    let mebibytes = |usage: MemoryUse| [usage.in_use, usage.cached, usage.peak].map(|n| n / MIB);
    let memory = device.memory();
    assert_eq!([memory.device, memory.host].map(mebibytes), [[1, 2, 3], [4, 0, 4]]);
    assert_eq!(memory.heaps.len(), device.info().heaps.len());
    for (heap, usage) in memory.heaps.iter().enumerate() {
        let is_home = |&of: &Residency| {
            let is_reached = of == Residency::Device || device.info().reads_host_memory;
            is_reached && device.info().heaps_for(of).first() == Some(&heap)
        };
        let homed = [Residency::Device, Residency::Host].into_iter().filter(is_home);
        assert_eq!(usage.held(), homed.map(|of| memory.of(of).held()).sum::<u64>(), "heap {heap}");
    }
    drop((kept, on_host));
    device.trim()?;
    let memory = device.memory();
    assert_eq!([memory.device, memory.host].map(mebibytes), [[0, 0, 3], [0, 0, 4]]);
    assert!(memory.heaps.iter().all(|usage| usage.held() == 0));
    Ok(())
}

/// The two devices cut it in different places, and the rows start in the middle of a word.
fn a_tensor_moves_between_memories_and_devices(lab: &Lab) -> Outcome {
    let first = lab.device_with(|options| options.max_buffer = Some(512))?;
    let second = lab.device_with(|options| options.max_buffer = Some(768))?;
    let elements = Vec::from_iter((0..20 * 51).map(|index| f16::from_f32(index as f32)));
    let rows = Tensor::from_slice(&first, &elements, &[20, 51])?.narrow(0, 1, 19)?;
    for device in [&first, &second] {
        for residency in [Residency::Device, Residency::Host] {
            let moved = rows.to_device(&device.with_residency(residency))?;
            assert_eq!((moved.device(), moved.residency()), (device, residency));
            assert_same(&moved.to_vec::<f16>()?, &elements[51..]);
        }
    }
    let column = rows.narrow(1, 50, 1)?.to_device(&second)?;
    assert_same(&column.to_vec()?, &Vec::from_iter((2..=20).map(|row| elements[row * 51 - 1])));
    assert!(rows.narrow(0, 0, 0)?.to_device(&second)?.is_empty());
    Ok(())
}

/// Only the CPU can borrow, so on a GPU this checks that nothing is lent.
fn a_shared_tensor_is_a_value_on_both_devices(lab: &Lab) -> Outcome {
    let (lender, borrower) = (lab.device()?, lab.device()?);
    assert!(vector(&lender, &[1])?.share_with(&borrower)?.is_none(), "device memory was lent");
    let mut own = vector(&lender.with_residency(Residency::Host), &[1, 2])?;
    let shared = own.share_with(&borrower)?;
    assert_eq!(shared.is_some(), borrower.info().kind == heapwise_core::DeviceKind::Cpu);
    let Some(mut shared) = shared else { return Ok(()) };
    assert_eq!(borrower.memory().device.peak, 0);
    let kept = own.share_with(&borrower)?.ok_or("it was lent only once")?;
    shared.write(&[3, 4])?;
    assert_eq!(own.to_vec::<i32>()?, [1, 2]);
    own.write(&[5, 6])?;
    let values = [own.to_vec::<i32>()?, shared.to_vec()?, kept.add(0)?.to_vec()?];
    assert_eq!(values, [[5, 6], [3, 4], [1, 2]]);
    Ok(())
}
