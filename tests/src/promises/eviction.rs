//! Work that is larger than the budget, with no word from the caller on where anything goes.

use heapwise_core::{
    DType, Device, DeviceOptions, Dynamic, Error, Residency, Tensor, compile, compile_dynamic, nn,
    scan,
};

use super::threads::on_threads;
use super::{MIB, assert_same, numbered_rows, vector};
use crate::case::Outcome;
use crate::lab::Lab;

promises![
    weights_of_twice_the_budget_run_eagerly,
    weights_of_twice_the_budget_run_compiled,
    weights_of_twice_the_budget_run_at_any_length_and_in_a_loop,
    a_table_past_the_budget_is_gathered,
    the_lowest_priority_leaves_first,
    views_and_programs_follow_an_evicted_tensor,
    results_past_the_budget_go_to_host_memory,
    state_past_the_budget_is_updated_in_host_memory,
    displaced_tensors_come_back,
    overflow_can_be_forbidden,
    threads_evict_while_others_compute,
];

const BUDGET: u64 = MIB;
/// Four square f32 matrices of this width fill the budget.
const WIDTH: usize = 256;

/// Runs a case where kernels can read host memory and where they cannot, and checks the peak.
fn under_budget(lab: &Lab, case: impl Fn(&Device) -> Outcome) -> Outcome {
    let mut options = DeviceOptions::default();
    options.budget = Some(BUDGET);
    for reads_host_memory in [true, false] {
        let device = lab.discrete_device(&options, reads_host_memory)?;
        case(&device).map_err(|error| format!("reads_host_memory {reads_host_memory}: {error}"))?;
        let memory = device.memory();
        assert!(memory.device.peak <= BUDGET && memory.host.peak > 0, "{memory:?}");
        device.wait()?;
        device.trim()?;
        let memory = device.memory();
        assert_eq!([memory.device.held(), memory.host.held()], [0, 0], "bytes that leaked");
    }
    Ok(())
}

/// A weight that rotates each row by so many places.
fn rotation(device: &Device, by: usize) -> Result<Tensor, Error> {
    let one_at = |index: usize| (index / WIDTH + by) % WIDTH == index % WIDTH;
    let elements = Vec::from_iter((0..WIDTH * WIDTH).map(|index| f32::from(one_at(index))));
    Tensor::from_slice(device, &elements, &[WIDTH, WIDTH])
}

/// Twice the budget, which together rotate by 36.
fn layers(device: &Device) -> Result<Vec<Tensor>, Error> {
    (1..=8).map(|by| rotation(device, by)).collect()
}

fn forward(x: &Tensor, weights: &[Tensor]) -> Result<Tensor, Error> {
    weights.iter().try_fold(x.clone(), |x, weight| nn::linear(&x, weight))
}

fn rotated(rows: usize, by: usize) -> Vec<f32> {
    let element = |index: usize| index / WIDTH * WIDTH + (index + by) % WIDTH;
    (0..rows * WIDTH).map(|index| element(index) as f32).collect()
}

fn input(device: &Device, rows: usize) -> Result<Tensor, Error> {
    Tensor::from_slice(device, &rotated(rows, 0), &[rows, WIDTH])
}

fn count_resident(tensors: &[Tensor]) -> usize {
    tensors.iter().filter(|tensor| tensor.residency() == Residency::Device).count()
}

fn weights_of_twice_the_budget_run_eagerly(lab: &Lab) -> Outcome {
    under_budget(lab, |device| {
        let weights = layers(device)?;
        assert_eq!(count_resident(&weights), 4);
        for rows in [1, 32, 1, 32] {
            assert_same(&forward(&input(device, rows)?, &weights)?.to_vec()?, &rotated(rows, 36));
        }
        Ok(())
    })
}

