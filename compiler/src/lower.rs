//! Turns a graph into steps that leave each result where it is wanted.

use std::cmp::Reverse;

use heapwise_backend::{DType, Dims, Layout, Step, View};
use heapwise_graph::expr::map;
use heapwise_graph::steps::{Life, Steps};
use heapwise_graph::{Argument, Graph};

use crate::steps::rules;
use crate::{Context, Destination};

/// The given tensors are the first slots.
pub(crate) fn lower(graph: &Graph, context: &Context<'_>) -> (Steps, Vec<View>) {
    let (request, target) = (context.request, context.target);
    let mut steps = Steps::new(target.limits.max_buffer, target.can_wait);
    steps.is_gpu = !target.is_cpu;
    let wholes = Vec::from_iter(
        request
            .given
            .iter()
            .map(|given| steps.slot(given.sharding.dtype, &[given.sharding.len], Life::Given)),
    );
    let arguments = Vec::from_iter(request.arguments.iter().map(|view| {
        let (given, mut view) = (request.given[view.slot], view.clone());
        if given.has_loose_bools {
            let bytes = &wholes[view.slot];
            view.slot = steps.compute(DType::Bool, &bytes.shape, |f| !f.load(bytes).equals(0)).slot;
        }
        Argument { view, is_writable: given.is_writable }
    }));

    arguments.iter().for_each(|argument| steps.follow_layout(&argument.view));

    let mut results = graph.lower(&mut steps, &arguments);
    let (mut targets, mut contents) = (Vec::new(), Vec::new());
    for (result, &destination) in results.iter_mut().zip(request.destinations) {
        let slot = &steps.slots[result.slot];
        let is_spare = matches!(slot.life, Life::Temporary | Life::Carried);
        match destination {
            Destination::Anywhere if !is_spare => continue,
            // The next plan will know images by their rank. A GPU's other layouts stay inside this one.
            Destination::Anywhere
                if steps.is_channels_last(result) && result.rank() < 4
                    || has_padded_rows(result) =>
            {
                *result = steps.copy(result)
            }
            Destination::Anywhere => {}
            Destination::AsComputed if is_spare && fills(result, slot.elements()) => {}
            Destination::AsComputed => {
                let copy =
                    steps.temporary_like(std::slice::from_ref(result), result.dtype, &result.shape);
                steps.push(map(&copy, |f| f.load(result)));
                *result = copy;
            }
            Destination::Dense if is_spare && result.is_whole(slot.elements()) => {
                result.layout = Layout::dense(&result.shape);
            }
            Destination::Dense => *result = steps.copy(result),
            Destination::Over(given) => {
                targets.push(wholes[given].with_layout(Layout::dense(&result.shape)));
                contents.push(std::mem::replace(result, targets[targets.len() - 1].clone()));
                continue;
            }
        }
        steps.slots[result.slot].life = Life::Result;
    }
    steps.write_back(&targets, &contents);
    decompose_declined(&mut steps, context);
    (steps, results)
}

/// Whether it shows each of so many elements once, but for the padding of its rows.
fn fills(view: &View, elements: usize) -> bool {
    let mut order = Dims::from_iter(0..view.rank());
    order.sort_by_key(|&axis| Reverse(view.strides[axis]));
    let mut layout = view.permute(&order);
    if has_padded_rows(view) {
        let last = layout.rank() - 1;
        layout.shape[last] = layout.shape[last].next_multiple_of(8);
    }
    layout.is_whole(elements)
}

/// Whether it has the layout of a [`Steps::matrix`] that is not dense.
fn has_padded_rows(view: &View) -> bool {
    let mut axes = view.axes().rev();
    let Some(((length, 1), (_, pitch))) = axes.next().zip(axes.next()) else { return false };
    pitch > length && pitch == length.next_multiple_of(8)
}

/// Done early, so that the parts can fuse with their neighbours.
fn decompose_declined(steps: &mut Steps, context: &Context<'_>) {
    let is_declined = |step: &Step| {
        matches!(
            step,
            Step::Normalize(_)
                | Step::AttentionGradient(_)
                | Step::GroupNorm(_)
                | Step::NormGradient(_)
                | Step::Convolution(_)
                | Step::TransposedDepthwise(_)
                | Step::DepthwiseFilterGradient(_)
                | Step::Pool(_)
                | Step::MaxPoolGradient(_)
                | Step::Resample(_)
                | Step::ResamplePlanes(_)
                | Step::Bilinear(_)
                | Step::GatherAlong(_)
                | Step::PrefixScan(_)
                | Step::SegmentSum(_)
        ) && !context.runs(step)
    };
    if !steps.blocks.iter().flatten().any(is_declined) {
        return;
    }
    for block in std::mem::take(&mut steps.blocks) {
        steps.blocks.push(Vec::new());
        for step in block {
            if is_declined(&step) { rules(&step).decompose(steps) } else { steps.push(step) }
        }
    }
}
