//! How fast bytes move: within the device, and over PCIe.

use heapwise::kernel::{Args, Grid, Kernel, Typed};
use heapwise::prelude::*;
use heapwise::{DeviceKind, Readback, Residency, compile};
use rayon::prelude::*;

use crate::meter::{Meter, Reading, seconds_of};
use crate::{Error, Result};

const WORDS_PER_THREAD: usize = 32;
const WORDS_PER_WORKGROUP: usize = 256 * WORDS_PER_THREAD;

#[derive(Args)]
#[kernel(workgroup = 256)]
struct Read<'a> {
    x: &'a Typed<u32>,
    sums: &'a mut Typed<u32>,
}

/// Finds the ceiling that other figures are a share of, with a kernel that is not the engine's.
pub fn bandwidth(meter: &mut Meter) {
    let reading = read_memory(meter);
    meter.bandwidth = reading.as_ref().ok().map(|reading| reading.median * 1e9);
    meter.report(None, "read device memory", reading);
}

pub fn run(meter: &mut Meter) {
    meter.row("upload", upload);
    meter.row("readback", readback);
    meter.row("host weights, read in place", |meter| link(meter, 1));
    meter.row("host weights, copied", |meter| link(meter, 16));
}

/// The size that the settings ask for, or a quarter of the budget.
fn bytes_to_move(meter: &Meter) -> usize {
    let room = meter.device.memory().device.capacity.unwrap_or(u64::MAX) / 4;
    room.min(meter.settings.sizes.bytes as u64) as usize
}

fn read_memory(meter: &Meter) -> Result<Reading> {
    const PASSES: usize = 8;
    let portable =
        Kernel::<Read>::new().wgsl(include_str!("../kernels/sum_words.wgsl"), "sum_words");
    let portable = portable.cpu(|args, _| {
        let rows = args.sums.par_iter_mut().zip(args.x.par_chunks(WORDS_PER_WORKGROUP));
        rows.for_each(|(sum, row)| {
            *sum = row.iter().fold(0u32, |sum, &x| sum.wrapping_add(x)) / 256
        });
    });
    // SAFETY: `x` is whole workgroups of words, and `sums` has one for each of them.
    let kernel =
        unsafe { portable.cuda(include_str!("../kernels/sum_words.cu"), "sum_words", &[]) };

    let (device, bytes) = (&meter.device, bytes_to_move(meter));
    let words = bytes.min(device.info().max_buffer_bytes as usize / 2) / 4;
    let words = (words / WORDS_PER_WORKGROUP).max(1) * WORDS_PER_WORKGROUP;
    let ones =
        (0..(bytes / 4 / words).max(1)).map(|_| Tensor::full(device, DType::U32, &[words], 1));
    let ones = ones.collect::<heapwise::Result<Vec<_>>>()?;
    let threads = words / WORDS_PER_THREAD;
    let mut sums = [Tensor::zeros(device, DType::U32, &[words / WORDS_PER_WORKGROUP])?];
    let mut program = compile(&ones, &sums, |ones, state| {
        let mut sums = state[0].clone().typed()?;
        for x in ones.iter().cycle().take(PASSES * ones.len()) {
            kernel
                .launch(Grid::threads(threads), Read { x: &x.clone().typed()?, sums: &mut sums })?;
        }
        state[0] = sums.into();
        Ok(Vec::new())
    })?;
    program.run(&ones, &mut sums)?;
    all_are(&sums[0].to_vec()?, WORDS_PER_THREAD as u32)?;
    let mut run = || seconds_of(device, || Ok(program.run(&ones, &mut sums).map(drop)?));
    let moved = PASSES * ones.len() * words * 4;
    Ok(meter.time(device, &mut run)?.in_bytes(moved as u64))
}

fn upload(meter: &Meter) -> Result<Reading> {
    let (device, words) = (&meter.device, counting(meter));
    let make = || Tensor::from_slice(device, &words, &[words.len()]);
    same(&make()?.to_vec()?, &words)?;
    let reading = meter.time(device, || seconds_of(device, || Ok(make().map(drop)?)))?;
    Ok(reading.in_bytes(4 * words.len() as u64))
}

fn readback(meter: &Meter) -> Result<Reading> {
    let (device, words) = (&meter.device, counting(meter));
    let tensor = Tensor::from_slice(device, &words, &[words.len()])?;
    let read = |readback: &mut Readback| {
        seconds_of(device, || Ok(readback.start(&[&tensor]).and_then(|()| readback.wait())?))
    };
    let readback = &mut Readback::new(device);
    read(readback)?;
    same(readback.get(0)?, &words)?;
    Ok(meter.time(device, || read(readback))?.in_bytes(tensor.bytes()))
}

/// A product of `rows` rows with a matrix in host memory. One row reads it in place, and more have
/// it copied.
fn link(meter: &Meter, rows: usize) -> Result<Reading> {
    const WIDTH: usize = 2048;
    let device = &meter.device;
    if device.info().kind == DeviceKind::Cpu {
        return Err(Error::Skipped("a CPU has no link"));
    }
    let shape = [(bytes_to_move(meter) / 2 / WIDTH).max(1), WIDTH];
    let weight = Tensor::full(&device.with_residency(Residency::Host), DType::F16, &shape, 1)?;
    let x = [Tensor::full(device, DType::F16, &[rows, WIDTH], 1)?];
    let mut product = compile(&x, &[], |x, _| Ok(vec![nn::linear(&x[0], &weight)?]))?;
    all_are(&product.run(&x, &mut [])?[0].astype(DType::U32)?.to_vec()?, WIDTH as u32)?;
    let run = || seconds_of(device, || Ok(product.run(&x, &mut []).map(drop)?));
    Ok(meter.time(device, run)?.in_bytes(weight.bytes()))
}

fn counting(meter: &Meter) -> Vec<u32> {
    (0..(bytes_to_move(meter) / 16) as u32).collect()
}

fn same(found: &[u32], sent: &[u32]) -> Result<()> {
    (found == sent).then_some(()).ok_or_else(|| Error::Wrong("other bytes came back".into()))
}

fn all_are(sums: &[u32], expected: u32) -> Result<()> {
    match sums.iter().find(|&&sum| sum != expected) {
        Some(sum) => Err(Error::Wrong(format!("{expected} ones add up to {sum}"))),
        None => Ok(()),
    }
}
