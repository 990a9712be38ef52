//! Programs that are traced once, and run at many lengths.

use std::slice::from_ref;

use heapwise_core::DType::{F32, I32};
use heapwise_core::nn::{self, Mask};
use heapwise_core::{Device, Dynamic, Error, Length, Program, Tensor, compile_dynamic};

use super::{assert_invalid, assert_same, vector};
use crate::case::Outcome;
use crate::lab::Lab;

promises![
    an_encoder_is_traced_once_for_a_hundred_lengths,
    lengths_have_arithmetic,
    a_length_is_a_number,
    two_inputs_have_lengths_of_their_own,
    state_advances_by_a_length,
    an_example_of_length_one_is_not_special,
    a_guard_holds_the_program_to_its_answer,
    a_length_past_its_bound_is_refused,
    a_placeholder_is_not_a_number,
    a_new_length_takes_no_new_memory,
];

/// 0, 1, 2 and so on.
fn ramp(device: &Device, length: usize) -> Result<Tensor, Error> {
    vector(device, &Vec::from_iter(0..length as i32))
}

/// Traces a function of a [`ramp`] of any length up to 64.
fn traced(
    device: &Device,
    example: usize,
    f: impl FnOnce(&Tensor) -> Result<Tensor, Error>,
) -> Result<Program, Error> {
    let dynamic = [Dynamic::new(0, 0, 64)];
    compile_dynamic(&[ramp(device, example)?], &[], &dynamic, |x, _| Ok(vec![f(&x[0])?]))
}

fn run(program: &mut Program, device: &Device, length: usize) -> Result<Vec<i32>, Error> {
    program.run(&[ramp(device, length)?], &mut [])?[0].to_vec()
}

/// One layer of a transformer's encoder.
struct Encoder {
    words: Tensor,
    positions: Tensor,
    weights: Vec<Tensor>,
}

impl Encoder {
    const WIDTH: usize = 32;
    const BOUND: usize = 128;

    fn new(device: &Device) -> Result<Self, Error> {
        let normal = |rows, seed| Tensor::random_normal(device, F32, &[rows, Self::WIDTH], seed);
        let weights = (2..7).map(|seed| normal(Self::WIDTH, seed)?.multiply(0.2));
        Ok(Self {
            words: normal(Self::BOUND, 0)?,
            positions: normal(Self::BOUND, 1)?,
            weights: weights.collect::<Result<_, _>>()?,
        })
    }

    /// Each token's state, and their mean.
    fn encode(&self, ids: &Tensor) -> Result<Vec<Tensor>, Error> {
        let tokens = ids.shape()[0];
        let x = nn::embedding(&self.words, ids)?.add(&self.positions.narrow(0, 0, tokens)?)?;
        let heads = |at: usize| nn::linear(&x, &self.weights[at])?.reshape(&[1, tokens, 2, 16]);
        let mixed = nn::attention(&heads(0)?, &heads(1)?, &heads(2)?, Mask::None, 0.25)?;
        let x = nn::layer_norm(&x.add(&mixed.reshape(&[tokens, Self::WIDTH])?)?, None, None, 1e-5)?;
        let x =
            x.add(&nn::linear(&nn::linear(&x, &self.weights[3])?.gelu()?, &self.weights[4])?)?;
        Ok(vec![x.mean(0, false)?, x])
    }
}

fn an_encoder_is_traced_once_for_a_hundred_lengths(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let (encoder, dynamic) = (Encoder::new(&device)?, [Dynamic::new(0, 0, Encoder::BOUND)]);
    let mut program =
        compile_dynamic(&[ramp(&device, 7)?], &[], &dynamic, |ids, _| encoder.encode(&ids[0]))?;
    // The last ones are met again, after their plans have been dropped.
    for length in (0..100).chain(0..3).map(|turn| turn * 37 % 127 + 2).chain([1]) {
        let ids = ramp(&device, length)?.flip(0)?;
        let outputs = program.run(from_ref(&ids), &mut [])?;
        assert_eq!(outputs[1].shape(), [length, Encoder::WIDTH]);
        for (compiled, eager) in outputs.iter().zip(encoder.encode(&ids)?) {
            for (compiled, eager) in compiled.to_vec::<f32>()?.iter().zip(eager.to_vec::<f32>()?) {
                assert!((compiled - eager).abs() < 1e-4, "{compiled} is not {eager} at {length}");
            }
        }
    }
    Ok(())
}

