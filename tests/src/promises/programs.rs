//! Compiled programs: what they bind, what they keep, and what a replay costs.

use std::slice::from_ref;

use heapwise_core::nn::{self, Positions, RopeLayout};
use heapwise_core::{DType, Device, Error, Program, Tensor, Tracer, compile};

use super::vector;
use crate::case::Outcome;
use crate::lab::Lab;

promises![
    compiling_runs_nothing,
    other_tensors_can_be_the_inputs,
    inputs_can_have_other_layouts,
    kept_layouts_save_the_copies_between_programs,
    ever_new_views_are_copied_rather_than_planned_for,
    one_tensor_can_be_two_inputs,
    a_kept_output_survives_later_runs,
    an_output_can_be_the_next_input,
    an_output_can_be_an_input_a_constant_or_a_twin,
    a_constant_keeps_the_value_it_had,
    state_can_also_be_an_input,
    a_kept_clone_of_state_is_not_updated,
    state_is_read_before_it_is_replaced,
    programs_share_state,
    work_outlives_its_program,
    positions_advance_with_no_upload_or_allocation,
    rope_is_one_step,
    a_chain_of_elementwise_ops_is_one_step,
    temporaries_share_memory,
];

fn compiling_runs_nothing(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let state = [vector(&device, &[5])?];
    let kernels = device.counters().kernels;
    let _program = compile(&[], &state, |_, state| {
        state[0] = state[0].add(1)?;
        Ok(vec![])
    })?;
    assert_eq!(device.counters().kernels, kernels, "kernels");
    assert_eq!(state[0].to_vec::<i32>()?, [5]);
    Ok(())
}

fn other_tensors_can_be_the_inputs(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let inputs = [vector(&device, &[1, 2])?, vector(&device, &[3, 4])?];
    let mut program = compile(&inputs[..1], &[], |x, _| Ok(vec![x[0].multiply(10)?]))?;
    for i in [0, 1, 1, 1, 0, 1, 0, 0] {
        let outputs = program.run(from_ref(&inputs[i]), &mut [])?;
        assert_eq!(outputs[0].to_vec::<i32>()?, [[10, 20], [30, 40]][i]);
    }
    // A new tensor may be given the memory of the one before it.
    for i in 0..4 {
        let outputs = program.run(&[vector(&device, &[i, -i])?], &mut [])?;
        assert_eq!(outputs[0].to_vec::<i32>()?, [10 * i, -10 * i]);
    }
    Ok(())
}

fn inputs_can_have_other_layouts(lab: &Lab) -> Outcome {
    let x = Tensor::from_slice(&lab.device()?, &[1, 2, 3, 4, 5, 6], &[3, 2])?;
    let (top, bottom) = (x.narrow(0, 0, 2)?, x.narrow(0, 1, 2)?);
    let mut program = compile(from_ref(&top), &[], |x, _| Ok(vec![x[0].add(10)?]))?;
    let mut run = |input| program.run(&[input], &mut [])?[0].to_vec::<i32>();
    assert_eq!(run(top.clone())?, [11, 12, 13, 14]);
    assert_eq!(run(bottom)?, [13, 14, 15, 16]);
    assert_eq!(run(top.transpose(0, 1)?)?, [11, 13, 12, 14]);
    assert_eq!(run(x.narrow(0, 2, 1)?.broadcast_to(&[2, 2])?)?, [15, 16, 15, 16]);
    Ok(())
}

fn keeping_layouts(
    example: &Tensor,
    function: impl FnOnce(&Tensor) -> Result<Vec<Tensor>, Error>,
) -> Result<Program, Error> {
    let mut tracer = Tracer::new(example.device()).keeping_layouts();
    let x = tracer.stand_in(example)?;
    tracer.finish(&function(&x)?, &[None])
}

