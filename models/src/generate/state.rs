//! What each device remembers of a sequence.

use heapwise::{DType, Device, Error, Tensor};

use super::GeneratorOptions;
use crate::Decoder;

/// The place in a state of the number of tokens in the cache, i32 `[1]`.
pub(super) const PAST: usize = 0;
/// The place of the newest token, i32 `[1]`, which is not in the cache yet.
pub(super) const TOKEN: usize = 1;
/// The cache is the rest of a state.
pub(super) const CACHE: usize = 2;

/// The state of one device's programs.
pub(super) struct State {
    pub device: Device,
    pub dtype: DType,
    pub tensors: Vec<Tensor>,
}

/// The state of each device that a generator uses. The first is the decoder's own device.
pub(super) struct States(pub Vec<State>);

impl States {
    /// Makes the state of each device that runs a block of `decoder`, unless it has one.
    pub fn cover(&mut self, decoder: &Decoder, options: &GeneratorOptions) -> Result<(), Error> {
        for device in decoder.blocks().into_iter().map(|block| decoder.device_of(block)) {
            if self.0.iter().all(|state| state.device != *device) {
                let (dtype, counter) =
                    (options.dtype_on(device.info()), || Tensor::zeros(device, DType::I32, &[1]));
                let mut tensors = vec![counter()?, counter()?];
                tensors.extend(decoder.new_cache(device, dtype, options.context)?);
                self.0.push(State { device: device.clone(), dtype, tensors });
            }
        }
        Ok(())
    }

    /// Forgets the sequence. The mask hides what is left in the caches.
    pub fn rewind(&mut self) -> Result<(), Error> {
        self.0.iter_mut().try_for_each(|state| state.tensors[PAST].write(&[0i32]))
    }

    /// Blocks until every device has finished its work.
    pub fn wait(&self) -> Result<(), Error> {
        self.0.iter().try_for_each(|state| state.device.wait())
    }
}
