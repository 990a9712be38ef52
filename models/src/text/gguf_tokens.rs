//! The special tokens of a GGUF file, many of which llama.cpp knows by name and not by a key.

use heapwise::formats::Gguf;

use crate::Result;

/// A file holds one end token, where its source may have listed several. These end a turn too.
const ENDS_OF_TURN: &[&str] = &[
    "</s>",
    "<EOT>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<eos>",
    "<turn|>",
    "<|calls|>",
    "<|call|>",
    "<|end_of_text|>",
    "<|endoftext|>",
    "<|end|>",
    "<|eom_id|>",
    "<|eot_id|>",
    "<|flush|>",
    "<|im_end|>",
    "<|return|>",
    "<|tool_response>",
    "<｜end▁of▁sentence｜>",
    "[EOS]",
    "[EOT]",
    "[e~[",
    "_<EOT>",
];

/// The tokens of fill-in-the-middle prompts, each with its names for a file that has no key for it.
type Infill = [(&'static str, &'static [&'static str]); 3];

/// These end a file of code, and so an answer.
const INFILL_ENDS: Infill = [
    ("fim_pad", &["<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"]),
    ("fim_rep", &["<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"]),
    ("fim_sep", &["<|file_sep|>"]),
];
const INFILL_PARTS: Infill = [
    (
        "fim_pre",
        &[
            "<|fim_prefix|>",
            "<fim-prefix>",
            "<fim_prefix>",
            "<｜fim▁begin｜>",
            "<PRE>",
            "▁<PRE>",
            "<|code_prefix|>",
            "<|prefix|>",
        ],
    ),
    (
        "fim_suf",
        &[
            "<|fim_suffix|>",
            "<fim-suffix>",
            "<fim_suffix>",
            "<｜fim▁hole｜>",
            "<SUF>",
            "▁<SUF>",
            "<|code_suffix|>",
            "<|suffix|>",
        ],
    ),
    (
        "fim_mid",
        &[
            "<|fim_middle|>",
            "<fim-middle>",
            "<fim_middle>",
            "<｜fim▁end｜>",
            "<MID>",
            "▁<MID>",
            "<|code_middle|>",
            "<|middle|>",
        ],
    ),
];

pub(crate) struct SpecialTokens {
    pub bos: Option<u32>,
    pub eos: Option<u32>,
    /// All that end an answer.
    pub ends: Vec<u32>,
    /// Those that are known by name. They are control tokens, whatever type the file gives them.
    pub controls: Vec<u32>,
}

impl SpecialTokens {
    /// `tokens` is the file's vocabulary, which may be empty.
    pub fn read(gguf: &Gguf, tokens: &[impl AsRef<str>]) -> Result<Self> {
        let stated = |kind: &str| -> Result<Option<u32>> {
            let id: Option<i64> = gguf.metadata(&format!("tokenizer.ggml.{kind}_token_id"))?;
            let id = id.and_then(|id| u32::try_from(id).ok());
            Ok(id.filter(|&id| tokens.is_empty() || (id as usize) < tokens.len()))
        };
        let named = |names: &[&str]| {
            let found = tokens.iter().zip(0..).filter(|(token, _)| names.contains(&token.as_ref()));
            Vec::from_iter(found.map(|(_, id): (_, u32)| id))
        };
        let model: Option<String> = gguf.metadata("tokenizer.ggml.model")?;
        let is_sentence_piece = model.as_deref() == Some("llama");
        let bos = stated("bos")?.or(is_sentence_piece.then_some(1));
        let eos = stated("eos")?.or(is_sentence_piece.then_some(2));

        let mut controls = named(ENDS_OF_TURN);
        let text = |id: u32| tokens[id as usize].as_ref();
        let found = Vec::from_iter(controls.iter().copied().map(text));
        controls.retain(|&id| !is_overruled(text(id), &found));
        let mut ends = controls.clone();
        ends.extend([eos, stated("eot")?, stated("eom")?].into_iter().flatten());
        for (kind, names) in INFILL_ENDS.into_iter().chain(INFILL_PARTS) {
            let stated = stated(kind)?;
            let by_name = stated.is_none().then(|| named(names).first().copied()).flatten();
            controls.extend(by_name);
            if INFILL_ENDS.contains(&(kind, names)) {
                ends.extend(stated.or(by_name));
            }
        }
        Ok(Self { bos, eos, ends, controls })
    }
}

/// Whether the other end tokens of a vocabulary show that this one means something else in it.
fn is_overruled(name: &str, found: &[&str]) -> bool {
    let has_any = |names: &[&str]| names.iter().any(|name| found.contains(name));
    match name {
        // It ends one channel of an answer.
        "<|end|>" => has_any(&["<|call|>", "<|calls|>"]) && has_any(&["<|return|>", "<|flush|>"]),
        // It is an HTML tag.
        "</s>" => has_any(&["<|tool_response>"]),
        _ => false,
    }
}
