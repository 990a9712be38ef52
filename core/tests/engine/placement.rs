//! Which tensors leave a full device, and when they come back.

use std::slice::from_ref;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use heapwise_core::Residency::{self, Device as OnDevice, Host};
use heapwise_core::{DType, Device, DeviceKind, Error, Result, Tensor, Tracer, compile, nn};

use crate::dry::Dry;

const MIB: u64 = 1 << 20;

fn dry() -> Dry {
    Dry { can_download: true, ..Dry::default() }
}

fn with_budget(dry: &Dry, mebibytes: u64) -> Device {
    dry.open(|options| options.budget = Some(mebibytes * MIB))
}

fn mebibytes(device: &Device, count: usize) -> Result<Tensor> {
    Tensor::zeros(device, DType::F32, &[count * 256, 1024])
}

fn residencies<const N: usize>(tensors: &[Tensor; N]) -> [Residency; N] {
    tensors.each_ref().map(Tensor::residency)
}

#[test]
fn a_new_tensor_displaces_only_those_of_lower_priority() {
    let device = with_budget(&dry(), 10);
    let make = |priority| mebibytes(&device.with_priority(priority), 4).unwrap();
    assert_eq!(residencies(&[0, 0, 0].map(make)), [OnDevice, OnDevice, Host]);
    assert_eq!(residencies(&[0, -1, 0].map(make)), [OnDevice, Host, OnDevice]);
    assert_eq!(residencies(&[1, 2, 3].map(make)), [Host, OnDevice, OnDevice]);
}

#[test]
fn an_op_evicts_the_least_recently_used() {
    let device = with_budget(&dry(), 13);
    let tensors = [4; 3].map(|count| mebibytes(&device, count).unwrap());
    tensors[0].narrow(0, 0, 1).unwrap().add(1).unwrap();
    assert_eq!(tensors[2].add(1).unwrap().residency(), OnDevice);
    assert_eq!(residencies(&tensors), [OnDevice, Host, OnDevice]);
}

#[test]
fn priority_counts_before_use() {
    let device = with_budget(&dry(), 13);
    let tensors = [0, -1, 0].map(|priority| mebibytes(&device.with_priority(priority), 4).unwrap());
    tensors[1].narrow(0, 0, 1).unwrap().add(1).unwrap();
    tensors[2].add(1).unwrap();
    assert_eq!(residencies(&tensors), [OnDevice, Host, OnDevice]);
}

#[test]
fn a_tensor_that_was_given_its_residency_never_moves() {
    let device = with_budget(&dry(), 10);
    let pinned = [4; 2].map(|count| mebibytes(&device.with_residency(OnDevice), count).unwrap());
    assert_eq!(pinned[0].add(1).unwrap().residency(), Host);
    assert_eq!(residencies(&pinned), [OnDevice; 2]);
    let error = mebibytes(&device.with_residency(OnDevice), 4).unwrap_err();
    assert!(matches!(error, Error::OutOfMemory { .. }), "{error}");

    drop(pinned);
    let on_host = mebibytes(&device.with_residency(Host), 1).unwrap();
    (0..100).for_each(|_| drop(on_host.add(1).unwrap()));
    assert_eq!(on_host.residency(), Host);
}

#[test]
fn a_card_that_fills_with_no_warning_overflows_too() {
    for reads_host_memory in [true, false] {
        let mut dry = Dry { capacity: 200 * MIB, ..dry() };
        dry.info.reads_host_memory = reads_host_memory;
        let device = dry.open(|_| ());
        let weights = [64; 6].map(|count| mebibytes(&device, count).unwrap());
        // Where every copy is staged, the staging slot takes the place of one.
        let resident = residencies(&weights).into_iter().filter(|&at| at == OnDevice).count();
        assert_eq!(resident, 2 + usize::from(reads_host_memory));
        let x = mebibytes(&device, 1).unwrap();
        for weight in &weights {
            nn::linear(&x, weight).unwrap();
        }
    }
}

