//! What each device remembers of a batch.

use heapwise::{DType, Device, Error, Tensor, compile, random};

use super::GeneratorOptions;
use crate::Decoder;

/// The place in a state of the number of tokens in each row's cache, i32 `[batch]`. A row that has
/// ended has -1, at which it costs no attention.
pub(super) const PAST: usize = 0;
/// The place of each row's newest token, i32 `[batch]`, which is not in the cache yet.
pub(super) const TOKEN: usize = 1;
/// The place of the `PAST` at which each row ends, i32 `[batch]`.
pub(super) const END: usize = 2;
/// The place of the number of each row's random sequence, i32 `[batch]`.
pub(super) const STREAM: usize = 3;
/// The place of the random key, u32 `[2]`.
pub(super) const KEY: usize = 4;
/// The places of what the penalties need, each i32 `[batch, vocabulary]`, or empty if none does.
pub(super) const LAST_SEEN: usize = 5;
pub(super) const COUNTS: usize = 6;
/// The KV cache is the rest of a state.
pub(super) const CACHE: usize = 7;

/// The state of one device's programs.
pub(super) struct State {
    pub device: Device,
    pub dtype: DType,
    pub tensors: Vec<Tensor>,
    /// Reorders the rows of one tensor of the cache.
    reorder: Option<heapwise::Program>,
}

/// The state of each device that a generator uses. The first is the decoder's own device.
pub(super) struct States(pub Vec<State>);

impl States {
    /// Makes the state of each device that runs a block of `decoder`, unless it has one.
    pub fn cover(&mut self, decoder: &Decoder, options: &GeneratorOptions) -> Result<(), Error> {
        for device in decoder.blocks().into_iter().map(|block| decoder.device_of(block)) {
            if self.0.iter().all(|state| state.device != *device) {
                let (dtype, batch) = (options.dtype_on(device.info()), options.batch.get());
                let counter = || Tensor::zeros(device, DType::I32, &[batch]);
                let key = random::key(device, options.sampling.seed)?;
                let mut tensors = vec![counter()?, counter()?, counter()?, counter()?, key];
                for is_needed in
                    [options.sampling.needs_last_seen(), options.sampling.needs_counts()]
                {
                    let draws = is_needed && self.0.is_empty();
                    let width = if draws { decoder.config().vocab_size } else { 0 };
                    tensors.push(Tensor::zeros(device, DType::I32, &[batch, width])?);
                }
                tensors.extend(decoder.new_cache(device, dtype, [batch, options.context])?);
                self.0.push(State { device: device.clone(), dtype, tensors, reorder: None });
            }
        }
        Ok(())
    }

    pub fn place_of(&self, device: &Device) -> usize {
        let place = self.0.iter().position(|state| state.device == *device);
        place.expect("the states cover the decoder")
    }

    /// Puts each row at a position. The mask hides what is left in the caches from there on.
    pub fn seek(&mut self, positions: &[i32]) -> Result<(), Error> {
        self.0.iter_mut().try_for_each(|state| state.tensors[PAST].write(positions))
    }

    /// Gives each row the cache of its source. It takes room for one tensor of the cache.
    pub fn reorder(&mut self, sources: &[usize]) -> Result<(), Error> {
        let sources = Vec::from_iter(sources.iter().map(|&source| source as i32));
        for State { device, tensors, reorder, .. } in &mut self.0 {
            let ids = [Tensor::from_slice(device, &sources, &[sources.len()])?];
            for cache in tensors[CACHE..].chunks_mut(1) {
                let program = match reorder {
                    Some(program) => program,
                    None => reorder.insert(compile(&ids, cache, |ids, cache| {
                        cache[0] = cache[0].take(&ids[0], 0)?.ignoring_bad_indices();
                        Ok(Vec::new())
                    })?),
                };
                program.run(&ids, cache)?;
            }
        }
        Ok(())
    }

    /// Blocks until every device has finished its work.
    #[cfg(not(target_family = "wasm"))]
    pub fn wait(&self) -> Result<(), Error> {
        self.0.iter().try_for_each(|state| state.device.wait())
    }
}
