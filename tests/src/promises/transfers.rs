//! Uploads and downloads take effect in the order of their calls, at any size.

use half::f16;
use heapwise_core::{DType, Device, Readback, Tensor, UploadPath, compile};

use super::{assert_same, slow_one, vector};
use crate::case::Outcome;
use crate::lab::Lab;

promises![
    a_staged_upload_can_outgrow_the_ring,
    a_direct_upload_can_be_large,
    pieces_fill_every_shard_by_either_path,
    staged_writes_wait_for_earlier_work,
    direct_writes_wait_for_earlier_work,
    a_readback_is_not_overtaken,
    readbacks_can_overlap,
    a_readback_packs_tensors_of_any_length,
    a_readback_can_be_restarted_or_dropped,
    an_async_read_gives_the_same,
];

fn device_with_path(lab: &Lab, path: UploadPath) -> Outcome<Device> {
    lab.device_with(|options| options.upload = Some(path))
}

fn a_staged_upload_can_outgrow_the_ring(lab: &Lab) -> Outcome {
    upload_80_mib(&device_with_path(lab, UploadPath::Staged)?)
}

fn a_direct_upload_can_be_large(lab: &Lab) -> Outcome {
    upload_80_mib(&device_with_path(lab, UploadPath::Direct)?)
}

/// The sum also takes more than 65,535 workgroups of 256.
fn upload_80_mib(device: &Device) -> Outcome {
    let words = Vec::from_iter(0..(20u32 << 20) + 1);
    let tensor = vector(device, &words)?;
    let small = vector(device, &[7u32])?;
    assert_same(&tensor.narrow(0, 0, 7)?.to_vec::<u32>()?, &words[..7]);
    assert_same(&tensor.narrow(0, 0, words.len() - 7)?.add(&small)?.to_vec::<u32>()?, &words[7..]);
    Ok(())
}

/// Each shard takes two pieces, and holds an odd number of 16-bit elements.
fn pieces_fill_every_shard_by_either_path(lab: &Lab) -> Outcome {
    let shape = [7, 700_001];
    let element = |index: usize| f16::from_bits((index % 30_011) as u16);
    let expected = Vec::from_iter((0..shape[0] * shape[1]).map(element));
    for path in [UploadPath::Staged, UploadPath::Direct] {
        let device = lab.device_with(|options| {
            (options.upload, options.max_buffer) = (Some(path), Some(5 << 20));
        })?;
        let tensor = Tensor::from_pieces(&device, &shape, |first, piece: &mut [f16]| {
            piece.copy_from_slice(&expected[first..][..piece.len()]);
        })?;
        assert_eq!(tensor.shard_count(), 3);
        assert_same(&tensor.to_vec::<f16>()?, &expected);
    }
    Ok(())
}

fn staged_writes_wait_for_earlier_work(lab: &Lab) -> Outcome {
    write_behind_work(&device_with_path(lab, UploadPath::Staged)?)
}

fn direct_writes_wait_for_earlier_work(lab: &Lab) -> Outcome {
    write_behind_work(&device_with_path(lab, UploadPath::Direct)?)
}

/// Small writes may take another way than large ones, and so may writes to recycled memory.
fn write_behind_work(device: &Device) -> Outcome {
    for length in [1, 100_000] {
        let mut x = vector(device, &vec![0f32; length])?;
        let mut results = Vec::new();
        for round in 0..4 {
            x.write(&vec![round as f32; length])?;
            let dropped_at_once = vector(device, &vec![10.0 * round as f32; length])?;
            results.push(x.multiply(&slow_one(device)?)?.add(&dropped_at_once)?);
        }
        for (round, result) in results.iter().enumerate() {
            assert_same(&result.to_vec::<f32>()?, &vec![11.0 * round as f32; length]);
        }
    }
    Ok(())
}

fn a_readback_is_not_overtaken(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let mut x = slow_one(&device)?.add(1)?;
    let mut readback = Readback::new(&device);
    readback.start(&[&x])?;
    x.write(&[5f32])?;
    let later = x.add(1)?;
    readback.wait()?;
    assert_eq!(readback.get::<f32>(0)?, [2.0]);

    readback.start(&[&later])?;
    drop(later);
    let _reuses_its_memory = Tensor::full(&device, DType::F32, &[1], -1.0)?;
    readback.wait()?;
    assert_eq!(readback.get::<f32>(0)?, [6.0]);
    Ok(())
}

/// As in decoding: the next step is queued before this one's result is read.
fn readbacks_can_overlap(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let mut state = [vector(&device, &[0])?];
    let mut program = compile(&[], &state, |_, state| {
        state[0] = state[0].add(1)?;
        Ok(vec![state[0].multiply(2)?])
    })?;
    let mut readbacks = [Readback::new(&device), Readback::new(&device)];
    let mut allocations = 0;
    for step in 0..50 {
        let outputs = program.run(&[], &mut state)?;
        readbacks[0].start(&[&state[0], &outputs[0]])?;
        readbacks.swap(0, 1);
        if step > 0 {
            readbacks[0].wait()?;
            assert_eq!([readbacks[0].get::<i32>(0)?, readbacks[0].get(1)?], [[step], [2 * step]]);
        }
        if step == 1 {
            allocations = device.counters().allocations;
        }
    }
    assert_eq!(device.counters().allocations, allocations, "allocations");
    Ok(())
}

fn a_readback_packs_tensors_of_any_length(lab: &Lab) -> Outcome {
    for max_buffer in [None, Some(256)] {
        let device = lab.device_with(|options| options.max_buffer = max_buffer)?;
        let halves = Vec::from_iter((0..301).map(f16::from_bits));
        let longs = Vec::from_iter((0..70).map(|i: i64| (i << 40) - i));
        let (odd, wide) = (vector(&device, &halves)?, vector(&device, &longs)?);
        let mut readback = Readback::new(&device);
        readback.start(&[&odd, &wide, &wide.narrow(0, 3, 0)?, &odd.narrow(0, 125, 6)?])?;
        readback.wait()?;
        assert_same(readback.get::<f16>(0)?, &halves);
        assert_same(readback.get::<i64>(1)?, &longs);
        assert_same(readback.get::<i64>(2)?, &[]);
        assert_same(readback.get::<f16>(3)?, &halves[125..131]);
    }
    Ok(())
}

fn a_readback_can_be_restarted_or_dropped(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let (small, large) = (vector(&device, &[3f32])?, vector(&device, &[4f32; 5000])?);
    Readback::new(&device).start(&[&slow_one(&device)?])?;
    let mut readback = Readback::new(&device);
    for (last, expected) in [(&small, &[3.0][..]), (&large, &[4.0; 5000]), (&small, &[3.0])] {
        readback.start(&[&slow_one(&device)?])?;
        readback.start(&[last])?;
        readback.wait()?;
        assert_same(readback.get::<f32>(0)?, expected);
    }
    Ok(())
}

fn an_async_read_gives_the_same(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    assert_eq!(pollster::block_on(slow_one(&device)?.to_vec_async::<f32>())?, [1.0]);
    let mut readback = Readback::new(&device);
    readback.start(&[&slow_one(&device)?.add(1)?])?;
    pollster::block_on(readback.wait_async())?;
    assert_eq!(readback.get::<f32>(0)?, [2.0]);
    Ok(())
}
