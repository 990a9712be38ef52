//! Loops and branches.

use std::slice::from_ref;

use heapwise_core::DType::I32;
use heapwise_core::{Device, Dynamic, Error, Tensor, compile, compile_dynamic, cond, nn, scan};

use super::{assert_invalid, assert_same, vector};
use crate::case::Outcome;
use crate::lab::Lab;

promises![
    a_scan_carries_state_and_stacks_results,
    carried_tensors_can_change_places,
    a_body_captures_constants_and_inputs,
    a_scan_of_no_turns_keeps_its_state,
    a_scan_runs_over_shards,
    scans_and_branches_nest,
    a_scan_has_symbolic_turns,
    a_body_is_compiled_once,
    a_loop_updates_the_state_of_its_program,
    small_branches_do_not_wait,
    only_one_of_two_large_branches_runs,
    a_bad_index_in_a_body_is_reported,
    a_bad_index_in_the_other_branch_is_not,
    bodies_that_do_not_agree_are_refused,
];

type Tensors = Result<Vec<Tensor>, Error>;

/// Enough elements that a branch is worth a wait for its condition.
const LARGE: usize = 1 << 17;

fn values(tensors: &[Tensor]) -> Result<Vec<Vec<i32>>, Error> {
    tensors.iter().map(Tensor::to_vec).collect()
}

/// Asserts what `f` gives eagerly, and on each run of a program, and that it keeps its inputs.
#[track_caller]
fn assert_gives(
    inputs: &[Tensor],
    f: impl Fn(&[Tensor]) -> Tensors,
    expected: &[&[i32]],
) -> Outcome {
    let before = values(inputs)?;
    assert_eq!(values(&f(inputs)?)?, expected, "eager");
    let mut program = compile(inputs, &[], |x, _| f(x))?;
    for run in 0..3 {
        assert_eq!(values(program.run(inputs, &mut [])?)?, expected, "run {run} of {program}");
    }
    assert_eq!(values(inputs)?, before, "the inputs");
    Ok(())
}

/// From a start and a sequence: the total, and the totals so far.
fn running_sum(x: &[Tensor]) -> Tensors {
    let (last, stacked) = scan(&x[..1], &x[1..], None, |state, parts| {
        state[0] = state[0].add(&parts[0])?;
        Ok(vec![state[0].clone()])
    })?;
    Ok([last, stacked].concat())
}

fn is_positive(x: &Tensor) -> Result<Tensor, Error> {
    x.sum(.., false)?.greater(0)
}

fn a_scan_carries_state_and_stacks_results(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let columns = Tensor::from_slice(&device, &[1, 2, 3, 10, 20, 30], &[2, 3])?.transpose(0, 1)?;
    let inputs = [vector(&device, &[100, 200])?, columns];
    assert_eq!(running_sum(&inputs)?[1].shape(), [3, 2]);
    assert_gives(&inputs, running_sum, &[&[106, 260], &[101, 210, 103, 230, 106, 260]])
}

fn carried_tensors_can_change_places(lab: &Lab) -> Outcome {
    let one = vector(&lab.device()?, &[1])?;
    let fibonacci = |x: &[Tensor]| {
        let (last, stacked) = scan(&[x[0].clone(), x[0].clone()], &[], Some(6), |state, _| {
            let oldest = state[0].clone();
            state[0] = state[0].add(&state[1])?;
            state.swap(0, 1);
            Ok(vec![oldest])
        })?;
        Ok([last, stacked].concat())
    };
    assert_gives(&[one], fibonacci, &[&[13], &[21], &[1, 1, 2, 3, 5, 8]])
}

fn a_body_captures_constants_and_inputs(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let factors = vector(&device, &[2, 3])?;
    let f = |x: &[Tensor]| {
        let turn = |state: &mut [Tensor], _: &[Tensor]| {
            state[0] = state[0].multiply(&factors)?.add(&x[0].multiply(10)?)?;
            Ok(vec![factors.clone(), x[0].clone()])
        };
        let (last, stacked) = scan(x, &[], Some(2), turn)?;
        Ok([last, stacked].concat())
    };
    assert_gives(&[vector(&device, &[1, -1])?], f, &[&[34, -49], &[2, 3, 2, 3], &[1, -1, 1, -1]])
}

fn a_scan_of_no_turns_keeps_its_state(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let inputs = [vector(&device, &[4, 5])?, Tensor::zeros(&device, I32, &[0, 2])?];
    assert_eq!(running_sum(&inputs)?[1].shape(), [0, 2]);
    assert_gives(&inputs, running_sum, &[&[4, 5], &[]])
}

fn a_scan_runs_over_shards(lab: &Lab) -> Outcome {
    let device = lab.device_with(|options| options.max_buffer = Some(512))?;
    let inputs = [Tensor::zeros(&device, I32, &[50])?, Tensor::ones(&device, I32, &[9, 50])?];
    let totals = Vec::from_iter((0..450).map(|at| at / 50 + 1));
    assert_gives(&inputs, running_sum, &[&[9; 50], &totals])
}

