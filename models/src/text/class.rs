//! The tokenizer classes of transformers 5, some of which override parts of a `tokenizer.json`.

use serde_json::{Map, Value, json};

use crate::Result;
use crate::settings::Settings;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    /// Takes the file as it is.
    Generic,
    Llama,
    CodeLlama,
    Gpt2,
    Qwen2,
}

impl Class {
    /// The one that `AutoTokenizer` picks from `config.json` and `tokenizer_config.json`.
    pub fn of(model: &Settings, settings: &Settings) -> Result<Self> {
        const KEY: &str = "tokenizer_class";
        let name: Option<&str> = settings.get(KEY)?.or(model.get(KEY)?);
        let name = name.map(|name| name.trim_end_matches("Fast"));
        Ok(match (model.get("model_type")?, name) {
            (Some("mistral"), _) => Self::Generic,
            (Some("qwen2"), _) | (Some("qwen3"), None) | (_, Some("Qwen2Tokenizer")) => Self::Qwen2,
            (_, Some("LlamaTokenizer")) => Self::Llama,
            (_, Some("CodeLlamaTokenizer")) => Self::CodeLlama,
            (_, Some("GPT2Tokenizer")) => Self::Gpt2,
            _ => Self::Generic,
        })
    }

    pub fn is_sentence_piece(self) -> bool {
        matches!(self, Self::Llama | Self::CodeLlama)
    }

    /// The text of a token such as `bos_token`, where no file mentions it.
    pub fn default_token(self, name: &str) -> Option<&'static str> {
        match (self, name) {
            (Self::Llama | Self::CodeLlama, "bos_token") => Some("<s>"),
            (Self::Llama | Self::CodeLlama, "eos_token") => Some("</s>"),
            (Self::Llama | Self::CodeLlama, "unk_token") => Some("<unk>"),
            (Self::Gpt2, "bos_token" | "eos_token" | "unk_token")
            | (Self::Qwen2, "eos_token" | "unk_token" | "pad_token") => Some("<|endoftext|>"),
            _ => None,
        }
    }

    /// Applies `add_prefix_space` and `legacy` to the steps of a `tokenizer.json`.
    ///
    /// A byte-level class keeps the file's way of cutting words, on which the model was trained.
    /// transformers 5 replaces it, and so loses SmolLM2's cut around digits.
    pub fn override_steps(self, settings: &Settings, json: &mut Map<String, Value>) -> Result<()> {
        let adds_space = || settings.get::<bool>("add_prefix_space");
        match self {
            Self::Generic => {}
            Self::Llama | Self::CodeLlama => {
                let adds_space = adds_space()?.unwrap_or(true);
                let scheme = match self {
                    _ if !adds_space => "never",
                    Self::Llama if settings.flag("legacy")? => "always",
                    _ => "first",
                };
                let metaspace = json!({
                    "type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": false,
                });
                let decoder = sentence_piece_decoder(adds_space || self == Self::CodeLlama);
                json.insert("normalizer".into(), Value::Null);
                json.insert("pre_tokenizer".into(), metaspace);
                json.insert("decoder".into(), decoder);
                if let Some(Value::Object(model)) = json.get_mut("model") {
                    model.insert("byte_fallback".into(), true.into());
                }
            }
            Self::Gpt2 if adds_space()? == Some(true) => {
                let bytes =
                    json!({"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true});
                json.insert("pre_tokenizer".into(), bytes);
            }
            Self::Gpt2 | Self::Qwen2 => {
                if let Some(step) = json.get_mut("pre_tokenizer") {
                    set_prefix_space(step, adds_space()?.unwrap_or(false));
                }
            }
        }
        Ok(())
    }
}

pub(super) fn sentence_piece_decoder(strips_space: bool) -> Value {
    let mut decoders = vec![
        json!({"type": "Replace", "pattern": {"String": "▁"}, "content": " "}),
        json!({"type": "ByteFallback"}),
        json!({"type": "Fuse"}),
    ];
    if strips_space {
        decoders.push(json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}));
    }
    json!({"type": "Sequence", "decoders": decoders})
}

pub(super) fn is_byte_level(json: &Map<String, Value>) -> bool {
    fn holds_one(step: &Value) -> bool {
        let inner =
            ["pretokenizers", "decoders"].into_iter().filter_map(|key| step[key].as_array());
        step["type"] == "ByteLevel" || inner.flatten().any(holds_one)
    }
    ["pre_tokenizer", "decoder"].into_iter().filter_map(|key| json.get(key)).any(holds_one)
}

fn set_prefix_space(step: &mut Value, adds_space: bool) {
    if step["type"] == "ByteLevel" {
        step["add_prefix_space"] = adds_space.into();
    } else if let Some(Value::Array(steps)) = step.get_mut("pretokenizers") {
        steps.iter_mut().for_each(|step| set_prefix_space(step, adds_space));
    }
}