fn weights_of_twice_the_budget_run_compiled(lab: &Lab) -> Outcome {
    under_budget(lab, |device| {
        let weights = layers(device)?;
        for rows in [1, 32] {
            let x = [input(device, rows)?];
            let mut program = compile(&x, &[], |x, _| Ok(vec![forward(&x[0], &weights)?]))?;
            let mut costs = Vec::new();
            for _ in 0..8 {
                assert_same(&program.run(&x, &mut [])?[0].to_vec()?, &rotated(rows, 36));
                costs.push((device.counters().plans_prepared, device.counters().allocations));
            }
            assert_eq!(costs[7], costs[2], "it still plans or allocates");
            assert!(count_resident(&weights) >= 2, "the budget is left unused");
        }
        Ok(())
    })
}

fn weights_of_twice_the_budget_run_at_any_length_and_in_a_loop(lab: &Lab) -> Outcome {
    under_budget(lab, |device| {
        let weights = layers(device)?;
        let thrice = |x: &[Tensor], _: &mut [Tensor]| {
            let turn = |state: &mut [Tensor], _: &[Tensor]| {
                state[0] = forward(&state[0], &weights)?;
                Ok(vec![])
            };
            Ok(scan(x, &[], Some(3), turn)?.0)
        };
        let dynamic = [Dynamic::new(0, 0, 64)];
        let mut program = compile_dynamic(&[input(device, 4)?], &[], &dynamic, thrice)?;
        for rows in [4, 64, 1, 4] {
            let outputs = program.run(&[input(device, rows)?], &mut [])?;
            assert_same(&outputs[0].to_vec()?, &rotated(rows, 3 * 36));
        }
        Ok(())
    })
}

fn a_table_past_the_budget_is_gathered(lab: &Lab) -> Outcome {
    under_budget(lab, |device| {
        let table = numbered_rows(device, 512)?;
        assert_eq!(table.residency(), Residency::Host);
        let gathered = nn::embedding(&table, &vector(device, &[0, 31, 32, 511])?)?;
        let expected = [0.0, 31.0, 32.0, 9.0].map(|value| [value; 1024]);
        assert_same(&gathered.to_vec::<f32>()?, expected.as_flattened());
        Ok(())
    })
}

fn the_lowest_priority_leaves_first(lab: &Lab) -> Outcome {
    use Residency::{Device, Host};
    under_budget(lab, |device| {
        let priorities = [3, -1, 2, 0, 1].into_iter().zip(1..);
        let weights =
            priorities.map(|(priority, by)| rotation(&device.with_priority(priority), by));
        let weights = weights.collect::<Result<Vec<_>, _>>()?;
        let residencies = || Vec::from_iter(weights.iter().map(Tensor::residency));
        assert_eq!(residencies(), [Device, Host, Device, Device, Device]);
        let doubled = weights[0].multiply(2)?;
        assert_eq!(residencies(), [Device, Host, Device, Host, Device]);
        drop(doubled);
        assert_same(&forward(&input(device, 2)?, &weights)?.to_vec()?, &rotated(2, 15));
        Ok(())
    })
}

fn views_and_programs_follow_an_evicted_tensor(lab: &Lab) -> Outcome {
    under_budget(lab, |device| {
        let (weight, x) = (rotation(&device.with_priority(-1), 5)?, [input(device, 2)?]);
        let inverse = weight.transpose(0, 1)?;
        let mut program = compile(&x, &[], |x, _| Ok(vec![nn::linear(&x[0], &weight)?]))?;
        let queued = program.run(&x, &mut [])?[0].clone();
        let _others = layers(device)?;
        assert_eq!([weight.residency(), inverse.residency()], [Residency::Host; 2]);
        assert_same(&queued.to_vec()?, &rotated(2, 5));
        assert_same(&program.run(&x, &mut [])?[0].to_vec()?, &rotated(2, 5));
        assert_same(&nn::linear(&x[0], &inverse)?.to_vec()?, &rotated(2, WIDTH - 5));
        Ok(())
    })
}

fn results_past_the_budget_go_to_host_memory(lab: &Lab) -> Outcome {
    under_budget(lab, |device| {
        let x = [numbered_rows(device, 512)?];
        let expected = Vec::from_iter((0..512 * 1024).map(|at| (at / 1024 % 251 + 1) as f32));
        let mut program = compile(&x, &[], |x, _| Ok(vec![x[0].add(1)?]))?;
        for result in [x[0].add(1)?, program.run(&x, &mut [])?[0].clone()] {
            assert_eq!(result.residency(), Residency::Host);
            assert_same(&result.to_vec()?, &expected);
        }
        Ok(())
    })
}

