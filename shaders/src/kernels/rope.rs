//! Rotary position embedding.

use heapwise_backend::{Angles, Positions, Rope, RopeLayout, View};
use minijinja::{Value, context};

use super::{Launcher, THREADS, shape};
use crate::launch::Launch;

impl Launcher<'_> {
    pub(super) fn rope(&self, step: &Rope) -> Option<Launch> {
        let [batch, tokens, _, width] = shape(&step.parts[0].x);
        let reduction_group = rope_group(width);
        if reduction_group > THREADS {
            return None;
        }
        let threads = reduction_group.max(128);
        let rows = batch * tokens;
        let blocks = |x: &View| (rows * x.shape[2]).div_ceil(threads / reduction_group);
        let groups = step.parts.iter().map(|part| blocks(&part.x)).sum();

        let mut launch = Launch::new("fused/rope", threads, groups);
        let pairing = bind_rope_inputs(&mut launch, step);
        launch.reduction_group(self.capabilities, reduction_group);
        launch.param("rows", rows).param("tokens", tokens).param("width", width);
        match &step.positions {
            Positions::After { past, offset } => {
                launch.input("positions", past, 1).param_i32("offset", *offset)
            }
            Positions::Tokens => launch.set("has_no_positions", true),
            Positions::Ids(ids) => {
                launch.input("positions", ids, 1).set("id_type", ids.dtype.name())
            }
        };
        if let Some(slots) = &step.slots {
            launch.set("has_slots", true).input("slots", slots, 1);
        }
        let mut first_block = 0;
        for (p, part) in step.parts.iter().enumerate() {
            launch.param(format!("first_block{p}"), first_block);
            launch.param(format!("heads{p}"), part.x.shape[2]);
            launch.param(format!("out_rows{p}"), part.out.shape[1]);
            launch.output(format!("out{p}"), &(pairing.view)(&part.out), pairing.lanes);
            first_block += blocks(&part.x);
        }
        Some(launch)
    }
}

/// The threads that share a head, two pairs each.
pub(super) fn rope_group(width: usize) -> usize {
    width.div_ceil(4).next_power_of_two()
}

/// How to bind a tensor so that a thread finds two whole pairs.
pub(super) struct Pairing {
    view: fn(&View) -> View,
    lanes: usize,
}

/// Binds the angles, and each part's tensor and norm.
pub(super) fn bind_rope_inputs(launch: &mut Launch, step: &Rope) -> Pairing {
    let pairing @ Pairing { view, lanes } = match step.layout {
        RopeLayout::Interleaved => Pairing { view: View::clone, lanes: 4 },
        RopeLayout::HalfSplit => Pairing { view: split_halves, lanes: 2 },
    };
    launch.set("interleaved", step.layout == RopeLayout::Interleaved);
    match &step.angles {
        Angles::Frequencies(frequencies) => launch.input("frequencies", frequencies, 2),
        Angles::Table { cos, sin } => {
            launch.set("has_table", true).input("cosines", cos, 2).input("sines", sin, 2)
        }
    };
    for (p, part) in step.parts.iter().enumerate() {
        launch.input(format!("x{p}"), &view(&part.x), lanes);
        if let Some(norm) = &part.norm {
            launch.input(format!("weight{p}"), &view(&norm.weight), lanes);
            launch.param_f32(format!("eps{p}"), norm.eps);
        }
    }
    let parts = step.parts.iter().map(|part| {
        context! { norm => part.norm.is_some(), rotate => part.rotate, cached => part.cached }
    });
    launch.set("parts", parts.collect::<Value>());
    pairing
}

/// Makes the last axis two: which half, and the place in it.
fn split_halves(view: &View) -> View {
    let last = view.rank() - 1;
    let half = view.shape[last] / 2;
    let mut layout = view.narrow(last, 0, half).insert_axis(last, 2);
    layout.strides[last] = half * view.strides[last];
    view.with_layout(layout)
}
