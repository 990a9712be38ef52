//! Tensors are values, and views are free.

use half::{bf16, f16};
use heapwise_core::{DType, Tensor, nn};

use super::{assert_same, vector};
use crate::case::Outcome;
use crate::lab::Lab;

promises![
    a_write_leaves_clones_and_views_alone,
    a_write_through_a_view_leaves_its_base_alone,
    a_write_to_a_broadcast_sets_each_element,
    a_write_to_half_a_word_keeps_the_other_half,
    a_cache_write_leaves_clones_alone,
    a_cache_is_written_in_place,
    a_cache_takes_rows_of_its_own,
    views_queue_no_work,
    fills_cover_recycled_memory,
    bytes_need_no_alignment,
    numbers_of_every_type_are_operands,
    cached_plans_are_told_apart,
];

fn a_write_leaves_clones_and_views_alone(lab: &Lab) -> Outcome {
    let mut x = vector(&lab.device()?, &[1, 2, 3, 4])?;
    let (clone, view) = (x.clone(), x.narrow(0, 1, 2)?);
    x.write(&[5, 6, 7, 8])?;
    assert_eq!(x.to_vec::<i32>()?, [5, 6, 7, 8]);
    assert_eq!(clone.to_vec::<i32>()?, [1, 2, 3, 4]);
    assert_eq!(view.to_vec::<i32>()?, [2, 3]);
    Ok(())
}

fn a_write_through_a_view_leaves_its_base_alone(lab: &Lab) -> Outcome {
    let base = Tensor::from_slice(&lab.device()?, &[1, 2, 3, 4, 5, 6], &[2, 3])?;
    let mut view = base.transpose(0, 1)?;
    view.write(&[10, 20, 30, 40, 50, 60])?;
    assert_eq!(view.to_vec::<i32>()?, [10, 20, 30, 40, 50, 60]);
    assert_eq!(base.to_vec::<i32>()?, [1, 2, 3, 4, 5, 6]);
    Ok(())
}

fn a_write_to_a_broadcast_sets_each_element(lab: &Lab) -> Outcome {
    let mut repeated = vector(&lab.device()?, &[1, 2])?.broadcast_to(&[2, 2])?;
    repeated.write(&[5, 6, 7, 8])?;
    assert_eq!(repeated.to_vec::<i32>()?, [5, 6, 7, 8]);
    Ok(())
}

fn a_write_to_half_a_word_keeps_the_other_half(lab: &Lab) -> Outcome {
    let halves = |values: &[f32]| Vec::from_iter(values.iter().map(|&x| f16::from_f32(x)));
    let mut view = vector(&lab.device()?, &halves(&[1.0, 2.0, 3.0, 4.0, 5.0]))?.narrow(0, 1, 3)?;
    view.write(&halves(&[7.0, 8.0, 9.0]))?;
    assert_eq!(view.to_vec::<f16>()?, halves(&[7.0, 8.0, 9.0]));
    Ok(())
}

fn a_cache_write_leaves_clones_alone(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let mut cache = Tensor::from_slice(&device, &[1, 2, 3], &[1, 3, 1, 1])?;
    let before = cache.clone();
    let row = Tensor::from_slice(&device, &[9], &[1, 1, 1, 1])?;
    nn::write_cache(&mut cache, &row, &vector(&device, &[1])?)?;
    assert_eq!(cache.to_vec::<i32>()?, [1, 9, 3]);
    assert_eq!(before.to_vec::<i32>()?, [1, 2, 3]);
    Ok(())
}

fn a_cache_is_written_in_place(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let mut cache = Tensor::zeros(&device, DType::F32, &[1, 64, 2, 32])?;
    let (row, past) =
        (Tensor::full(&device, DType::F32, &[1, 1, 2, 32], 1.0)?, vector(&device, &[63])?);
    let before = device.counters();
    nn::write_cache(&mut cache, &row, &past)?;
    assert_eq!(device.counters().allocations, before.allocations, "allocations");
    assert_eq!(device.counters().kernels, before.kernels + 1, "kernels");
    assert_same(&cache.to_vec::<f32>()?, &[vec![0.0; 63 * 64], vec![1.0; 64]].concat());
    Ok(())
}

fn a_cache_takes_rows_of_its_own(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let mut cache = Tensor::from_slice(&device, &[1, 2, 3, 4], &[1, 4, 1, 1])?;
    let rows = cache.narrow(1, 0, 3)?;
    nn::write_cache(&mut cache, &rows, &vector(&device, &[1])?)?;
    assert_eq!(cache.to_vec::<i32>()?, [1, 1, 2, 3]);
    Ok(())
}

