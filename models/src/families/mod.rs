//! The built-in architectures. A setting that a file leaves out takes the default that transformers has.

mod gemma3;
mod gemma4;
mod gpt_oss;
mod llama;
mod phi3;
mod qwen3_5;
mod qwen3_moe;

pub(crate) use gemma3::Gemma3;
pub(crate) use gemma4::Gemma4;
pub(crate) use gpt_oss::GptOss;
pub(crate) use llama::Llama;
pub(crate) use phi3::Phi3;
pub(crate) use qwen3_5::Qwen3_5;
pub(crate) use qwen3_moe::Qwen3Moe;