fn lengths_have_arithmetic(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let mut program = traced(&device, 9, |x| {
        let length = x.length(0)?;
        assert!(length.is_symbolic() && Length::is_placeholder(x.len()));
        assert_eq!((length * 2 + 1).example(), 19);
        let twice = Tensor::concat(&[x, x], 0)?;
        let half = twice.length(0)?.div_exact(2);
        let parts = [
            x.narrow(0, (length - 1).get(), 1)?,
            x.narrow(0, 0, length.div_floor(3).get())?,
            x.narrow(0, 0, length.min(4).get())?,
            twice.reshape(&[2, half.get()])?.sum(0, false)?.astype(I32)?,
            Tensor::ones(&device, I32, &[(length * 2 + 1).get()])?,
        ];
        Tensor::concat(&parts, 0)
    })?;
    for n in [9, 1, 2, 4, 5, 64] {
        let mut expected = vec![n - 1];
        expected.extend((0..n / 3).chain(0..n.min(4)).chain((0..n).map(|i| 2 * i)));
        expected.extend(vec![1; 2 * n as usize + 1]);
        assert_same(&run(&mut program, &device, n as usize)?, &expected);
    }
    assert_invalid(run(&mut program, &device, 0), &[]);
    Ok(())
}

fn a_length_is_a_number(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let mut program = traced(&device, 3, |x| {
        let length = x.length(0)?;
        let evens = Tensor::arange(&device, I32, Length::from(0), length * 2, Length::from(2))?;
        x.add(&evens)?.add(length)?.add(&Tensor::full(&device, I32, &[1], length * 100)?)
    })?;
    for n in [3, 1, 0, 17] {
        let expected = Vec::from_iter((0..n).map(|i| 3 * i + 101 * n));
        assert_same(&run(&mut program, &device, n as usize)?, &expected);
    }
    Ok(())
}

fn two_inputs_have_lengths_of_their_own(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let pair = |a, b| Ok::<_, Error>([ramp(&device, a)?, ramp(&device, b)?]);
    let dynamic = [Dynamic::new(0, 0, 8), Dynamic::new(1, 0, 8)];
    let mut outer = compile_dynamic(&pair(3, 3)?, &[], &dynamic, |x, _| {
        Ok(vec![x[0].expand_dims(1)?.multiply(10)?.add(&x[1])?])
    })?;
    assert_eq!(outer.run(&pair(2, 3)?, &mut [])?[0].to_vec::<i32>()?, [0, 1, 2, 10, 11, 12]);
    assert_eq!(outer.run(&pair(3, 2)?, &mut [])?[0].to_vec::<i32>()?, [0, 1, 10, 11, 20, 21]);

    let mut sum = compile_dynamic(&pair(3, 3)?, &[], &dynamic, |x, _| Ok(vec![x[0].add(&x[1])?]))?;
    assert_invalid(sum.run(&pair(2, 3)?, &mut []), &[]);
    assert_eq!(sum.run(&pair(4, 4)?, &mut [])?[0].to_vec::<i32>()?, [0, 2, 4, 6]);
    Ok(())
}

fn state_advances_by_a_length(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let mut state = [Tensor::full(&device, I32, &[1, 10, 1, 1], -1)?, vector(&device, &[0])?];
    let dynamic = [Dynamic::new(0, 0, 8)];
    let mut program = compile_dynamic(&[ramp(&device, 2)?], &state, &dynamic, |x, state| {
        let [cache, past] = state else { unreachable!() };
        nn::write_cache(cache, &x[0].reshape(&[1, x[0].len(), 1, 1])?, past)?;
        *past = past.add(x[0].length(0)?)?;
        Ok(vec![])
    })?;
    for length in [3, 1, 2, 3] {
        program.run(&[ramp(&device, length)?], &mut state)?;
    }
    assert_eq!(state[0].to_vec::<i32>()?, [0, 1, 2, 0, 0, 1, 0, 1, 2, -1]);
    assert_eq!(state[1].to_vec::<i32>()?, [9]);
    Ok(())
}

fn an_example_of_length_one_is_not_special(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let mut program =
        traced(&device, 1, |x| x.flip(0)?.add(x)?.add(&x.sum(0, true)?.astype(I32)?))?;
    assert_eq!(run(&mut program, &device, 4)?, [9; 4]);
    assert_eq!(run(&mut program, &device, 1)?, [0]);
    Ok(())
}

