//! What `generation_config.json` says, and what is chosen at load.

use std::fs;

use heapwise::formats::SafeTensors;
use heapwise::prelude::*;
use heapwise_models::{Decoder, Generator, GeneratorOptions, ModelFiles, Result};
use serde_json::{Value, json};

use crate::fixtures::{QWEN3, assert_error, cases, copy, endless, generate, load, path, set};

fn with_generation(settings: Value) -> Result<ModelFiles> {
    let folder = copy(QWEN3);
    fs::write(folder.path().join("generation_config.json"), settings.to_string()).unwrap();
    ModelFiles::open(&folder)
}

#[test]
fn sampling_follows_the_generation_config_only_if_it_samples() {
    let read = |settings| {
        let sampling = with_generation(settings).unwrap().sampling();
        (sampling.temperature, sampling.top_k.map(usize::from), sampling.top_p)
    };
    assert_eq!(read(json!({"temperature": 0.6, "top_k": 20})), (0.0, Some(20), None));
    assert_eq!(read(json!({"do_sample": true})), (1.0, Some(50), None));
    let all = json!({"do_sample": true, "temperature": 0.6, "top_k": 0, "top_p": 0.95});
    assert_eq!(read(all), (0.6, None, Some(0.95)));
    assert_error(with_generation(json!({"do_sample": true, "top_p": 95})), &["top_p is 95"]);

    let others =
        json!({"repetition_penalty": 1.1, "num_beams": 1, "min_p": 0.1, "forced_eos_token_id": 0});
    let files = with_generation(others).unwrap();
    assert_eq!(
        (files.sampling().repetition_penalty, files.sampling().min_p),
        (Some(1.1), Some(0.1))
    );
    assert_eq!(files.unapplied_settings(), ["forced_eos_token_id"]);
}

#[test]
fn an_older_folder_has_its_sampling_in_the_config() {
    let folder = copy(QWEN3);
    set(&folder, "config.json", "repetition_penalty", 1.5);
    let penalty = || ModelFiles::open(&folder).unwrap().sampling().repetition_penalty;
    assert_eq!(penalty(), None);
    fs::remove_file(folder.path().join("generation_config.json")).unwrap();
    assert_eq!(penalty(), Some(1.5));
}

#[test]
fn generation_stops_at_the_models_own_end_token() {
    let (folder, case) = (copy(QWEN3), &cases(QWEN3)[0]);
    set(&folder, "generation_config.json", "eos_token_id", case.tokens[2]);
    let mut generator = Generator::new(&load(&folder).unwrap(), &GeneratorOptions::new(9)).unwrap();
    let tokens = generate(&mut generator, &case.prompt_tokens, 8).unwrap();
    assert_eq!(Vec::from_iter(tokens.iter().map(|token| token.is_end)), [false, false, true]);
}

#[test]
fn weights_that_are_packed_at_load_are_smaller_and_answer_as_their_values_do() {
    let (device, options, case) = (Device::cpu().unwrap(), endless(16), &cases(QWEN3)[1]);
    let files = || ModelFiles::open(path(QWEN3)).unwrap();
    // The table has 96,000 weights and the layers' matrices 285,696, beside 1,728 bytes of vectors.
    for (dtype, block_bytes) in [(DType::Q8_0, 34), (DType::Q4_0, 18)] {
        let packed = files().quantized(dtype).unwrap();
        let decoder = Decoder::load(&device, &packed, &options, |_| {}).unwrap();
        assert_eq!(decoder.weight_bytes().total(), 3000 * 34 + 8928 * block_bytes + 1728);
        let file = SafeTensors::open(path(QWEN3).join("model.safetensors")).unwrap();
        let unpacked = Decoder::new(packed.config(), |name, shape| {
            let (stored, dtype) =
                (file.get(name)?, if name.contains("embed") { DType::Q8_0 } else { dtype });
            Ok(match shape {
                [_] => file.load(name, &device)?,
                _ => Tensor::quantize(&device, dtype, shape, (stored.dtype, stored.bytes))?
                    .astype(DType::F32)?,
            })
        });
        let [found, expected] = [decoder, unpacked.unwrap()].map(|decoder| {
            let mut generator = Generator::new(&decoder, &options).unwrap();
            generate(&mut generator, &case.prompt_tokens, 1).unwrap()[0]
        });
        assert!(
            found.id == expected.id && (found.logprob - expected.logprob).abs() < 1e-4,
            "{dtype}"
        );
    }
    assert_error(files().quantized(DType::Q4_K), &["q8_0 or q4_0", "q4_k"]);
}
