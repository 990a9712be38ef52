//! The pass of a mixed batch, for a model on one device whose caches are all paged.

use std::sync::Arc;

use heapwise::nn::{self, Sampling};
use heapwise::{DType, Dynamic, Error, Program, Tensor, compile_dynamic};

use super::pass::{Logits, paging, split_state, with_arguments};
use super::state::{PAST, Spares, State, TOKEN, blank};
use crate::architecture::{Constants, Mix, MixedBatch};
use crate::decoder::{ExpertCache, Flow, Scope};
use crate::{Decoder, GeneratorOptions};

/// Gives a token to each decoding row and to the end of each chunk. The chunks are the state's last rows.
pub(super) struct MixedPass {
    /// The chunks' ids in one axis, and a vector whose length is their number.
    inputs: [Tensor; 2],
    spares: [Spares; 2],
    expert_cache: Option<Arc<ExpertCache>>,
    program: Program,
}

impl MixedPass {
    /// The state must have two rows.
    pub fn new(
        decoder: &Decoder,
        state: &mut State,
        options: &GeneratorOptions,
    ) -> Result<Self, Error> {
        let (blocks, batch, most_tokens) =
            (decoder.blocks(), options.batch.get(), options.prefill_tokens());
        let (dtype, expert_cache) = (state.dtype, decoder.expert_cache_of(&blocks).cloned());
        let inputs =
            [blank(&state.device, DType::U32, &[2])?, blank(&state.device, DType::U32, &[1])?];
        let dynamic = [
            Dynamic::new(0, 0, batch),
            Dynamic::new(1, 0, most_tokens.max(2)),
            Dynamic::new(2, 0, batch - 1),
            Dynamic::of_state(0, 0, batch),
            Dynamic::of_state(PAST - TOKEN, 0, batch),
        ];
        let trace = |inputs: &[Tensor], state: &mut [Tensor]| {
            let ([token, past], caches, lent) = split_state(state, expert_cache.as_deref());
            let (layout, ids, rows, prompts) =
                (&inputs[0], &inputs[1], past.length(0)?, inputs[2].length(0)?);
            let mix =
                Mix { decodes: rows - prompts, prompts, tokens: ids.length(0)?.div_exact(prompts) };
            let newest = mix.split(token)?[0].astype(DType::U32)?.expand_dims(1)?;
            let x = mix.flatten([newest, ids.reshape(&[prompts.get(), mix.tokens.get()])?])?;

            let positions = mix.spread(past, 1)?;
            let last = mix.last_tokens(&positions.expand_dims(1)?)?.squeeze(1)?;
            let numbers = Tensor::arange(x.device(), DType::I32, 0.into(), rows, 1.into())?;
            let of_tokens = layout.take(&mix.spread(&numbers, 0)?, 0)?.ignoring_bad_indices();
            let (of_last, constants) = (paging(layout, &last, 1.into())?, &mut Constants::new());
            let mut scope = Scope::new(dtype, options.context, &positions, caches, constants);
            scope.mixed = Some(MixedBatch {
                mix,
                paging: paging(&of_tokens, &positions, 1.into())?,
                past: past.clone(),
                block_table: of_last.block_table.clone(),
            });
            scope.expert_cache = expert_cache.as_deref().map(|cache| (cache, lent));
            (*past, scope.last, scope.paging) = (last.add(1)?, last, Some(of_last));

            let apply = |flow, &block| decoder.apply(block, flow, &mut scope);
            let logits = blocks.iter().try_fold(Flow { x, side: None }, apply)?.x;
            let (likeliest, logprob) = nn::sample(&logits, past, &Sampling::default())?;
            *token = likeliest;
            Ok(vec![logits, logprob])
        };
        let compile = |inputs: &_, state: &mut _| compile_dynamic(inputs, state, &dynamic, trace);
        let program = with_arguments(state, &inputs, expert_cache.as_deref(), compile)?;
        Ok(Self { inputs, spares: Default::default(), expert_cache, program })
    }

    /// Readies it for so many chunks of so many tokens.
    pub fn plan(&mut self, prompts: usize, tokens: usize, state: &mut State) -> Result<(), Error> {
        let Self { inputs, spares, expert_cache, program } = self;
        spares[0].resize(&mut inputs[0], prompts * tokens)?;
        spares[1].resize(&mut inputs[1], prompts)?;
        with_arguments(state, inputs, expert_cache.as_deref(), |all, state| {
            program.plan(all, state)
        })
    }

    pub fn run(&mut self, ids: &[u32], state: &mut State) -> Result<Logits, Error> {
        let Self { inputs, expert_cache, program, .. } = self;
        inputs[0].write(ids)?;
        with_arguments(state, inputs, expert_cache.as_deref(), |all, state| {
            program.run(all, state).map(Logits::of)
        })
    }
}
