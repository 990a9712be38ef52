//! Rotary position embedding.

use heapwise_core::backend::{Positions, Rope, View};
use heapwise_core::nn::RopeLayout;
use minijinja::{Value, context};

use super::{Launcher, THREADS, shape};
use crate::launch::Launch;

impl Launcher<'_> {
    pub(super) fn rope(&self, step: &Rope) -> Option<Launch> {
        let [batch, tokens, _, width] = shape(&step.parts[0].x);
        let interleaved = match step.layout {
            RopeLayout::Interleaved => true,
            RopeLayout::HalfSplit => false,
            _ => return None,
        };
        let team = width.div_ceil(4).next_power_of_two();
        if team > THREADS {
            return None;
        }
        let threads = team.max(128);
        let rows = batch * tokens;
        let blocks = |x: &View| (rows * x.shape[2]).div_ceil(threads / team);
        let groups = step.parts.iter().map(|part| blocks(&part.x)).sum();

        let mut launch = Launch::new("fused/rope", threads, groups);
        launch.team(self.capabilities, team).set("interleaved", interleaved);
        launch.param("rows", rows).param("tokens", tokens).param("width", width);
        launch.input("frequencies", &step.frequencies, 2);
        match &step.positions {
            Positions::After { past, offset } => {
                launch.input("positions", past, 1).param_i32("offset", *offset)
            }
            Positions::Ids(ids) => {
                launch.input("positions", ids, 1).set("id_type", ids.dtype.name())
            }
        };
        let lanes = if interleaved { 4 } else { 2 };
        let paired = |view: &View| if interleaved { view.clone() } else { split_halves(view) };
        let mut first_block = 0;
        for (p, part) in step.parts.iter().enumerate() {
            launch.param(format!("first_block{p}"), first_block);
            launch.param(format!("heads{p}"), part.x.shape[2]);
            launch.param(format!("out_rows{p}"), part.out.shape[1]);
            launch.input(format!("x{p}"), &paired(&part.x), lanes);
            launch.output(format!("out{p}"), &paired(&part.out), lanes);
            if let Some(norm) = &part.norm {
                launch.input(format!("weight{p}"), &paired(&norm.weight), lanes);
                launch.param_f32(format!("eps{p}"), norm.eps);
            }
            first_block += blocks(&part.x);
        }
        let parts = step.parts.iter().map(|part| {
            context! { norm => part.norm.is_some(), rotate => part.rotate, cached => part.cached }
        });
        launch.set("parts", parts.collect::<Value>());
        Some(launch)
    }
}

/// Makes the last axis two: which half, and the place in it.
fn split_halves(view: &View) -> View {
    let last = view.rank() - 1;
    let half = view.shape[last] / 2;
    let mut layout = view.narrow(last, 0, half).insert_axis(last, 2);
    layout.strides[last] = half * view.strides[last];
    view.with_layout(layout)
}