fn state_past_the_budget_is_updated_in_host_memory(lab: &Lab) -> Outcome {
    under_budget(lab, |device| {
        let cache = Tensor::zeros(device, DType::F32, &[1, 512, 1, 1024])?;
        let mut state = [numbered_rows(device, 512)?, cache, vector(device, &[30])?];
        let mut program = compile(&[], &state, |_, state| {
            let [rows, cache, past] = state else { unreachable!() };
            *rows = rows.add(1)?;
            nn::write_cache(cache, &rows.narrow(0, 100, 1)?.reshape(&[1, 1, 1, 1024])?, past)?;
            *past = past.add(1)?;
            Ok(vec![])
        })?;
        for _ in 0..3 {
            program.run(&[], &mut state)?;
        }
        assert_eq!(count_resident(&state[..2]), 0);
        let rows = Vec::from_iter((0..512 * 1024).map(|at| (at / 1024 % 251 + 3) as f32));
        assert_same(&state[0].to_vec()?, &rows);
        let written = |row| if (30..33).contains(&row) { row as f32 + 71.0 } else { 0.0 };
        assert_same(
            &state[1].to_vec()?,
            &Vec::from_iter((0..512 * 1024).map(|at| written(at / 1024))),
        );
        Ok(())
    })
}

fn displaced_tensors_come_back(lab: &Lab) -> Outcome {
    under_budget(lab, |device| {
        let x = [input(device, 2)?];
        for is_compiled in [false, true] {
            let others = layers(&device.with_priority(1))?;
            let weights = [rotation(device, 1)?, rotation(device, 2)?];
            let mut program = compile(&x, &[], |x, _| Ok(vec![forward(&x[0], &weights)?]))?;
            assert_eq!(count_resident(&weights), 0);
            drop(others);
            for _ in 0..3 {
                let y = match is_compiled {
                    true => program.run(&x, &mut [])?[0].clone(),
                    false => forward(&x[0], &weights)?,
                };
                assert_same(&y.to_vec()?, &rotated(2, 3));
            }
            assert_eq!(count_resident(&weights), 2, "is_compiled {is_compiled}");
        }
        Ok(())
    })
}

fn overflow_can_be_forbidden(lab: &Lab) -> Outcome {
    let mut options = DeviceOptions::default();
    (options.budget, options.no_host_overflow) = (Some(BUDGET), true);
    let device = lab.discrete_device(&options, true)?;
    let weights = (0..4).map(|by| rotation(&device.with_priority(-1), by));
    let weights = weights.collect::<Result<Vec<_>, _>>()?;
    for outcome in [rotation(&device, 4), weights[0].add(1)] {
        assert!(matches!(outcome, Err(Error::OutOfMemory { .. })), "{outcome:?}");
    }
    assert!(matches!(numbered_rows(&device, 512), Err(Error::NeverFits { .. })));
    assert_eq!((count_resident(&weights), device.memory().host.peak), (4, 0));
    Ok(())
}

fn threads_evict_while_others_compute(lab: &Lab) -> Outcome {
    under_budget(lab, |device| {
        let weights = [rotation(device, 1)?, rotation(device, 2)?];
        on_threads(4, |number| {
            let mut state = [input(device, 4)?];
            let mut program = compile(&[], &state, |_, state| {
                state[0] = forward(&state[0], &weights)?;
                Ok(vec![])
            })?;
            for round in 1..=20 {
                match number {
                    0 => {
                        let urgent = numbered_rows(&device.with_priority(1), 160)?;
                        assert_same(&urgent.narrow(0, 159, 1)?.to_vec()?, &[159f32; 1024]);
                        state[0] = forward(&state[0], &weights)?;
                    }
                    1 => state[0] = forward(&state[0], &weights)?,
                    _ => program.run(&[], &mut state).map(drop)?,
                }
                assert_same(&state[0].to_vec()?, &rotated(4, 3 * round));
            }
            Ok(())
        })?;
        Ok(())
    })
}