fn kept_layouts_save_the_copies_between_programs(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let numbers = vector(&device, &Vec::from_iter((0..120).map(|own| own as f32)))?;
    let images = numbers.reshape(&[2, 3, 4, 5])?;
    let function = |x: &Tensor| {
        let doubled = x.multiply(2)?.transpose(1, 3)?;
        Ok(vec![doubled.clone(), doubled.narrow(1, 1, 2)?, x.clone()])
    };
    let mut program = keeping_layouts(&images, function)?;
    let mut single = keeping_layouts(&images, |x| Ok(vec![x.multiply(2)?.transpose(1, 3)?]))?;
    let views = [
        images.clone(),
        numbers.reshape(&[2, 4, 5, 3])?.permute_dims(&[0, 3, 1, 2])?,
        numbers.narrow(0, 7, 5)?.broadcast_to(&[2, 3, 4, 5])?,
    ];
    for x in views.iter().chain(&views) {
        for (result, expected) in program.call(from_ref(x), &mut [])?.iter().zip(function(x)?) {
            assert_eq!(result.to_vec::<f32>()?, expected.to_vec::<f32>()?);
        }
        let kernels = device.counters().kernels;
        assert!(single.run(from_ref(x), &mut [])?[0].is_view());
        assert_eq!(device.counters().kernels - kernels, 1);
    }
    Ok(())
}

fn ever_new_views_are_copied_rather_than_planned_for(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let numbers = vector(&device, &Vec::from_iter(0..40))?;
    let mut program = keeping_layouts(&numbers.narrow(0, 0, 2)?, |x| Ok(vec![x.add(1)?]))?;
    let mut kernels = Vec::new();
    for first in 0..30 {
        let before = device.counters().kernels;
        let sums = program.call(&[numbers.narrow(0, first as usize, 2)?], &mut [])?;
        kernels.push(device.counters().kernels - before);
        assert_eq!(sums[0].to_vec::<i32>()?, [first + 1, first + 2]);
    }
    assert_eq!((kernels[1], kernels[29]), (1, 2));
    Ok(())
}

fn one_tensor_can_be_two_inputs(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let (a, b) = (vector(&device, &[5, 7])?, vector(&device, &[1, 2])?);
    let twice = [a.clone(), a.clone()];
    let mut program = compile(&twice, &[], |x, _| Ok(vec![x[0].multiply(&x[1])?]))?;
    assert_eq!(program.run(&twice, &mut [])?[0].to_vec::<i32>()?, [25, 49]);
    assert_eq!(program.run(&[a, b], &mut [])?[0].to_vec::<i32>()?, [5, 14]);
    Ok(())
}

fn a_kept_output_survives_later_runs(lab: &Lab) -> Outcome {
    let mut state = [vector(&lab.device()?, &[0])?];
    let mut program = compile(&[], &state, |_, state| {
        state[0] = state[0].add(1)?;
        Ok(vec![state[0].multiply(10)?, state[0].clone()])
    })?;
    let mut kept = Vec::new();
    for _ in 0..4 {
        kept.extend_from_slice(program.run(&[], &mut state)?);
    }
    let values = kept.iter().map(Tensor::to_vec::<i32>).collect::<Result<Vec<_>, _>>()?;
    assert_eq!(values.concat(), [10, 1, 20, 2, 30, 3, 40, 4]);
    Ok(())
}

fn an_output_can_be_the_next_input(lab: &Lab) -> Outcome {
    let mut x = Tensor::from_slice(&lab.device()?, &[1, 2, 3, 4], &[2, 2])?;
    let mut program = compile(from_ref(&x), &[], |x, _| Ok(vec![x[0].transpose(0, 1)?.add(1)?]))?;
    for _ in 0..5 {
        x = program.run(from_ref(&x), &mut [])?[0].clone();
    }
    assert_eq!(x.to_vec::<i32>()?, [6, 8, 7, 9]);
    Ok(())
}

fn an_output_can_be_an_input_a_constant_or_a_twin(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let constant = vector(&device, &[7, 8])?;
    let mut program = compile(&[vector(&device, &[0, 0])?], &[], |x, _| {
        let sum = x[0].add(&constant)?;
        Ok(vec![x[0].clone(), constant.clone(), sum.narrow(0, 1, 1)?, sum.clone(), sum])
    })?;
    let outputs = program.run(&[vector(&device, &[1, 2])?], &mut [])?;
    let values = outputs.iter().map(Tensor::to_vec::<i32>).collect::<Result<Vec<_>, _>>()?;
    assert_eq!(values, [&[1, 2][..], &[7, 8], &[10], &[8, 10], &[8, 10]]);
    Ok(())
}

