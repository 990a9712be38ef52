//! The times of kernels.

use std::time::{Duration, Instant};

use heapwise_core::compile;

use super::{slow_one, vector};
use crate::case::Outcome;
use crate::lab::Lab;

promises![a_profile_has_each_kernel_in_order_and_changes_no_result];

fn a_profile_has_each_kernel_in_order_and_changes_no_result(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let mut state = [vector(&device, &[1f32, 2.0])?];
    let mut step = compile(&[], &state, |_, state| {
        state[0] = state[0].add(&state[0].sum(0, true)?)?;
        Ok(Vec::new())
    })?;
    let start = Instant::now();
    device.start_profile();
    step.run(&[], &mut state)?;
    assert_eq!(slow_one(&device)?.to_vec::<f32>()?, [1.0]);
    let (kernels, wall) = (device.finish_profile(), start.elapsed());

    assert_eq!((kernels[0].step, &*kernels[0].inputs), ("reduce", "f32[2]"));
    let products = Vec::from_iter(kernels.iter().filter(|kernel| kernel.step == "linear"));
    assert!(products.len() >= 8 && products.iter().any(|own| own.duration > Duration::ZERO));
    assert!(kernels.is_sorted_by_key(|kernel| kernel.start), "{kernels:?}");
    assert!(kernels.iter().map(|kernel| kernel.duration).sum::<Duration>() < wall);

    step.run(&[], &mut state)?;
    assert!(device.finish_profile().is_empty());
    assert_eq!(state[0].to_vec::<f32>()?, [13.0, 14.0]);
    Ok(())
}
