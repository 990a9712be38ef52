//! The general ops refuse what they cannot take, however extreme, and name the cause.

use heapwise_core::DType::{Bool, F16, F32, I8, I32, I64, U8};
use heapwise_core::nn::{self, Interpolation, Mask, Window};
use heapwise_core::{Slice, Tensor};

use super::errors::{blanks, refused};
use crate::case::Outcome;
use crate::lab::Lab;

promises![of_dtypes, of_creation, of_axes, of_rearranging, of_indices, of_layers, of_windows];

const HUGE: usize = usize::MAX;

fn of_dtypes(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let t = blanks(&device);
    refused(t(I32, &[2]).exp(), &["exp", "i32", "astype"]);
    refused(t(Bool, &[2]).add(1), &["add", "bool"]);
    refused(t(F32, &[2]).bitwise_and(1), &["bitwise_and", "f32"]);
    refused(t(I32, &[2]).logical_not(), &["logical_not", "i32"]);
    refused(t(U8, &[2]).add(256), &["add", "u8", "256"]);
    refused(t(F32, &[2]).r#where(1, 0), &["where", "bool"]);
    refused(t(Bool, &[2]).r#where(t(F32, &[2]), t(F16, &[2])), &["where", "f32", "f16"]);
    refused(t(I32, &[2]).mean(0, false), &["mean", "i32"]);
    refused(Tensor::from_bytes(&device, Bool, &[1], &[2]), &["from_bytes", "0 or 1"]);
    Ok(())
}

fn of_creation(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    refused(Tensor::arange(&device, I32, 0, 5, 0), &["arange", "step"]);
    refused(Tensor::arange(&device, F32, 0.0, f64::NAN, 1.0), &["arange", "finite"]);
    refused(Tensor::arange(&device, F32, 0.0, 1e300, 1e-300), &["arange", "limit"]);
    refused(Tensor::arange(&device, I64, i64::MIN, i64::MAX, 1), &["arange", "limit"]);
    refused(Tensor::arange(&device, I8, 0, 130, 1), &["arange", "i8", "129"]);
    refused(Tensor::linspace(&device, F32, 0.0, 1.0, HUGE), &["linspace", "limit"]);
    refused(Tensor::eye(&device, F32, [HUGE, 2], 0), &["eye", "limit"]);
    refused(Tensor::random_normal(&device, I32, &[2], 0), &["random_normal", "i32"]);
    refused(Tensor::random_integers(&device, I32, &[2], 3..3, 0), &["random_integers", "3..3"]);
    refused(Tensor::random_integers(&device, U8, &[2], 0..257, 0), &["random_integers", "256"]);
    Ok(())
}

fn of_axes(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let (x, empty) = (blanks(&device)(F32, &[2, 3]), blanks(&device)(F32, &[2, 0]));
    refused(x.sum(2, false), &["sum", "axis 2"]);
    refused(x.sum([1, -1], false), &["sum", "twice"]);
    refused(empty.max(1, false), &["max", "empty"]);
    refused(empty.argmin(.., false), &["argmin", "empty"]);
    refused(x.vector_norm(0, f32::NAN, false), &["vector_norm", "NaN"]);
    refused(x.slice((0, 0))?.cumulative_sum(0), &["cumulative_sum", "axis 0"]);
    refused(x.slice((0, 0))?.broadcast_to(&[1 << 30, 2])?.argmax(.., false), &["argmax", "limit"]);
    refused(x.squeeze(0), &["squeeze", "length 2"]);
    refused(x.reshape(&[1, 1, 1, 1, 1, 1, 2, 3])?.expand_dims(0), &["expand_dims", "8"]);
    Ok(())
}

fn of_rearranging(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let t = blanks(&device);
    let mut x = t(F32, &[2, 3]);
    refused(x.slice((0, 0, 0)), &["slice", "too many"]);
    refused(x.slice(-3), &["slice", "index -3"]);
    refused(x.slice(Slice::step(0)), &["slice", "step"]);
    refused(x.assign(0, t(F32, &[2, 3])), &["assign", "[3]"]);
    refused(Tensor::concat(&[] as &[Tensor], 0), &["concat", "at least one"]);
    refused(Tensor::concat(&[&x, &t(F32, &[2, 4])], 0), &["concat", "[2, 3]", "[2, 4]"]);
    refused(Tensor::concat(&[&x, &t(F32, &[2])], 1), &["concat", "[2]"]);
    refused(Tensor::stack(&[&x, &t(F16, &[2, 3])], 0), &["stack", "f16"]);
    refused(x.split(&[HUGE, 4], 1), &["split", "add up to 3"]);
    refused(x.repeat(HUGE, 0), &["repeat", "limit"]);
    refused(x.tile(&[1; 9]), &["tile", "8"]);
    refused(x.pad(&[[HUGE, HUGE]], 0), &["pad", "limit"]);
    refused(x.pad(&[[0, 0]; 3], 0), &["pad", "too many"]);
    refused(x.pad_reflect(&[[3, 0]]), &["pad_reflect", "margin of 3"]);
    refused(t(F32, &[0]).pad_edge(&[[1, 0]]), &["pad_edge", "length 0"]);
    refused(t(F32, &[3]).tril(0), &["tril", "axis -2"]);
    Ok(())
}

fn of_indices(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let t = blanks(&device);
    let (x, ids) = (t(F32, &[2, 3]), t(I32, &[2, 5]));
    refused(x.take(&x, 0), &["take", "integers"]);
    refused(x.take_along_axis(&t(I32, &[2]), 0), &["take_along_axis", "as many axes"]);
    refused(x.take_along_axis(&ids, 0), &["take_along_axis", "[2, 5]"]);
    refused(x.scatter(&ids, &x, 1), &["scatter", "[2, 5]"]);
    refused(t(F32, &[1, 3]).scatter(&ids, &t(F32, &[]), 1), &["scatter", "broadcast"]);
    refused(x.index_add(&ids, &x, 0), &["index_add", "[count]"]);
    refused(t(Bool, &[2, 3]).scatter_add(&ids, &t(Bool, &[]), 1), &["scatter_add", "bool"]);
    refused(x.top_k(4, 1), &["top_k", "4", "3"]);
    refused(t(F32, &[1]).broadcast_to(&[(1 << 30) + 1])?.sort(0, false), &["sort", "at most"]);
    Ok(())
}

fn of_layers(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let t = blanks(&device);
    let (x, short, q) = (t(F32, &[2, 6]), t(F32, &[5]), t(F32, &[1, 2, 1, 4]));
    refused(nn::softmax(&x, 2), &["softmax", "axis 2"]);
    refused(nn::layer_norm(&x, None, Some(&short), 1e-5), &["layer_norm", "bias", "[6]"]);
    refused(nn::layer_norm(&x, None, None, f32::NAN), &["layer_norm", "eps"]);
    refused(nn::group_norm(&x, 4, None, None, 1e-5), &["group_norm", "4 groups"]);
    refused(nn::group_norm(&x, 0, None, None, 1e-5), &["group_norm", "0 groups"]);
    refused(nn::batch_norm(&x, &short, &short, None, None, 1e-5), &["batch_norm", "mean"]);
    refused(nn::linear_with_bias(&x, &x, &short), &["linear_with_bias", "bias", "[2]"]);
    refused(nn::attention(&q, &q, &q, Mask::Tensor(&short), 1.0), &["attention", "[1, 1, 2, 2]"]);
    refused(nn::attention(&q, &q, &q, Mask::Tensor(&t(I32, &[2])), 1.0), &["attention", "bools"]);
    let mut wrong = [nn::AttentionOptions::new(1.0); 5];
    (wrong[0].window, wrong[1].soft_cap, wrong[2].soft_cap) = (Some(0), Some(0.0), Some(f32::NAN));
    (wrong[3].key_lengths, wrong[4].sinks) = (Some(&short), Some(&q));
    let names = ["`window`", "`soft_cap`", "`soft_cap`", "`key_lengths`", "`sinks`"];
    for (options, name) in wrong.into_iter().zip(names) {
        refused(nn::attention_with(&q, &q, &q, options), &["attention", name]);
    }
    Ok(())
}

fn of_windows(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let t = blanks(&device);
    let (x, weight, plain) = (t(F32, &[1, 4, 5, 5]), t(F32, &[6, 2, 3, 3]), Window::default());
    refused(nn::conv2d(&x, &weight, None, plain, 1), &["conv2d", "4 channels"]);
    refused(nn::conv2d(&x, &weight, None, plain, 0), &["conv2d", "0 groups"]);
    refused(nn::conv2d(&x, &weight, Some(&x), plain, 2), &["conv2d", "bias"]);
    refused(nn::conv2d(&x, &weight, None, Window::new(0, 0), 2), &["conv2d", "stride"]);
    refused(nn::conv2d(&x, &weight, None, Window::new(1, HUGE), 2), &["conv2d", "limit"]);
    refused(nn::conv1d(&x, &weight, None, Window::default(), 2), &["conv1d", "3 axes"]);
    refused(nn::max_pool2d(&x, [6, HUGE], plain), &["max_pool2d", "spans 6"]);
    refused(nn::avg_pool1d(&x, 2, Window::default()), &["avg_pool1d", "length]"]);
    refused(nn::conv3d(&x, &weight, None, Window::default(), 2), &["conv3d", "5 axes"]);
    refused(nn::conv_transpose2d(&x, &weight, None, plain, [0, 0], 1), &["6 inputs", "4 channels"]);
    refused(
        nn::conv_transpose2d(&x, &x.transpose(0, 1)?, None, plain, [0, 1], 1),
        &["output_padding"],
    );
    let wide = Window::new(1, 5);
    refused(
        nn::conv_transpose2d(&x, &x.transpose(0, 1)?, None, wide, [0, 0], 1),
        &["cut 10 of only 9"],
    );
    refused(nn::adaptive_avg_pool(&x, &[1; 4]), &["adaptive_avg_pool", "1 to 3 lengths"]);
    refused(nn::adaptive_max_pool(&t(F32, &[2, 0]), &[1]), &["adaptive_max_pool", "one element"]);
    refused(nn::grid_sample(&x, &x, Default::default()), &["grid_sample", "[1, 4, 5, 2]"]);
    refused(nn::resize(&x, [HUGE, 2], Interpolation::Nearest), &["resize", "limit"]);
    refused(nn::resize(&t(U8, &[2, 2]), [4, 4], Interpolation::Bilinear), &["resize", "u8"]);
    refused(nn::resize(&t(F32, &[0, 2]), [4, 4], Interpolation::Nearest), &["resize", "pixel"]);
    Ok(())
}
