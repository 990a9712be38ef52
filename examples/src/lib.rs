//! What the examples share: their flags, their files and their exit.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use heapwise::formats::SafeTensors;
use heapwise::prelude::*;
use heapwise_models::Hub;

/// Any error ends an example.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The flags that choose a device.
#[derive(clap::Args)]
pub struct DeviceFlags {
    /// auto, cpu, wgpu, vulkan or cuda
    #[arg(long, default_value = "auto")]
    device: String,
    /// The most device memory to hold, such as 48MiB. What a GPU cannot hold goes to host memory
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| parse_size::parse_size(text))]
    budget: Option<u64>,
}

impl DeviceFlags {
    /// Opens it.
    pub fn open(&self) -> Result<Device> {
        let mut options = DeviceOptions::default();
        options.budget = self.budget;
        Ok(Device::open(&self.device, &options)?)
    }
}

/// The flags of the examples that run a model from safetensors.
#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    device: DeviceFlags,
    /// A folder or a hub id, in place of the usual model
    #[arg(long)]
    model: Option<PathBuf>,
    /// Print all the numbers as JSON
    #[arg(long)]
    pub json: bool,
}

impl Common {
    /// The model's folder, which has its config, its weights and one `other` file; and the weights.
    pub fn open(&self, usual_model: &str, other: &str) -> Result<(PathBuf, Weights)> {
        let device = self.device.open()?;
        let model = self.model.as_deref().unwrap_or(Path::new(usual_model));
        eprintln!("loading {} on {device}", model.display());
        let folder =
            Hub::from_env().files(model, &["config.json", other, "model.safetensors"], |_| {})?;
        let file = SafeTensors::open(folder.join("model.safetensors"))?;
        Ok((folder, Weights { file, device }))
    }
}

/// A model's weights, and the device that they go to.
pub struct Weights {
    file: SafeTensors,
    /// Where the model runs.
    pub device: Device,
}

impl Weights {
    /// Uploads one.
    pub fn get(&self, name: &str) -> Result<Tensor> {
        Ok(self.file.load(name, &self.device)?)
    }

    /// Uploads the `weight` and the `bias` of a layer.
    pub fn pair(&self, layer: &str) -> Result<[Tensor; 2]> {
        Ok([self.get(&format!("{layer}.weight"))?, self.get(&format!("{layer}.bias"))?])
    }

    /// Whether there is one of this name.
    pub fn has(&self, name: &str) -> bool {
        self.file.contains(name)
    }
}

/// Prints an error in words, as `main` would not.
pub fn exit(outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
