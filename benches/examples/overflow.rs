//! Times Qwen3-8B's shapes under a budget that they do not fit in.
//!
//! ```text
//! cargo run --release -p heapwise-benches --example overflow -- --device cuda
//! ```

use std::time::Duration;

use clap::Parser;
use heapwise::Bytes;
use heapwise::prelude::*;
use heapwise_benches::overflow::{Resident, Speed, link_rate};
use heapwise_benches::{Effort, Result};
use heapwise_models::{Config, Overflow};

/// Times seeded bf16 weights under a budget, after comparing the result with a resident run's.
/// A figure is the median of its samples.
#[derive(Parser)]
struct Arguments {
    /// A GPU with room for the whole model
    #[arg(long, default_value = "auto")]
    device: String,
    /// The budget in MiB
    #[arg(long, default_value = "8192")]
    budget: u64,
    /// Overrides the number of layers
    #[arg(long)]
    layers: Option<usize>,
    /// The samples of each figure
    #[arg(long, default_value = "3")]
    samples: usize,
}

fn main() -> Result<()> {
    let Arguments { device: name, budget, layers, samples } = Arguments::parse();
    let mut config = Config::qwen3_8b();
    config.layers = layers.unwrap_or(config.layers);
    let effort = Effort::new(samples, Duration::from_millis(100));

    let device = Device::open(&name, &DeviceOptions::default())?;
    println!("{device}: {}", device.info().driver);
    let resident = Resident::run(&device, &config)?;
    if let Some((load, run)) = resident.load_growth.zip(resident.run_growth) {
        println!(
            "resident: anonymous memory grew {} in the load, {} in all",
            Bytes(load),
            Bytes(run)
        );
    }
    for (rows, how) in [(1, "read in place"), (16, "copied")] {
        println!("link, {how}: {:.1} GB/s", link_rate(&device, rows, effort)?.median() / 1e9);
    }
    drop(device);

    let mut options = DeviceOptions::default();
    options.budget = Some(budget.saturating_mul(1 << 20));
    let device = Device::open(&name, &options)?;
    let routes = [Overflow::Link, Overflow::Cpu, Overflow::Measured];
    let speeds = resident.compare(device.as_ref(), &routes, effort)?;
    for (route, Speed { loaded, decoding, prefills, decode, same_tokens, error }) in
        routes.iter().zip(speeds)
    {
        let (prefills, decode) = (prefills.median(), decode.median());
        println!(
            "{route:?}: prefill {:.0} tokens/s, streaming {} at {:.1} GB/s; decode {decode:.1} \
             tokens/s, streaming {} at {:.1} GB/s, with {} on the CPU; {same_tokens} tokens \
             agree, with an error of {error:.4}",
            512.0 * prefills,
            Bytes(loaded.streamed),
            loaded.streamed as f64 * prefills / 1e9,
            Bytes(decoding.streamed),
            decoding.streamed as f64 * decode / 1e9,
            Bytes(decoding.cpu),
        );
    }
    println!("peak device memory: {}", Bytes(device.memory().device.peak));
    Ok(())
}
