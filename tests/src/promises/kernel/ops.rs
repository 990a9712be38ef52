//! A custom kernel behaves as a built-in op does.

use heapwise_core::kernel::{Grid, Rows, Typed};
use heapwise_core::{Device, DeviceOptions, Error, Residency, Tensor, compile};

use super::{Axpy, Weigh, axpy, ramp, typed, weigh};
use crate::case::Outcome;
use crate::lab::Lab;
use crate::promises::errors::refused;
use crate::promises::{assert_same, slow_one};

promises![
    is_ordered_with_built_in_ops,
    is_replayed_by_a_program,
    a_changed_push_constant_plans_nothing,
    an_aliased_output_leaves_the_input_alone,
    takes_any_view,
    an_output_that_nothing_reads_is_still_set_up,
    row_wise_runs_shard_by_shard,
    row_wise_is_checked_before_anything_is_sharded,
    a_sharded_argument_is_refused,
];

fn is_ordered_with_built_in_ops(lab: &Lab) -> Outcome {
    let (device, axpy) = (lab.device()?, axpy());
    let mut y = typed(&device, &ramp(5000, 1.0))?.multiply(&slow_one(&device)?)?.typed()?;
    for _ in 0..4 {
        let x = y.multiply(2)?.typed()?;
        axpy.launch(Grid::threads(5000), Axpy::new(1.0, &x, &mut y))?;
    }
    assert_same(&y.negative()?.add(0)?.to_vec()?, &ramp(5000, -81.0));
    Ok(())
}

fn is_replayed_by_a_program(lab: &Lab) -> Outcome {
    let (device, axpy) = (lab.device()?, axpy());
    let inputs = [typed(&device, &ramp(100, 1.0))?.into()];
    let mut state = [Typed::<f32>::zeros(&device, &[100])?.into()];
    let mut program = compile(&inputs, &state, |inputs, state| {
        let (x, mut y) = (inputs[0].multiply(2)?.typed()?, state[0].clone().typed()?);
        axpy.launch(Grid::threads(100), Axpy::new(3.0, &x, &mut y))?;
        state[0] = y.into();
        Ok(vec![state[0].add(&inputs[0])?])
    })?;
    assert_eq!(Vec::from_iter(program.kernels().filter(|&name| name != "map")), ["Axpy"]);
    let before = device.counters();
    for run in 1..=3 {
        let sum = program.run(&inputs, &mut state)?[0].to_vec()?;
        assert_same(&sum, &ramp(100, 6.0 * run as f32 + 1.0));
    }
    let after = device.counters();
    assert_eq!(
        (after.allocations, after.plans_prepared),
        (before.allocations, before.plans_prepared)
    );
    Ok(())
}

fn a_changed_push_constant_plans_nothing(lab: &Lab) -> Outcome {
    let (device, axpy) = (lab.device()?, axpy());
    let (x, mut y) = (typed(&device, &ramp(100, 1.0))?, typed(&device, &[0.0; 100])?);
    let mut plans = Vec::new();
    for scale in [1.0, 10.0, 100.0, 1000.0] {
        axpy.launch(Grid::threads(100), Axpy::new(scale, &x, &mut y))?;
        plans.push(device.counters().plans_prepared);
    }
    assert_eq!(plans, [plans[0]; 4]);
    assert_same(&y.to_vec()?, &ramp(100, 1111.0));
    Ok(())
}

fn an_aliased_output_leaves_the_input_alone(lab: &Lab) -> Outcome {
    let x = typed(&lab.device()?, &ramp(200, 1.0))?;
    let mut y = x.clone();
    axpy().launch(Grid::threads(200), Axpy::new(2.0, &x, &mut y))?;
    assert_same(&y.to_vec()?, &ramp(200, 3.0));
    assert_same(&x.to_vec()?, &ramp(200, 1.0));
    Ok(())
}

fn takes_any_view(lab: &Lab) -> Outcome {
    let (device, axpy) = (lab.guarded_device(&DeviceOptions::default())?, axpy());
    let fresh = |device: &Device| typed(device, &ramp(600, 1.0)).map(Tensor::from);
    let views: [&dyn Fn() -> Result<Tensor, Error>; 5] = [
        &|| fresh(&device)?.narrow(0, 3, 120),
        &|| fresh(&device)?.narrow(0, 128, 120),
        &|| fresh(&device)?.reshape(&[10, 60])?.narrow(1, 0, 12)?.transpose(0, 1),
        &|| fresh(&device)?.narrow(0, 7, 1)?.broadcast_to(&[120]),
        &|| fresh(&device.with_residency(Residency::Host))?.narrow(0, 0, 120),
    ];
    for view in views {
        let (x, mut y) = (view()?.typed()?, view()?.typed()?);
        axpy.launch(Grid::threads(120), Axpy::new(2.0, &x, &mut y))?;
        assert_eq!(y.shape(), x.shape());
        assert_same(&y.to_vec()?, &x.multiply(3)?.to_vec()?);
    }
    Ok(())
}

