//! What each device holds: its caches, and where the rows of the next pass are in them.

use std::collections::HashMap;

use heapwise::{DType, Device, Error, Tensor};

use crate::{Decoder, GeneratorOptions};

/// The places in a state of the sampler's tables, each `[1, batch, 1, vocabulary]` with a row for each
/// slot. One is empty until a request needs it.
pub(super) const LAST_SEEN: usize = 0;
pub(super) const COUNTS: usize = 1;
pub(super) const BIAS: usize = 2;
/// The place of each row's newest token, i32 `[rows]`, which is not in the cache yet.
pub(super) const TOKEN: usize = 3;
/// The place of the position of each row's next token, i32 `[rows]`.
pub(super) const PAST: usize = 4;
/// The KV caches and recurrent states are the rest of a state.
pub(super) const CACHE: usize = 5;

/// The columns of a layout, which are the fields of a [`Seat`]. Its blocks come last.
pub(super) const SLOT: usize = 0;
pub(super) const FIRST_NEW: usize = 1;
pub(super) const STOPS: usize = 2;
pub(super) const BLOCKS: usize = 3;

/// A position that stays below 0, where a row writes nothing and costs no attention.
pub(super) const PARKED: i32 = -1 << 30;

const MAX_SPARES: usize = 32;

/// One row of a pass.
pub struct Seat<'a> {
    pub past: i32,
    pub token: u32,
    /// Its row in the caches that are not paged.
    pub slot: usize,
    /// No token before this position is written to a block, which others may share.
    pub first_new: usize,
    /// Whether an end token ends it.
    pub stops: bool,
    pub blocks: &'a [u32],
}

/// The rows of a pass, on the host.
pub struct Seats {
    past: Vec<i32>,
    tokens: Vec<i32>,
    layout: Vec<i32>,
    columns: usize,
}

impl Seats {
    pub fn new(options: &GeneratorOptions) -> Self {
        let (past, tokens, layout) = Default::default();
        Self { past, tokens, layout, columns: BLOCKS + options.blocks_per_row() }
    }

    /// Takes these rows. Any gap is idle, as are the rest up to `rows`.
    pub fn fill<'a>(&mut self, seats: impl Iterator<Item = Option<Seat<'a>>>, rows: usize) {
        [&mut self.past, &mut self.tokens, &mut self.layout].into_iter().for_each(Vec::clear);
        for seat in seats {
            let Some(Seat { past, token, slot, first_new, stops, blocks }) = seat else {
                self.pad(self.rows() + 1);
                continue;
            };
            self.past.push(past);
            self.tokens.push(token.cast_signed());
            self.layout.extend([slot as i32, first_new as i32, stops.into()]);
            self.layout.extend(blocks.iter().map(|block| block.cast_signed()));
            self.layout.resize(self.past.len() * self.columns, 0);
        }
        self.pad(rows);
    }

    fn pad(&mut self, rows: usize) {
        self.past.resize(rows, PARKED);
        self.tokens.resize(rows, 0);
        self.layout.resize(rows * self.columns, -1);
    }

    pub fn rows(&self) -> usize {
        self.past.len()
    }
}

/// A tensor to be written. It is uploaded, because `Tensor::zeros` would plan a kernel for its shape.
pub(super) fn blank(device: &Device, dtype: DType, shape: &[usize]) -> Result<Tensor, Error> {
    let bytes = vec![0; dtype.size() * shape.iter().product::<usize>()];
    Tensor::from_bytes(device, dtype, shape, &bytes)
}

/// Tensors of other lengths than those in use, on which programs have recordings.
#[derive(Default)]
pub(super) struct Spares(HashMap<usize, Tensor>);

impl Spares {
    /// Gives `tensor` a first axis of this length, and any contents.
    pub fn resize(&mut self, tensor: &mut Tensor, length: usize) -> Result<(), Error> {
        if tensor.shape()[0] == length {
            return Ok(());
        }
        let shape = [&[length], &tensor.shape()[1..]].concat();
        let spare = self.0.remove(&length);
        let new = spare.map_or_else(|| blank(tensor.device(), tensor.dtype(), &shape), Ok)?;
        let old = std::mem::replace(tensor, new);
        // Hidden states are too large to keep, and the CPU has too many lengths.
        if !old.dtype().is_float() && self.0.len() < MAX_SPARES {
            self.0.insert(old.shape()[0], old);
        }
        Ok(())
    }
}

/// The state of one device's programs.
pub(super) struct State {
    pub device: Device,
    pub dtype: DType,
    pub tensors: Vec<Tensor>,
    /// i32 `[rows, columns]`.
    pub layout: Tensor,
    spares: [Spares; 3],
}

/// The state of each device that a runner uses. The first is the decoder's own device.
pub(super) struct States(pub Vec<State>);

impl States {
    /// Makes the state of each device that runs a block of `decoder`, unless it has one.
    pub fn cover(&mut self, decoder: &Decoder, options: &GeneratorOptions) -> Result<(), Error> {
        for device in decoder.blocks().into_iter().map(|block| decoder.device_of(block)) {
            if self.0.iter().all(|state| state.device != *device) {
                let dtype = options.dtype_on(device.info(), decoder.config());
                let caches =
                    decoder.new_cache(device, options, |cache| cache.shape_for(options))?;
                let integers = |length| blank(device, DType::I32, &[length]);
                let mut tensors =
                    [0, 0, 0, 1, 1].map(integers).into_iter().collect::<Result<Vec<_>, _>>()?;
                tensors.extend(caches);
                let layout = blank(device, DType::I32, &[1, BLOCKS + options.blocks_per_row()])?;
                let (device, spares) = (device.clone(), Default::default());
                self.0.push(State { device, dtype, tensors, layout, spares });
            }
        }
        Ok(())
    }

    pub fn place_of(&self, device: &Device) -> usize {
        let place = self.0.iter().position(|state| state.device == *device);
        place.expect("the states cover the decoder")
    }

    /// Gives them so many rows, which are yet to be written.
    pub fn resize(&mut self, rows: usize) -> Result<(), Error> {
        for State { tensors, layout, spares, .. } in &mut self.0 {
            let own = tensors[TOKEN..CACHE].iter_mut().chain([layout]);
            own.zip(spares).try_for_each(|(tensor, spares)| spares.resize(tensor, rows))?;
        }
        Ok(())
    }

    /// Puts each row at its position. The mask hides what is left in the caches from there on.
    pub fn write_positions(&mut self, seats: &Seats) -> Result<(), Error> {
        self.resize(seats.rows())?;
        self.0.iter_mut().try_for_each(|state| state.tensors[PAST].write(&seats.past))
    }

    pub fn write_tokens(&mut self, seats: &Seats) -> Result<(), Error> {
        self.0[0].tensors[TOKEN].write(&seats.tokens)
    }

    pub fn write_layout(&mut self, seats: &Seats) -> Result<(), Error> {
        self.0.iter_mut().try_for_each(|state| state.layout.write(&seats.layout))
    }
}
