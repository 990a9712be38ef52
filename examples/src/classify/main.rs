//! What a picture shows, by ResNet-50.

mod picture;
mod resnet;

use std::collections::HashMap;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use heapwise::formats::read_json;
use heapwise::prelude::*;
use heapwise_examples::{Common, Result, exit};
use serde::Deserialize;

const PREPROCESSING: &str = "preprocessor_config.json";

/// Prints the five likeliest ImageNet classes of a picture
#[derive(Parser)]
struct Arguments {
    /// A JPEG or PNG file
    picture: PathBuf,
    #[command(flatten)]
    common: Common,
}

#[derive(Deserialize)]
struct Labels {
    id2label: HashMap<i64, String>,
}

fn main() -> ExitCode {
    exit(run(Arguments::parse()))
}

fn run(Arguments { picture, common }: Arguments) -> Result<()> {
    let picture =
        picture::open(&picture).map_err(|cause| format!("{}: {cause}", picture.display()))?;
    let (folder, weights) = common.open("microsoft/resnet-50", PREPROCESSING)?;
    let config = folder.join("config.json");
    let model = resnet::ResNet::load(read_json(&config)?, &weights)?;
    let pixels =
        [picture::prepare(&picture, &read_json(folder.join(PREPROCESSING))?, &weights.device)?];

    let mut program =
        heapwise::compile(&pixels, &[], |pixels, _| Ok(vec![model.forward(&pixels[0])?]))?;
    let logits = &program.run(&pixels, &mut [])?[0];

    if common.json {
        return Ok(serde_json::to_writer(stdout(), &logits.to_vec::<f32>()?)?);
    }
    let Labels { id2label } = read_json(&config)?;
    let (chances, classes) = nn::softmax(logits, -1)?.top_k(5, -1)?;
    for (chance, class) in chances.to_vec::<f32>()?.into_iter().zip(classes.to_vec::<i64>()?) {
        writeln!(
            stdout(),
            "{:5.1}%  {}",
            100.0 * chance,
            id2label.get(&class).map_or("?", String::as_str)
        )?;
    }
    Ok(())
}
