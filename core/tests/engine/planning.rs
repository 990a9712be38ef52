//! Which steps a function becomes.

use std::sync::atomic::Ordering::Relaxed;

use heapwise_backend::Step;
use heapwise_core::nn::{self, Activation, Mask, Positions, RopeLayout};
use heapwise_core::{DType, Device, Program, Result, Tensor, compile};

use crate::dry::Dry;

fn zeros(device: &Device, shape: &[usize]) -> Tensor {
    Tensor::zeros(device, DType::F16, shape).unwrap()
}

fn steps(program: &Program) -> Vec<&'static str> {
    program.kernels().collect()
}

fn steps_of(
    inputs: &[Tensor],
    function: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Vec<&'static str> {
    steps(&compile(inputs, &[], |inputs, _| function(inputs)).unwrap())
}

/// Decoder layers of width 64, with 4 heads and 2 key heads, and a sampled token.
fn decoder(device: &Device, layers: usize, tokens: usize) -> Program {
    let weight = |shape: &[usize]| zeros(device, shape);
    let frequencies = Tensor::zeros(device, DType::F32, &[8]).unwrap();
    let mut state = vec![Tensor::zeros(device, DType::I32, &[1]).unwrap()];
    state.extend((0..2 * layers).map(|_| zeros(device, &[1, 40, 2, 16])));
    let inputs = [zeros(device, &[1, tokens, 64])];
    let mut program = compile(&inputs, &state, |inputs, state| {
        let (mut x, past) = (inputs[0].clone(), state[0].clone());
        for caches in state[1..].chunks_mut(2) {
            let h = nn::rms_norm(&x, &weight(&[64]), 1e-6)?;
            let heads = |count: usize| {
                nn::linear(&h, &weight(&[count * 16, 64]))?.reshape(&[1, tokens, count, 16])
            };
            let q = nn::rms_norm(&heads(4)?, &weight(&[16]), 1e-6)?;
            let k = nn::rms_norm(&heads(2)?, &weight(&[16]), 1e-6)?;
            let positions = Positions::After(&past);
            let (q, k) = nn::rope(&q, &k, &frequencies, positions, RopeLayout::HalfSplit)?;
            nn::write_cache(&mut caches[0], &k, &past)?;
            nn::write_cache(&mut caches[1], &heads(2)?, &past)?;
            let seen = nn::attention(&q, &caches[0], &caches[1], Mask::CausalAfter(&past), 0.25)?;
            x = x.add(&nn::linear(&seen.reshape(x.shape())?, &weight(&[64, 64]))?)?;
            let h = nn::rms_norm(&x, &weight(&[64]), 1e-6)?;
            let [gate, up] = [(); 2].map(|()| nn::linear(&h, &weight(&[96, 64])));
            let h = nn::gated(&gate?, &up?, Activation::Silu)?;
            x = nn::linear(&h, &weight(&[64, 96]))?.add(&x)?;
        }
        let last = x.narrow(1, tokens - 1, 1)?.reshape(&[1, 64])?;
        let mut sampling = nn::Sampling::default();
        sampling.temperature = 0.7;
        let (token, _) = nn::sample(&last, &past, &sampling)?;
        state[0] = past.add(tokens as i32)?;
        Ok(vec![token])
    })
    .unwrap();
    program.run(&inputs, &mut state).unwrap();
    program
}

#[test]
fn a_decoder_layer_is_six_steps() {
    let layer = ["linear", "rope", "attention", "linear", "linear", "linear"];
    for tokens in [1, 5] {
        let program = decoder(&Dry::default().open(|_| ()), 3, tokens);
        // The key of the draw, the draw, and the new past.
        let end = ["map", "sample", "map"];
        assert_eq!(steps(&program), [&layer[..], &layer, &layer, &end].concat());
    }
}

#[test]
fn temporaries_do_not_grow_with_the_layers() {
    let temporaries = |layers| {
        let plan = decoder(&Dry::default().open(|_| ()), layers, 5).to_string();
        plan.lines().next().unwrap().split_once("with ").unwrap().1.to_owned()
    };
    assert_eq!(temporaries(4), temporaries(12));
}

#[test]
fn a_declined_fusion_leaves_its_parts() {
    let supports = |kernel: &Step| !matches!(kernel, Step::Linear(l) if l.norm.is_some());
    let program = decoder(&Dry { supports, ..Dry::default() }.open(|_| ()), 1, 1);
    let expected = "rms_norm linear rope attention linear rms_norm linear linear map sample map";
    assert_eq!(steps(&program).join(" "), expected);
}

/// The backend checks every plan, so these pass only if each piece lies inside its buffer.
#[test]
fn any_size_of_buffer_gives_a_plan_that_keeps_the_contract() {
    let whole = steps(&decoder(&Dry::default().open(|_| ()), 1, 5)).len();
    for supports in [|_: &Step| true, |_: &Step| false] {
        for max_buffer in [256, 768, 2048] {
            let dry = Dry { supports, ..Dry::default() };
            let device = dry.open(|options| options.max_buffer = Some(max_buffer));
            assert!(steps(&decoder(&device, 1, 5)).len() > whole);
            assert_eq!(dry.tally.replays.load(Relaxed), 1);
        }
    }
}

