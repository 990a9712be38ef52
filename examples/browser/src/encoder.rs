//! What onnx.html calls: a sentence encoder from an ONNX file.

use heapwise::onnx::{Model, Session, SessionOptions};
use heapwise::prelude::*;
use heapwise_models::Tokenizer;
use wasm_bindgen::prelude::*;

use crate::Result;

/// The length that such models are made for. Longer texts are cut.
const MAX_TOKENS: usize = 256;

/// A model that takes token ids and gives `last_hidden_state`, as all-MiniLM-L6-v2 does.
#[wasm_bindgen]
pub struct Encoder {
    session: Session,
    tokenizer: Tokenizer,
}

#[wasm_bindgen]
impl Encoder {
    /// Opens the GPU, and loads a model from its file's bytes and the text of its tokenizer.json.
    pub async fn load(model: Vec<u8>, tokenizer: String) -> Result<Encoder> {
        let device = Device::open_async("wgpu", &DeviceOptions::default()).await?;
        let session =
            Session::new(&Model::from_bytes(model)?, &device, &SessionOptions::default())?;
        Ok(Self { session, tokenizer: Tokenizer::from_json(&tokenizer)? })
    }

    /// The device's name.
    pub fn device(&self) -> String {
        self.session.device().to_string()
    }

    /// The cosine similarity of the first text with each of the others.
    pub async fn compare(&mut self, texts: Vec<String>) -> Result<Vec<f32>> {
        let rows = texts.iter().map(|text| self.tokenizer.encode(text));
        let rows = rows.collect::<heapwise_models::Result<Vec<_>>>()?;
        // A few padded lengths keep the programs few.
        let longest = rows.iter().map(Vec::len).max().unwrap_or(0);
        let tokens = longest.next_multiple_of(16).min(MAX_TOKENS);
        let upload = |number: fn(Option<&u32>) -> i64| {
            let padded = rows.iter().flat_map(|row| (0..tokens).map(move |at| number(row.get(at))));
            Tensor::from_slice(
                self.session.device(),
                &Vec::from_iter(padded),
                &[rows.len(), tokens],
            )
        };
        let mask = upload(|id| id.is_some().into())?;
        let all = [
            ("input_ids", upload(|id| id.map_or(0, |&id| id.into()))?),
            ("attention_mask", mask.clone()),
            ("token_type_ids", upload(|_| 0)?),
        ];
        let model = self.session.model().clone();
        let inputs =
            all.into_iter().filter(|(name, _)| model.inputs().iter().any(|own| own.name == *name));
        let outputs = self.session.run_async(inputs).await?;

        // The mean of the tokens has the direction of their sum.
        let hidden = outputs.tensor("last_hidden_state")?.astype(DType::F32)?;
        let sums = mask.astype(DType::Bool)?.expand_dims(-1)?.r#where(hidden, 0)?.sum(1, false)?;
        let units = (&sums / sums.vector_norm(-1, 2.0, true))?;
        Ok(units.slice(1..)?.matmul(&units.slice(0)?)?.to_vec_async().await?)
    }
}
