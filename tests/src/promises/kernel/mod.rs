//! Custom kernels. Their sources are in `kernels/`.

pub mod errors;
pub mod grid;
pub mod ops;
pub mod source;
pub mod worst;

use heapwise_core::kernel::{Args, Grid, Kernel, Rows, Typed};
use heapwise_core::{Device, Element, Error, Tensor};

use crate::Optional;
use crate::lab::Lab;

/// The text of a file in `kernels/`.
macro_rules! text {
    ($name:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/", $name))
    };
}

const AXPY_WGSL: &str = text!("axpy.wgsl");
const AXPY_CUDA: &str = text!("axpy.cu");
const AXPY_PTX: &str = text!("axpy.ptx");
const AXPY_SPIRV: &[u8] = include_bytes!("../../../kernels/axpy.spv");

#[derive(Args)]
#[kernel(crate = heapwise_core, workgroup = 64)]
struct Axpy<'a> {
    x: &'a Typed<f32>,
    y: &'a mut Typed<f32>,
    scale: f32,
    count: u32,
}

impl<'a> Axpy<'a> {
    fn new(scale: f32, x: &'a Typed<f32>, y: &'a mut Typed<f32>) -> Self {
        Self { count: y.len() as u32, x, y, scale }
    }
}

#[derive(Args)]
#[kernel(crate = heapwise_core, workgroup = 64)]
struct Stride<'a> {
    y: &'a mut Typed<u32>,
    count: u32,
}

#[derive(Args)]
#[kernel(crate = heapwise_core, workgroup = [4, 2, 3])]
struct Census<'a> {
    seen: &'a mut Typed<u32>,
}

#[derive(Args)]
#[kernel(crate = heapwise_core, workgroup = 32)]
struct Weigh<'a> {
    x: &'a Typed<f32>,
    #[whole]
    weights: &'a Typed<f32>,
    sums: &'a mut Typed<f32>,
    tally: &'a mut Typed<u8>,
    rows: Rows,
    columns: u32,
}

/// A kernel for every GPU backend.
fn on_gpus<A: Args>(entry: &str, wgsl: &str, cuda: &str) -> Kernel<A> {
    // SAFETY: each kernel stays within the counts that it is given, which the cases keep true.
    unsafe { Kernel::new().wgsl(wgsl, entry).cuda(cuda, entry, &[]) }
}

fn axpy_closure(AxpySlices { x, y, scale, .. }: AxpySlices<'_>, _: [u32; 3]) {
    y.iter_mut().zip(x).for_each(|(y, x)| *y += scale * x);
}

fn axpy() -> Kernel<Axpy<'static>> {
    on_gpus("axpy", AXPY_WGSL, AXPY_CUDA).cpu(axpy_closure)
}

/// `y + scale * x`, for other topics that need a custom kernel in their work. A backend
/// that lacks them gets built-in ops.
pub fn add_scaled(lab: &Lab, y: &Tensor, scale: u8, x: &Tensor) -> Result<Tensor, Error> {
    if lab.lacks.contains(&Optional::CustomKernels) {
        return (0..scale).try_fold(y.clone(), |sum, _| sum.add(x));
    }
    let (typed, mut sum) = (x.clone().typed()?, y.clone().typed()?);
    axpy().launch(Grid::threads(x.len()), Axpy::new(scale.into(), &typed, &mut sum))?;
    Ok(sum.into())
}

fn stride() -> Kernel<Stride<'static>> {
    on_gpus::<Stride>("stride", text!("stride.wgsl"), text!("stride.cu")).cpu(|args, _| {
        (0..args.count).zip(args.y).for_each(|(i, y)| *y += 3 * i + 1);
    })
}

fn census() -> Kernel<Census<'static>> {
    on_gpus::<Census>("census", text!("census.wgsl"), text!("census.cu")).cpu(|args, [x, y, z]| {
        args.seen[0] += 24 * x * y * z;
        let sides = args.seen[1..].iter_mut().zip([4 * x, 2 * y, 3 * z]);
        sides.for_each(|(most, side)| *most = side.max(*most));
    })
}

fn weigh() -> Kernel<Weigh<'static>> {
    on_gpus::<Weigh>("weigh", text!("weigh.wgsl"), text!("weigh.cu")).cpu(|args, _| {
        let rows = args.x.chunks(args.columns as usize).zip(args.rows.first..);
        for (sum, (row, number)) in args.sums.iter_mut().zip(rows) {
            *sum = row.iter().zip(args.weights).fold(number as f32, |sum, (x, w)| sum + x * w);
        }
        args.tally.iter_mut().for_each(|count| *count += 1);
    })
}

fn typed<T: Element>(device: &Device, elements: &[T]) -> Result<Typed<T>, Error> {
    super::vector(device, elements)?.typed()
}

/// 0, 1, 2 and so on, times `step`.
fn ramp(count: usize, step: f32) -> Vec<f32> {
    Vec::from_iter((0..count).map(|i| i as f32 * step))
}
