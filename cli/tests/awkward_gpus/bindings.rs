//! A tensor that is too large for one binding, on the machine's own devices.

use heapwise::prelude::*;
use heapwise::{Bytes, nn};
use heapwise_conformance::{BACKENDS, Trial, skip, trials};

const COLUMNS: usize = 1024;
const ROW_BYTES: u64 = 4 * COLUMNS as u64;
/// Where a signed 32-bit offset ends.
const TWO_GIB: u64 = 1 << 31;

pub fn trials() -> Vec<Trial> {
    trials![rows_on_both_sides_of_the_largest_binding_are_gathered on BACKENDS]
}

/// The table also crosses 2 GiB, on a device that has the memory.
fn rows_on_both_sides_of_the_largest_binding_are_gathered(backend: &str) {
    let device = Device::open(backend, &DeviceOptions::default());
    let device = device.unwrap_or_else(|reason| skip(backend, reason));
    let available = device.memory().device.available().unwrap_or(u64::MAX);
    let binding = device.info().max_buffer_bytes.min(TWO_GIB);
    let edges = [binding, TWO_GIB].into_iter().filter(|edge| edge + edge / 4 <= available);
    let edges = Vec::from_iter(edges.map(|edge| (edge / ROW_BYTES) as i32));
    let Some(last_edge) = edges.last() else {
        let (available, binding) = (Bytes(available), Bytes(binding));
        skip("memory", format!("{device} has {available} free, too little to cross {binding}"))
    };
    let count = last_edge + last_edge / 7;

    let rows = Vec::from_iter((0..251).map(|row| [row as f32; COLUMNS]));
    let shape = [count as usize, COLUMNS];
    let table = Tensor::from_pieces(&device, &shape, |first, piece: &mut [f32]| {
        let places = (first / COLUMNS..).zip(piece.chunks_mut(COLUMNS));
        places.for_each(|(row, place)| place.copy_from_slice(&rows[row % rows.len()]));
    });
    let ids = Vec::from_iter(edges.iter().flat_map(|&edge| [edge - 1, edge]).chain([count - 1]));
    let expected = Vec::from_iter(ids.iter().flat_map(|&id| rows[id as usize % rows.len()]));
    let ids = Tensor::from_slice(&device, &ids, &[ids.len()]).unwrap();
    let gathered = nn::embedding(&table.unwrap(), &ids).unwrap().to_vec::<f32>().unwrap();
    assert_eq!(gathered, expected);
}
