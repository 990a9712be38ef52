//! Sentence embeddings with all-MiniLM-L6-v2, and how alike each two sentences are.

mod bert;

use std::io::{Write, stdout};
use std::process::ExitCode;

use clap::Parser;
use heapwise::formats::{read_json, read_text};
use heapwise::prelude::*;
use heapwise_examples::{Common, Result, exit};
use tokenizers::{Encoding, PaddingParams, Tokenizer, TruncationParams};

/// The length that the model was made for. Longer sentences are cut.
const MAX_TOKENS: usize = 256;

/// Embeds sentences, and prints the cosine similarity of each two
#[derive(Parser)]
struct Arguments {
    #[arg(required = true)]
    sentences: Vec<String>,
    #[command(flatten)]
    common: Common,
}

fn main() -> ExitCode {
    exit(run(Arguments::parse()))
}

fn run(Arguments { sentences, common }: Arguments) -> Result<()> {
    let (folder, weights) =
        common.open("sentence-transformers/all-MiniLM-L6-v2", "tokenizer.json")?;
    let model = bert::Bert::load(read_json(folder.join("config.json"))?, &weights)?;
    let mut tokenizer: Tokenizer = read_text(folder.join("tokenizer.json"))?.parse()?;
    tokenizer.with_padding(Some(PaddingParams::default()));
    tokenizer
        .with_truncation(Some(TruncationParams { max_length: MAX_TOKENS, ..Default::default() }))?;
    let rows = tokenizer.encode_batch(sentences, true)?;
    let upload = |part: fn(&Encoding) -> &[u32]| {
        let numbers = Vec::from_iter(rows.iter().flat_map(part).copied());
        Tensor::from_slice(&weights.device, &numbers, &[rows.len(), rows[0].len()])
    };
    let inputs = [upload(Encoding::get_ids)?, upload(Encoding::get_attention_mask)?];

    let mut program = heapwise::compile(&inputs, &[], |inputs, _| {
        let is_token = inputs[1].astype(DType::Bool)?;
        let hidden = model.forward(&inputs[0], &is_token)?;
        // The mean of the tokens has the direction of their sum.
        let sum = is_token.expand_dims(-1)?.r#where(hidden, 0)?.sum(1, false)?;
        Ok(vec![(&sum / sum.vector_norm(-1, 2.0, true))?])
    })?;
    let embeddings = &program.run(&inputs, &mut [])?[0];

    if common.json {
        let numbers = embeddings.astype(DType::F32)?.to_vec::<f32>()?;
        let rows = Vec::from_iter(numbers.chunks(embeddings.shape()[1]));
        return Ok(serde_json::to_writer(stdout(), &rows)?);
    }
    Ok(writeln!(stdout(), "{:.3}", nn::linear(embeddings, embeddings)?)?)
}
