//! From a file in the page cache to weights on a device that has just been opened.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

use heapwise::formats::SafeTensors;
use heapwise::prelude::*;
use heapwise_models::{Config, Decoder, Generator, ModelFiles, ModelSource, Token, random_tensor};
use serde_json::json;
use tempfile::TempDir;

use super::Work;
use super::check::{compare, generate};
use crate::meter::{Meter, Reading, seconds_of};
use crate::{Error, Result, Unit};

/// The files to load, and the tokens that the CPU makes with their weights.
pub struct Saved {
    files: ModelFiles,
    tokens: Vec<Token>,
    _folder: Option<TempDir>,
}

pub fn load(meter: &mut Meter, saved: &mut Option<Saved>) {
    meter.model_row("load", |meter| {
        let saved = Saved::once(saved, meter)?;
        saved.check(&meter.reopen(&meter.options)?, meter.dtype())?;
        meter.time(&meter.device, || {
            let (device, mut kept) = (meter.reopen(&meter.options)?, None);
            seconds_of(&device, || {
                saved.load(meter, device.clone()).map(|decoder| kept = Some(decoder))
            })
        })
    });
    meter.model_row("host memory that a load takes", |meter| {
        let (saved, device) = (Saved::once(saved, meter)?, meter.reopen(&meter.options)?);
        let before = anonymous_bytes().ok_or(Error::Skipped("only Linux tells"))?;
        let (loaded, peak) = watching_memory(|| saved.load(meter, device));
        loaded?;
        Ok(Reading::once(Unit::Mebibytes, peak.saturating_sub(before) as f64 / f64::from(1 << 20)))
    });
}

fn work() -> Work {
    Work::decode(2, 0)
}

fn tokens_of(decoder: &Decoder, dtype: DType) -> Result<Vec<Token>> {
    let generator = &mut Generator::new(decoder, &work().options(dtype))?;
    Ok(generate(generator, &work().prompts(decoder.config(), 1), 3, false)?.0.concat())
}

impl Saved {
    fn once<'a>(saved: &'a mut Option<Self>, meter: &Meter) -> Result<&'a Self> {
        let made = match (saved.take(), &meter.settings.model.1) {
            (Some(saved), _) => saved,
            (None, ModelSource::Random(config, dtype)) if dtype.is_float() => {
                Self::write(config, *dtype)?
            }
            (None, ModelSource::Files(files)) => {
                let decoder =
                    Decoder::load(Device::cpu()?, files, &work().options(DType::F32), |_| {})?;
                Self {
                    files: files.clone(),
                    tokens: tokens_of(&decoder, DType::F32)?,
                    _folder: None,
                }
            }
            _ => return Err(Error::Skipped("seeded weights are saved only as floats")),
        };
        Ok(saved.insert(made))
    }

    /// Saves seeded weights as a Qwen3 model in a temporary folder.
    pub fn write(config: &Config, dtype: DType) -> Result<Self> {
        let (cpu, mut named) = (Device::cpu()?, Vec::new());
        let decoder = Decoder::new(config, |name, shape| {
            let spread = if let [_, inputs] = *shape {
                (0.0, (inputs as f32).sqrt().recip())
            } else {
                (1.0, 0.2)
            };
            let tensor = random_tensor(&cpu, dtype, shape, spread, (named.len() as u64) << 32)?;
            named.push((name.to_owned(), tensor.clone()));
            Ok(tensor)
        })?;
        let settings = json!({
            "model_type": "qwen3",
            "vocab_size": config.vocab_size,
            "hidden_size": config.hidden_size,
            "intermediate_size": config.intermediate_size,
            "num_hidden_layers": config.layers,
            "num_attention_heads": config.heads,
            "num_key_value_heads": config.kv_heads,
            "head_dim": config.head_dim,
            "max_position_embeddings": config.max_positions,
            "rms_norm_eps": config.norm_eps,
            "rope_theta": config.rope_theta,
            "tie_word_embeddings": config.tied_embeddings,
        });
        let folder = tempfile::tempdir().map_err(unwritable)?;
        fs::write(folder.path().join("config.json"), settings.to_string()).map_err(unwritable)?;
        let tensors = named.iter().map(|(name, tensor)| (name, tensor));
        SafeTensors::save(folder.path().join("model.safetensors"), tensors).map_err(unwritable)?;
        let (files, tokens) = (ModelFiles::open(folder.path())?, tokens_of(&decoder, DType::F32)?);
        Ok(Self { files, tokens, _folder: Some(folder) })
    }

    /// Loads the model, compares its tokens with the CPU's, and drops it.
    pub fn check(&self, device: &Device, dtype: DType) -> Result<()> {
        let decoder = Decoder::load(device, &self.files, &work().options(dtype), |_| {})?;
        compare(&tokens_of(&decoder, dtype)?, &self.tokens, dtype)
    }

    fn load(&self, meter: &Meter, device: Device) -> Result<Decoder> {
        Ok(Decoder::load(device, &self.files, &work().options(meter.dtype()), |_| {})?)
    }
}

fn unwritable(cause: impl ToString) -> Error {
    Error::Unwritable(cause.to_string())
}

pub fn anonymous_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

/// Does `work`, and gives the most anonymous memory that was seen meanwhile.
fn watching_memory<T>(work: impl FnOnce() -> T) -> (T, u64) {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut peak = None;
            while !done.load(Relaxed) {
                peak = peak.max(anonymous_bytes());
                thread::sleep(Duration::from_millis(2));
            }
            peak
        });
        let result = work();
        done.store(true, Relaxed);
        (result, watcher.join().ok().flatten().max(anonymous_bytes()).unwrap_or(0))
    })
}