/// Launches `weigh` on a `[rows, 20]` tensor, with a tally that starts at 5.
fn weighed(x: Tensor, grid: Grid<'_>) -> Result<(Typed<f32>, Typed<u8>), Error> {
    let (x, device, rows) = (x.clone().typed()?, x.device(), x.shape()[0]);
    let (weights, mut sums) = (typed(device, &ramp(20, 1.0))?, Typed::zeros(device, &[rows])?);
    let mut tally = Typed::from_slice(device, &vec![5; 3 * rows], &[rows, 3])?;
    let args = Weigh {
        x: &x,
        weights: &weights,
        sums: &mut sums,
        tally: &mut tally,
        rows: Rows::ALL,
        columns: 20,
    };
    weigh().launch(grid, args).map(|()| (sums, tally))
}

/// The kernel reads what it writes, so the step that fills the tally may not be pruned.
fn an_output_that_nothing_reads_is_still_set_up(lab: &Lab) -> Outcome {
    let inputs = [Typed::from_slice(&lab.device()?, &[1f32; 40], &[2, 20])?.into()];
    let mut program = compile(&inputs, &[], |inputs, _| {
        Ok(vec![weighed(inputs[0].clone(), Grid::threads(2))?.0.into()])
    })?;
    assert_eq!(Vec::from_iter(program.kernels()), ["map", "map", "Weigh"]);
    assert_eq!(program.run(&inputs, &mut [])?[0].to_vec::<f32>()?, [190.0, 191.0]);
    Ok(())
}

/// The tensors are cut at different rows, and at bytes that no binding can start or end at.
fn row_wise_runs_shard_by_shard(lab: &Lab) -> Outcome {
    for (rows, max_buffer, shards) in [(101, 256, 34), (4000, 1 << 16, 6), (4000, 1 << 20, 1)] {
        let device = lab.device_with(|options| options.max_buffer = Some(max_buffer))?;
        let rows_of = |row: usize| [(row % 7) as f32; 20];
        let x =
            Tensor::from_slice(&device, &Vec::from_iter((0..rows).flat_map(rows_of)), &[rows, 20])?;
        assert_eq!(x.shard_count(), shards);
        for x in [x.clone(), x.transpose(0, 1)?.contiguous()?.transpose(0, 1)?] {
            let (sums, tally) = weighed(x, Grid::threads(rows))?;
            assert_same(
                &sums.to_vec()?,
                &Vec::from_iter((0..rows).map(|r| (r + r % 7 * 190) as f32)),
            );
            assert_same(&tally.to_vec()?, &vec![6; 3 * rows]);
        }
    }
    Ok(())
}

fn row_wise_is_checked_before_anything_is_sharded(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let (x, counts) = (Typed::<f32>::zeros(&device, &[6, 20])?, typed(&device, &[1, 1, 1])?);
    refused(weighed(x.clone().into(), Grid::threads(7)), &["a multiple of its 6 rows"]);
    refused(weighed(x.clone().into(), Grid::indirect(&counts)), &["not indirect"]);
    let (mut sums, mut tally) = (Typed::zeros(&device, &[5])?, Typed::zeros(&device, &[6, 3])?);
    let args = Weigh {
        x: &x,
        weights: &x,
        sums: &mut sums,
        tally: &mut tally,
        rows: Rows::ALL,
        columns: 20,
    };
    refused(weigh().launch(Grid::threads(6), args), &["f32[5]", "length of axis 0"]);
    Ok(())
}

fn a_sharded_argument_is_refused(lab: &Lab) -> Outcome {
    let (device, axpy) = (lab.device_with(|options| options.max_buffer = Some(1024))?, axpy());
    let (x, mut y) = (typed(&device, &ramp(512, 1.0))?, typed(&device, &ramp(512, 1.0))?);
    let outcome = axpy.launch(Grid::threads(512), Axpy::new(1.0, &x, &mut y));
    refused(outcome, &["`x` takes 2 KiB", "sharded", "1 KiB", "`Axpy`", "row-wise"]);
    assert_same(&y.to_vec()?, &ramp(512, 1.0));

    let long_rows = Typed::<f32>::zeros(&device, &[2, 300])?;
    refused(weighed(long_rows.into(), Grid::threads(2)), &["one row of `x`", "`Weigh`"]);

    // A part that lies across two shards, but would fit in one, just works.
    let (part, mut y) = (x.narrow(0, 250, 10)?.typed()?, Typed::zeros(&device, &[10])?);
    axpy.launch(Grid::threads(10), Axpy::new(1.0, &part, &mut y))?;
    assert_same(&y.to_vec()?, &part.to_vec()?);
    Ok(())
}
