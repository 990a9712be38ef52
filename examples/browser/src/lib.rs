//! What index.html calls: a loader that takes weights as they arrive, and the model that it makes.

#![cfg(target_family = "wasm")]

mod encoder;

use std::collections::BTreeMap;

use heapwise::KernelSet;
use heapwise::formats::{self, Receiver};
use heapwise::prelude::*;
use heapwise_models::{
    ChatTemplate, Config, Decoder, Generator, GeneratorOptions, Message, Tokenizer,
};
use js_sys::Function;
use wasm_bindgen::prelude::*;

type Result<T> = std::result::Result<T, JsError>;

/// An open device, and the weights so far.
#[wasm_bindgen]
pub struct Loader {
    device: Device,
    file: Option<Receiver>,
    weights: BTreeMap<String, Tensor>,
}

#[wasm_bindgen]
impl Loader {
    /// Opens the GPU. If it is `portable`, it gets only WebGPU's default features and limits.
    pub async fn open(portable: bool) -> Result<Loader> {
        let mut options = DeviceOptions::default();
        options.kernels = if portable { KernelSet::Portable } else { KernelSet::Fastest };
        let device = Device::open_async("wgpu", &options).await?;
        Ok(Self { device, file: None, weights: BTreeMap::new() })
    }

    /// The device's name and largest buffer.
    pub fn describe(&self) -> String {
        let most = heapwise::Bytes(self.device.info().max_buffer_bytes);
        format!("{}, in buffers of up to {most}", self.device)
    }

    /// Takes the next piece of a safetensors file.
    pub fn push(&mut self, name: &str, piece: &[u8]) -> Result<()> {
        Ok(self.file.get_or_insert_with(|| Receiver::new(name, &self.device)).push(piece)?)
    }

    /// Ends that file.
    pub fn end_file(&mut self) -> Result<()> {
        self.weights
            .extend(self.file.take().map(Receiver::finish).transpose()?.unwrap_or_default());
        Ok(())
    }

    /// Makes the model, from the texts of its other files.
    pub fn finish(
        self,
        config: &str,
        tokenizer: Option<String>,
        tokenizer_config: Option<String>,
        template: Option<String>,
    ) -> Result<Model> {
        let settings = tokenizer_config.as_deref().unwrap_or("{}");
        let tokenizer =
            tokenizer.map(|json| Tokenizer::from_json_with_settings(&json, settings, config));
        let config = Config::from_json(config)?;
        let decoder = Decoder::new(&config, |name, _| {
            let missing =
                || formats::Error::MissingTensor { path: "the model".into(), name: name.into() };
            Ok(self.weights.get(name).cloned().ok_or_else(missing)?)
        })?;
        let options = GeneratorOptions::new(config.max_context().min(2048));
        Ok(Model {
            generator: Generator::new(&decoder, &options)?,
            tokenizer: tokenizer.transpose()?,
            template: ChatTemplate::from_json(settings, template.as_deref())?,
        })
    }
}

/// A model on the GPU.
#[wasm_bindgen]
pub struct Model {
    generator: Generator,
    tokenizer: Option<Tokenizer>,
    template: Option<ChatTemplate>,
}

#[wasm_bindgen]
impl Model {
    /// Calls `show` with each piece of the answer. With no tokenizer, both are token ids.
    pub async fn answer(
        &mut self,
        prompt: String,
        max_tokens: usize,
        show: Function,
    ) -> Result<()> {
        let prompts = [self.encode(&prompt)?];
        let before = if self.template.is_some() { &[][..] } else { &prompts[0] };
        let mut text = self.tokenizer.as_ref().map(|own| own.stream(before)).transpose()?;
        let show = |piece: String| {
            show.call1(&JsValue::NULL, &piece.into()).map_err(|_| JsError::new("`show` threw"))
        };
        let mut generation = self.generator.generate_async(&prompts, max_tokens).await?;
        while let Some(token) = generation.next_async().await.transpose()? {
            show(text.as_mut().map_or(Ok(format!("{} ", token.id)), |text| text.push(token.id))?)?;
        }
        text.map_or(Ok(()), |text| show(text.finish()?).map(drop))
    }

    fn encode(&self, prompt: &str) -> Result<Vec<u32>> {
        Ok(match (&self.tokenizer, &self.template) {
            (Some(tokenizer), Some(template)) => {
                tokenizer.encode_chat(&template.render(&[Message::new("user", prompt)])?)?
            }
            (Some(tokenizer), None) => tokenizer.encode(prompt)?,
            (None, _) => {
                let ids = prompt.split([',', ' ']).filter(|id| !id.is_empty()).map(str::parse);
                ids.collect::<std::result::Result<_, _>>().map_err(|_| {
                    JsError::new(
                        "the model has no tokenizer.json, so give token ids, as in 1, 2, 3",
                    )
                })?
            }
        })
    }
}
