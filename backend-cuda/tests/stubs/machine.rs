//! A folder of stub libraries, and a process of its own for each test, since a library loads once.

use std::ffi::{CStr, c_char};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use heapwise_conformance::{Trial, skip, trial};
use heapwise_core::{Device, DeviceOptions};
use libloading::Library;

/// Names the folder, in the process that runs a test on it.
const ROOT: &str = "STUB_ROOT";

pub struct Machine {
    root: PathBuf,
    process: Command,
}

impl Machine {
    /// Builds `NAME.c` as the library of a release, such as 12030, at a path under the root.
    pub fn build(&mut self, name: &str, version: u32, path: &str) -> &mut Self {
        let source = format!("{}/tests/stubs/{name}.c", env!("CARGO_MANIFEST_DIR"));
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-pthread", &format!("-DVERSION={version}"), &source]);
        compiler.arg(format!("-Wl,-soname,{}", path.file_name().unwrap().display()));
        assert!(compiler.arg("-o").arg(path).status().unwrap().success());
        self
    }

    pub fn driver(&mut self, version: u32) -> &mut Self {
        self.build("driver", version, "first/libcuda.so.1")
    }

    /// NVRTC and cuBLASLt, in one folder.
    pub fn toolkit(&mut self, version: u32, folder: &str) -> &mut Self {
        let major = version / 1000;
        self.build("nvrtc", version, &format!("{folder}/libnvrtc.so.{major}"));
        self.build("cublaslt", version, &format!("{folder}/libcublasLt.so.{major}"))
    }

    /// All three libraries of one release.
    pub fn cuda(&mut self, version: u32) -> &mut Self {
        self.driver(version).toolkit(version, "first")
    }

    pub fn set(&mut self, variable: &str, value: &str) -> &mut Self {
        self.process.env(variable, value);
        self
    }
}

/// Runs `test` on a machine whose library path is its folders `first` and `second`.
pub fn on(name: &'static str, set_up: fn(&mut Machine) -> &mut Machine, test: fn()) -> Trial {
    trial(name, move || {
        if env::var_os(ROOT).is_some() {
            return test();
        }
        if !cfg!(target_os = "linux") {
            skip("cuda-stubs", "they are Linux libraries");
        }
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let path = env::join_paths(["first", "second"].map(|own| root.join(own))).unwrap();
        let mut process = Command::new(env::current_exe().unwrap());
        process.args(["--exact", name]).env(ROOT, &root).env("LD_LIBRARY_PATH", path);
        let mut machine = Machine { root, process };
        let output = set_up(&mut machine).process.output().unwrap();
        let [out, errors] = [&output.stdout, &output.stderr].map(|s| String::from_utf8_lossy(s));
        assert!(output.status.success() && out.contains("1 passed"), "{out}{errors}");
    })
}

pub fn root() -> PathBuf {
    env::var_os(ROOT).unwrap().into()
}

pub fn open_with(mut options: DeviceOptions) -> Device {
    options.cache_folder = Some(root().join("cache"));
    Device::from_backend(heapwise_backend_cuda::open(0, &options).unwrap(), &options).unwrap()
}

pub fn open() -> Device {
    open_with(DeviceOptions::default())
}

/// The toolkit's libraries that the process has loaded, by their paths under the root.
pub fn loaded() -> Vec<String> {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let paths = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    let own = paths.filter_map(|path| Some(path.strip_prefix(root()).ok()?.display().to_string()));
    let mut own = Vec::from_iter(own.filter(|path| !path.ends_with("libcuda.so.1")));
    own.sort();
    own.dedup();
    own
}

fn driver() -> Library {
    // SAFETY: the stub has no initialiser.
    unsafe { Library::new("libcuda.so.1") }.unwrap()
}

/// How often the driver has had a call.
pub fn calls(name: &CStr) -> i64 {
    type Calls = unsafe extern "C" fn(*const c_char) -> i64;
    // SAFETY: that is its type, and the name ends in a NUL.
    unsafe { driver().get::<Calls>("stub_calls").unwrap()(name.as_ptr()) }
}

/// Whether this thread has its own capture mode and context back.
pub fn thread_is_restored() -> bool {
    // SAFETY: that is its type.
    unsafe { driver().get::<unsafe extern "C" fn() -> i32>("stub_thread_state").unwrap()() == 0 }
}
