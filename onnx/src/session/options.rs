//! How a model is loaded.

/// The settings of a [`Session`](crate::Session).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SessionOptions {
    /// Pairs of an output and an input. See [`bind`](Self::bind).
    pub bindings: Vec<(String, String)>,
    /// Computes a model's doubles in f32, and takes and gives f32 for them. Otherwise a model that
    /// has doubles is refused.
    pub f64_as_f32: bool,
    /// Chooses what random ops draw. Each run draws anew.
    pub seed: u64,
    /// The most turns that all the loops of one run may take. The default is 2^24.
    pub max_turns: u64,
}

impl Default for SessionOptions {
    fn default() -> Self {
        Self { bindings: Vec::new(), f64_as_f32: false, seed: 0, max_turns: 1 << 24 }
    }
}

impl SessionOptions {
    /// Makes an output the value of an input in the next run, as a KV cache needs. It stays on the
    /// device, and changes in place if it keeps its shape.
    ///
    /// The first run must be given the input, and a later one may be, to start again. No run gives
    /// the output; [`Session::state`](crate::Session::state) does.
    pub fn bind(mut self, output: impl Into<String>, input: impl Into<String>) -> Self {
        self.bindings.push((output.into(), input.into()));
        self
    }

    /// Binds each output `present…` to the input `past_key_values…` or `past…` with the same ending,
    /// which is how exporters name a KV cache.
    pub fn bind_cache(self, model: &crate::Model) -> Self {
        let pairs = model.outputs().iter().filter_map(|output| {
            let ending = output.name.strip_prefix("present")?;
            let is_past = |name: &str| {
                name.strip_suffix(ending)
                    .is_some_and(|own| matches!(own, "past" | "past_key_values"))
            };
            Some((&output.name, &model.inputs().iter().find(|own| is_past(&own.name))?.name))
        });
        pairs.fold(self, |options, (output, input)| options.bind(output, input))
    }
}
