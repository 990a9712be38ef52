//! A wrong call gives a typed error that names the op and the cause, and harms nothing.

use std::fmt::Debug;
use std::slice::from_ref;

use heapwise_core::DType::{F16, F32, I32, I64};
use heapwise_core::nn::{self, Activation, Mask, Positions, RopeLayout, Sampling};
use heapwise_core::{DType, Device, Error, Readback, Tensor, compile};

use super::vector;
use crate::case::Outcome;
use crate::lab::Lab;

promises![
    of_views,
    of_arithmetic,
    of_layers,
    of_positions,
    of_attention_and_sampling,
    of_transfers,
    of_programs,
    of_mixed_devices,
];

/// Asserts that a call was refused as invalid, with all of `words` in the message.
#[track_caller]
pub(super) fn refused<T: Debug>(result: Result<T, Error>, words: &[&str]) {
    let error = result.expect_err("the call should be refused");
    assert!(
        matches!(error, Error::InvalidArgument { .. } | Error::InvalidKernel { .. }),
        "{error:?}"
    );
    let message = error.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}

/// Makes tensors whose contents do not matter.
pub(super) fn blanks(device: &Device) -> impl Fn(DType, &[usize]) -> Tensor {
    move |dtype, shape| {
        let bytes = vec![0; shape.iter().product::<usize>() * dtype.size()];
        Tensor::from_bytes(device, dtype, shape, &bytes).expect("a small tensor")
    }
}

fn of_views(lab: &Lab) -> Outcome {
    let x = blanks(&lab.device()?)(F32, &[2, 3]);
    refused(x.reshape(&[4, 2]), &["reshape", "[2, 3]", "[4, 2]"]);
    refused(x.reshape(&[1, 1, 1, 1, 1, 1, 1, 2, 3]), &["reshape", "8"]);
    refused(x.reshape(&[usize::MAX, usize::MAX, 6]), &["reshape"]);
    refused(x.narrow(1, 2, 2), &["narrow", "[2, 3]"]);
    refused(x.narrow(1, usize::MAX, 2), &["narrow", "[2, 3]"]);
    refused(x.narrow(-3, 0, 1), &["narrow", "-3"]);
    refused(x.transpose(0, isize::MIN), &["transpose", "[2, 3]"]);
    refused(x.permute_dims(&[1, -1]), &["permute_dims", "[2, 3]"]);
    refused(x.permute_dims(&[0]), &["permute_dims", "[2, 3]"]);
    refused(x.broadcast_to(&[4, 3]), &["broadcast_to", "[2, 3]", "[4, 3]"]);
    Ok(())
}

fn of_arithmetic(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let t = blanks(&device);
    refused(t(F32, &[2, 3]).add(t(F32, &[2])), &["add", "[2, 3]", "[2]"]);
    refused(t(F32, &[2]).multiply(t(F16, &[2])), &["multiply", "f32", "f16"]);
    refused(t(I32, &[2]).divide(2), &["divide", "i32"]);
    refused(t(F32, &[2, 0]).matmul(&t(F32, &[5, 3])), &["matmul", "[2, 0]", "[5, 3]"]);
    refused(t(F32, &[2, 1, 4]).matmul(&t(F32, &[3, 4, 1])), &["matmul", "[2, 1, 4]", "[3, 4, 1]"]);
    refused(t(F32, &[]).matmul(&t(F32, &[1, 1])), &["matmul", "[]"]);
    refused(t(I32, &[2, 2]).matmul(&t(F32, &[2, 2])), &["matmul", "i32", "f32"]);
    assert_eq!(vector(&device, &[1, 2])?.add(&vector(&device, &[3, 4])?)?.to_vec::<i32>()?, [4, 6]);
    Ok(())
}

fn of_layers(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let t = blanks(&device);
    let x = t(F32, &[2, 8]);
    refused(nn::linear(&x, &t(F32, &[8, 4])), &["linear", "[2, 8]", "[8, 4]"]);
    refused(nn::linear(&x, &t(F32, &[8])), &["linear", "[8]"]);
    refused(nn::linear(&t(F32, &[]), &t(F32, &[1, 1])), &["linear", "[]"]);
    refused(nn::rms_norm(&x, &t(F32, &[7]), 1e-5), &["rms_norm", "[2, 8]", "[7]"]);
    refused(nn::rms_norm(&t(I32, &[2, 8]), &t(F32, &[8]), 1e-5), &["rms_norm", "i32"]);
    refused(nn::gated(&x, &t(F32, &[2, 7]), Activation::Silu), &["gated", "[2, 8]", "[2, 7]"]);
    refused(nn::embedding(&x, &t(F16, &[3])), &["embedding", "f16"]);
    refused(nn::embedding(&t(F32, &[8]), &t(I32, &[3])), &["embedding", "[8]"]);
    Ok(())
}

