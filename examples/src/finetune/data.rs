//! Prompts and completions, as batches of token ids.

use std::path::Path;

use heapwise::formats::read_text;
use heapwise::prelude::*;
use heapwise_examples::Result;
use heapwise_models::{ChatTemplate, Message, ModelFiles, Tokenizer};

/// The target of a token that adds no loss.
const IGNORED: i32 = -1;
/// Batches are padded to a multiple of this, so that few lengths need a plan.
const BUCKET: usize = 32;
const MAX_ANSWER_TOKENS: usize = 48;

/// How a model's text becomes ids.
pub struct Text {
    tokenizer: Tokenizer,
    template: Option<ChatTemplate>,
    ends: Vec<u32>,
}

impl Text {
    pub fn open(files: &ModelFiles) -> Result<Self> {
        let ends = files.config().eos_tokens.clone();
        Ok(Self { tokenizer: Tokenizer::open(files)?, template: ChatTemplate::open(files)?, ends })
    }

    /// The ids of a prompt, and then of some text that answers it.
    fn encode(&self, prompt: &str, answer: &str) -> Result<Vec<u32>> {
        Ok(match &self.template {
            Some(chat) => self
                .tokenizer
                .encode_chat(&(chat.render(&[Message::new("user", prompt)])? + answer))?,
            None => self.tokenizer.encode(&format!("{prompt}{answer}"))?,
        })
    }

    /// The greedy answer of a model that gives the token after some ids.
    pub fn answer(&self, prompt: &str, next: impl Fn(&[u32]) -> Result<u32>) -> Result<String> {
        let mut ids = self.encode(prompt, "")?;
        let start = ids.len();
        while ids.len() < start + MAX_ANSWER_TOKENS {
            match next(&ids)? {
                token if self.ends.contains(&token) => break,
                token => ids.push(token),
            }
        }
        Ok(self.tokenizer.decode(&ids[start..])?)
    }
}

#[derive(serde::Deserialize)]
struct Line {
    prompt: String,
    completion: String,
}

struct Example {
    ids: Vec<u32>,
    /// How many of them are the prompt's.
    prompt: usize,
}

pub struct Data(Vec<Example>);

impl Data {
    pub fn read(path: &Path, text: &Text, context: usize) -> Result<Self> {
        let example = |line: &str| -> Result<Example> {
            let Line { prompt, completion } = serde_json::from_str(line)?;
            let (asked, mut ids) = (text.encode(&prompt, "")?, text.encode(&prompt, &completion)?);
            // Of several end tokens, a turn ends with the one that the template uses.
            ids.extend(asked.iter().rfind(|id| text.ends.contains(id)).or(text.ends.first()));
            let prompt = asked.iter().zip(&ids).take_while(|(a, b)| a == b).count().max(1);
            match ids.len() {
                length if length <= prompt => Err("it has no token to learn".into()),
                length if length > context => {
                    Err(format!("it has {length} tokens, and the model takes {context}").into())
                }
                _ => Ok(Example { ids, prompt }),
            }
        };
        let (whole, mut examples) = (read_text(path)?, Vec::new());
        for (line, number) in whole.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
            examples.push(
                example(line)
                    .map_err(|error| format!("{}, line {number}: {error}", path.display()))?,
            );
        }
        if examples.is_empty() {
            Err(format!("{} has no examples", path.display()).into())
        } else {
            Ok(Self(examples))
        }
    }

    /// The most tokens in a row of any batch.
    pub fn longest(&self) -> usize {
        padded_length(&self.0)
    }

    /// The ids and the targets of a step. Each epoch has its own order, which a resumed run finds again.
    pub fn batch(&self, device: &Device, step: usize, rows: usize) -> Result<[Tensor; 2]> {
        let (count, mut chosen) = (self.0.len(), Vec::new());
        while chosen.len() < rows {
            let (place, mut order) = (step * rows + chosen.len(), Vec::from_iter(&self.0));
            fastrand::Rng::with_seed((place / count) as u64).shuffle(&mut order);
            chosen.extend(order[place % count..].iter().take(rows - chosen.len()));
        }
        let length = padded_length(chosen.iter().copied());
        let (mut inputs, mut targets) = (vec![0; rows * length], vec![IGNORED; rows * length]);
        for (row, Example { ids, prompt }) in chosen.into_iter().enumerate() {
            for (at, pair) in ids.windows(2).enumerate() {
                inputs[row * length + at] = pair[0];
                targets[row * length + at] =
                    if at + 1 < *prompt { IGNORED } else { pair[1].try_into()? };
            }
        }
        Ok([
            Tensor::from_slice(device, &inputs, &[rows, length])?,
            Tensor::from_slice(device, &targets, &[rows, length])?,
        ])
    }
}

fn padded_length<'a>(examples: impl IntoIterator<Item = &'a Example>) -> usize {
    examples.into_iter().map(|own| own.ids.len() - 1).max().unwrap_or(0).next_multiple_of(BUCKET)
}