fn a_guard_holds_the_program_to_its_answer(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    type Guard = fn(Length) -> bool;
    let guards: [(Guard, &[usize], &[usize]); 4] = [
        (|length| length.less(5), &[1, 3, 4], &[5, 64]),
        (|length| !length.equals(4), &[3, 5], &[4]),
        (|length| (length.div_floor(2) * 2 + 1).equals(length), &[1, 3, 63], &[2, 64]),
        (|length| length.specialize() == 3, &[3], &[2, 4]),
    ];
    for (guard, accepted, refused) in guards {
        let mut program = traced(&device, 3, |x| x.add(i32::from(guard(x.length(0)?))))?;
        for &length in refused {
            assert!(!program.accepts(&[ramp(&device, length)?], &[])?, "{length}");
            assert_invalid(run(&mut program, &device, length), &[]);
        }
        for &length in accepted {
            assert!(program.accepts(&[ramp(&device, length)?], &[])?, "{length}");
            assert_same(&run(&mut program, &device, length)?, &Vec::from_iter(1..=length as i32));
        }
    }
    Ok(())
}

fn a_length_past_its_bound_is_refused(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let mut program = traced(&device, 3, |x| x.sum(0, false)?.astype(I32))?;
    let words = ["input 0 has length 65 along axis 0, past its bound of 64"];
    assert_invalid(run(&mut program, &device, 65), &words);
    assert_invalid(program.accepts(&[ramp(&device, 65)?], &[]), &words);
    assert_eq!(run(&mut program, &device, 64)?, [2016]);
    assert_invalid(traced(&device, 65, |x| x.add(1)), &["65", "64"]);
    for absent in [Dynamic::new(1, 0, 8), Dynamic::new(0, 1, 8)] {
        let example = [ramp(&device, 3)?];
        assert_invalid(compile_dynamic(&example, &[], &[absent], |x, _| Ok(x.to_vec())), &[]);
    }
    Ok(())
}

fn a_placeholder_is_not_a_number(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    type Misuse = fn(&Tensor) -> Result<Tensor, Error>;
    let misuses: [Misuse; 5] = [
        |x| x.astype(F32)?.multiply(x.len() as f32),
        |x| x.astype(F32)?.multiply(x.len() as f64),
        |x| x.astype(F32)?.add(x.len() as i64),
        |x| x.narrow(0, 0, x.len() - 1),
        |x| Tensor::zeros(x.device(), I32, &[x.len() + 1]),
    ];
    for misuse in misuses {
        assert_invalid(traced(&device, 4, misuse), &["Tensor::length"]);
    }
    assert_invalid(traced(&device, 4, |x| x.narrow(0, 0, x.len() / 2)), &["narrow"]);
    let mut escaped = 0;
    traced(&device, 4, |x| {
        escaped = x.len();
        x.add(1)
    })?;
    assert_invalid(Tensor::zeros(&device, I32, &[escaped]), &[]);
    Ok(())
}

fn a_new_length_takes_no_new_memory(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let encoder = Encoder::new(&device)?;
    let ids = [5, 128, 100, 1, 64, 127].map(|length| ramp(&device, length));
    let ids = ids.into_iter().collect::<Result<Vec<_>, _>>()?;
    let dynamic = [Dynamic::new(0, 0, Encoder::BOUND)];
    // Only the mean, since a longer result does need a buffer of its own.
    let mean = |ids: &[Tensor], _: &mut [Tensor]| Ok(encoder.encode(&ids[0])?[..1].to_vec());
    let mut program = compile_dynamic(&ids[..1], &[], &dynamic, mean)?;
    program.run(&ids[..1], &mut [])?;
    // The temporaries are sized for the bound, but a kernel tells its scratch only when planned.
    let in_use = device.memory().device.in_use;
    program.plan(&ids[1..2], &[])?;
    let (grown, temporary) =
        (device.memory().device.in_use - in_use, 4 * Encoder::BOUND * Encoder::WIDTH);
    assert!(grown < temporary as u64, "it took {grown} more bytes at the bound");
    let mut run_each = || -> Outcome<_> {
        for ids in ids.chunks(1) {
            program.run(ids, &mut [])?;
        }
        Ok(device.counters().plans_prepared)
    };
    let allocations = device.counters().allocations;
    assert_eq!(run_each()?, run_each()?, "a length was planned twice");
    assert_eq!(device.counters().allocations, allocations, "allocations");
    Ok(())
}
