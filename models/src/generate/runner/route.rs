//! The ways in which a decode step can reach the weights.

use heapwise::Error;

use super::pass::{Pass, Tokens};
use super::state::States;
use crate::{Decoder, GeneratorOptions};

/// What decodes with the weights in host memory. A prompt always streams them to the device, where
/// each serves many tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// The fastest of the others, by timing a few steps of each. The choice may differ between
    /// runs, and with it the rounding.
    #[default]
    Measured,
    /// The device reads them over PCIe, and keeps a cache of experts.
    Link,
    /// The CPU runs the feed-forward blocks whose matrices or experts it can read there.
    Cpu,
    /// The CPU and the device each take a part of those blocks at once, in proportion to their
    /// measured speeds. A batch of several rows gets the faster of the two alone.
    Both,
}

/// A decode step, and how it reaches the weights.
pub(super) struct Route {
    pub step: Pass,
    /// The model as the step runs it, with any blocks that the CPU took.
    pub decoder: Decoder,
}

impl Route {
    pub fn new(
        decoder: &Decoder,
        states: &mut States,
        options: &GeneratorOptions,
    ) -> Result<Self, Error> {
        states.cover(decoder, options)?;
        let step = Pass::new(decoder, states, Tokens::Newest, options)?;
        Ok(Self { step, decoder: decoder.clone() })
    }
}