#[test]
fn the_error_comes_when_host_memory_is_full_too() {
    let device = with_budget(&Dry { host_cap: 0, ..dry() }, 10);
    let x = mebibytes(&device, 8).unwrap();
    for error in [mebibytes(&device, 4).unwrap_err(), x.add(1).unwrap_err()] {
        assert!(matches!(error, Error::OutOfMemory { .. }), "{error}");
    }
    assert_eq!((x.residency(), device.memory().host.in_use), (OnDevice, 0));
}

#[test]
fn work_waits_for_memory_that_another_thread_holds_in_no_tensor() {
    let dry = dry();
    let device = with_budget(&dry, 10);
    let x = Tensor::zeros(&device.with_residency(OnDevice), DType::F32, &[1024, 2]).unwrap();
    let mut tracer = Tracer::new(&device);
    let stand_in = tracer.stand_in(&x).unwrap();
    let total = nn::linear(&stand_in, &stand_in).unwrap().sum(.., false).unwrap();
    let mut program = tracer.finish(&[total], &[None]).unwrap();
    // The first run on other buffers is no replay, so it stops at the gate.
    let x = Tensor::zeros(&device.with_residency(OnDevice), DType::F32, x.shape()).unwrap();
    let (gate, runs) = (dry.tally.gate.lock().unwrap(), dry.tally.runs.load(Relaxed));
    thread::scope(|scope| {
        scope.spawn(|| program.run(from_ref(&x), &mut []).map(drop).unwrap());
        while dry.tally.runs.load(Relaxed) == runs {
            thread::yield_now();
        }
        assert!(device.memory().device.in_use >= 4 * MIB);
        let waiter = scope.spawn(|| mebibytes(&device.with_residency(OnDevice), 8));
        thread::sleep(Duration::from_millis(50));
        drop(gate);
        waiter.join().unwrap().unwrap();
    });
}

#[test]
fn some_of_a_budget_is_left_for_shared_blocks_unless_it_is_needed() {
    let device = with_budget(&dry(), 64);
    let movable = [16; 4].map(|count| mebibytes(&device, count).unwrap());
    assert_eq!(residencies(&movable), [OnDevice, OnDevice, OnDevice, Host]);
    mebibytes(&device.with_residency(OnDevice), 64).unwrap();
}

#[test]
fn a_tensor_does_not_come_back_into_its_reserve() {
    let device = with_budget(&dry(), 16);
    let weight = mebibytes(&device.with_overflow(14 * MIB), 4).unwrap();
    weight.narrow(0, 0, 1).unwrap().add(1).unwrap();
    assert_eq!(weight.residency(), Host);
}

#[test]
fn the_cpu_never_overflows() {
    let mut dry = dry();
    dry.info.kind = DeviceKind::Cpu;
    let device = with_budget(&dry, 10);
    let _held = mebibytes(&device, 8).unwrap();
    assert!(matches!(mebibytes(&device, 4), Err(Error::OutOfMemory { .. })));
}

#[test]
fn a_program_past_the_budget_settles() {
    let dry = dry();
    let device = with_budget(&dry, 40);
    let weights = [4; 16].map(|count| mebibytes(&device, count).unwrap());
    let x = Tensor::zeros(&device, DType::F32, &[64, 1024]).unwrap();
    let mut program = compile(from_ref(&x), &[], |x, _| {
        Ok(vec![weights.iter().try_fold(x[0].clone(), |x, weight| nn::linear(&x, weight))?])
    })
    .unwrap();
    let mut run = |times| {
        for _ in 0..times {
            program.run(from_ref(&x), &mut []).unwrap();
        }
        let counters = device.counters();
        (counters.plans_prepared, counters.allocations, residencies(&weights))
    };
    let settled = run(3);
    assert_eq!(run(100), settled);
    assert!(settled.2.iter().filter(|&&at| at == OnDevice).count() >= 4, "{settled:?}");
    assert!(dry.tally.held.load(Relaxed) <= 40 * MIB);
}
