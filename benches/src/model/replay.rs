//! Qwen3-30B-A3B with simulated routes, since a seeded router has none of a trained one's locality.

use heapwise::{DType, Tensor};
use heapwise_models::architecture::{Architecture, Blueprint, Names, Settings};
use heapwise_models::blocks::{
    self, ATTENTION_NORM, Attention, AttentionConfig, Experts, ExpertsConfig, FEED_FORWARD_NORM,
    Norm,
};
use heapwise_models::{Config, Error, Result};

const EXPERTS: usize = 128;
const CHOSEN: usize = 8;
/// The share of choices that fall in the quarter of the experts that was used last.
const LOCALITY: f32 = 0.8;
/// The routes repeat after so many tokens.
const PERIOD: usize = 512;

/// Each layer runs its router, and then takes its experts from a table by the token's position.
#[derive(Debug)]
pub struct Replayed;

impl Architecture for Replayed {
    fn names() -> Names {
        Names { json: &[], gguf: &[] }
    }

    fn from_json(name: &str, _: &Settings) -> Result<(Config, Self)> {
        Err(Error::UnknownArchitecture { name: name.into() })
    }

    fn describe(&self, config: &Config, model: &mut Blueprint) {
        let embedding = blocks::embed(model, config, 1.0);
        let sizes = ExpertsConfig::new(EXPERTS, CHOSEN, config.hidden_size * 3 / 8);
        model.layers(|layer, index| {
            let norm = Norm::of_hidden(layer, config, ATTENTION_NORM);
            Attention::new(layer, config, AttentionConfig::new(config, index))
                .into_block(layer, norm);
            let norm = Norm::of_hidden(layer, config, FEED_FORWARD_NORM);
            let router = sizes.router(layer, config, "mlp.gate", false);
            let experts = Experts::new(layer, config, "mlp.experts", sizes);
            let table = Vec::from_iter(routes(index as u64).into_iter().map(|id| id as f32));
            layer.feed_forward(move |x, cx| {
                let normed = norm.forward(x, cx)?;
                let mut routes = sizes.route(router, &normed, cx)?;
                let offsets =
                    Tensor::arange(x.device(), DType::I32, 0.into(), x.length(1)?, 1.into())?;
                let rows =
                    cx.past().expand_dims(1)?.add(offsets)?.bitwise_and(PERIOD as i32 - 1)?;
                let table = cx.constant(&table)?.reshape(&[PERIOD, CHOSEN])?;
                routes.experts = table.take(&rows, 0)?.ignoring_bad_indices().astype(DType::I32)?;
                experts.forward(&normed, &routes, cx)
            });
        });
        blocks::logits(model, config, embedding);
    }
}

/// `[PERIOD, CHOSEN]`, drawn by depth in a list of the experts that has the last used first.
fn routes(seed: u64) -> Vec<usize> {
    let (mut random, mut recent) = (fastrand::Rng::with_seed(seed), Vec::from_iter(0..EXPERTS));
    random.shuffle(&mut recent);
    let choose = |at: usize| {
        // The token's earlier choices are at the front.
        let depths =
            if random.f32() < LOCALITY { at % CHOSEN..EXPERTS / 4 } else { EXPERTS / 4..EXPERTS };
        recent[..=random.usize(depths)].rotate_right(1);
        recent[0]
    };
    (0..PERIOD * CHOSEN).map(choose).collect()
}

#[cfg(test)]
mod tests {
    use heapwise::{Device, OpenDevice, nn};

    use super::*;

    #[test]
    fn a_cache_of_a_quarter_of_the_experts_hits_about_four_in_five() {
        let cpu = Device::cpu().unwrap();
        let mut directory = Tensor::zeros(&cpu, DType::I32, &[5, EXPERTS]).unwrap();
        for chosen in routes(0).chunks(CHOSEN) {
            let ids = Vec::from_iter(chosen.iter().map(|&id| id as i32));
            let ids = Tensor::from_slice(&cpu, &ids, &[CHOSEN]).unwrap();
            nn::route_through_cache(&mut directory, EXPERTS / 4, &ids).unwrap();
        }
        let totals =
            directory.sum(1, false).unwrap().astype(DType::I32).unwrap().to_vec::<i32>().unwrap();
        let (hits, misses) = (totals[3], totals[4]);
        assert_eq!(hits + misses, (PERIOD * CHOSEN) as i32);
        assert!((75..85).contains(&(100 * hits / (hits + misses))), "{totals:?}");
    }
}
