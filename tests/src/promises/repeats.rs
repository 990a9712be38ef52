//! The same work gives the same bits.

use heapwise_core::nn::{self, Mask};
use heapwise_core::{DType, Device, Error, Tensor};

use super::assert_same;
use super::threads::on_threads;
use crate::case::Outcome;
use crate::lab::Lab;

promises![long_sums_keep_their_order_on_a_busy_device];

/// Every op that shares one sum among workgroups or threads.
fn sums(device: &Device) -> Result<Vec<Vec<u8>>, Error> {
    let normal = |shape: &[usize], seed| Tensor::random_normal(device, DType::F32, shape, seed);
    let (x, keys) = (normal(&[16, 8192], 1)?, normal(&[1, 2048, 1, 64], 2)?);
    let (flat, ids) = (x.slice(0)?, Tensor::random_integers(device, DType::I32, &[8192], 0..4, 3)?);
    let results = [
        x.sum(.., false)?,
        x.matmul(&x.transpose(0, 1)?)?,
        nn::softmax(&x, 1)?,
        flat.cumulative_sum(0)?,
        flat.scatter_add(&ids, &flat, 0)?,
        nn::attention(&normal(&[1, 1, 2, 64], 4)?, &keys, &keys, Mask::None, 0.125)?,
    ];
    results.iter().map(Tensor::to_bytes).collect()
}

fn long_sums_keep_their_order_on_a_busy_device(lab: &Lab) -> Outcome {
    let first = sums(&lab.device()?)?;
    for again in on_threads(4, |_| Ok(sums(&lab.device()?)?))? {
        again.iter().zip(&first).for_each(|(again, first)| assert_same(again, first));
    }
    Ok(())
}
