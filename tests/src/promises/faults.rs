//! Refusals of memory, and lost devices.

use std::slice::from_ref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use heapwise_core::{Device, DeviceOptions, Error, Tensor, compile};

use super::kernel::add_scaled;
use super::threads::on_threads;
use super::vector;
use crate::case::Outcome;
use crate::lab::Lab;
use crate::wrappers::{Fault, Faults};

promises![
    any_one_refusal_is_got_round,
    refusals_from_any_call_on_lose_and_leak_nothing,
    a_loss_before_a_readback_fails_every_call,
    a_loss_at_any_call_is_recovered_from,
    a_tensor_with_no_source_says_that_it_was_lost,
    a_source_that_fails_is_tried_again,
    a_sticky_loss_says_that_it_needs_a_new_process,
    threads_recover_one_device_once,
];

fn faulty(lab: &Lab) -> Outcome<(Faults, Device)> {
    let faults = Faults::default();
    let device = lab.faulty_device(&faults, &DeviceOptions::default())?;
    Ok((faults, device))
}

fn sourced(device: &Device, elements: [f32; 4]) -> Result<Tensor, Error> {
    let tensor = Tensor::from_slice(device, &elements, &[2, 2])?;
    tensor.with_source(move || Ok(elements.map(f32::to_le_bytes).concat()))
}

fn lose(faults: &Faults, device: &Device) {
    faults.plant(Fault::Loss(1));
    assert_lost(device.wait());
}

#[track_caller]
fn assert_lost<T: std::fmt::Debug>(outcome: Result<T, Error>) {
    let is_lost = matches!(outcome, Err(Error::DeviceLost { recoverable: true, .. }));
    assert!(is_lost, "{outcome:?}");
}

const WEIGHT: [f32; 4] = [1.0, 2.0, 3.0, 4.0];
const ANSWER: [f32; 2] = [39.0, 55.0];

/// Makes every kind of call to a backend. With [`WEIGHT`] it gives [`ANSWER`].
fn job(lab: &Lab, weight: &Tensor) -> Result<Vec<f32>, Error> {
    let x = Tensor::from_slice(weight.device(), &[1f32, 1.0], &[1, 2])?.matmul(weight)?;
    let mut program = compile(from_ref(&x), &[], |x, _| Ok(vec![x[0].matmul(weight)?]))?;
    program.run(from_ref(&x), &mut [])?;
    let y = program.run(from_ref(&x), &mut [])?[0].clone();
    add_scaled(lab, &y, 3, &x)?.add(5)?.sum(0, false)?.to_vec()
}

/// Tries a fault at each call in turn, until the job ends before it strikes.
fn sweep(
    lab: &Lab,
    fault: fn(usize) -> Fault,
    judge: impl Fn(&Device, Result<Vec<f32>, Error>) -> Outcome,
) -> Outcome {
    for call in 1.. {
        let (faults, device) = faulty(lab)?;
        let weight = sourced(&device, WEIGHT)?;
        faults.plant(fault(call));
        let outcome = job(lab, &weight);
        if !faults.clear() {
            assert!(call > 8, "the job made only {call} calls");
            assert_eq!(outcome?, ANSWER);
            break;
        }
        judge(&device, outcome).map_err(|error| format!("{:?}: {error}", fault(call)))?;
        assert_eq!(
            (weight.to_vec()?, job(lab, &weight)?),
            (WEIGHT.into(), ANSWER.into()),
            "{call}"
        );
        drop(weight);
        device.trim()?;
        assert_eq!((faults.buffers(), device.memory().device.held()), (0, 0), "{call}");
    }
    Ok(())
}

fn any_one_refusal_is_got_round(lab: &Lab) -> Outcome {
    sweep(lab, Fault::Refusal, |_, outcome| {
        assert_eq!(outcome?, ANSWER);
        Ok(())
    })
}

fn refusals_from_any_call_on_lose_and_leak_nothing(lab: &Lab) -> Outcome {
    sweep(lab, Fault::Refusals, |_, outcome| {
        assert!(matches!(outcome, Err(Error::OutOfMemory { .. })), "{outcome:?}");
        Ok(())
    })
}

