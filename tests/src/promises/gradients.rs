//! What gradients promise beyond the rule of each op.

use std::collections::BTreeMap;
use std::slice::from_ref;

use heapwise_core::DType::{F16, F32, Q8_0};
use heapwise_core::{
    Dynamic, Error, Tensor, checkpoint, compile, compile_dynamic, cond, custom_vjp, grad, nn, scan,
    stop_gradient, value_and_grad, vjp,
};

use super::kernel::add_scaled;
use super::{assert_close, assert_invalid, vector};
use crate::Optional;
use crate::case::Outcome;
use crate::lab::Lab;

promises![
    a_gradient_has_the_form_of_its_parameters,
    a_loop_has_the_gradient_of_its_unrolled_turns,
    state_that_takes_no_part_adds_no_nan,
    an_infinity_reaches_only_the_taps_that_meet_it,
    only_the_branch_that_is_taken_counts,
    a_checkpoint_computes_its_values_again,
    a_kernel_has_a_gradient_only_if_it_is_given_one,
    a_pullback_shares_the_forward_pass_of_a_program,
    attention_has_a_backward_pass_from_its_log_sum_exp,
    a_step_trains_in_place_at_any_length,
    a_quantised_weight_passes_gradients_on,
    a_bad_index_reaches_the_gradients,
    mistakes_are_named,
];

fn total(x: &Tensor) -> Result<Tensor, Error> {
    x.sum(.., false)
}

fn a_gradient_has_the_form_of_its_parameters(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let (x, half) = (vector(&device, &[1f32, 2.0])?, vector(&device, &[3f32, 4.0])?.astype(F16)?);
    // One tensor stands at three places, and each has a gradient of its own.
    let parameters = (
        BTreeMap::from([("used", x.clone()), ("unused", x.clone())]),
        [Some(half), None],
        x.clone(),
    );
    let ((loss, order), (named, optional, stopped)) =
        value_and_grad(&parameters, |(named, optional, last)| {
            let half = optional
                .iter()
                .flatten()
                .try_fold(stop_gradient(last)?, |all, own| all.multiply(own.astype(F32)?))?;
            Ok((total(&named["used"].multiply(half)?.add(&x)?)?, named["used"].argsort(0, true)?))
        })?;
    assert_close("the loss", &loss, &[22.0])?;
    assert_eq!(order.to_vec::<i64>()?, [1, 0]);
    assert_close("used", &named["used"], &[3.0, 8.0])?;
    assert_close("unused", &named["unused"], &[0.0; 2])?;
    assert_close("stopped", &stopped, &[0.0; 2])?;
    let [Some(half), None] = optional else { panic!("the options have changed") };
    assert_eq!(half.dtype(), F16);
    assert_close("half", &half, &[1.0, 4.0])
}

fn a_loop_has_the_gradient_of_its_unrolled_turns(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let draw = |shape: &[usize], seed| Tensor::random_normal(&device, F32, shape, seed);
    let parameters = [draw(&[3, 3], 1)?, draw(&[3], 2)?, draw(&[4, 3], 3)?];
    let turn = |state: &mut [Tensor], x: &Tensor, weight: &Tensor| {
        // The second state takes part only through the first, a turn later.
        let hidden = nn::linear(&state[0], weight)?.add(x)?.add(&state[1])?.tanh()?;
        state[1] = std::mem::replace(&mut state[0], hidden.clone());
        hidden.square()
    };
    let loss = |[weight, first, xs]: &[Tensor; 3], is_loop: bool| {
        let mut state = vec![first.clone(), Tensor::zeros(&device, F32, &[3])?];
        let outputs = if is_loop {
            let stacked;
            (state, stacked) =
                scan(&state, from_ref(xs), None, |state, x| Ok(vec![turn(state, &x[0], weight)?]))?;
            stacked
        } else {
            xs.unstack(0)?.iter().map(|x| turn(&mut state, x, weight)).collect::<Result<_, _>>()?
        };
        total(&Tensor::stack(&outputs, 0)?)?.add(total(&state[0])?)
    };
    let first = |own: &_, is_loop| grad(own, |own| loss(own, is_loop));
    let second = |is_loop| grad(&parameters, |own| total(&first(own, is_loop)?[0].square()?));
    for [looped, unrolled] in
        [[true, false].map(|is_loop| first(&parameters, is_loop)), [true, false].map(second)]
    {
        for (looped, unrolled) in looped?.iter().zip(unrolled?) {
            assert_close("a gradient", looped, &unrolled.to_vec()?)?;
        }
    }
    Ok(())
}

