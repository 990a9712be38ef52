//! Where NVRTC and cuBLASLt may be, in the order in which they are tried.

use std::env;
use std::path::{Path, PathBuf};

use libloading::Library;
use parking_lot::Mutex;

use super::Version;

/// The `nvidia` folders of Python's packages.
static PIP_FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Also looks for NVRTC and cuBLASLt where pip puts them under these folders of Python's packages.
/// It has no effect once a device has been listed or opened.
pub fn search_python_packages(folders: impl IntoIterator<Item = PathBuf>) {
    let folders = folders.into_iter().filter(|folder| folder.is_absolute());
    PIP_FOLDERS.lock().extend(folders.map(|folder| folder.join("nvidia")));
}

/// A library of the CUDA toolkit.
#[derive(Clone, Copy)]
pub enum Component {
    Nvrtc,
    CublasLt,
}

/// One place to load a library from.
#[derive(Debug, PartialEq)]
pub enum Candidate {
    /// The library of this name that the process has already.
    Loaded(String),
    File(PathBuf),
    /// Whatever the system's loader finds by this name.
    Named(String),
}

/// The folders to search, and the system that names the files in them.
pub struct Search {
    is_windows: bool,
    library_path: Vec<PathBuf>,
    pip: Vec<PathBuf>,
    toolkits: Vec<PathBuf>,
}

impl Search {
    pub fn of_this_process() -> Self {
        let path = env::var_os(if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" });
        let library_path = path.iter().flat_map(env::split_paths);
        let toolkits = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os);
        let usual = cfg!(unix).then(|| "/usr/local/cuda".into());
        // An empty name would stand for the working folder, and fails here.
        let absolute = |folder: PathBuf| std::path::absolute(folder).ok();
        Self {
            is_windows: cfg!(windows),
            library_path: library_path.filter_map(absolute).collect(),
            pip: PIP_FOLDERS.lock().clone(),
            toolkits: toolkits.map(PathBuf::from).chain(usual).filter_map(absolute).collect(),
        }
    }

    /// Within one folder, the major versions keep the order of `majors`.
    pub fn candidates(&self, component: Component, majors: &[i32]) -> Vec<Candidate> {
        let names = Vec::from_iter(majors.iter().map(|&major| self.file_name(component, major)));
        let files = |folders: Vec<PathBuf>| {
            let in_folder = |folder: PathBuf| names.iter().map(move |name| folder.join(name));
            folders.into_iter().flat_map(in_folder).map(Candidate::File)
        };
        // From CUDA 13 all of pip's libraries share a folder. Before, each package had its own.
        let package = |&major: &i32| match (major, component) {
            (13.., _) => format!("cu{major}"),
            (_, Component::Nvrtc) => "cuda_nvrtc".into(),
            (_, Component::CublasLt) => "cublas".into(),
        };
        let packages = self.pip.iter().flat_map(|pip| majors.iter().map(|m| pip.join(package(m))));
        let loaded = names.iter().cloned().map(Candidate::Loaded);
        loaded
            .chain(files(self.library_path.clone()))
            .chain(files(self.library_folders(packages)))
            .chain(names.iter().cloned().map(Candidate::Named))
            .chain(files(self.library_folders(self.toolkits.iter().cloned())))
            .collect()
    }

    fn library_folders(&self, roots: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
        let folders: &[&[&str]] = if self.is_windows {
            &[&["bin"], &["bin", "x86_64"], &["bin", "x64"]]
        } else {
            &[&["lib"], &["lib64"]]
        };
        let under = |root: PathBuf| folders.iter().map(move |f| root.join(PathBuf::from_iter(*f)));
        roots.flat_map(under).collect()
    }

    fn file_name(&self, component: Component, major: i32) -> String {
        match (component, self.is_windows) {
            (Component::Nvrtc, false) => format!("libnvrtc.so.{major}"),
            (Component::Nvrtc, true) => format!("nvrtc64_{major}0_0.dll"),
            (Component::CublasLt, false) => format!("libcublasLt.so.{major}"),
            (Component::CublasLt, true) => format!("cublasLt64_{major}.dll"),
        }
    }

    /// The library that NVRTC loads by name when it first compiles.
    pub fn builtins_beside(&self, nvrtc: &Path, Version(major, minor): Version) -> Candidate {
        Candidate::File(nvrtc.with_file_name(if self.is_windows {
            format!("nvrtc-builtins64_{major}{minor}.dll")
        } else {
            format!("libnvrtc-builtins.so.{major}.{minor}")
        }))
    }
}

impl Candidate {
    /// `None` if there is no such library, and an error if there is one that does not load.
    pub fn open(&self) -> Option<Result<Library, String>> {
        // SAFETY: the names are those of NVIDIA's libraries, whose initialisers ask for nothing.
        let open = |name: &Path| unsafe { Library::new(name) };
        match self {
            Self::Loaded(name) => already_loaded(name).map(Ok),
            Self::Named(name) => open(name.as_ref()).ok().map(Ok),
            Self::File(path) => path.is_file().then(|| {
                open(path).map_err(|error| match std::error::Error::source(&error) {
                    Some(cause) => format!("it does not load ({cause})"),
                    None => format!("it does not load ({error})"),
                })
            }),
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::Loaded(name) | Self::Named(name) => name.clone(),
            Self::File(path) => path.display().to_string(),
        }
    }
}

#[cfg(unix)]
fn already_loaded(name: &str) -> Option<Library> {
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
    // SAFETY: with this flag nothing is loaded, so no initialiser runs.
    unsafe { libloading::os::unix::Library::open(Some(name), flags) }.ok().map(Library::from)
}

#[cfg(windows)]
fn already_loaded(name: &str) -> Option<Library> {
    libloading::os::windows::Library::open_already_loaded(name).ok().map(Library::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_has_names_and_folders_of_its_own() {
        let [library_path, pip, toolkits] = ["path", "nvidia", "toolkit"].map(|f| vec![f.into()]);
        let search = Search { is_windows: true, library_path, pip, toolkits };
        let file = |path: &str| Candidate::File(path.into());
        let nvrtc = [
            "path/nvrtc64_130_0.dll",
            "path/nvrtc64_120_0.dll",
            "nvidia/cu13/bin/x86_64/nvrtc64_130_0.dll",
            "nvidia/cuda_nvrtc/bin/nvrtc64_120_0.dll",
            "toolkit/bin/x64/nvrtc64_130_0.dll",
        ];
        let cublaslt = [
            "path/cublasLt64_13.dll",
            "path/cublasLt64_12.dll",
            "nvidia/cu13/bin/x86_64/cublasLt64_13.dll",
            "nvidia/cublas/bin/cublasLt64_12.dll",
            "toolkit/bin/cublasLt64_12.dll",
        ];
        for (component, expected) in [(Component::Nvrtc, nvrtc), (Component::CublasLt, cublaslt)] {
            let (mut found, expected) =
                (search.candidates(component, &[13, 12]), expected.map(file));
            found.retain(|candidate| expected.contains(candidate));
            assert_eq!(found, expected);
        }
        let builtins = search.builtins_beside(nvrtc[1].as_ref(), Version(12, 9));
        assert_eq!(builtins, file("path/nvrtc-builtins64_129.dll"));
    }
}
