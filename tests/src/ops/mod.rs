//! The tables. A row's name says what the row would catch.

mod arithmetic;
mod attention;
mod cache;
mod cast;
mod create;
mod decoder;
mod elementwise;
mod embedding;
mod experts;
mod functions;
mod fusions;
mod gated;
mod graphs;
mod images;
mod index;
mod inputs;
mod layers;
mod linear;
mod matmul;
mod norm;
mod plain_decoder;
mod positions;
mod rearrange;
mod recurrent;
mod reductions;
mod rewrites;
mod rope;
mod sample;
mod slopes;
pub mod spelled_graphs;
mod spellings;
mod views;

use std::collections::HashSet;

use fastrand::Rng;

use crate::Tier;
use crate::case::{Case, Check};
use crate::table::GRADIENT_MODES;

/// The gradients that reach a kernel which no forward pass does.
pub const FUSED_GRADIENTS: [&str; 8] = [
    "attention::window_with_skipped_tiles::f16::gradient",
    "attention::prefill_width_32::f16::gradient",
    "attention::prefill_width_96::bf16::gradient",
    "attention::padded_batch::f16::gradient",
    "images::max_pool2d::padding_never_wins::f32::gradient",
    "images::conv_transpose2d::depthwise::f32::gradient",
    "layers::layer_norm::large_mean::f32::gradient",
    "layers::group_norm::three_groups::f32::gradient",
];

pub fn cases() -> Vec<Case> {
    let tables = [
        decoder::cases,
        attention::cases,
        linear::cases,
        matmul::cases,
        sample::cases,
        rope::cases,
        norm::cases,
        gated::cases,
        embedding::cases,
        cache::cases,
        positions::cases,
        arithmetic::cases,
        cast::cases,
        views::cases,
        graphs::cases,
        fusions::cases,
        rewrites::cases,
        plain_decoder::cases,
        spelled_graphs::cases,
        index::cases,
        images::cases,
        layers::cases,
        reductions::cases,
        rearrange::cases,
        functions::cases,
        elementwise::cases,
        create::cases,
        slopes::cases,
        experts::cases,
        recurrent::cases,
    ];
    let mut cases = Vec::from_iter(tables.iter().flat_map(|table| table()));
    choose_quick_gradients(&mut cases);
    cases
}

/// The quick tier has the gradient of each op's first row, or each fusion's, and deals the modes out.
fn choose_quick_gradients(cases: &mut [Case]) {
    let mut chosen = HashSet::new();
    for case in cases.iter_mut().filter(|case| matches!(case.check, Check::Gradient(_))) {
        let subject = case.op.or(case.name.split("::").next()).map(str::to_owned);
        let mode = GRADIENT_MODES[chosen.len() % GRADIENT_MODES.len()].name;
        if case.name.ends_with(mode) && chosen.insert(subject)
            || FUSED_GRADIENTS.contains(&&*case.name)
        {
            case.tier = Tier::Quick;
        }
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// A length up to `limit`, which half of the time is at or beside the edge of a tile.
fn length(rng: &mut Rng, limit: usize) -> usize {
    let edge = (1usize << rng.u32(1..=limit.ilog2())) + rng.usize(0..3) - 1;
    if rng.bool() { edge.min(limit) } else { rng.usize(1..=limit) }
}