fn state_that_takes_no_part_adds_no_nan(lab: &Lab) -> Outcome {
    let x = vector(&lab.device()?, &[0f32])?;
    let gradient = grad(&x, |x| {
        let (state, _) = scan(&[x.clone(), x.clone()], &[], Some(3), |state, _| {
            (state[0], state[1]) = (state[0].multiply(2)?, state[1].add(state[0].sqrt()?)?);
            Ok(vec![])
        })?;
        total(&state[0])
    })?;
    assert_close("the gradient", &gradient, &[8.0])
}

fn an_infinity_reaches_only_the_taps_that_meet_it(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let mut pixels = [1f32; 4 * 5];
    pixels[4] = f32::INFINITY;
    let images = Tensor::from_slice(&device, &pixels, &[1, 1, 4, 5])?;
    let filter = Tensor::from_slice(&device, &[1f32; 4], &[1, 1, 2, 2])?;
    let gradient = grad(&filter, |filter| {
        total(&nn::conv2d(&images, filter, None, nn::Window::default(), 1)?)
    })?;
    assert_eq!(gradient.to_vec::<f32>()?, [12.0, f32::INFINITY, 12.0, 12.0]);
    Ok(())
}

fn only_the_branch_that_is_taken_counts(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    for (x, expected) in [(4f32, [0.75, 2.0]), (-4.0, [-8.0, 0.0])] {
        let gradients =
            grad(&[vector(&device, &[x])?, vector(&device, &[3f32])?], |[x, scale]| {
                let root = |x: &[Tensor]| Ok(vec![x[0].sqrt()?.multiply(scale)?]);
                total(&cond(&x.greater(0)?, from_ref(x), root, |x| Ok(vec![x[0].square()?]))?[0])
            })?;
        assert_close("the gradients", &Tensor::concat(&gradients, 0)?, &expected)?;
    }
    Ok(())
}

fn a_checkpoint_computes_its_values_again(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let parameters = [1, 2].map(|seed| Tensor::random_normal(&device, F32, &[4, 4], seed));
    let parameters = parameters.into_iter().collect::<Result<Vec<_>, _>>()?;
    let run = |is_checkpointed: bool| -> Outcome<(usize, Vec<f32>)> {
        let mut program = compile(&parameters, &[], |own, _| {
            let (loss, gradients) = value_and_grad(&own.to_vec(), |own| {
                let layer = |x: &Tensor| nn::linear(x, &own[1])?.sin();
                total(&if is_checkpointed { checkpoint(&own[0], layer) } else { layer(&own[0]) }?)
            })?;
            Ok(vec![Tensor::concat(&gradients, 0)?, loss])
        })?;
        let gradients = program.run(&parameters, &mut [])?[0].to_vec()?;
        Ok((program.graph().matches("= linear(").count(), gradients))
    };
    let (plain, checkpointed) = (run(false)?, run(true)?);
    assert_eq!([plain.0, checkpointed.0], [1, 2]);
    assert_close("the gradients", &vector(&device, &checkpointed.1)?, &plain.1)
}

fn a_kernel_has_a_gradient_only_if_it_is_given_one(lab: &Lab) -> Outcome {
    let x = vector(&lab.device()?, &[1f32, 2.0])?;
    let quadruple = |x: &Tensor| add_scaled(lab, x, 3, x);
    if !lab.lacks.contains(&Optional::CustomKernels) {
        assert_invalid(
            grad(&x, |x| total(&quadruple(x)?)),
            &["`Axpy` has no gradient", "custom_vjp"],
        );
    }
    let held = grad(&x, |x| total(&quadruple(&stop_gradient(x)?)?.multiply(x)?))?;
    assert_close("with the kernel's operand stopped", &held, &[4.0, 8.0])?;
    let given = grad(&x, |x| total(&custom_vjp(x, quadruple, |_, _, g| quadruple(g))?.square()?))?;
    assert_close("with a rule", &given, &[32.0, 64.0])
}

