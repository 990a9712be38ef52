//! Starts programs under the layer.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use serde_json::json;
use tempfile::TempDir;

use crate::record::VIOLATIONS_FILE;
use crate::settings::{FOLDER_VARIABLE, SETTINGS_FILE, Settings};
use crate::{Error, Options, Profile, Report, find_lavapipe};

const LAYER: &str = "VK_LAYER_GPUSIM_profile";

/// The loader's variables that could add a driver or a layer, or hide lavapipe.
const UNSET: [&str; 6] = [
    "VK_ADD_DRIVER_FILES",
    "VK_ADD_LAYER_PATH",
    "VK_LOADER_DRIVERS_DISABLE",
    "VK_LOADER_DRIVERS_SELECT",
    "VK_LOADER_LAYERS_ALLOW",
    "VK_LOADER_LAYERS_ENABLE",
];

/// A simulated GPU. Each process that runs on it has heaps and counts of its own.
#[derive(Debug)]
pub struct Simulation {
    profile: Profile,
    lavapipe: &'static Path,
    folder: TempDir,
}

impl Simulation {
    /// Prepares a GPU.
    ///
    /// # Errors
    ///
    /// [`Error::Unavailable`] where [`find_lavapipe`] fails. Any other error is a fault.
    pub fn new(profile: Profile, options: &Options) -> Result<Self, Error> {
        let settings = Settings::new(profile, options)?;
        let lavapipe = find_lavapipe()?;
        let manifest = json!({
            "file_format_version": "1.1.2",
            "layer": {
                "name": LAYER,
                "type": "GLOBAL",
                "library_path": find_layer()?.to_string_lossy(),
                "api_version": "1.4.0",
                "implementation_version": "1",
                "description": "Simulates a GPU's memory and limits",
            },
        });
        let folder = TempDir::with_prefix("gpusim-")?;
        let encoded = serde_json::to_vec(&settings).map_err(io::Error::from)?;
        fs::write(folder.path().join("layer.json"), manifest.to_string())?;
        fs::write(folder.path().join(SETTINGS_FILE), encoded)?;
        fs::write(folder.path().join(VIOLATIONS_FILE), "")?;
        Ok(Self { profile: settings.profile, lavapipe, folder })
    }

    /// A command to which this is the only Vulkan device. It gets no other layer: the validation
    /// layer, if it came below this one, would judge the calls by lavapipe's heaps.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        for variable in UNSET {
            command.env_remove(variable);
        }
        command
            .env(FOLDER_VARIABLE, self.folder.path())
            .env("VK_DRIVER_FILES", self.lavapipe)
            .env("VK_ICD_FILENAMES", self.lavapipe)
            .env("VK_LAYER_PATH", self.folder.path())
            .env("VK_INSTANCE_LAYERS", LAYER)
            .env("VK_LOADER_LAYERS_DISABLE", "~implicit~");
        command
    }

    /// What the commands have done so far, even if they crashed.
    pub fn report(&self) -> Result<Report, Error> {
        Ok(Report::gather(self.folder.path(), &self.profile)?)
    }
}

/// Cargo leaves the shared library in `deps`, which holds the tests and lies beside the commands.
/// A copy outside `deps` is renewed by `cargo build` alone, so it comes second.
fn find_layer() -> Result<PathBuf, Error> {
    let name = format!("{DLL_PREFIX}{}{DLL_SUFFIX}", env!("CARGO_CRATE_NAME"));
    let program = env::current_exe()?;
    let places = [program.with_file_name("deps").join(&name), program.with_file_name(&name)];
    places.into_iter().find(|place| place.is_file()).ok_or(Error::NoLayer(name))
}
