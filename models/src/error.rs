//! What can go wrong between a model's name and its answer.

use std::path::PathBuf;

use heapwise::{Bytes, DType, Residency};

/// The result of a call in this crate.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a model could not be fetched, loaded or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    /// An op or the device failed.
    #[error(transparent)]
    Engine(#[from] heapwise::Error),
    /// A file is missing or damaged.
    #[error(transparent)]
    File(#[from] heapwise::formats::Error),
    /// The name leads to no model.
    #[error("{name}: {problem}")]
    NoModel { name: String, problem: String },
    /// The hub did not deliver a file.
    #[error("cannot fetch {what}: {problem}")]
    Download { what: String, problem: String },
    /// The model is not of a kind that this crate runs.
    #[error(
        "unknown architecture {name}; the supported ones are {}",
        crate::architecture::supported()
    )]
    UnknownArchitecture { name: String },
    /// The model's files ask for sampling that is not implemented.
    #[error(
        "{model} asks for {names}, which would change its tokens and is not implemented; to run \
         with none of its sampling settings, give --ignore-model-sampling, or \
         `ignore_model_sampling=True` in Python"
    )]
    LackingSampling { model: String, names: String },
    /// A setting is absent, malformed, or one that is not implemented.
    #[error("{file}: {name} {problem}")]
    Setting { file: String, name: String, problem: String },
    /// A weight does not have the shape that the config gives it.
    #[error(
        "{name} has shape {found:?}, but the config calls for {expected:?}; check that the config \
         and the weights are of one model"
    )]
    WeightShape { name: String, expected: Vec<usize>, found: Vec<usize> },
    /// Weights or activations are not floating-point.
    #[error("{what} must be f32, f16 or bf16, not {dtype}")]
    NotFloat { what: String, dtype: DType },
    /// The model fits neither on the device nor with its weights in host memory.
    #[error(
        "out of memory: {what} need {needed:#} of {memory} memory on {device}, and {free:#} are \
         free; use a shorter context, a larger budget or a smaller model"
    )]
    DoesNotFit { what: &'static str, device: String, memory: Residency, needed: Bytes, free: Bytes },
    /// The list of devices is empty.
    #[error("there is no device to load the model on; give at least one")]
    NoDevice,
    /// The tokenizer or the chat template failed.
    #[error("{}: {problem}", path.display())]
    Text { path: PathBuf, problem: String },
    /// A text or a conversation is past the limit for the tokenizer and the chat template.
    #[error("{what} is longer than the limit of {limit}; shorten it")]
    TextTooLong { what: &'static str, limit: Bytes },
    /// A JSON value is no turn of a conversation.
    #[error(r#"a message {problem}; give one like {{"role": "user", "content": "Hello"}}"#)]
    Message { problem: String },
    /// There is nothing to continue.
    #[error("the prompt is empty; it needs at least one token")]
    EmptyPrompt,
    /// The prompt holds an id that the model has no embedding for.
    #[error(
        "token id {id}, at position {position} of the prompt, is past the vocabulary of \
         {vocab_size} tokens"
    )]
    TokenPastVocabulary { id: u32, position: usize, vocab_size: usize },
    /// The prompt leaves no room for a new token.
    #[error(
        "the prompt has {tokens} tokens, but the context of {context} must hold it and at least \
         one new token; shorten the prompt, or raise the context as far as the model's \
         {max_positions}"
    )]
    PromptPastContext { tokens: usize, context: usize, max_positions: usize },
    /// The prompt leaves no room for a new token in a paged cache that holds nothing else.
    #[error(
        "the prompt has {tokens} tokens, but the whole KV cache holds {capacity}, which must include a \
         new one; shorten the prompt, or raise `cache_tokens`"
    )]
    PromptPastCache { tokens: usize, capacity: usize },
    /// The heads of a KV cache are not made of whole blocks.
    #[error(
        "cannot quantise the KV cache: its heads are {width} wide, which is no multiple of {block}; \
         leave it in floats"
    )]
    CacheNotQuantizable { width: usize, block: usize },
    /// A session has as many waiting requests as it takes.
    #[error(
        "the queue is full, with {limit} requests waiting; try again later, or raise `max_queue`"
    )]
    QueueFull { limit: usize },
    /// A request's settings are out of range, or leave it no way on.
    #[error("cannot serve the request: {problem}")]
    Request { problem: String },
    /// A request's mask gave this error.
    #[error("the request's mask failed: {0}")]
    Hook(Box<dyn std::error::Error + Send + Sync>),
    /// A request in a session ended in this error, which everyone who waits for it is given.
    #[error(transparent)]
    Failed(std::sync::Arc<Error>),
    /// The context is too short for any generation, or longer than the model's.
    #[error(
        "the context must be from 2 tokens to the model's {max_positions} \
         (max_position_embeddings), not {context}"
    )]
    ContextOutOfRange { context: usize, max_positions: usize },
    /// The context is longer than a window, and the model does not say which layers have that.
    #[error(
        "the model does not say which of its layers slide, which matters at a context of {context} \
         tokens; keep it within the model's sliding_window of {window}"
    )]
    ContextPastWindow { context: usize, window: usize },
    /// The prompts or the rows do not suit the generator's batch.
    #[error("{problem}; the generator has a batch of {batch}")]
    Batch { problem: String, batch: usize },
    /// The model computed an infinity or a NaN.
    #[error("the logits at position {position} are not finite in {dtype}: {}", remedy(*dtype))]
    NotFinite { position: usize, dtype: DType },
}

fn remedy(dtype: DType) -> &'static str {
    match dtype {
        DType::F16 => "the activations may have overflowed, so try bf16 or f32",
        _ => "the weights may be damaged",
    }
}
