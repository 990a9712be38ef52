//! Compacts a tensor on the device, then launches a kernel over what is left. The host does not
//! know how much that is until it reads the result.

use std::process::ExitCode;

use clap::Parser;
use heapwise::kernel::{Args, Grid, Kernel, Typed};
use heapwise::prelude::*;
use heapwise_examples::{Result, exit};

const WGSL: &str = include_str!("compact.wgsl");
const CUDA: &str = include_str!("compact.cu");

/// Prints the square roots of the numbers that are above a threshold, smallest first.
#[derive(Parser)]
struct Arguments {
    /// The numbers
    #[arg(required = true, allow_negative_numbers = true)]
    numbers: Vec<f32>,
    /// The threshold
    #[arg(long, default_value = "0")]
    above: f32,
    /// auto, cpu, wgpu, vulkan or cuda
    #[arg(long, default_value = "auto")]
    device: String,
}

#[derive(Args)]
#[kernel(workgroup = 64)]
struct Keep<'a> {
    x: &'a Typed<f32>,
    kept: &'a mut Typed<f32>,
    count: &'a mut Typed<u32>,
    grid: &'a mut Typed<u32>,
    threshold: f32,
    length: u32,
}

#[derive(Args)]
#[kernel(workgroup = 64)]
struct Root<'a> {
    count: &'a Typed<u32>,
    kept: &'a mut Typed<f32>,
}

fn keep_on_cpu(args: KeepSlices<'_>, _: [u32; 3]) {
    for (kept, &x) in args.kept.iter_mut().zip(args.x.iter().filter(|&&x| x > args.threshold)) {
        *kept = x;
        args.count[0] += 1;
    }
    args.grid[0] = args.count[0].div_ceil(64);
}

fn root_on_cpu(args: RootSlices<'_>, _: [u32; 3]) {
    args.kept[..args.count[0] as usize].iter_mut().for_each(|x| *x = x.sqrt());
}

fn roots(device: &Device, numbers: &[f32], threshold: f32) -> Result<Vec<f32>> {
    // SAFETY: `x` and `kept` have `length` elements, and no more than that are kept.
    let (keep, root) = unsafe {
        (
            Kernel::<Keep>::new().wgsl(WGSL, "keep").cuda(CUDA, "keep", &[]).cpu(keep_on_cpu),
            Kernel::<Root>::new().wgsl(WGSL, "root").cuda(CUDA, "root", &[]).cpu(root_on_cpu),
        )
    };
    let x = &Typed::from_slice(device, numbers, &[numbers.len()])?;
    let (kept, count) = (&mut Typed::zeros(device, x.shape())?, &mut Typed::zeros(device, &[1])?);
    let grid = &mut Typed::from_slice(device, &[0, 1, 1], &[3])?;

    let length = u32::try_from(x.len())?;
    keep.launch(Grid::threads(x.len()), Keep { x, kept, count, grid, threshold, length })?;
    root.launch(Grid::indirect(grid), Root { count, kept })?;

    let left = count.to_vec()?[0] as usize;
    Ok(kept.narrow(0, 0, left)?.sort(0, false)?.to_vec()?)
}

fn main() -> ExitCode {
    let Arguments { numbers, above, device } = Arguments::parse();
    let run = || roots(&Device::open(&device, &DeviceOptions::default())?, &numbers, above);
    exit(run().map(|roots| println!("{roots:?}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keeps_the_right_numbers(backend: &str) {
        let numbers = Vec::from_iter((0..1000).rev().flat_map(|n| [-1.0, (n * n) as f32]));
        let device = Device::open(backend, &DeviceOptions::default()).unwrap();
        let found = roots(&device, &numbers, 100.0).unwrap().into_iter().map(f32::round);
        assert_eq!(Vec::from_iter(found), Vec::from_iter((11..1000).map(|n| n as f32)));
        assert_eq!(roots(&device, &numbers, 1e9).unwrap(), [0f32; 0]);
    }

    #[test]
    fn on_the_cpu() {
        keeps_the_right_numbers("cpu");
    }

    #[test]
    #[ignore = "needs a Vulkan driver"]
    fn on_vulkan_and_wgpu() {
        ["vulkan", "wgpu"].into_iter().for_each(keeps_the_right_numbers);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn on_a_cuda_gpu() {
        keeps_the_right_numbers("cuda");
    }
}