fn a_pullback_shares_the_forward_pass_of_a_program(lab: &Lab) -> Outcome {
    let x = [vector(&lab.device()?, &[0f32, 1.0])?];
    let mut program = compile(&x, &[], |x, _| {
        let (y, pullback) = vjp(&x[0], Tensor::exp)?;
        Ok(vec![pullback.apply(&y)?])
    })?;
    assert_close("the gradient", &program.run(&x, &mut [])?[0], &[1.0, 2f32.exp()])?;
    assert_eq!(program.graph().matches("= exp(").count(), 1);
    Ok(())
}

/// The references are spelled out in f32. The mask has tiles that are hidden, partly shown and wholly shown.
fn attention_has_a_backward_pass_from_its_log_sum_exp(lab: &Lab) -> Outcome {
    let (device, mut rng) = (lab.device()?, fastrand::Rng::with_seed(1));
    let (tokens, keys, scale) = (200, 272, 0.25);
    let mut drawn = |shape: &[usize]| {
        let values = Vec::from_iter((0..shape.iter().product()).map(|_| rng.f32() * 2.0 - 1.0));
        Tensor::from_slice(&device, &values, shape)?.astype(F16)?.astype(F32)
    };
    let qkv = [drawn(&[2, tokens, 2, 32])?, drawn(&[2, keys, 1, 32])?, drawn(&[2, keys, 1, 32])?];
    let cotangents = (drawn(&[2, tokens, 2, 32])?, drawn(&[2, tokens, 2])?);
    let shown = (0..2 * tokens * keys).map(|at| {
        let (head, token, key) = (at / keys / tokens, at / keys % tokens, at % keys);
        (70 * head + token / 2..token + 140).contains(&key)
    });
    let mask = Tensor::from_slice(&device, &Vec::from_iter(shown), &[2, tokens, keys])?;
    let mut options = nn::AttentionOptions::new(scale);
    options.mask = Some(&mask);

    let ((result, lse), spelled) = vjp(&qkv, |[q, k, v]| {
        let scores = q.transpose(1, 2)?.matmul(&k.permute_dims(&[0, 2, 3, 1])?)?.multiply(scale)?;
        let scores = mask.r#where(scores, f32::NEG_INFINITY)?;
        let lse = scores.exp()?.sum(3, true)?.log()?;
        let result = scores.subtract(&lse)?.exp()?.matmul(&v.transpose(1, 2)?)?;
        Ok((result.transpose(1, 2)?, lse.reshape(&[2, 2, tokens])?.transpose(1, 2)?))
    })?;
    let of_both = spelled.apply(&cotangents)?;
    let of_result = spelled.apply(&(cotangents.0.clone(), cotangents.1.multiply(0)?))?;
    for (dtype, tolerance) in [(F16, 4e-3), (F32, 2e-5)] {
        let [q, k, v, g] = [&qkv[0], &qkv[1], &qkv[2], &cotangents.0].map(|own| own.astype(dtype));
        let (qkv, g) = ([q?, k?, v?], g?);
        let (kept, fused) = vjp(&qkv, |[q, k, v]| nn::attention_with_lse(q, k, v, options))?;
        let from_kept = nn::attention_backward(&g, (&kept.0, &kept.1), qkv.each_ref(), options)?;
        let through_both = fused.apply(&(g, cotangents.1.clone()))?;
        let found = [kept.0, kept.1].into_iter().chain(from_kept).chain(through_both);
        let expected = [&result, &lse].into_iter().chain(&of_result).chain(&of_both);
        for (place, (found, expected)) in found.zip(expected).enumerate() {
            let greatest =
                |x: &Tensor| Ok::<_, Error>(x.abs()?.max(.., false)?.to_vec::<f32>()?[0]);
            let error = greatest(&found.astype(F32)?.subtract(expected)?)? / greatest(expected)?;
            assert!(error <= tolerance, "result {place} in {dtype} is off by {error}");
        }
    }
    let [q, k, v] = &qkv;
    assert_invalid(nn::attention_backward(q, (q, q), [q, k, v], options), &["lse"]);
    options.soft_cap = Some(1.0);
    assert_invalid(nn::attention_with_lse(q, k, v, options), &["the only options"]);
    Ok(())
}