fn a_loss_at_any_call_is_recovered_from(lab: &Lab) -> Outcome {
    sweep(lab, Fault::Loss, |device, outcome| {
        assert_lost(outcome);
        device.recover()?;
        assert_eq!(device.counters().recoveries, 1);
        Ok(())
    })
}

fn a_loss_before_a_readback_fails_every_call(lab: &Lab) -> Outcome {
    let (faults, device) = faulty(lab)?;
    let sum = |device| vector(device, &[1f32, 2.0])?.add(&vector(device, &[3f32, 4.0])?);
    let queued = sum(&device)?;
    faults.plant(Fault::Loss(1));
    assert_lost(queued.to_vec::<f32>());
    assert_lost(queued.add(1));
    assert_lost(sum(&device));
    drop(queued);
    device.recover()?;
    let other = lab.faulty_device(&faults, &DeviceOptions::default())?;
    for device in [&device, &other] {
        assert_eq!(sum(device)?.to_vec::<f32>()?, [4.0, 6.0]);
    }
    Ok(())
}

fn a_tensor_with_no_source_says_that_it_was_lost(lab: &Lab) -> Outcome {
    let (faults, device) = faulty(lab)?;
    let (weight, mut state) = (sourced(&device, WEIGHT)?, [vector(&device, &[0f32; 2])?]);
    let column = weight.slice((.., 1))?;
    let mut program = compile(&[], &state, |_, state| {
        state[0] = add_scaled(lab, &state[0], 1, &column)?;
        Ok(vec![])
    })?;
    program.run(&[], &mut state)?;
    lose(&faults, &device);
    device.recover()?;
    assert_eq!(column.to_vec::<f32>()?, [2.0, 4.0]);
    let uses = [state[0].to_vec::<f32>().err(), state[0].add(1).err()];
    for error in uses.into_iter().chain([program.run(&[], &mut state).err()]) {
        assert!(matches!(error, Some(Error::TensorLost { .. })), "{error:?}");
    }
    state[0].write(&[10f32, 20.0])?;
    program.run(&[], &mut state)?;
    assert_eq!(state[0].to_vec::<f32>()?, [12.0, 24.0]);
    Ok(())
}

fn a_source_that_fails_is_tried_again(lab: &Lab) -> Outcome {
    let (faults, device) = faulty(lab)?;
    let is_back = Arc::new(AtomicBool::new(false));
    let is_there = is_back.clone();
    let away = vector(&device, &[7u8])?.with_source(move || match is_there.load(Relaxed) {
        true => Ok(vec![7]),
        false => Err("the disk is unplugged".into()),
    })?;
    let weight = sourced(&device, WEIGHT)?;
    lose(&faults, &device);
    let error = device.recover().expect_err("a source fails").to_string();
    assert!(error.contains("unplugged"), "{error}");
    assert_eq!(weight.to_vec::<f32>()?, WEIGHT);
    is_back.store(true, Relaxed);
    device.recover()?;
    assert_eq!(away.to_vec::<u8>()?, [7]);
    Ok(())
}

fn a_sticky_loss_says_that_it_needs_a_new_process(lab: &Lab) -> Outcome {
    let (faults, device) = faulty(lab)?;
    faults.plant(Fault::LossForGood(1));
    for outcome in [device.wait(), device.recover(), vector(&device, &[1]).map(drop)] {
        let error = outcome.expect_err("the device is gone");
        assert!(matches!(error, Error::DeviceLost { recoverable: false, .. }), "{error}");
        assert!(error.to_string().contains("new process"), "{error}");
    }
    Ok(())
}

fn threads_recover_one_device_once(lab: &Lab) -> Outcome {
    let (faults, device) = faulty(lab)?;
    let weight = sourced(&device, WEIGHT)?;
    faults.plant(Fault::Loss(150));
    on_threads(8, |_| {
        for _ in 0..5 {
            let answer = match job(lab, &weight) {
                Err(Error::DeviceLost { .. } | Error::TensorLost { .. }) => {
                    device.recover().and_then(|()| job(lab, &weight))
                }
                outcome => outcome,
            };
            assert_eq!(answer?, ANSWER);
        }
        Ok(())
    })?;
    assert_eq!(device.counters().recoveries, 1);
    Ok(())
}
