//! Devices and tensors may be used from any thread.

use std::panic::resume_unwind;
use std::thread;

use heapwise_core::{DType, Tensor, compile};
use parking_lot::Mutex;

use super::{assert_same, vector};
use crate::case::Outcome;
use crate::lab::Lab;

promises![
    threads_share_a_device_and_a_weight,
    threads_compile_and_replay_at_once,
    a_tensor_outlives_the_thread_that_opened_its_device,
];

/// Runs `work` on `count` threads at once, with the number of each.
pub fn on_threads<T: Send>(count: i32, work: impl Fn(i32) -> Outcome<T> + Sync) -> Outcome<Vec<T>> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count).map(|number| scope.spawn(move || work(number))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    })
}

fn threads_share_a_device_and_a_weight(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let ones = Tensor::full(&device, DType::F32, &[64, 64], 1.0)?;
    on_threads(8, |number| {
        for round in 0..200 {
            let value = (1000 * number + round) as f32;
            let row = Tensor::from_slice(&device, &[value; 64], &[1, 64])?;
            assert_same(&row.matmul(&ones)?.to_vec::<f32>()?, &[64.0 * value; 64]);
        }
        Ok(())
    })?;
    Ok(())
}

fn threads_compile_and_replay_at_once(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let totals = on_threads(4, |number| {
        let mut state = [Tensor::from_slice(&device, &[0; 4], &[2, 2])?];
        for _ in 0..3 {
            let mut program = compile(&[], &state, |_, state| {
                state[0] = state[0].transpose(0, 1)?.add(number)?;
                Ok(vec![])
            })?;
            for _ in 0..10 {
                program.run(&[], &mut state)?;
            }
            device.trim()?;
        }
        Ok(state[0].to_vec::<i32>()?)
    })?;
    assert_eq!(totals, [[0; 4], [30; 4], [60; 4], [90; 4]]);
    Ok(())
}

fn a_tensor_outlives_the_thread_that_opened_its_device(lab: &Lab) -> Outcome {
    let tensors = on_threads(8, |_| Ok(vector(&lab.unshared_device()?, &[1f32, 2.0, 3.0])?))?;
    let tensors = Mutex::new(tensors);
    let doubled = on_threads(8, |_| {
        let tensor = tensors.lock().pop().expect("there is one for each thread");
        let doubled = tensor.multiply(2)?;
        let values = doubled.to_vec::<f32>()?;
        // The device closes with this still queued.
        doubled.multiply(2)?;
        Ok(values)
    })?;
    assert_eq!(doubled, [[2.0, 4.0, 6.0]; 8]);
    Ok(())
}