fn a_constant_keeps_the_value_it_had(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let (inputs, mut weight) = ([vector(&device, &[2])?], vector(&device, &[100])?);
    let mut program = compile(&inputs, &[], |x, _| Ok(vec![x[0].add(&weight)?]))?;
    weight.write(&[-1])?;
    drop(weight);
    let _reuses_its_memory = vector(&device, &[-2])?;
    assert_eq!(program.run(&inputs, &mut [])?[0].to_vec::<i32>()?, [102]);
    Ok(())
}

fn state_can_also_be_an_input(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let mut state = [Tensor::from_slice(&device, &[1, 2, 3, 4], &[1, 4, 1, 1])?];
    let (inputs, past) = (state.clone(), vector(&device, &[1])?);
    let mut program = compile(&inputs, &state, |x, state| {
        nn::write_cache(&mut state[0], &x[0], &past)?;
        Ok(vec![x[0].add(&state[0])?])
    })?;
    assert_eq!(program.run(&inputs, &mut state)?[0].to_vec::<i32>()?, [2, 3, 5, 7]);
    assert_eq!(state[0].to_vec::<i32>()?, [1, 1, 2, 3]);
    assert_eq!(inputs[0].to_vec::<i32>()?, [1, 2, 3, 4]);
    Ok(())
}

fn a_kept_clone_of_state_is_not_updated(lab: &Lab) -> Outcome {
    // The two pieces of state even start as one tensor.
    let mut state = vec![vector(&lab.device()?, &[0])?; 2];
    let mut program = compile(&[], &state, |_, state| {
        (state[0], state[1]) = (state[0].add(1)?, state[1].add(10)?);
        Ok(vec![])
    })?;
    program.run(&[], &mut state)?;
    let snapshot = state[0].clone();
    for _ in 0..3 {
        program.run(&[], &mut state)?;
    }
    assert_eq!(
        [state[0].to_vec::<i32>()?, state[1].to_vec()?, snapshot.to_vec()?],
        [[4], [40], [1]]
    );
    Ok(())
}

fn state_is_read_before_it_is_replaced(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let square = |elements| Tensor::from_slice(&device, elements, &[2, 2]);
    let mut state = [square(&[1, 2, 3, 4])?, square(&[5, 6, 7, 8])?, square(&[1, 2, 3, 4])?];
    let mut program = compile(&[], &state, |_, state| {
        let old = state[2].clone();
        state.swap(0, 1);
        state[2] = old.transpose(0, 1)?.add(10)?;
        Ok(vec![old.multiply(2)?, old])
    })?;
    for _ in 0..2 {
        program.run(&[], &mut state)?;
    }
    let outputs = program.run(&[], &mut state)?;
    assert_eq!(
        [outputs[0].to_vec::<i32>()?, outputs[1].to_vec()?],
        [[42, 44, 46, 48], [21, 22, 23, 24]]
    );
    assert_eq!([state[0].to_vec::<i32>()?, state[1].to_vec()?], [[5, 6, 7, 8], [1, 2, 3, 4]]);
    assert_eq!(state[2].to_vec::<i32>()?, [31, 33, 32, 34]);
    Ok(())
}

fn programs_share_state(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let mut state = [vector(&device, &[1])?];
    let update = |factor: i32| {
        compile(&[], &state, |_, state| {
            state[0] = state[0].multiply(factor)?.add(1)?;
            Ok(vec![])
        })
    };
    let mut programs = [update(2)?, update(3)?];
    assert_costs_nothing(&device, || {
        for i in [0, 1, 1, 0, 0, 1] {
            programs[i].run(&[], &mut state)?;
        }
        Ok(())
    })?;
    assert_eq!(state[0].to_vec::<i32>()?, [382]);
    Ok(())
}

fn work_outlives_its_program(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let inputs = [super::slow_one(&device)?];
    let mut program =
        compile(&inputs, &[], |x, _| Ok(vec![x[0].add(&vector(&device, &[4f32])?)?]))?;
    let output = program.run(&inputs, &mut [])?[0].clone();
    drop((program, inputs));
    device.trim()?;
    assert_eq!(output.to_vec::<f32>()?, [5.0]);
    Ok(())
}

