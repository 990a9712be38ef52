//! What the fuzz targets share. A target passes if nothing panics, hangs or takes much memory.

use std::fs::{self, File};
use std::path::Path;
use std::sync::LazyLock;

use heapwise::formats::Error;
use heapwise::{DeviceInfo, DeviceKind};
use heapwise_models::{
    ChatTemplate, GeneratorOptions, MemoryPlan, MemoryTarget, Message, ModelFiles, Tokenizer,
};
use tempfile::TempDir;

/// Makes a function of some bytes a target. Built without `cargo fuzz`, it reads the files that
/// are named on the command line.
#[macro_export]
macro_rules! target {
    ($read:ident) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(|bytes: &[u8]| $read(bytes));

        #[cfg(not(fuzzing))]
        fn main() -> std::io::Result<()> {
            std::env::args().skip(1).try_for_each(|file| std::fs::read(file).map(|b| $read(&b)))
        }
    };
}

/// Where this process writes its inputs.
pub fn folder() -> &'static Path {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());
    FOLDER.path()
}

/// Opens the bytes as a file. If that lacks only some data, it gets zeros and is opened again, so
/// that an input need be no more than a header.
pub fn open_header<T>(
    path: &Path,
    bytes: &[u8],
    open: impl Fn(&Path) -> Result<T, Error>,
) -> Option<T> {
    fs::write(path, bytes).unwrap();
    match open(path) {
        Err(Error::Incomplete { expected: length @ ..0x10_0000, .. }) => {
            File::options().write(true).open(path).unwrap().set_len(length).unwrap();
            open(path).ok()
        }
        opened => opened.ok(),
    }
}

/// Does all that comes before a model's first upload.
pub fn prepare_model(path: &Path) {
    let Ok(files) = ModelFiles::open(path) else { return };
    let device = DeviceInfo::new("cpu", 0, String::new(), DeviceKind::Cpu);
    let options = GeneratorOptions::new(files.config().max_context());
    _ = files.config().check_prompt(&[1], options.context);
    if MemoryPlan::for_files(&files, &[MemoryTarget::new(&device)], &options).is_ok() {
        files.config().rope_frequencies();
    }
    let text = "It's 12 cats <|im_end|> 🦀";
    if let Ok(Some(template)) = ChatTemplate::open(&files) {
        _ = template.render(&[Message::new("user", text)]);
    }
    if let Ok(tokenizer) = Tokenizer::open(&files) {
        _ = tokenizer.encode(text).and_then(|ids| tokenizer.decode(&ids));
    }
}
