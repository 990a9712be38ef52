//! A bitonic sort.

use heapwise_backend::{Layout, Round, Sort};

use super::THREADS;
use crate::launch::Launch;

/// The keys that fill the workgroup memory which WebGPU guarantees.
const TILE: usize = 2048;

pub(super) fn sort(step: &Sort) -> Vec<Launch> {
    let count = step.keys.len();
    let keys =
        step.keys.with_layout(Layout { offset: step.keys.offset, ..Layout::dense(&[count]) });
    let launch = |round| {
        let mut launch;
        match round {
            Round::InTiles { first, last } => {
                launch = Launch::new("fused/sort", THREADS, count.div_ceil(TILE));
                launch.set("in_tiles", true).set("tile", TILE).param("keys", count);
                launch.param("first_size", first).param("last_size", last);
            }
            Round::Between { size, distance } => {
                launch = Launch::flat("fused/sort", THREADS, count / 2);
                launch.set("in_tiles", false).param("size", size).param("distance", distance);
            }
        }
        launch.param("row_length", step.keys.shape[1]).output("keys", &keys, 1);
        launch
    };
    step.rounds(TILE).into_iter().map(launch).collect()
}
