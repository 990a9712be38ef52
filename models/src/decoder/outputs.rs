//! The logits and hidden states of every token of a sequence.

use heapwise::{DType, Tensor, nn};

use super::{Decoder, Flow, Scope};
use crate::architecture::Constants;
use crate::{Error, GeneratorOptions, Result};

impl Decoder {
    /// f32 `[tokens, vocabulary]`: the logits of what follows each token. `dtype` is as in
    /// [`GeneratorOptions`]. The result is on the decoder's device.
    pub fn logits(&self, ids: &[u32], dtype: Option<DType>) -> Result<Tensor> {
        self.outputs(ids, self.blueprint.blocks.len(), false, dtype)
    }

    /// f32 `[tokens, hidden]`: the hidden states after so many layers. As in transformers, 0 gives the
    /// embeddings, and the number of layers gives the last states after the final norm.
    pub fn hidden_states(
        &self,
        ids: &[u32],
        layers: usize,
        dtype: Option<DType>,
    ) -> Result<Tensor> {
        let (blocks, all) = (&self.blueprint.blocks, self.config.layers);
        if layers > all {
            let problem = format!("there are no hidden states after layer {layers} of {all}");
            return Err(Error::Request { problem });
        }
        let end = blocks.iter().position(|block| block.layer == Some(layers));
        let last = blocks.len() - usize::from(self.blueprint.final_norm.is_none());
        self.outputs(ids, end.unwrap_or(last), true, dtype)
    }

    /// What the first `count` blocks give, a chunk of tokens at a time.
    fn outputs(
        &self,
        ids: &[u32],
        count: usize,
        stops_at_norm: bool,
        dtype: Option<DType>,
    ) -> Result<Tensor> {
        let (config, home) = (&self.config, self.device());
        let mut options = GeneratorOptions::new(ids.len().max(2));
        options.dtype = dtype;
        config.check_ids(ids)?;
        config.check_context(options.context)?;
        let width = if stops_at_norm { config.hidden_size } else { config.vocab_size };
        let mut outputs = Tensor::zeros(home, DType::F32, &[1, ids.len(), 1, width])?;
        let (mut caches, mut constants) = (Vec::new(), Constants::new());
        for (start, ids) in
            (0..).step_by(options.longest_pass()).zip(ids.chunks(options.longest_pass()))
        {
            let mut flow = Flow { x: Tensor::from_slice(home, ids, &[1, ids.len()])?, side: None };
            for block in self.blocks().into_iter().take(count) {
                let device = self.device_of(block);
                let dtype = options.checked_dtype_on(device.info(), config)?;
                let known = caches.iter().position(|(own, _)| own == device);
                let at = known.unwrap_or(caches.len());
                if known.is_none() {
                    let new = self
                        .new_cache(device, &options, |own| own.unbounded_shape(options.context));
                    caches.push((device.clone(), new?));
                }
                if flow.x.device() != device {
                    flow = Flow::unpacked(
                        &flow.packed()?.to_device(device)?,
                        config.hidden_size,
                        dtype,
                    )?;
                }
                // The last block takes one token of each row.
                if block.index + 1 == self.blueprint.blocks.len() {
                    flow = Flow { x: flow.x.transpose(0, 1)?, side: None };
                }
                let past = Tensor::from_slice(device, &[start], &[1])?;
                let mut scope =
                    Scope::new(dtype, options.context, &past, &mut caches[at].1, &mut constants);
                (scope.keeps_every_token, scope.stops_at_norm) = (true, stops_at_norm);
                flow = self.apply(block, flow, &mut scope)?;
            }
            let rows =
                flow.x.astype(DType::F32)?.to_device(home)?.reshape(&[1, ids.len(), 1, width])?;
            nn::write_cache(
                &mut outputs,
                &rows,
                &Tensor::from_slice::<i32>(home, &[start], &[1])?,
            )?;
        }
        Ok(outputs.reshape(&[ids.len(), width])?)
    }
}