fn scans_and_branches_nest(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let rows = Tensor::from_slice(&device, &[1, 2, -3, -4, 5, 6], &[3, 2])?;
    // Adds up each positive row one element at a time, and multiplies by the input at the others.
    let f = |x: &[Tensor]| {
        let (last, stacked) = scan(&x[..1], &x[1..], None, |state, row| {
            let add =
                |own: &[Tensor]| Ok(running_sum(&[own[0].clone(), row[0].clone()])?[..1].to_vec());
            let multiply = |own: &[Tensor]| Ok(vec![own[0].multiply(&x[0])?]);
            state[0] = cond(&is_positive(&row[0])?, state, add, multiply)?.remove(0);
            Ok(state.to_vec())
        })?;
        Ok([last, stacked].concat())
    };
    assert_gives(&[vector(&device, &[10])?, rows], f, &[&[141], &[13, 130, 141]])
}

fn a_scan_has_symbolic_turns(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let inputs =
        |n: i32| Ok::<_, Error>([vector(&device, &[0])?, vector(&device, &Vec::from_iter(1..=n))?]);
    let mut program = compile_dynamic(&inputs(3)?, &[], &[Dynamic::new(1, 0, 50)], |x, _| {
        let add_length = |state: &mut [Tensor], _: &[Tensor]| {
            state[0] = state[0].add(x[1].length(0)?)?;
            Ok(vec![])
        };
        Ok([running_sum(x)?, scan(&x[..1], &[], Some(x[1].len()), add_length)?.0].concat())
    })?;
    for n in [3, 1, 50, 0, 7] {
        let totals = Vec::from_iter((1..=n).map(|i| i * (i + 1) / 2));
        let expected = [vec![n * (n + 1) / 2], totals, vec![n * n]];
        assert_eq!(values(program.run(&inputs(n)?, &mut [])?)?, expected);
    }
    Ok(())
}

fn a_body_is_compiled_once(lab: &Lab) -> Outcome {
    let cost = |turns: usize| -> Outcome<_> {
        let device = lab.device()?;
        let inputs = [vector(&device, &[0])?, vector(&device, &vec![2; turns])?];
        let mut program = compile(&inputs, &[], |x, _| running_sum(x))?;
        assert_eq!(program.run(&inputs, &mut [])?[0].to_vec::<i32>()?, [2 * turns as i32]);
        let counters = device.counters();
        Ok((program.kernels().count(), counters.plans_prepared, counters.downloads))
    };
    assert_eq!(cost(300)?, cost(3)?, "steps, plans and downloads");
    Ok(())
}

fn a_loop_updates_the_state_of_its_program(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let mut state = [Tensor::zeros(&device, I32, &[1, 7, 1, 1])?, vector(&device, &[0])?];
    let mut program = compile(&[], &state, |_, state| {
        let (last, _) = scan(state, &[], Some(3), |state, _| {
            let [cache, past] = state else { unreachable!() };
            nn::write_cache(cache, &past.add(10)?.reshape(&[1, 1, 1, 1])?, past)?;
            *past = past.add(1)?;
            Ok(vec![])
        })?;
        state.clone_from_slice(&last);
        Ok(vec![])
    })?;
    program.run(&[], &mut state)?;
    let snapshot = state[0].clone();
    program.run(&[], &mut state)?;
    assert_eq!(values(&state)?, [&[10, 11, 12, 13, 14, 15, 0][..], &[6]]);
    assert_eq!(snapshot.to_vec::<i32>()?, [10, 11, 12, 0, 0, 0, 0]);
    Ok(())
}

fn small_branches_do_not_wait(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let offsets = vector(&device, &[100, 200])?;
    let f = |x: &[Tensor]| {
        let yes = |own: &[Tensor]| Ok(vec![own[0].add(&offsets)?, offsets.clone()]);
        cond(&is_positive(&x[0])?, x, yes, |own| Ok(vec![own[0].multiply(&x[0])?, own[0].clone()]))
    };
    let (positive, negative) = ([vector(&device, &[1, 2])?], [vector(&device, &[-3, 2])?]);
    assert_gives(&positive, f, &[&[101, 202], &[100, 200]])?;
    assert_gives(&negative, f, &[&[9, 4], &[-3, 2]])?;
    let mut program = compile(&positive, &[], |x, _| f(x))?;
    let downloads = device.counters().downloads;
    program.run(&negative, &mut [])?;
    assert_eq!(device.counters().downloads, downloads);
    Ok(())
}

