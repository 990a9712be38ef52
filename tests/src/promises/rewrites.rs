//! Neither rewrites nor symbolic lengths change what a random graph computes.

use std::ops::Range;

use heapwise_core::{DType, Device, Tensor, Tracer, nn};

use crate::case::Outcome;
use crate::lab::Lab;
use crate::ops::spelled_graphs::{WIDTH, problem};
use crate::table::traced::Traced;

promises![
    a_graph_is_right_with_and_without_them,
    one_trace_is_right_at_each_length,
    a_captured_mask_may_change
];

const BOUND: usize = 40;

fn a_graph_is_right_with_and_without_them(lab: &Lab) -> Outcome {
    with_and_without(&lab.guarded_device(&lab.table_options)?, 0..3).map(drop)
}

fn one_trace_is_right_at_each_length(lab: &Lab) -> Outcome {
    at_each_length(&lab.guarded_device(&lab.table_options)?, 3..5)
}

/// With equal scores, each query gets the mean of the values that it sees.
fn a_captured_mask_may_change(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let values = Tensor::from_slice(&device, &[2f32, 4.0, 6.0, 8.0], &[2, 2])?;
    let mut inputs = [values, Tensor::from_slice(&device, &[true, false, true, true], &[2, 2])?];
    let mut tracer = Tracer::new(&device);
    let (v, mask) = (tracer.stand_in(&inputs[0])?, tracer.captured(&inputs[1])?);
    let scores = v.multiply(0)?.matmul(&v.transpose(0, 1)?)?;
    let attended = nn::softmax(&mask.r#where(&scores, f32::NEG_INFINITY)?, -1)?.matmul(&v)?;
    let mut program = tracer.finish(&[attended], &[None, None])?;
    // Once it has changed, the program relies on it no more.
    for (mask, expected) in [
        (None, [2f32, 4.0, 4.0, 6.0]),
        (Some([true, true, false, true]), [4.0, 6.0, 6.0, 8.0]),
        (Some([true, false, true, true]), [2.0, 4.0, 4.0, 6.0]),
    ] {
        mask.iter().try_for_each(|mask| inputs[1].write(mask))?;
        for _ in 0..3 {
            let actual = program.run(&inputs, &mut [])?[0].to_vec::<f32>()?;
            let is_near = actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5);
            assert!(is_near, "{mask:?} gave {actual:?}");
        }
        assert_eq!(program.graph().contains("attention"), mask.is_none(), "{}", program.graph());
    }
    Ok(())
}

fn dtype_of(seed: u64) -> DType {
    [DType::F32, DType::F16, DType::BF16][seed as usize % 3]
}

/// Gives each seed's two graphs: the rewritten one first.
fn with_and_without(device: &Device, seeds: Range<u64>) -> Outcome<Vec<[String; 2]>> {
    let both = |seed| {
        let problem = problem(seed, dtype_of(seed), WIDTH);
        let verify = |tracer| -> Outcome<String> {
            let graph =
                Traced::new(tracer, &problem, &[], seed).and_then(|mut own| own.verify(&problem));
            Ok(graph.map_err(|error| format!("seed {seed}: {error}"))?)
        };
        Ok([verify(Tracer::new(device))?, verify(Tracer::new(device).without_rewrites())?])
    };
    seeds.map(both).collect()
}

fn at_each_length(device: &Device, seeds: Range<u64>) -> Outcome {
    for seed in seeds {
        let posed = |length| problem(seed, dtype_of(seed), length);
        let example = [5, WIDTH][seed as usize % 2];
        let traced = Traced::new(Tracer::new(device), &posed(example), &[(1, BOUND)], seed);
        let mut traced = traced.map_err(|error| format!("seed {seed}: {error}"))?;
        for length in [WIDTH, 1, BOUND, 2 + seed as usize % 13] {
            traced
                .verify(&posed(length))
                .map_err(|error| format!("seed {seed} at length {length}: {error}"))?;
        }
    }
    Ok(())
}

/// Rewrites do not depend on the device, so the CPU tries many more seeds for all.
#[cfg(test)]
mod tests {
    use heapwise_core::DeviceOptions;

    use super::*;

    fn cpu() -> Device {
        let options = DeviceOptions::default();
        Device::from_backend(heapwise_backend_cpu::open(0, &options).unwrap(), &options).unwrap()
    }

    #[test]
    fn many_graphs_are_right_with_and_without_rewrites() {
        let graphs = with_and_without(&cpu(), 100..300).unwrap_or_else(|error| panic!("{error}"));
        for op in ["rms_norm", "layer_norm", "rope", "attention"] {
            let count = |side: usize| graphs.iter().filter(|pair| pair[side].contains(op)).count();
            assert!(
                count(0) >= 10 && count(1) == 0,
                "{op}: {} with, {} without",
                count(0),
                count(1)
            );
        }
    }

    #[test]
    fn many_graphs_are_right_at_each_length() {
        at_each_length(&cpu(), 300..380).unwrap_or_else(|error| panic!("{error}"));
    }
}
