//! Whether memory ends where it began, after much mixed work on many threads.

use std::thread;

use heapwise::prelude::*;

use crate::meter::{Meter, Reading};
use crate::model::{Saved, anonymous_bytes};
use crate::{Error, Result, Settings, Unit};

const THREADS: usize = 8;
const OPS_IN_A_ROUND: usize = 5;
const LENGTHS: [usize; 6] = [1, 3, 17, 64, 100, 257];

/// The first soak compiles the kernels and fills the allocators' arenas. The second is measured.
pub fn run(meter: &mut Meter) {
    let (ops, loads) = (meter.settings.sizes.soak_ops, meter.settings.sizes.soak_loads);
    let gains = Saved::write(Settings::small().model.1.config(), DType::BF16).and_then(|model| {
        let (before, after) = (soak(meter, &model)?, soak(meter, &model)?);
        Ok([0, 1, 2].map(|at| Some(after[at]? - before[at]?)))
    });
    let gains = match gains {
        Ok(gains) => gains,
        Err(error) => return meter.report(None, "soak", Err(error)),
    };
    for (memory, gain) in ["tensors'", "the driver's", "host"].into_iter().zip(gains) {
        let reading = gain.map(|bytes| Reading::once(Unit::Mebibytes, bytes / f64::from(1 << 20)));
        let work = format!("{memory} memory gained in {ops} ops and {loads} loads");
        meter.report(None, &work, reading.ok_or(Error::Skipped("the system does not tell")));
    }
}

/// Gives the bytes that the engine, the driver and the process hold afterwards.
fn soak(meter: &Meter, model: &Saved) -> Result<[Option<f64>; 3]> {
    let (device, sizes, dtype) = (&meter.device, &meter.settings.sizes, meter.dtype());
    let rounds = sizes.soak_ops.div_ceil(THREADS * OPS_IN_A_ROUND);
    let loads = sizes.soak_loads.div_ceil(THREADS);
    let work = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..loads).try_for_each(|_| {
            (0..rounds.div_ceil(loads)).try_for_each(|_| round(device, &mut random))?;
            model.check(device, dtype)
        })
    };
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..THREADS as u64).map(|n| scope.spawn(move || work(n))));
        threads.into_iter().try_for_each(|thread| thread.join().expect("no op panics"))
    })?;
    device.trim()?;
    let memory = device.memory();
    let free = memory.heaps.iter().zip(&device.info().heaps).filter(|(_, heap)| heap.device_local);
    let free = free.filter_map(|(usage, _)| usage.driver_free).reduce(|a, b| a + b);
    Ok([
        Some((memory.device.held() + memory.host.held()) as f64),
        free.map(|bytes| -(bytes as f64)),
        anonymous_bytes().map(|bytes| bytes as f64),
    ])
}

fn round(device: &Device, random: &mut fastrand::Rng) -> Result<()> {
    let [rows, inner, columns] = [(); 3].map(|()| LENGTHS[random.usize(..LENGTHS.len())]);
    let value = f32::from(random.u8(..8));
    let x = Tensor::from_slice(device, &vec![value; rows * inner], &[rows, inner])?;
    let y = x.matmul(&Tensor::ones(device, DType::F32, &[inner, columns])?)?.add(1)?;
    let sums = y.sum(1, false)?;
    // Most results are dropped with their work in flight.
    let expected = (value * inner as f32 + 1.0) * columns as f32;
    match random.u8(..4) > 0 || sums.to_vec::<f32>()? == vec![expected; rows] {
        true => Ok(()),
        false => Err(Error::Wrong(format!("the sums are {sums}, not {expected}"))),
    }
}
