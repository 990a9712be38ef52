//! GPT-2 and ResNet-50 with seeded parameters, as functions to a mean loss.

use heapwise::Result;
use heapwise::nn::{Mask, Window};
use heapwise::prelude::*;

const HEAD: usize = 64;

/// Each is as published if it is shrunk by 1.
#[derive(Clone, Copy)]
pub enum Model {
    Gpt2 { shrink: usize },
    ResNet50 { shrink: usize },
}

/// Where a model takes its parameters from, in the order of their use.
pub enum Parameters<'a> {
    Given(std::slice::Iter<'a, Tensor>),
    /// They are drawn, and added to this list.
    New(&'a mut Vec<Tensor>, DType),
}

impl Parameters<'_> {
    fn next(
        &mut self,
        beside: &Tensor,
        shape: &[usize],
        [mean, deviation]: [f32; 2],
    ) -> Result<Tensor> {
        match self {
            Self::Given(rest) => Ok(rest.next().expect("the model has made them").clone()),
            Self::New(all, dtype) => {
                let noise =
                    Tensor::random_normal(beside.device(), DType::F32, shape, all.len() as u64)?;
                Ok(all.push_mut(noise.multiply(deviation)?.add(mean)?.astype(*dtype)?).clone())
            }
        }
    }

    fn affine(&mut self, x: &Tensor, width: usize, gain: f32) -> Result<[Tensor; 2]> {
        Ok([self.next(x, &[width], [gain, 0.0])?, self.next(x, &[width], [0.0; 2])?])
    }

    fn dense(&mut self, x: &Tensor, outputs: usize) -> Result<Tensor> {
        let weight = self.next(x, &[outputs, x.shape()[x.rank() - 1]], [0.0, 0.02])?;
        nn::linear_with_bias(x, &weight, &self.next(x, &[outputs], [0.0; 2])?)
    }

    fn layer_norm(&mut self, x: &Tensor) -> Result<Tensor> {
        let [weight, bias] = self.affine(x, x.shape()[2], 1.0)?;
        nn::layer_norm(x, Some(&weight), Some(&bias), 1e-5)
    }

    /// A convolution, and a batch norm by the statistics of the batch.
    fn unit(
        &mut self,
        x: &Tensor,
        [outputs, size, stride]: [usize; 3],
        gain: f32,
    ) -> Result<Tensor> {
        let deviation = (2.0 / (outputs * size * size) as f32).sqrt();
        let weight = self.next(x, &[outputs, x.shape()[1], size, size], [0.0, deviation])?;
        let x = nn::conv2d(x, &weight, None, Window::new(stride, size / 2), 1)?;
        let ([weight, bias], wide) = (self.affine(&x, outputs, gain)?, x.astype(DType::F32)?);
        let (mean, variance) = (wide.mean([0, 2, 3], false)?, wide.var([0, 2, 3], 0.0, false)?);
        nn::batch_norm(&x, &mean, &variance, Some(&weight), Some(&bias), 1e-5)
    }
}

impl Model {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gpt2 { .. } => "GPT-2",
            Self::ResNet50 { .. } => "ResNet-50",
        }
    }

    /// The size is the tokens of a row, or the side of a picture.
    pub fn batch_and_size(self) -> [usize; 2] {
        match self {
            Self::Gpt2 { shrink } => [8 / shrink, 1024 / shrink],
            Self::ResNet50 { shrink } => [32 / shrink, 224 / shrink],
        }
    }

    fn classes(self) -> usize {
        match self {
            Self::Gpt2 { shrink } => 50_257 / shrink.pow(2),
            Self::ResNet50 { .. } => 1000,
        }
    }

    /// Inputs and their labels.
    pub fn data(
        self,
        device: &Device,
        dtype: DType,
        [batch, size]: [usize; 2],
    ) -> Result<[Tensor; 2]> {
        let ids = |shape: &[usize], seed| {
            Tensor::random_integers(device, DType::I32, shape, 0..self.classes() as i64, seed)
        };
        Ok(match self {
            Self::Gpt2 { .. } => [ids(&[batch, size], 1)?, ids(&[batch, size], 2)?],
            Self::ResNet50 { .. } => [
                Tensor::random_normal(device, dtype, &[batch, 3, size, size], 1)?,
                ids(&[batch], 2)?,
            ],
        })
    }

    pub fn loss(self, p: &mut Parameters<'_>, batch: &[Tensor]) -> Result<Tensor> {
        let logits = match self {
            Self::Gpt2 { shrink } => gpt2(p, &batch[0], self.classes(), 12 / shrink)?,
            Self::ResNet50 { shrink } => resnet50(p, &batch[0], shrink)?,
        };
        nn::cross_entropy(&logits, &batch[1])?.mean(.., false)
    }
}

/// It has as many heads as layers.
fn gpt2(p: &mut Parameters<'_>, ids: &Tensor, classes: usize, layers: usize) -> Result<Tensor> {
    let (batch, tokens, width) = (ids.shape()[0], ids.shape()[1], layers * HEAD);
    let table = p.next(ids, &[classes, width], [0.0, 0.02])?;
    let positions = p.next(ids, &[1024, width], [0.0, 0.02])?.narrow(0, 0, tokens)?;
    let mut x = nn::embedding(&table, ids)?.add(positions)?;
    for _ in 0..layers {
        let normed = p.layer_norm(&x)?;
        let qkv =
            p.dense(&normed, 3 * width)?.reshape(&[batch, tokens, 3, layers, HEAD])?.unstack(2)?;
        let attended = nn::attention(&qkv[0], &qkv[1], &qkv[2], Mask::Causal, 0.125)?;
        x = p.dense(&attended.reshape(x.shape())?, width)?.add(x)?;
        let normed = p.layer_norm(&x)?;
        let inner = p.dense(&normed, 4 * width)?.gelu_tanh()?;
        x = p.dense(&inner, width)?.add(x)?;
    }
    nn::linear(&p.layer_norm(&x)?, &table)
}

fn resnet50(p: &mut Parameters<'_>, pictures: &Tensor, shrink: usize) -> Result<Tensor> {
    let stem = p.unit(pictures, [64 / shrink, 7, 2], 1.0)?.relu()?;
    let mut x = nn::max_pool2d(&stem, [3; 2], Window::new(2, 1))?;
    for (stage, blocks) in [3usize, 4, 6, 3].into_iter().enumerate() {
        for block in 0..blocks.div_ceil(shrink) {
            let (width, stride) =
                ((64 << stage) / shrink, if stage > 0 && block == 0 { 2 } else { 1 });
            let inner = p.unit(&x, [width, 1, 1], 1.0)?.relu()?;
            let inner = p.unit(&inner, [width, 3, stride], 1.0)?.relu()?;
            // A small last gain keeps the gradient of so deep a model from magnifying each rounding.
            let inner = p.unit(&inner, [4 * width, 1, 1], 0.1)?;
            let shortcut = if block == 0 { p.unit(&x, [4 * width, 1, stride], 1.0)? } else { x };
            x = inner.add(shortcut)?.relu()?;
        }
    }
    p.dense(&x.mean([2, 3], false)?, 1000)
}
