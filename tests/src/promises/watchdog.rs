//! No submission nears the time at which a desktop driver resets its GPU.

use heapwise_core::{DType, Device, DeviceOptions, Error, Tensor};

use super::{Promise, assert_same};
use crate::case::Outcome;
use crate::lab::Lab;
use crate::wrappers::{Fault, Faults};

promises![
    many_short_products_are_split,
    one_long_product_is_split,
    a_long_sort_is_split,
    unsplit_work_would_be_reset
];

/// The same at the sizes of a real slow GPU, and with the default options.
pub const LARGE: &[Promise] = &[
    ("400_products_of_20_ms", |lab| chain(&slow_device(lab, 1024, None)?, 1024)),
    ("one_product_of_8_seconds", |lab| long(&slow_device(lab, 1024, None)?, 1024)),
];

const SMALL: usize = 64;

/// What the default for a discrete GPU is to a side of 1,024.
const SMALL_SUBMISSION: u64 = 64 * (SMALL as u64).pow(3);

/// It takes 20 ms for a product of two squares of this side, and resets at 2 s.
fn slow_device(lab: &Lab, side: usize, submission_flops: Option<u64>) -> Outcome<Device> {
    let (faults, mut options) = (Faults::default(), DeviceOptions::default());
    faults.plant(Fault::Watchdog(100 * 2 * (side as u64).pow(3)));
    options.submission_flops = submission_flops;
    lab.faulty_device(&faults, &options)
}

fn chain(device: &Device, side: usize) -> Outcome {
    let identity = Tensor::eye(device, DType::F32, [side; 2], 0)?;
    let ones = Tensor::ones(device, DType::F32, &[side; 2])?;
    let last = (0..400).try_fold(ones, |x, _| x.matmul(&identity))?;
    assert_same(&last.to_vec()?, &vec![1f32; side * side]);
    Ok(())
}

/// The work of the whole chain, as one op.
fn long(device: &Device, side: usize) -> Outcome {
    let ones = Tensor::ones(device, DType::F32, &[4 * side, 10 * side])?;
    let product = ones.matmul(&Tensor::eye(device, DType::F32, [10 * side; 2], 0)?)?;
    assert_same(&product.to_vec()?, &vec![1f32; ones.len()]);
    Ok(())
}

fn many_short_products_are_split(lab: &Lab) -> Outcome {
    chain(&slow_device(lab, SMALL, Some(SMALL_SUBMISSION))?, SMALL)
}

fn one_long_product_is_split(lab: &Lab) -> Outcome {
    long(&slow_device(lab, SMALL, Some(SMALL_SUBMISSION))?, SMALL)
}

fn unsplit_work_would_be_reset(lab: &Lab) -> Outcome {
    for work in [chain, long] {
        let error = work(&slow_device(lab, SMALL, Some(u64::MAX))?, SMALL).expect_err("a reset");
        assert!(matches!(error.downcast_ref(), Some(Error::DeviceLost { .. })), "{error}");
    }
    Ok(())
}

fn a_long_sort_is_split(lab: &Lab) -> Outcome {
    let device = slow_device(lab, 1024, Some(1 << 24))?;
    let x = [Tensor::random_integers(&device, DType::I32, &[20_000], 0..1 << 30, 1)?];
    let mut program = heapwise_core::compile(&x, &[], |x, _| Ok(vec![x[0].sort(0, false)?]))?;
    // A backend with no kernel for it has only short maps.
    assert_ne!(program.kernels().filter(|&name| name == "sort").count(), 1);
    let mut expected = x[0].to_vec::<i32>()?;
    expected.sort_unstable();
    assert_same(&program.run(&x, &mut [])?[0].to_vec::<i32>()?, &expected);
    Ok(())
}