fn a_step_trains_in_place_at_any_length(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let batch = |rows| Ok::<_, Error>([Tensor::full(&device, F16, &[rows, 2], 1)?]);
    let mut weight = [Tensor::zeros(&device, F32, &[1, 2])?];
    let mut program =
        compile_dynamic(&batch(3)?, &weight, &[Dynamic::new(0, 0, 8)], |x, weight| {
            let error = |weight: &Tensor| {
                nn::linear(&x[0], weight)?.astype(F32)?.subtract(4)?.square()?.mean(.., false)
            };
            weight[0] = weight[0].subtract(grad(&weight[0], error)?.multiply(0.125)?)?;
            Ok(vec![])
        })?;
    let batches = [batch(4)?, batch(8)?, batch(1)?];
    batches.iter().try_for_each(|x| program.run(x, &mut weight).map(drop))?;
    assert_close("the weight", &weight[0], &[1.75; 2])?;
    let allocations = device.counters().allocations;
    batches.iter().try_for_each(|x| program.run(x, &mut weight).map(drop))?;
    assert_eq!(device.counters().allocations, allocations);
    Ok(())
}

fn a_quantised_weight_passes_gradients_on(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let floats = Tensor::random_normal(&device, F32, &[5, 64], 1)?.to_bytes()?;
    let weight = Tensor::quantize(&device, Q8_0, &[5, 64], (F32, &floats))?;
    let (x, targets) = (
        Tensor::random_normal(&device, F32, &[2, 64], 2)?.multiply(0.1)?,
        vector(&device, &[4, 0])?,
    );
    let gradient =
        |weight: &Tensor| grad(&x, |x| total(&nn::linear_cross_entropy(x, weight, &targets)?));
    assert_close("the gradient", &gradient(&weight)?, &gradient(&weight.astype(F32)?)?.to_vec()?)
}

fn a_bad_index_reaches_the_gradients(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let (logits, targets) = (Tensor::zeros(&device, F32, &[1, 3])?, vector(&device, &[3])?);
    let gradient = grad(&logits, |logits| total(&nn::cross_entropy(logits, &targets)?))?;
    let error = gradient.to_vec::<f32>().expect_err("the target is past the classes");
    assert!(error.to_string().contains("cross_entropy"), "{error}");
    Ok(())
}

fn mistakes_are_named(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let (x, ids) = (vector(&device, &[1f32, 2.0])?, vector(&device, &[1, 2])?);
    assert_invalid(grad(&x, Tensor::exp), &["grad", "no axes, not f32[2]"]);
    assert_invalid(grad(&ids, total), &["tensor 0 is i32"]);
    assert_invalid(grad(&Vec::<Tensor>::new(), |_| total(&x)), &["at least one tensor"]);
    assert_invalid(grad(&x, |x| x.to_vec::<f32>().and_then(|_| total(x))), &["no values"]);
    let (_, pullback) = vjp(&x, |x| Ok(vec![x.exp()?]))?;
    assert_invalid(pullback.apply(&vec![ids]), &["cotangent 0 is i32[2], and must be f32[2]"]);
    assert_invalid(pullback.apply(&vec![]), &["1 results need as many cotangents, not 0"]);
    let misshapen = |x: &Tensor| custom_vjp(x, total, |_, _, g| Ok(g.clone()));
    assert_invalid(grad(&x, misshapen), &["gradient 0 is f32[], and must be f32[2]"]);
    // A tensor has 8 axes, and the gradient of a loop stacks its state along one more.
    let deep = |x: &Tensor| {
        total(
            &scan(&[x.reshape(&[2, 1, 1, 1, 1, 1, 1, 1])?], &[], Some(2), |_, _| Ok(vec![]))?.0[0],
        )
    };
    assert_invalid(grad(&x, deep), &["at most 8 axes"]);
    Ok(())
}