fn only_one_of_two_large_branches_runs(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let x = vector(&device, &Vec::from_iter(0..LARGE as i32))?;
    let f = |flag: &[Tensor]| {
        let long = |x: &[Tensor]| Ok(vec![(0..8).try_fold(x[0].clone(), |x, _| x.roll(-1, 0))?]);
        cond(&is_positive(&flag[0])?, from_ref(&x), long, |x| Ok(vec![x[0].add(1)?]))
    };
    let mut program = compile(&[vector(&device, &[0])?], &[], |flag, _| f(flag))?;
    let mut kernels = [0; 2];
    for flag in [1, 0, 0, 1] {
        let inputs = [vector(&device, &[flag])?];
        let element = |at| if flag == 1 { (at + 8) % LARGE as i32 } else { at + 1 };
        let expected = Vec::from_iter((0..LARGE as i32).map(element));
        assert_same(&f(&inputs)?[0].to_vec()?, &expected);
        let before = device.counters().kernels;
        assert_same(&program.run(&inputs, &mut [])?[0].to_vec()?, &expected);
        kernels[flag as usize] = device.counters().kernels - before;
    }
    assert!(kernels[0] + 4 < kernels[1], "{kernels:?} of {program}");
    Ok(())
}

#[track_caller]
fn assert_bad_take(outcome: Result<Vec<i32>, Error>) {
    assert!(matches!(outcome, Err(Error::BadIndex { op: "take", .. })), "{outcome:?}");
}

fn a_bad_index_in_a_body_is_reported(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let (table, zero) = (vector(&device, &[5, 6, 7])?, [vector(&device, &[0])?]);
    let f = |ids: &[Tensor]| {
        let add = |state: &mut [Tensor], id: &[Tensor]| {
            state[0] = state[0].add(&table.take(&id[0], 0)?)?;
            Ok(vec![])
        };
        Ok(scan(&zero, ids, None, add)?.0)
    };
    let ids = |ids: [i32; 3]| Tensor::from_slice(&device, &ids, &[3, 1]).map(|ids| [ids]);
    let mut program = compile(&ids([0; 3])?, &[], |ids, _| f(ids))?;
    for bad in [[3, 0, 0], [0, 0, -4]] {
        assert_bad_take(f(&ids(bad)?)?[0].to_vec());
        assert_bad_take(program.run(&ids(bad)?, &mut [])?[0].to_vec());
        assert_eq!(program.run(&ids([0, 1, 2])?, &mut [])?[0].to_vec::<i32>()?, [18]);
    }
    Ok(())
}

/// The element at an index that is positive, and else -1.
fn guarded_take(device: &Device, length: usize, index: i32) -> Result<Vec<i32>, Error> {
    let (table, id) = (vector(device, &vec![7; length])?, vector(device, &[index])?);
    let take = |own: &[Tensor]| Ok(vec![own[0].roll(1, 0)?.take(&own[1], 0)?]);
    let minus_one = |own: &[Tensor]| Ok(vec![own[1].multiply(0)?.add(-1)?]);
    cond(&is_positive(&id)?, &[table, id], take, minus_one)?[0].to_vec()
}

fn a_bad_index_in_the_other_branch_is_not(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    for length in [4, LARGE] {
        assert_eq!(guarded_take(&device, length, 1)?, [7]);
        assert_eq!(guarded_take(&device, length, i32::MIN)?, [-1]);
        assert_bad_take(guarded_take(&device, length, i32::MAX));
    }
    Ok(())
}

fn bodies_that_do_not_agree_are_refused(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let x = [vector(&device, &[1, 2])?];
    let idle = |_: &mut [Tensor], _: &[Tensor]| Ok(vec![]);
    let shrink = |state: &mut [Tensor], _: &[Tensor]| {
        state[0] = state[0].narrow(0, 0, 1)?;
        Ok(vec![])
    };
    assert_invalid(scan(&x, &[], Some(2), shrink), &["scan", "i32[1]", "i32[2]"]);
    assert_invalid(scan(&x, &x, Some(3), idle), &["scan", "sequence 0"]);
    assert_invalid(scan(&x, &[], None, idle), &["scan"]);

    let (truth, same) = (is_positive(&x[0])?, |x: &[Tensor]| Ok(x.to_vec()));
    assert_invalid(cond(&x[0], &x, same, same), &["cond", "one bool"]);
    assert_invalid(cond(&truth, &x, same, |_| Ok(vec![])), &["cond", "1 and 0"]);
    assert_invalid(cond(&truth, &x, same, |x| Ok(vec![x[0].max(0, true)?])), &["cond", "i32[1]"]);

    let mut escaped = Vec::new();
    let leak = |x: &[Tensor]| {
        escaped.push(x[0].add(1)?);
        Ok(x.to_vec())
    };
    cond(&truth, &x, leak, same)?;
    assert_invalid(escaped[0].add(1).and_then(|sum| sum.to_vec::<i32>()), &[]);
    Ok(())
}
