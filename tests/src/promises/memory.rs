//! Budgets, shards and pools.

use heapwise_core::{DType, Device, Error, Tensor, nn};

use super::{MIB, assert_same, numbered_rows, slow_one, vector};
use crate::case::Outcome;
use crate::lab::Lab;

promises![
    what_can_never_fit_is_told_from_what_does_not_fit_now,
    a_size_past_all_memory_is_an_error,
    pooled_memory_yields_to_the_budget,
    dropped_memory_is_reused_and_trimmed,
    many_small_tensors_keep_their_values,
    a_tensor_past_the_buffer_limit_is_sharded,
    a_growing_tensor_stays_within_the_budget,
    a_table_larger_than_a_binding_is_gathered_and_multiplied,
];

/// The shape of one MiB of f32.
const ONE_MIB: &[usize] = &[256, 1024];

fn without_overflow(lab: &Lab, budget: u64) -> Outcome<Device> {
    lab.device_with(|options| (options.budget, options.no_host_overflow) = (Some(budget), true))
}

fn what_can_never_fit_is_told_from_what_does_not_fit_now(lab: &Lab) -> Outcome {
    let device = without_overflow(lab, 3 * MIB / 2)?;
    let never =
        Tensor::zeros(&device, DType::F32, &[512, 1024]).expect_err("2 MiB are over budget");
    assert!(matches!(never, Error::NeverFits { .. }), "{never}");

    let first = Tensor::zeros(&device, DType::F32, ONE_MIB)?;
    let not_now = first.add(1).expect_err("a second MiB is over budget");
    assert!(matches!(not_now, Error::OutOfMemory { .. }), "{not_now}");
    for (error, needed) in [(never, "2 MiB"), (not_now, "1 MiB")] {
        let message = error.to_string();
        assert!(message.contains(needed) && message.contains(&device.info().id()), "{message}");
    }
    drop(first);
    assert_same(
        &Tensor::full(&device, DType::F32, ONE_MIB, 3.0)?.to_vec::<f32>()?,
        &vec![3.0; 1 << 18],
    );
    Ok(())
}

fn a_size_past_all_memory_is_an_error(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let one = vector(&device, &[1f32])?;
    let huge = [1 << 24, 1 << 24];
    for result in [
        Tensor::zeros(&device, DType::F32, &huge),
        Tensor::zeros(&device, DType::F32, &[usize::MAX, 3]),
        one.broadcast_to(&huge).and_then(|view| view.add(1)),
    ] {
        let error = result.expect_err("no device has a petabyte");
        assert!(
            matches!(error, Error::NeverFits { .. } | Error::InvalidArgument { .. }),
            "{error}"
        );
    }
    assert_eq!(one.add(1)?.to_vec::<f32>()?, [2.0]);
    Ok(())
}

fn pooled_memory_yields_to_the_budget(lab: &Lab) -> Outcome {
    let device = without_overflow(lab, MIB)?;
    // Together these are 16 times the budget, and no buffer is large enough for the next.
    for rows in (1..=64).map(|n| 2 * n) {
        let tensor = Tensor::full(&device, DType::I32, &[rows, 1024], rows as i32)?;
        assert_same(&tensor.narrow(0, rows - 1, 1)?.to_vec::<i32>()?, &[rows as i32; 1024]);
    }
    let peak = device.memory().device.peak;
    assert!((MIB / 2..=MIB).contains(&peak), "the peak was {peak} bytes");
    Ok(())
}

fn dropped_memory_is_reused_and_trimmed(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let held_at_first = device.memory().device.held();
    let mut x = Tensor::zeros(&device, DType::F32, ONE_MIB)?.add(&slow_one(&device)?)?;
    let allocations = device.counters().allocations;
    for _ in 0..10 {
        x = x.add(1)?;
    }
    assert_eq!(device.counters().allocations, allocations, "allocations");
    device.trim()?;
    assert_same(&x.to_vec::<f32>()?, &vec![11.0; 1 << 18]);
    drop(x);
    device.wait()?;
    device.trim()?;
    assert_eq!(device.memory().device.held(), held_at_first, "bytes held");
    Ok(())
}

/// There are more than the 4,096 allocations that some Vulkan drivers allow.
fn many_small_tensors_keep_their_values(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let tensors = (0..5000).map(|i| vector(&device, &[i; 16])).collect::<Result<Vec<_>, _>>()?;
    for (tensor, i) in tensors.iter().zip(0..).step_by(49) {
        assert_eq!(tensor.to_vec::<i32>()?, [i; 16]);
    }
    Ok(())
}

fn a_tensor_past_the_buffer_limit_is_sharded(lab: &Lab) -> Outcome {
    let device = lab.device_with(|options| options.max_buffer = Some(1024))?;
    let elements = Vec::from_iter(0..2100);
    let mut x = Tensor::from_slice(&device, &elements, &[21, 100])?;
    let doubled = x.add(&x)?;
    assert!(x.shard_count() >= 9 && doubled.shard_count() >= 9, "8,400 bytes need 9 shards");
    assert_eq!(vector(&device, &[0; 256])?.shard_count(), 1);
    x.write(&doubled.to_vec::<i32>()?)?;
    assert_same(&x.to_vec::<i32>()?, &Vec::from_iter(elements.iter().map(|i| 2 * i)));
    Ok(())
}

/// Each size is a little larger than the last, so no cached buffer ever fits again.
fn a_growing_tensor_stays_within_the_budget(lab: &Lab) -> Outcome {
    let device = without_overflow(lab, 2 * MIB)?;
    let mut x = vector(&device, &[0; 1024])?;
    for rows in 2..=200 {
        x = x.narrow(0, 0, 1)?.broadcast_to(&[rows * 1024])?.add(1)?;
    }
    assert_same(&x.to_vec::<i32>()?, &vec![199; 200 * 1024]);
    Ok(())
}

/// Rows 32,767 and 32,768 lie on either side of the 128 MiB that WebGPU guarantees.
fn a_table_larger_than_a_binding_is_gathered_and_multiplied(lab: &Lab) -> Outcome {
    let device = lab.device_with(|options| options.max_buffer = Some(128 * MIB))?;
    let table = numbered_rows(&device, 50_000)?;
    let gathered = nn::embedding(&table, &vector(&device, &[0, 32_767, 32_768, 49_999])?)?;
    let expected = [0.0, 137.0, 138.0, 50.0].map(|value| [value; 1024]);
    assert_same(&gathered.to_vec::<f32>()?, expected.as_flattened());
    let sums = table.matmul(&Tensor::full(&device, DType::F32, &[1024, 1], 1)?)?;
    assert_same(&sums.to_vec()?, &Vec::from_iter((0..50_000).map(|row| (row % 251 * 1024) as f32)));
    Ok(())
}
