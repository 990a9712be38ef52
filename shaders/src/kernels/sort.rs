//! A merge sort.

use heapwise_backend::{DType, MergePass, Sort};
use minijinja::Value;

use super::{Launcher, THREADS};
use crate::launch::Launch;

/// The i64 keys that fill the workgroup memory which WebGPU guarantees.
const TILE: usize = 2048;

impl Launcher<'_> {
    pub(super) fn sort(&mut self, step: &Sort) -> Vec<Launch> {
        // A first pass in larger tiles saves a merge.
        let is_wide = step.keys.dtype == DType::I64;
        let saves = step.keys.shape[1] > TILE && (!is_wide || self.fits(TILE));
        let first_tile = if saves { 2 * TILE } else { TILE };
        let launch = |MergePass { size, from, to }| {
            let tile = if size <= first_tile { first_tile } else { TILE };
            let mut launch = Launch::new("fused/sort", THREADS, to.len().div_ceil(tile));
            launch.set("tile", tile).set("in_tiles", size <= tile).set("in_place", from == to);
            launch.set("is_wide", is_wide).set("network", network(tile / THREADS));
            if from != to {
                launch.input("source", &from, 1);
            }
            launch.param("count", to.len()).param("size", size).output("out", &to, 1);
            launch
        };
        let passes = step.passes(first_tile, |len| self.scratch(0, step.keys.dtype, &[len]));
        passes.into_iter().map(launch).collect()
    }
}

/// A bitonic network for a power of two of keys: the size of run that each comparison is for, and its pair.
fn network(keys: usize) -> Value {
    let rounds = (1..=keys.ilog2()).flat_map(|power| {
        let size = 1 << power;
        let masks = [size - 1].into_iter().chain((0..power - 1).rev().map(|low| 1 << low));
        masks.map(move |mask| (size, mask))
    });
    let all = rounds.flat_map(|(size, mask)| (0..keys).map(move |low| [size, low, low ^ mask]));
    all.filter(|[_, low, high]| low < high).map(Value::from_iter).collect()
}