fn positions_advance_with_no_upload_or_allocation(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    for (dtype, first) in [(DType::I32, 7), (DType::I64, (1 << 32) - 50)] {
        let ids = Tensor::from_slice(&device, &[0, first, 5, -3i64], &[2, 2])?;
        let mut state = [ids.astype(dtype)?];
        drop(ids);
        let mut program = compile(&[], &state, |_, state| {
            state[0] = nn::next_positions(&state[0], 2)?;
            Ok(vec![])
        })?;
        assert_costs_nothing(&device, || {
            for _ in 0..100 {
                program.run(&[], &mut state)?;
            }
            Ok(())
        })?;
        let advanced = state[0].astype(DType::I64)?.to_vec::<i64>()?;
        assert_eq!(advanced, [first + 199, first + 200, 196, 197], "{dtype}");
    }
    Ok(())
}

fn a_chain_of_elementwise_ops_is_one_step(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let inputs = [[1f32, -3.0], [3.0, 4.0], [7.0, 12.0], [0.5, 9.0]].map(|x| vector(&device, &x));
    let inputs = inputs.into_iter().collect::<Result<Vec<_>, _>>()?;
    let mut program = compile(&inputs, &[], |inputs, _| {
        let [x, a, b, c] = inputs else { unreachable!() };
        Ok(vec![((x * a + b)?.gelu()? * c)?])
    })?;
    assert_eq!(Vec::from_iter(program.kernels()), ["map"], "{program}");
    assert!(program.to_string().contains("f32[2] = map(%0 f32[2], %1"), "{program}");
    assert_costs_nothing(&device, || Ok(program.run(&inputs, &mut []).map(drop)?))?;
    assert_eq!(program.run(&inputs, &mut [])?[0].to_vec::<f32>()?, [5.0, 0.0]);

    let distance =
        compile(&inputs, &[], |x, _| Ok(vec![(&x[0] - &x[1])?.square()?.sum(0, false)?]))?;
    assert_eq!(Vec::from_iter(distance.kernels()), ["reduce"], "{distance}");
    Ok(())
}

fn temporaries_share_memory(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let x = [Tensor::ones(&device, DType::F32, &[512, 512])?];
    let before = device.memory().device.in_use;
    let mut program = compile(&x, &[], |x, _| {
        Ok(vec![(0..20).try_fold(x[0].clone(), |y, _| (y + 1)?.roll(1, 0))?])
    })?;
    assert!(program.kernels().count() >= 40, "{program}");
    assert!(device.memory().device.in_use - before <= 3 * super::MIB, "{program}");
    assert_eq!(program.run(&x, &mut [])?[0].min(.., false)?.to_vec::<f32>()?, [21.0]);
    Ok(())
}

fn rope_is_one_step(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let zeros = |dtype, shape: &[usize]| Tensor::zeros(&device, dtype, shape);
    let frequencies = zeros(DType::F32, &[64])?;
    let (past, ids) = (zeros(DType::I32, &[2])?, zeros(DType::I64, &[2, 3])?);
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        let inputs = [zeros(dtype, &[2, 3, 4, 128])?, zeros(dtype, &[2, 3, 2, 128])?];
        for (by_ids, layout) in [(false, RopeLayout::HalfSplit), (true, RopeLayout::Interleaved)] {
            let rope = |x: &[Tensor]| {
                let positions = if by_ids { Positions::Ids(&ids) } else { Positions::After(&past) };
                nn::rope(&x[0], &x[1], &frequencies, positions, layout).map(|(q, k)| vec![q, k])
            };
            let before = device.counters();
            rope(&inputs)?;
            assert_eq!(device.counters().kernels, before.kernels + 1, "kernels for {dtype}");
            assert_eq!(device.counters().uploads, before.uploads, "uploads for {dtype}");
            let program = compile(&inputs, &[], |x, _| rope(x))?;
            assert_eq!(Vec::from_iter(program.kernels()), ["rope"]);
        }
    }
    Ok(())
}

/// Asserts that `work` queues kernels, but allocates, copies and plans nothing.
#[track_caller]
fn assert_costs_nothing(device: &Device, work: impl FnOnce() -> Outcome) -> Outcome {
    let before = device.counters();
    work()?;
    let after = device.counters();
    assert!(after.kernels > before.kernels, "no kernel was queued");
    assert_eq!(after.allocations, before.allocations, "allocations");
    assert_eq!(after.uploads, before.uploads, "uploads");
    assert_eq!(after.downloads, before.downloads, "downloads");
    assert_eq!(after.plans_prepared, before.plans_prepared, "plans");
    Ok(())
}
