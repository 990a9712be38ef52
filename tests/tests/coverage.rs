//! The quick tier reaches every kind of step that a backend can be given.

use std::collections::BTreeSet;

use heapwise_backend::{Angles, Linear, Mask, Op, Positions, Step};
use heapwise_core::{DeviceInfo, DeviceKind};

fn is_fused(linear: &Linear) -> bool {
    linear.norm.is_some() || linear.gate.is_some() || linear.parts[0].addend.is_some()
}

#[test]
fn the_ops_page_has_the_kernels_of_the_cpu() {
    let cpu = heapwise_backend_cpu::open(0, &Default::default()).unwrap();
    heapwise_conformance::check_ops_page("cpu", move |step| cpu.supports(step));
}

#[test]
fn the_plans_hold_the_steps_that_only_a_cpu_is_given() {
    let info = DeviceInfo::new("none", 0, "no device".into(), DeviceKind::Cpu);
    let plans = heapwise_conformance::plans(&info, |_| true);
    let steps = || plans.iter().flat_map(|plan| &plan.steps);
    assert!(steps().any(|step| matches!(step, Step::Bilinear(_))));
    assert!(steps().any(|step| matches!(step, Step::GatherAlong(_))));
    let taps = steps().filter_map(|step| match step {
        Step::ResamplePlanes(step) => Some(step.ids[0].shape[0]),
        _ => None,
    });
    assert_eq!(BTreeSet::from_iter(taps), [1, 2, 4].into());
}

#[test]
fn the_plans_hold_every_kernel_and_fusion() {
    let info = DeviceInfo::new("none", 0, "no device".into(), DeviceKind::OtherGpu);
    let plans = heapwise_conformance::plans(&info, |_| true);
    let steps: Vec<_> = plans.iter().flat_map(|plan| &plan.steps).collect();
    macro_rules! assert_reaches {
        ($($pattern:pat $(if $condition:expr)?,)*) => {$(assert!(
            steps.iter().any(|step| matches!(step, $pattern $(if $condition)?)),
            "no step is {}", stringify!($pattern $(if $condition)?)
        );)*};
    }
    use Step::*;
    assert_reaches!(
        Map(map) if map.out.rank() == 8,
        Map(map) if map.inputs.len() == 6,
        Map(map) if !map.counters.is_empty(),
        Map(map) if !map.side_outputs.is_empty(),
        Map(map) if map.expr.nodes.iter().any(|node| matches!(node.op, Op::Output(_))),
        Reduce(reduce) if reduce.runs_across(),
        Reduce(reduce) if reduce.terms.inputs.len() == 2,
        Convolution(step) if step.is_depthwise(),
        Convolution(step) if !step.is_depthwise() && step.groups > 1,
        Convolution(step) if step.epilogue.as_ref().is_some_and(|own| own.operands.len() > 2),
        Pool(step) if step.is_max,
        MaxPoolGradient(_),
        DepthwiseFilterGradient(_),
        NormGradient(step) if step.x.shape[3] == 1,
        NormGradient(step) if step.x.shape[3] > 1,
        Resample(step) if step.weights.is_none(),
        Resample(step) if step.x.shape[0] > 1,
        Resample(step) if step.x.shape[3] > 1,
        PrefixScan(scan) if scan.rows_for_workgroups().is_some(),
        GroupedLinear(step) if step.shares_experts() && step.gate.is_some(),
        GroupedLinear(step) if !step.shares_experts() && step.base > 0 && step.keep_missing,
        GroupedLinear(step) if step.norm.is_some() && step.gate.is_some(),
        GroupedLinear(step) if step.combine.as_ref().is_some_and(|own| own.addend.is_some()),
        CausalConvolution(step) if step.epilogue.is_some() && step.x.shape[1] > 8,
        Route(step) if !step.normalize,
        DeltaRule(step) if step.q.shape[1] > 1,
        AttentionGradient(step) if step.mask.is_some(),
        SegmentSum(_),
        Scatter(_),
        CopyRows(_),
        Sort(sort) if sort.keys.shape[1] > 4096,
        MatMul(product) if product.out.dtype != product.a.dtype,
        Gather(gather) if gather.base > 0 && gather.keep_missing,
        Gather(gather) if gather.skip > 0,
        WriteRows(write) if write.offset != 0,
        RmsNorm(_),
        GroupNorm(step) if step.bias.is_some(),
        Normalize(step) if step.bias.is_some(),
        Linear(linear) if linear.parts[0].out.dtype != linear.x.dtype,
        Linear(linear) if linear.x.offset == 1 && is_fused(linear),
        Linear(linear) if linear.x.offset == 8 && is_fused(linear),
        Linear(linear) if !linear.x.has_contiguous_rows() && is_fused(linear),
        Linear(linear) if linear.norm.is_some() && linear.parts.len() == 3,
        Linear(linear) if linear.norm.is_some() && linear.gate.is_some(),
        Linear(linear) if linear.gate.is_some() && linear.parts[0].addend.is_some(),
        Linear(linear) if linear.epilogue.as_ref().is_some_and(|own| own.operand.is_some()),
        Rope(rope) if matches!(rope.angles, Angles::Table { .. }),
        Rope(rope) if matches!(rope.positions, Positions::Ids(_)),
        Rope(rope) if matches!(rope.positions, Positions::After { offset: 1.., .. }),
        Rope(rope) if rope.parts.len() == 3 && rope.parts[1].norm.is_some() && rope.parts[1].cached,
        Attention(attention) if attention.lse.is_some() && attention.q.shape[1] == 1,
        Attention(attention) if attention.lse.is_some() && attention.q.shape[1] >= 16,
        Attention(attention) if matches!(attention.mask, Mask::Causal { past: None, .. }),
        Attention(attention) if attention.bias.as_ref().is_some_and(|bias| bias.bounds.is_some()),
        Attention(attention) if attention.lengths.as_ref().is_some_and(|own| own.offset < 0),
        Attention(attention) if attention.mask.window().is_some() && attention.score.is_some(),
        Attention(attention) if attention.paging.is_some() && attention.q.shape[1] >= 16,
        Attention(attention) if attention.paging.is_some() && attention.lse.is_some(),
        Rope(rope) if rope.slots.is_some() && rope.parts.len() == 3,
        Attention(attention) if !attention.k.has_contiguous_rows(),
        Rope(rope) if rope.parts.iter().any(|part| part.cached && part.x.offset > 0),
        Sample(sample) if sample.noise.as_ref().is_some_and(|noise| noise.keys.offset > 0),
    );
    let layer = ["linear", "rope", "attention", "linear", "linear", "linear"];
    let names = |steps: &[Step]| Vec::from_iter(steps.iter().map(Step::name));
    let mut runs = plans.iter().flat_map(|plan| plan.steps.windows(layer.len()));
    assert!(runs.any(|steps| names(steps) == layer), "no decoder layer is wholly fused");
}
