//! A ResNet of bottleneck blocks.

use heapwise::nn::Window;
use heapwise::prelude::*;
use heapwise_examples::{Result, Weights};
use serde::Deserialize;

const EPS: f32 = 1e-5;

#[derive(Deserialize)]
pub struct Config {
    /// The number of blocks in each stage.
    depths: Vec<usize>,
    hidden_act: String,
    downsample_in_first_stage: bool,
    #[serde(default)]
    downsample_in_bottleneck: bool,
}

/// A convolution and its batch norm.
struct Unit {
    filters: Tensor,
    stride: usize,
    mean: Tensor,
    variance: Tensor,
    affine: [Tensor; 2],
}

impl Unit {
    fn load(weights: &Weights, name: &str, stride: usize) -> Result<Self> {
        Ok(Self {
            filters: weights.get(&format!("{name}.convolution.weight"))?,
            stride,
            mean: weights.get(&format!("{name}.normalization.running_mean"))?,
            variance: weights.get(&format!("{name}.normalization.running_var"))?,
            affine: weights.pair(&format!("{name}.normalization"))?,
        })
    }

    fn forward(&self, x: &Tensor) -> heapwise::Result<Tensor> {
        let padding = self.filters.shape().last().map_or(0, |size| size / 2);
        let y = nn::conv2d(x, &self.filters, None, Window::new(self.stride, padding), 1)?;
        let [weight, bias] = &self.affine;
        nn::batch_norm(&y, &self.mean, &self.variance, Some(weight), Some(bias), EPS)
    }
}

struct Block {
    /// Present where the block changes the shape.
    shortcut: Option<Unit>,
    units: [Unit; 3],
}

impl Block {
    fn load(weights: &Weights, name: &str, stride: usize) -> Result<Self> {
        let unit = |part: &str, stride| Unit::load(weights, &format!("{name}.{part}"), stride);
        let has_shortcut = weights.has(&format!("{name}.shortcut.convolution.weight"));
        Ok(Self {
            shortcut: has_shortcut.then(|| unit("shortcut", stride)).transpose()?,
            units: [unit("layer.0", 1)?, unit("layer.1", stride)?, unit("layer.2", 1)?],
        })
    }

    fn forward(&self, x: Tensor) -> heapwise::Result<Tensor> {
        let [narrow, mix, widen] = &self.units;
        let change = widen.forward(&mix.forward(&narrow.forward(&x)?.relu()?)?.relu()?)?;
        (change + self.shortcut.as_ref().map_or(Ok(x.clone()), |unit| unit.forward(&x)))?.relu()
    }
}

pub struct ResNet {
    stem: Unit,
    blocks: Vec<Block>,
    classifier: [Tensor; 2],
}

impl ResNet {
    pub fn load(config: Config, weights: &Weights) -> Result<Self> {
        if config.hidden_act != "relu" || config.downsample_in_bottleneck {
            return Err("this runs a ResNet with relu, and no downsample_in_bottleneck".into());
        }
        let mut blocks = Vec::new();
        for (stage, &depth) in config.depths.iter().enumerate() {
            for index in 0..depth {
                let halves = index == 0 && (stage > 0 || config.downsample_in_first_stage);
                let name = format!("resnet.encoder.stages.{stage}.layers.{index}");
                blocks.push(Block::load(weights, &name, if halves { 2 } else { 1 })?);
            }
        }
        let stem = Unit::load(weights, "resnet.embedder.embedder", 2)?;
        Ok(Self { stem, blocks, classifier: weights.pair("classifier.1")? })
    }

    /// From `[batch, 3, height, width]` to the logits of the classes.
    pub fn forward(&self, pixels: &Tensor) -> heapwise::Result<Tensor> {
        let x = nn::max_pool2d(&self.stem.forward(pixels)?.relu()?, [3, 3], Window::new(2, 1))?;
        let x = self.blocks.iter().try_fold(x, |x, block| block.forward(x))?;
        let [weight, bias] = &self.classifier;
        nn::linear_with_bias(&x.mean([2, 3], false)?, weight, bias)
    }
}
