//! Greedy decoding with a model from onnxruntime-genai's builder. The cache, the mask and the tokens
//! all stay on the device.

use heapwise::Program;
use heapwise::onnx::Session;
use heapwise::prelude::*;

use super::lengths::Lengths;
use crate::error::{Error, Result};

/// How many decoded tokens are checked against a prefill of them.
const CHECKED_TOKENS: usize = 8;
/// Of the logits, as a share of their norm. It leaves room for bf16.
const TOLERANCE: f32 = 0.05;

pub struct Decoder<'a> {
    session: Session,
    lengths: &'a Lengths,
    /// The room in the session's cache.
    capacity: Option<usize>,
    /// Makes the next step's inputs from the logits.
    advance: Option<Program>,
}

impl<'a> Decoder<'a> {
    pub fn new(session: Session, lengths: &'a Lengths) -> Self {
        Self { session, lengths, capacity: None, advance: None }
    }

    /// The inputs for the first tokens of a text: the ids, the mask and the positions.
    fn start(&self, ids: &Tensor, capacity: usize) -> Result<[Tensor; 3]> {
        let below = |end: usize| {
            Tensor::arange(self.session.device(), DType::I64, 0, end as i64, 1)?.expand_dims(0)
        };
        let mask = below(capacity)?.less(ids.len() as i64)?.astype(DType::I64)?;
        Ok([ids.clone(), mask, below(ids.len())?])
    }

    /// Gives the logits. The mask keeps the cache's length, so that every step is one program.
    fn run(&mut self, step: &[Tensor; 3]) -> Result<Tensor> {
        let (model, capacity) = (self.session.model().clone(), step[1].len());
        let mut inputs = Vec::new();
        for port in model.inputs() {
            match ["input_ids", "attention_mask", "position_ids"]
                .iter()
                .position(|name| *name == port.name)
            {
                Some(place) => inputs.push((port.name.as_str(), step[place].clone())),
                None if self.capacity != Some(capacity) => {
                    let (dtype, shape) = self.lengths.for_decoder(1, capacity).input_form(port)?;
                    inputs.push((
                        port.name.as_str(),
                        Tensor::zeros(self.session.device(), dtype, &shape)?,
                    ));
                }
                None => {}
            }
        }
        if self.capacity.replace(capacity) != Some(capacity) {
            self.advance = None;
        }
        Ok(self.session.run(inputs)?.tensor("logits")?.clone())
    }

    pub fn prefill(&mut self, ids: &Tensor) -> Result<Tensor> {
        self.run(&self.start(ids, ids.len())?)
    }

    /// Starts from token 0, and shows each step's token and logits.
    pub fn decode(&mut self, steps: usize, mut show: impl FnMut(&Tensor, &Tensor)) -> Result<()> {
        let mut step =
            self.start(&Tensor::zeros(self.session.device(), DType::I64, &[1, 1])?, steps)?;
        for _ in 0..steps {
            let logits = [self.run(&step)?];
            show(&step[0], &logits[0]);
            let advance = match &mut self.advance {
                Some(advance) => advance,
                empty => empty.insert(heapwise::compile(&logits, &step, |logits, step| {
                    step[0] = logits[0].argmax(-1, false)?.ignoring_bad_indices();
                    step[2] = step[2].add(1)?;
                    let places =
                        Tensor::arange(logits[0].device(), DType::I64, 0, steps as i64, 1)?;
                    step[1] = places.less_equal(&step[2])?.astype(DType::I64)?;
                    Ok(Vec::new())
                })?),
            };
            advance.run(&logits, &mut step)?;
        }
        Ok(())
    }

    /// Fails unless decoding some tokens gives the logits that a prefill of them does.
    pub fn check(&mut self) -> Result<()> {
        let (mut ids, mut logits) = (Vec::new(), Vec::new());
        self.decode(CHECKED_TOKENS, |id, own| {
            ids.push(id.clone());
            logits.push(own.clone());
        })?;
        let last = |own: &Tensor| own.slice((0, -1))?.astype(DType::F32);
        let (decoded, prefilled) =
            (last(&logits[CHECKED_TOKENS - 1])?, last(&self.prefill(&Tensor::concat(&ids, 1)?)?)?);
        let norm = |own: &Tensor| own.vector_norm(.., 2.0, false);
        match norm(&decoded.subtract(&prefilled)?)?.divide(norm(&prefilled)?)?.to_vec::<f32>()?[0] {
            ..=TOLERANCE => Ok(()),
            error => Err(Error::Failed(format!(
                "decoding and prefill differ by {error} of their logits"
            ))),
        }
    }
}
