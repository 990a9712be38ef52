//! The tiles of `lib/skinny.wgsl`, which multiplies a few rows by weights that it reads once.

use heapwise_backend::{Gate, View};

use super::matmul::{PAIR, has_spans};
use super::{Launcher, Matrices};
use crate::launch::Launch;

/// How the subgroups of a workgroup share a tile.
#[derive(Clone, Copy)]
pub struct Skinny {
    matrices: Matrices,
    /// The subgroups along the rows of the weights, and along k.
    across: usize,
    along: usize,
    /// The matrices of x.
    high: usize,
    /// The elements of k in a step of the workgroup.
    depth: usize,
    /// The elements of a weight in one fetch.
    pub piece: usize,
}

/// What a tile should be like, if the device has the room.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub rows: usize,
    pub across: usize,
    pub along: usize,
    /// Whether a thread takes one piece in a step and not two, which leaves room for more subgroups.
    pub is_shallow: bool,
}

impl Skinny {
    pub fn threads(self) -> usize {
        self.across * self.along * self.matrices.subgroup
    }

    pub fn rows(self) -> usize {
        self.high * self.matrices.m
    }

    /// Those of a gate count too.
    pub fn weight_rows(self) -> usize {
        2 * self.across * self.matrices.n
    }

    pub fn configure(self, launch: &mut Launch, k: usize) {
        launch.set("ragged", !k.is_multiple_of(2 * self.depth));
        self.matrices.configure(launch);
        launch.set("across", self.across).set("along", self.along).set("high", self.high);
        launch.set("depth", self.depth).set("piece", self.piece);
    }
}

impl Launcher<'_> {
    /// It gives up subgroups until the tile fits. The order of a sum depends only on `along` and the weights' types.
    pub(super) fn skinny<'a>(
        &self,
        matrices: Matrices,
        mut weights: impl Iterator<Item = &'a View>,
        gate: Option<&Gate>,
        Wanted { rows, across, along, is_shallow }: Wanted,
    ) -> Option<Skinny> {
        let Matrices { m, n, k, subgroup, .. } = matrices;
        // Each type has its own places for spans, and x must meet both weights.
        let is_alike = |weight: &View| gate.is_none_or(|gate| gate.weight.dtype == weight.dtype);
        let piece = if weights.all(|own| has_spans(own) && is_alike(own)) { PAIR } else { 8 };
        // A thread takes a piece from each half of the weights, or two of the smaller ones.
        let deep = ((piece.max(16) * subgroup / n) >> usize::from(is_shallow)).max(k);
        let high = rows.div_ceil(m);
        let runs = |own: &Skinny| {
            let staged = (own.rows() + own.weight_rows()) * (own.depth / 8 + 1);
            self.fits(staged + own.across * own.along * m * (n / 2 + 1))
                && own.depth >= piece
                && own.threads() <= self.capabilities.workgroup_invocations as usize
                && own.threads().is_multiple_of(own.depth / 8)
        };
        let halves = |first: usize| (0..=first.ilog2()).map(move |power| first >> power);
        let all = halves(along).flat_map(|along| halves(across).map(move |across| (across, along)));
        all.map(|(across, along)| Skinny {
            matrices,
            across,
            along,
            high,
            depth: along * deep,
            piece,
        })
        .find(runs)
    }
}
