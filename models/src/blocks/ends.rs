//! The first block of a model, and the last.

use heapwise::{DType, Result, Tensor, nn};

use super::Norm;
use crate::Config;
use crate::architecture::{Blueprint, Role, Weight};

pub(crate) const EMBEDDING: [&str; 2] = ["model.embed_tokens.weight", "token_embd.weight"];
pub(crate) const OUTPUT: [&str; 2] = ["lm_head.weight", "output.weight"];

/// Declares the block that looks up each id and multiplies by `scale`, and gives its table.
pub fn embed(model: &mut Blueprint, config: &Config, scale: f32) -> Weight {
    let table = embedding_table(model, config);
    model.block(move |ids, cx| look_up(&cx[table], ids, scale)?.astype(cx.dtype()));
    table
}

/// The rows of a table for the first block's ids, times `scale`.
pub fn look_up(table: &Tensor, ids: &Tensor, scale: f32) -> Result<Tensor> {
    // A prompt is checked on the host, and a sampled token is in the vocabulary.
    let rows = nn::embedding(table, ids)?.ignoring_bad_indices();
    if scale == 1.0 { Ok(rows) } else { rows.astype(DType::F32)?.multiply(scale) }
}

/// Declares the table alone, for a first block that does more.
pub fn embedding_table(model: &mut Blueprint, config: &Config) -> Weight {
    let role = if config.tied_embeddings { Role::Output } else { Role::Lookup };
    model.weight(role, EMBEDDING, &[config.vocab_size, config.hidden_size])
}

/// Declares the block that gives logits. They are f32, since bf16 would round one near 20 to an eighth.
pub fn logits(model: &mut Blueprint, config: &Config, embedding: Weight) {
    let norm = Norm::of_hidden(model, config, ["model.norm", "output_norm"]);
    let (shape, cap) = ([config.vocab_size, config.hidden_size], config.logit_cap);
    let table =
        if config.tied_embeddings { embedding } else { model.weight(Role::Output, OUTPUT, &shape) };
    model.final_norm = Some(Box::new(move |x, cx| norm.forward(x, cx)));
    model.block(move |x, cx| {
        let normed = norm.forward(&x.reshape(&[x.shape()[0], shape[1]])?, cx)?;
        let logits = nn::linear_to_f32(&normed, &cx[table])?;
        match cap {
            Some(cap) => logits.divide(cap)?.tanh()?.multiply(cap),
            None => Ok(logits),
        }
    });
}
