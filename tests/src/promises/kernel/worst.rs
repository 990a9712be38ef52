//! The worst arithmetic is as bad as it says, in a kernel that takes no care.

use heapwise_core::kernel::{Grid, Kernel};

use super::{Axpy, typed};
use crate::case::{Outcome, Skipped};
use crate::lab::Lab;

const SOURCE: &str = include_str!("../../../kernels/worst.wgsl");

promises![a_careless_kernel_goes_wrong];

fn a_careless_kernel_goes_wrong(lab: &Lab) -> Outcome {
    if !lab.has_worst_arithmetic() {
        return Err(Skipped("the backend has no worst arithmetic".into()).into());
    }
    let device = lab.device_with(|options| options.worst_arithmetic = true)?;
    let (subnormal, almost_two) = (f32::from_bits(0x123), 2.0 - f32::EPSILON);
    let x = [f32::INFINITY, f32::NEG_INFINITY, subnormal, almost_two, subnormal, 3.0];
    let (x, mut y) = (typed(&device, &x)?, typed(&device, &[7.0; 6])?);
    let kernel = Kernel::<Axpy>::new().wgsl(SOURCE, "worst");
    kernel.launch(Grid::threads(1), Axpy::new(5.0, &x, &mut y))?;
    let truncated = f32::from(0x3fff_u16);
    assert_eq!(y.to_vec()?, [0.0, f32::NEG_INFINITY, 0.0, truncated, 0.0, 10.0]);
    Ok(())
}
