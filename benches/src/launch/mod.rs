//! The cost of launching a small custom kernel, beside a built-in op's and raw wgpu's.
//!
//! Each way adds `x` to `y` many times in a row, so every launch waits for the one before it.

#[cfg(feature = "wgpu")]
mod raw_wgpu;

use std::time::Instant;

use heapwise::kernel::{Args, Grid, Kernel, Typed};
use heapwise::prelude::*;

use crate::meter::{Meter, Reading};
use crate::{Error, Result};

const ELEMENTS: usize = 4096;
const WORKGROUP: u32 = 64;
const LAUNCHES: usize = 2000;
const WGSL: &str = include_str!("../../kernels/axpy.wgsl");

#[derive(Args)]
#[kernel(workgroup = WORKGROUP)]
struct Axpy<'a> {
    x: &'a Typed<f32>,
    y: &'a mut Typed<f32>,
    scale: f32,
}

pub fn run(meter: &mut Meter) {
    if let Err(error) = rows(meter) {
        meter.report(None, "launch", Err(error));
    }
}

fn rows(meter: &mut Meter) -> Result<()> {
    let device = &meter.device.clone();
    let portable = Kernel::<Axpy>::new().wgsl(WGSL, "axpy").cpu(|args, _| {
        args.y.iter_mut().zip(args.x).for_each(|(y, x)| *y += args.scale * x);
    });
    // SAFETY: every launch has one thread for each element.
    let kernel = unsafe { portable.cuda(include_str!("../../kernels/axpy.cu"), "axpy", &[]) };
    let x = Typed::from_slice(device, &[1f32; ELEMENTS], &[ELEMENTS])?;
    let counts = Typed::from_slice(device, &[ELEMENTS as u32 / WORKGROUP, 1, 1], &[3])?;
    let zeros = || Typed::<f32>::zeros(device, &[ELEMENTS]);
    let launches = |mut y: Typed<f32>, grid, scale: &dyn Fn(usize) -> f32| {
        for launch in 0..LAUNCHES {
            kernel.launch(grid, Axpy { x: &x, y: &mut y, scale: scale(launch) })?;
        }
        Ok(Tensor::from(y))
    };
    let direct = Grid::threads(ELEMENTS);
    let mut program = heapwise::compile(&[zeros()?.into()], &[], |y, _| {
        Ok(vec![launches(y[0].clone().typed()?, direct, &|_| 1.0)?])
    })?;

    let mut row = |name, run: &mut dyn FnMut(Typed<f32>) -> heapwise::Result<Tensor>| {
        meter.row(name, |meter| time(meter, || Ok(run(zeros()?)?.to_vec()?)));
    };
    row("launch add", &mut |y| (0..LAUNCHES).try_fold(y.into(), |y: Tensor, _| y.add(&*x)));
    row("launch custom", &mut |y| launches(y, direct, &|_| 1.0));
    // No two are alike, and each two add up to 2.
    let swinging = |launch: usize| 1.0 + (launch / 2 + 1) as f32 * [1.0, -1.0][launch % 2];
    row("launch custom, new constants", &mut |y| launches(y, direct, &swinging));
    row("launch custom, indirect", &mut |y| launches(y, Grid::indirect(&counts), &|_| 1.0));
    row("launch custom, compiled", &mut |y| Ok(program.run(&[y.into()], &mut [])?[0].clone()));

    #[cfg(feature = "wgpu")]
    if device.info().backend == "wgpu" {
        for (name, per_submission) in
            [("launch raw wgpu, a submission each", 1), ("launch raw wgpu, one pass", LAUNCHES)]
        {
            meter.row(name, |meter| {
                let raw = raw_wgpu::Raw::open(&device.info().name)?;
                time(meter, || raw.run(per_submission))
            });
        }
    }
    Ok(())
}

/// `run` makes the launches on a `y` of zeros, and reads it back.
fn time(meter: &Meter, mut run: impl FnMut() -> Result<Vec<f32>>) -> Result<Reading> {
    let reading = meter.time(&meter.device, || {
        let start = Instant::now();
        let y = run()?;
        let seconds = start.elapsed().as_secs_f64();
        match y == [LAUNCHES as f32; ELEMENTS] {
            true => Ok(seconds / LAUNCHES as f64),
            false => Err(Error::Wrong(format!("the sum is {:?}, not {LAUNCHES}", y.first()))),
        }
    });
    reading.map(Reading::in_microseconds)
}