fn views_queue_no_work(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let x = vector(&device, &Vec::from_iter(0..24))?;
    let before = device.counters();
    let view = x.contiguous()?.reshape(&[2, 3, 4])?.narrow(-1, 1, 2)?.permute_dims(&[2, 0, 1])?;
    let view = view.transpose(0, 1)?.narrow(0, 1, 1)?.broadcast_to(&[2, 2, 3])?;
    let after = device.counters();
    assert_eq!((after.allocations, after.kernels), (before.allocations, before.kernels));
    assert_eq!((view.shape(), view.rank(), view.len()), (&[2, 2, 3][..], 3, 12));
    assert_eq!(view.to_vec::<i32>()?, [13, 17, 21, 14, 18, 22].repeat(2));
    Ok(())
}

fn fills_cover_recycled_memory(lab: &Lab) -> Outcome {
    for max_buffer in [None, Some(256)] {
        let device = lab.device_with(|options| options.max_buffer = max_buffer)?;
        let full = Tensor::full(&device, DType::BF16, &[7, 143], -2.5)?.to_vec::<bf16>()?;
        assert_same(&full, &[bf16::from_f32(-2.5); 1001]);
        let zeros = Tensor::zeros(&device, DType::F16, &[7, 143])?.to_vec::<f16>()?;
        assert_same(&zeros, &[f16::ZERO; 1001]);
        let large = Tensor::full(&device, DType::I64, &[65], i64::MIN + 1)?.to_vec::<i64>()?;
        assert_same(&large, &[i64::MIN + 1; 65]);
        assert_eq!(Tensor::full(&device, DType::U32, &[], u32::MAX)?.to_vec::<u32>()?, [u32::MAX]);
        assert!(Tensor::zeros(&device, DType::F32, &[3, 0])?.to_vec::<f32>()?.is_empty());
    }
    Ok(())
}

fn bytes_need_no_alignment(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let file = [0xee, 0x80, 0x3f, 0x00, 0xc0, 0x40, 0x40, 0xee];
    let halves = Tensor::from_bytes(&device, DType::BF16, &[3], &file[1..7])?;
    assert_eq!(halves.to_vec::<bf16>()?, [1.0, -2.0, 3.0].map(bf16::from_f32));
    let word = Tensor::from_bytes(&device, DType::U32, &[1], &file[3..7])?;
    assert_eq!(word.to_vec::<u32>()?, [0x4040_c000]);
    Ok(())
}

fn numbers_of_every_type_are_operands(lab: &Lab) -> Outcome {
    let x = vector(&lab.device()?, &[1f32])?;
    let sum = x.add(2f32)?.add(4f64)?.add(-8i32)?.add(16i64)?.add(32u32)?;
    assert_eq!(sum.to_vec::<f32>()?, [47.0]);
    Ok(())
}

/// Each op differs from the one before in a single thing that a plan's key must hold.
fn cached_plans_are_told_apart(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let x = Tensor::from_slice(&device, &[1, 2, 3, 4, 5, 6], &[3, 2])?;
    let (top, bottom) = (x.narrow(0, 0, 2)?, x.narrow(0, 1, 2)?);
    assert_eq!(top.add(1)?.to_vec::<i32>()?, [2, 3, 4, 5]);
    assert_eq!(top.add(2)?.to_vec::<i32>()?, [3, 4, 5, 6]);
    assert_eq!(bottom.add(2)?.to_vec::<i32>()?, [5, 6, 7, 8]);
    assert_eq!(bottom.transpose(0, 1)?.add(2)?.to_vec::<i32>()?, [5, 7, 6, 8]);
    assert_eq!(top.add(&top)?.to_vec::<i32>()?, [2, 4, 6, 8]);
    let other = Tensor::full(&device, DType::I32, &[3, 2], 10)?.narrow(0, 0, 2)?;
    assert_eq!(top.add(&other)?.to_vec::<i32>()?, [11, 12, 13, 14]);

    let prepared = device.counters().plans_prepared;
    assert_eq!(other.add(&top)?.to_vec::<i32>()?, [11, 12, 13, 14]);
    assert_eq!(device.counters().plans_prepared, prepared, "the same op was planned again");
    Ok(())
}
