//! Finds lavapipe among the machine's Vulkan drivers.

use std::path::{self, Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use serde_json::Value;

use crate::Error;

/// The manifest of the first lavapipe that the Vulkan loader would find and could load.
///
/// # Errors
///
/// [`Error::Unavailable`] if there is none, if there is no loader, or if the system is not Linux.
pub fn find_lavapipe() -> Result<&'static Path, Error> {
    static FOUND: LazyLock<Result<PathBuf, &str>> = LazyLock::new(search);
    FOUND.as_deref().map_err(|reason| Error::Unavailable(reason))
}

fn search() -> Result<PathBuf, &'static str> {
    if !cfg!(target_os = "linux") {
        return Err("the simulator runs only on Linux");
    }
    let (places, absent) = match paths("VK_DRIVER_FILES").or_else(|| paths("VK_ICD_FILENAMES")) {
        Some(named) => (named, "VK_DRIVER_FILES or VK_ICD_FILENAMES names no lavapipe that loads"),
        None => (usual_places(), "lavapipe was not found; install mesa-vulkan-drivers"),
    };
    let manifests = places.into_iter().flat_map(files_at);
    let mut manifests = manifests.filter_map(|file| path::absolute(file).ok());
    let manifest = manifests.find(|manifest| is_usable_lavapipe(manifest)).ok_or(absent)?;
    // SAFETY: the loader's initialisers have no preconditions, and none of its functions is kept.
    match unsafe { ash::Entry::load() } {
        Ok(_) => Ok(manifest),
        Err(_) => Err("the Vulkan loader was not found; install libvulkan1"),
    }
}

fn paths(variable: &str) -> Option<Vec<PathBuf>> {
    let value = env::var_os(variable).filter(|value| !value.is_empty())?;
    Some(env::split_paths(&value).collect())
}

/// Where the loader looks, in its order.
fn usual_places() -> Vec<PathBuf> {
    let in_home = |folder| Vec::from_iter(env::home_dir().map(|home| home.join(folder)));
    let roots = [
        paths("XDG_CONFIG_HOME").unwrap_or_else(|| in_home(".config")),
        paths("XDG_CONFIG_DIRS").unwrap_or_else(|| vec!["/etc/xdg".into()]),
        vec!["/etc".into()],
        paths("XDG_DATA_HOME").unwrap_or_else(|| in_home(".local/share")),
        paths("XDG_DATA_DIRS")
            .unwrap_or_else(|| vec!["/usr/local/share".into(), "/usr/share".into()]),
    ];
    let folders = roots.into_iter().flatten().map(|root| root.join("vulkan/icd.d"));
    paths("VK_ADD_DRIVER_FILES").into_iter().flatten().chain(folders).collect()
}

/// A folder's files in order, or else the path itself.
fn files_at(place: PathBuf) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(&place) else { return vec![place] };
    let mut files = Vec::from_iter(entries.flatten().map(|entry| entry.path()));
    files.sort();
    files
}

/// A manifest may outlive its library, or be for another architecture, so the library is tried.
fn is_usable_lavapipe(manifest: &Path) -> bool {
    let text = fs::read(manifest).unwrap_or_default();
    let fields: Value = serde_json::from_slice(&text).unwrap_or_default();
    let library = match fields["ICD"]["library_path"].as_str() {
        Some(name) if name.ends_with("libvulkan_lvp.so") => name,
        _ => return false,
    };
    // A bare name is left to the system's search.
    let library = match manifest.parent() {
        Some(folder) if library.contains('/') => folder.join(library),
        _ => library.into(),
    };
    // SAFETY: the Vulkan loader opens and closes this library in the same way.
    unsafe { libloading::Library::new(library) }.is_ok()
}
