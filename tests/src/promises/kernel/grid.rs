//! Each kind of grid runs the threads that it says.

use heapwise_core::kernel::{Grid, Typed};
use heapwise_core::{Device, KernelSet, compile};

use super::{Census, Stride, census, stride, typed};
use crate::case::Outcome;
use crate::lab::Lab;
use crate::promises::errors::refused;

promises![
    threads,
    threads_3d,
    workgroups,
    empty,
    too_large,
    capped_over_2_to_the_25_elements,
    capped_needs_one_dimension,
    indirect_from_an_earlier_kernel,
    indirect_of_nothing,
    indirect_past_the_limit_is_reported_or_capped,
    indirect_in_a_program,
];

/// How many threads run, and how many along each axis. A workgroup has 4 by 2 by 3.
fn count(device: &Device, grid: Grid<'_>) -> Result<Vec<u32>, heapwise_core::Error> {
    let mut seen = Typed::zeros(device, &[4])?;
    census().launch(grid, Census { seen: &mut seen })?;
    seen.to_vec()
}

fn portable(lab: &Lab) -> Outcome<Device> {
    let device = lab.device_with(|options| options.kernels = KernelSet::Portable)?;
    assert_eq!(device.info().max_workgroups, [65_535; 3]);
    Ok(device)
}

fn threads(lab: &Lab) -> Outcome {
    assert_eq!(count(&lab.device()?, Grid::threads(9))?, [72, 12, 2, 3]);
    Ok(())
}

fn threads_3d(lab: &Lab) -> Outcome {
    assert_eq!(count(&lab.device()?, Grid::threads_3d([8, 5, 13]))?, [720, 8, 6, 15]);
    Ok(())
}

fn workgroups(lab: &Lab) -> Outcome {
    assert_eq!(count(&lab.device()?, Grid::workgroups([5, 3, 7]))?, [2520, 20, 6, 21]);
    Ok(())
}

fn empty(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    for grid in
        [Grid::threads(0), Grid::threads_3d([9, 0, 9]), Grid::workgroups([usize::MAX, 1, 0])]
    {
        assert_eq!(count(&device, grid)?, [0; 4]);
    }
    let mut y = Typed::zeros(&device, &[0])?;
    Ok(stride().launch(Grid::capped(0), Stride { y: &mut y, count: 0 })?)
}

fn too_large(lab: &Lab) -> Outcome {
    let device = portable(lab)?;
    assert_eq!(count(&device, Grid::workgroups([1, 65_535, 1]))?[2], 131_070);
    refused(count(&device, Grid::workgroups([1, 65_536, 1])), &["[1, 65536, 1]", "65535"]);
    refused(count(&device, Grid::threads(4 * 65_535 + 1)), &["[65536, 1, 1]", "Grid::capped"]);
    refused(count(&lab.device()?, Grid::threads_3d([usize::MAX; 3])), &["past the limit"]);
    Ok(())
}

/// With no cap it would take 524,288 workgroups.
fn capped_over_2_to_the_25_elements(lab: &Lab) -> Outcome {
    let (device, count) = (portable(lab)?, 1 << 25);
    let mut y = Typed::zeros(&device, &[count])?;
    stride().launch(Grid::capped(count), Stride { y: &mut y, count: count as u32 })?;
    assert_eq!((0..).zip(y.to_vec()?).find(|&(i, y)| y != 3 * i + 1), None);
    Ok(())
}

fn capped_needs_one_dimension(lab: &Lab) -> Outcome {
    refused(count(&lab.device()?, Grid::capped(100)), &["one-dimensional", "[4, 2, 3]"]);
    Ok(())
}

fn indirect_from_an_earlier_kernel(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let mut counts = Typed::zeros(&device, &[5])?;
    stride().launch(Grid::threads(5), Stride { y: &mut counts, count: 5 })?;
    let grid = counts.narrow(0, 1, 3)?.typed()?;
    assert_eq!(count(&device, Grid::indirect(&grid))?, [24 * 4 * 7 * 10, 16, 14, 30]);
    refused(count(&device, Grid::indirect(&counts)), &["the indirect grid", "[3]", "u32[5]"]);
    Ok(())
}

fn indirect_of_nothing(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    assert_eq!(count(&device, Grid::indirect(&typed(&device, &[3, 0, 3])?))?, [0; 4]);
    Ok(())
}

fn indirect_past_the_limit_is_reported_or_capped(lab: &Lab) -> Outcome {
    let device = portable(lab)?;
    let counts = typed(&device, &[1, u32::MAX, 1])?;
    refused(count(&device, Grid::indirect(&counts)), &["more workgroups", "indirect_capped"]);
    assert_eq!(count(&device, Grid::indirect_capped(&counts))?, [24 * 65_535, 4, 131_070, 3]);
    Ok(())
}

/// Each replay reads the counts anew, between steps that come before and after it.
fn indirect_in_a_program(lab: &Lab) -> Outcome {
    let (device, census) = (lab.device()?, census());
    let mut state = [typed(&device, &[0u32, 1, 0])?.into()];
    let mut program = compile(&[], &state, |_, state| {
        state[0] = state[0].add(1)?;
        let (counts, mut seen) = (state[0].clone().typed()?, Typed::zeros(&device, &[4])?);
        census.launch(Grid::indirect(&counts), Census { seen: &mut seen })?;
        census.launch(Grid::indirect(&counts), Census { seen: &mut seen })?;
        Ok(vec![seen.add(1)?])
    })?;
    for n in 1..=4 {
        let seen = program.run(&[], &mut state)?[0].to_vec::<u32>()?;
        assert_eq!(seen, [48 * n * (n + 1) * n + 1, 4 * n + 1, 2 * n + 3, 3 * n + 1]);
    }
    Ok(())
}
