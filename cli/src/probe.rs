//! `heapwise probe`. The whole tensor is on the device; the host makes and checks it in pieces.

use std::io::{self, Write};

use heapwise::Bytes;
use heapwise::prelude::*;
use serde_json::json;

use crate::arguments::{Common, Probe};
use crate::error::{Error, Result};
use crate::terminal;

const FACTOR: f32 = 3.0;
/// The elements that are read back at a time.
const PIECE: usize = 1 << 21;

/// A whole number, exact in f32 when multiplied by [`FACTOR`]. The period is a prime, so an index
/// that wraps at a power of two reads a wrong value.
fn element(index: usize) -> f32 {
    (1 + index % 4_194_301) as f32
}

pub fn run(Probe { shape }: &Probe, common: &Common) -> Result<()> {
    let device = Device::open(common.device(), &common.device_options())?;
    let bar = terminal::bar("{msg} {wide_bar:.cyan} {percent}% {eta}");
    bar.set_length(shape.iter().fold(2, |count: u64, &axis| count.saturating_mul(axis as u64)));

    bar.set_message("writing");
    let mut state = [Tensor::from_pieces(&device, shape, |first, piece: &mut [f32]| {
        (first..).zip(&mut *piece).for_each(|(index, value)| *value = element(index));
        bar.inc(piece.len() as u64);
    })?];
    // As a program's state, it is computed in place.
    let mut multiply = heapwise::compile(&[], &state, |_, state| {
        state[0] = state[0].multiply(FACTOR)?;
        Ok(Vec::new())
    })?;
    multiply.run(&[], &mut state)?;

    bar.set_message("checking");
    let flat = state[0].reshape(&[state[0].len()])?;
    for first in (0..flat.len()).step_by(PIECE) {
        let piece = flat.narrow(0, first, PIECE.min(flat.len() - first))?.to_vec::<f32>()?;
        let mut values = (first..).zip(&piece);
        if let Some((index, found)) = values.find(|&(at, &value)| value != FACTOR * element(at)) {
            let expected = FACTOR * element(index);
            return Err(Error::Failed(format!(
                "element {index} of f32{shape:?} on {device} is {found}, not {expected}; try a \
                 smaller --max-buffer, another backend or a newer driver"
            )));
        }
        bar.inc(piece.len() as u64);
    }
    drop(bar);

    let (bytes, shards) = (flat.len() as u64 * DType::F32.size() as u64, flat.shard_count());
    let peak = device.memory().device.peak;
    if common.json {
        let device = device.to_string();
        terminal::print_json(&json!({
            "device": device, "shape": shape, "bytes": bytes, "shards": shards, "peak_bytes": peak,
        }))?;
    } else {
        let (bytes, peak) = (Bytes(bytes), Bytes(peak));
        writeln!(
            io::stdout(),
            "{device}: f32{shape:?} is right; {bytes}, shards {shards}, peak {peak}"
        )?;
    }
    Ok(())
}