fn of_positions(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let t = blanks(&device);
    let (x, odd, frequencies) = (t(F32, &[2, 3, 1, 8]), t(F32, &[2, 3, 1, 9]), t(F32, &[4]));
    let (past, short) = (t(I32, &[2]), t(I32, &[1, 5]));
    let rope = |q: &Tensor, k: &Tensor, frequencies: &Tensor, positions| {
        nn::rope(q, k, frequencies, positions, RopeLayout::HalfSplit)
    };
    refused(rope(&odd, &odd, &frequencies, Positions::After(&past)), &["rope", "[2, 3, 1, 9]"]);
    refused(
        rope(&x, &t(F32, &[2, 4, 1, 8]), &frequencies, Positions::After(&past)),
        &["rope", "[2, 4, 1, 8]"],
    );
    refused(rope(&x, &x, &t(F32, &[8]), Positions::After(&past)), &["rope", "[8]"]);
    refused(rope(&x, &x, &t(F16, &[4]), Positions::After(&past)), &["rope", "f16"]);
    refused(rope(&x, &x, &frequencies, Positions::After(&short)), &["rope", "[1, 5]"]);
    refused(rope(&x, &x, &frequencies, Positions::Ids(&short)), &["rope", "[1, 5]"]);

    let mut cache = t(F32, &[2, 16, 1, 8]);
    refused(
        nn::write_cache(&mut cache, &odd, &past),
        &["write_cache", "[2, 16, 1, 8]", "[2, 3, 1, 9]"],
    );
    refused(nn::write_cache(&mut cache, &t(F16, &[2, 3, 1, 8]), &past), &["write_cache", "f16"]);
    refused(nn::write_cache(&mut cache, &x, &t(I32, &[3])), &["write_cache", "[3]"]);
    refused(nn::next_positions(&t(I64, &[2, 0]), 1), &["next_positions", "[2, 0]"]);
    refused(nn::next_positions(&t(F32, &[2, 1]), 1), &["next_positions", "f32"]);
    Ok(())
}

fn of_attention_and_sampling(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let t = blanks(&device);
    let (q, kv) = (t(F32, &[1, 2, 4, 8]), t(F32, &[1, 5, 2, 8]));
    let both = |kv: Tensor| nn::attention(&q, &kv, &kv, Mask::None, 1.0);
    refused(both(t(F32, &[1, 5, 3, 8])), &["attention", "[1, 2, 4, 8]", "[1, 5, 3, 8]"]);
    refused(both(t(F32, &[1, 5, 0, 8])), &["attention", "[1, 5, 0, 8]"]);
    refused(both(t(F32, &[1, 5, 2, 6])), &["attention", "[1, 5, 2, 6]"]);
    refused(both(t(F16, &[1, 5, 2, 8])), &["attention", "f16"]);
    refused(
        nn::attention(&q, &kv, &t(F32, &[1, 6, 2, 8]), Mask::Causal, 1.0),
        &["attention", "[1, 6, 2, 8]"],
    );
    refused(
        nn::attention(&q, &kv, &kv, Mask::CausalAfter(&t(I32, &[2])), 1.0),
        &["attention", "[2]"],
    );

    let (counter, mut sampling) = (t(I32, &[2]), Sampling::default());
    refused(nn::sample(&t(F32, &[2, 0]), &counter, &sampling), &["sample", "[2, 0]"]);
    refused(nn::sample(&t(F32, &[3, 5]), &counter, &sampling), &["sample", "[3, 5]", "[2]"]);
    for temperature in [-1.0, f32::NAN] {
        sampling.temperature = temperature;
        refused(nn::sample(&t(F32, &[2, 5]), &counter, &sampling), &["sample", "temperature"]);
    }
    Ok(())
}

fn of_transfers(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    refused(Tensor::from_slice(&device, &[0f32; 5], &[2, 3]), &["from_slice", "[2, 3]"]);
    refused(Tensor::from_bytes(&device, F16, &[2, 3], &[0; 11]), &["from_bytes", "[2, 3]", "11"]);
    let mut x = vector(&device, &[1, 2, 3])?;
    refused(x.to_vec::<f32>(), &["to_vec", "i32", "f32"]);
    refused(x.write(&[0; 4]), &["write", "[3]"]);
    refused(x.write(&[0f32; 3]), &["write", "i32", "f32"]);

    let mut readback = Readback::new(&device);
    refused(readback.get::<i32>(0), &[]);
    readback.start(&[&x])?;
    readback.wait()?;
    refused(readback.get::<i32>(1), &[]);
    refused(readback.get::<f32>(0), &["i32", "f32"]);
    assert_eq!(readback.get::<i32>(0)?, [1, 2, 3]);
    Ok(())
}

fn of_programs(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let t = blanks(&device);
    let x = t(I32, &[2]);
    refused(compile(&[], &[], |_, _| Ok(vec![])).map(drop), &["compile"]);
    let reshapes_state = compile(&[], from_ref(&x), |_, state| {
        state[0] = state[0].reshape(&[1, 2])?;
        Ok(vec![])
    });
    refused(reshapes_state.map(drop), &["[2]", "[1, 2]"]);

    let mut escaped = None;
    let mut program = compile(from_ref(&x), &[], |x, _| {
        refused(x[0].to_vec::<i32>(), &["to_vec"]);
        escaped = Some(x[0].clone());
        Ok(vec![x[0].add(1)?])
    })?;
    refused(escaped.expect("the function ran").add(1), &["add"]);
    refused(program.run(&[], &mut []), &[]);
    refused(program.run(&[t(I32, &[3])], &mut []), &["[2]", "[3]"]);
    refused(program.run(&[t(F32, &[2])], &mut []), &["i32", "f32"]);
    assert_eq!(program.run(&[x], &mut [])?[0].to_vec::<i32>()?, [1, 1]);
    Ok(())
}

fn of_mixed_devices(lab: &Lab) -> Outcome {
    let (here, there) = (vector(&lab.device()?, &[1])?, vector(&lab.device()?, &[2])?);
    assert!(here.device() != there.device() && here.device() == here.add(1)?.device());
    let mut program = compile(from_ref(&here), &[], |x, _| Ok(vec![x[0].add(1)?]))?;
    for result in [
        here.add(&there).map(drop),
        program.run(from_ref(&there), &mut []).map(drop),
        Readback::new(here.device()).start(&[&there]),
    ] {
        assert!(matches!(result, Err(Error::DeviceMismatch { .. })), "{result:?}");
    }
    Ok(())
}
