//! Orders a map that transposes, so that a GPU uses all of each cache line that it reads or writes.

use heapwise_backend::{MAX_RANK, Map};

/// A smaller map stays in the caches, in any order.
const MIN_ELEMENTS: usize = 1 << 14;
/// What neighbouring threads write of one row, before the next threads go on to the next row.
const STRIP_BYTES: usize = 64;
const MIN_SIDE: usize = 8;

/// Threads follow a map's last axis. If an input runs along another, they take strips of the last
/// axis instead, and go down each strip along that other one.
pub(super) fn walk_in_strips(map: &mut Map) {
    let (last, shape) = (map.out.rank() - 1, map.out.shape.clone());
    let across = map.inputs.iter().filter(|input| input.strides[last] > 1);
    let Some(input) = across.max_by_key(|input| input.span()) else { return };
    let down = (0..last).find(|&axis| input.strides[axis] == 1 && shape[axis] >= MIN_SIDE);
    let widest = (STRIP_BYTES / map.out.dtype.size()).min(32);
    let width = [widest, widest / 2, MIN_SIDE]
        .into_iter()
        .find(|&width| width >= MIN_SIDE && shape[last].is_multiple_of(width));
    if let (Some(down), Some(width)) = (down, width)
        && map.out.len() >= MIN_ELEMENTS
        && map.out.rank() < MAX_RANK
    {
        *map =
            map.with_layouts(|own| own.split_axis(last, shape[last] / width).move_axis(down, last));
        heapwise_graph::steps::maps::merge_axes(map);
    }
}
