//! How each family of byte-level tokenizers cuts text into words. A GGUF file gives only its name.

const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)";
const LLAMA3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN2: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN35: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const GPT4O: &str = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const TEKKEN: &str = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+";

pub(super) struct Splitting {
    /// Each cuts the pieces that the one before it left.
    pub patterns: &'static [&'static str],
    /// Whether a word in the vocabulary is one token, whatever the merges would make of it. Such
    /// families also begin a text with their start token, unless the file says otherwise.
    pub takes_whole_words: bool,
}

impl Splitting {
    pub fn named(name: &str) -> Option<Self> {
        let (patterns, takes_whole_words): (&[_], _) = match name {
            "default" => (&[r"[\p{P}$+<=>^~|]+", GPT2, r"\p{N}+", "[0-9][0-9][0-9]"], false),
            "gpt-2" | "phi-2" | "olmo" | "mpt" => (&[GPT2], false),
            "smollm" | "starcoder" | "refact" | "command-r" | "minerva-7b" => {
                (&[r"\p{N}", GPT2], false)
            }
            "llama-bpe" | "llama3" | "llama-v3" | "falcon3" => (&[LLAMA3], true),
            "smaug-bpe" | "dbrx" => (&[LLAMA3], false),
            "qwen2" | "deepseek-r1-qwen" | "megrez" | "stablelm2" => (&[QWEN2], false),
            "qwen35" => (&[QWEN35], false),
            "gpt-4o" => (&[GPT4O], false),
            "tekken" => (&[TEKKEN], true),
            _ => return None,
        };
        Some(Self { patterns, takes_whole_words })
    }
}