#[test]
fn a_result_that_is_used_elsewhere_is_not_fused_away() {
    let device = Dry::default().open(|_| ());
    let (scale, weight) = (zeros(&device, &[8]), zeros(&device, &[8, 8]));
    let inputs = [zeros(&device, &[2, 8])];
    let returned = steps_of(&inputs, |x| {
        let h = nn::rms_norm(&x[0], &scale, 0.0)?;
        Ok(vec![nn::linear(&h, &weight)?, h])
    });
    assert_eq!(returned, ["rms_norm", "linear"]);
    let doubled = steps_of(&inputs, |x| {
        let y = nn::linear(&x[0], &weight)?;
        Ok(vec![y.add(&y)?, y])
    });
    assert_eq!(doubled, ["linear", "map"]);
}

#[test]
fn steps_do_not_merge_across_a_write_to_what_they_read() {
    let device = Dry::default().open(|_| ());
    let (weight, rows) = (zeros(&device, &[8, 8]), zeros(&device, &[1, 1, 1, 8]));
    let past = Tensor::zeros(&device, DType::I32, &[1]).unwrap();
    let program = compile(&[], &[zeros(&device, &[1, 4, 1, 8])], |_, state| {
        let before = nn::linear(&state[0], &weight)?;
        nn::write_cache(&mut state[0], &rows, &past)?;
        Ok(vec![before, nn::linear(&state[0], &weight)?])
    });
    assert_eq!(steps(&program.unwrap()), ["linear", "write_rows", "linear"]);
}

#[test]
fn an_unused_result_costs_nothing() {
    let inputs = [zeros(&Dry::default().open(|_| ()), &[2, 2])];
    let steps = steps_of(&inputs, |x| x[0].matmul(&x[0]).and(Ok(vec![x[0].add(1)?])));
    assert_eq!(steps, ["map"]);
}

#[test]
fn state_is_copied_only_where_its_old_value_is_still_needed() {
    let device = Dry::default().open(|_| ());
    let count = |shape: &[usize], function: fn(&mut [Tensor]) -> Result<()>| {
        let state = [(); 2].map(|()| Tensor::zeros(&device, DType::I64, shape).unwrap());
        steps(&compile(&[], &state, |_, state| function(state).map(|()| vec![])).unwrap()).len()
    };
    let advance = |state: &mut [Tensor]| {
        state[0] = nn::next_positions(&state[0], state[0].shape()[1])?;
        Ok(())
    };
    assert_eq!(count(&[3, 1], advance), 1);
    assert_eq!(count(&[3, 4], advance), 2);
    let swap = |state: &mut [Tensor]| {
        state.swap(0, 1);
        Ok(())
    };
    assert_eq!(count(&[3], swap), 3);
}

#[test]
fn a_program_is_recorded_when_its_tensors_come_a_second_time() {
    let dry = Dry::default();
    let device = dry.open(|_| ());
    let [example, other] = [(); 2].map(|()| [zeros(&device, &[4])]);
    let mut program = compile(&example, &[], |x, _| Ok(vec![x[0].add(1)?])).unwrap();
    let mut replays = Vec::new();
    for inputs in [&example, &other, &other, &example] {
        program.run(inputs, &mut []).unwrap();
        replays.push(dry.tally.replays.load(Relaxed));
    }
    assert_eq!(replays, [1, 1, 2, 3]);
}

#[test]
fn a_stand_in_is_refused_outside_its_function() {
    let inputs = [zeros(&Dry::default().open(|_| ()), &[4])];
    let mut escaped = None;
    compile(&inputs, &[], |x, _| {
        let unread = x[0].to_vec::<half::f16>().unwrap_err();
        assert!(unread.to_string().contains("has no values"), "{unread}");
        escaped = Some(x[0].clone());
        Ok(vec![])
    })
    .unwrap();
    let error = escaped.unwrap().add(1).unwrap_err();
    assert!(error.to_string().contains("outside the function"), "{error}");
}

#[test]
fn an_error_flag_is_not_joined_with_one_that_it_covers() {
    let dry = Dry::default();
    let device = dry.open(|_| {});
    let ids = Tensor::zeros(&device, DType::I32, &[4]).unwrap();
    let [mut x, weight] = [(); 2].map(|()| zeros(&device, &[4]).take(&ids, 0).unwrap());
    let before = dry.tally.runs.load(Relaxed);
    for _ in 0..10 {
        x = weight.add(x.multiply(&weight).unwrap()).unwrap();
    }
    assert_eq!(dry.tally.runs.load(Relaxed) - before, 20 + 1);
}

#[test]
fn a_large_matmul_reads_lines_that_start_at_whole_vectors() {
    let dry = Dry::default();
    let device = dry.open(|_| {});
    let (odd, even) = (zeros(&device, &[1024, 1027]), zeros(&device, &[1024, 1024]));
    let turned = odd.transpose(0, 1).unwrap();
    for (a, b, is_copied) in
        [(&turned, &even, true), (&even, &odd, true), (&even.narrow(0, 0, 8).unwrap(), &odd, false)]
    {
        a.matmul(b).unwrap();
        let plan = dry.tally.last_plan.lock().unwrap();
        let matmuls = plan.steps.iter().filter(|step| matches!(step, Step::Linear(_)));
        let is_odd = matmuls.flat_map(Step::inputs).any(|view| view.strides.contains(&1027));
        assert_eq!(is_odd, !is_copied, "{a:?} by {b:?}");
    }
}
