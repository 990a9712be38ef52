//! A file that changes after it was opened gives an error, never a signal or other weights.

// Windows does not let a mapped file be truncated.
#![cfg(unix)]

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use heapwise_core::{Device, DeviceOptions, Tensor};
use heapwise_formats::{Gguf, Result, SafeTensors};
use tempfile::{TempDir, tempdir};

const LENGTH: usize = 1 << 16;

fn cpu() -> Device {
    let options = DeviceOptions::default();
    Device::from_backend(heapwise_backend_cpu::open(0, &options).unwrap(), &options).unwrap()
}

/// A file whose tensor `w` is made of this byte.
fn safetensors(byte: u8) -> Vec<u8> {
    let header =
        format!(r#"{{"w":{{"dtype":"I8","shape":[{LENGTH}],"data_offsets":[0,{LENGTH}]}}}}"#);
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &vec![byte; LENGTH]].concat()
}

/// The same, with the byte also as the value of `key`.
fn gguf(byte: u8) -> Vec<u8> {
    let (short, long) = (u32::to_le_bytes, u64::to_le_bytes);
    let counts = [&b"GGUF"[..], &short(3), &long(1), &long(1)].concat();
    let key = [&long(3)[..], b"key", &short(0), &[byte]].concat();
    let tensor = [&long(1)[..], b"w", &short(1), &long(LENGTH as u64), &short(24), &long(0)];
    let mut bytes = [counts, key, tensor.concat()].concat();
    bytes.resize(bytes.len().next_multiple_of(32), 0);
    [bytes, vec![byte; LENGTH]].concat()
}

fn write(bytes: &[u8]) -> (TempDir, PathBuf) {
    let folder = tempdir().unwrap();
    let path = folder.path().join("weights");
    fs::write(&path, bytes).unwrap();
    (folder, path)
}

/// Ways to put other bytes in a file.
const CHANGES: [fn(&Path, &[u8]); 3] = [
    |path, bytes| {
        let modified = fs::metadata(path).unwrap().modified().unwrap();
        fs::write(path, bytes).unwrap();
        File::options().write(true).open(path).unwrap().set_modified(modified).unwrap();
    },
    |path, bytes| fs::write(path, bytes).unwrap(),
    |path, _| fs::write(path, "").unwrap(),
];

#[track_caller]
fn assert_changed<T>(outcome: Result<T>) {
    let message = outcome.err().expect("an error").to_string();
    assert!(message.contains("weights has changed"), "{message}");
}

#[test]
fn a_changed_safetensors_file_loads_nothing() {
    for change in CHANGES {
        let (_folder, path) = write(&safetensors(1));
        let file = SafeTensors::open(&path).unwrap();
        let read_again = file.get("w").unwrap().reader();
        change(&path, &safetensors(2));
        assert_changed(file.load("w", &cpu()));
        assert_changed(read_again());
    }
}

#[test]
fn a_changed_gguf_file_keeps_its_metadata_and_loads_nothing() {
    for change in CHANGES {
        let (_folder, path) = write(&gguf(1));
        let file = Gguf::open(&path).unwrap();
        let read_again = file.get("w").unwrap().reader();
        change(&path, &gguf(2));
        assert_eq!(file.metadata::<u8>("key").unwrap(), Some(1));
        assert_changed(file.load("w", &cpu()));
        assert_changed(read_again());
    }
}

#[test]
fn truncation_in_the_middle_of_a_read_is_an_error() {
    let (_folder, path) = write(&safetensors(1));
    let file = SafeTensors::open(&path).unwrap();
    let stored = file.get("w").unwrap();
    fs::write(&path, "").unwrap();
    Tensor::from_bytes(&cpu(), stored.dtype, stored.shape, stored.bytes).unwrap();
    assert_changed(stored.verify());
}

#[test]
fn a_file_put_in_its_place_is_not_restored_from() {
    let ((_folder, path), (_other_folder, other)) = (write(&gguf(1)), write(&gguf(2)));
    let read_again = Gguf::open(&path).unwrap().get("w").unwrap().reader();
    let modified = fs::metadata(&path).unwrap().modified().unwrap();
    File::options().write(true).open(&other).unwrap().set_modified(modified).unwrap();
    fs::rename(other, path).unwrap();
    assert_changed(read_again());
}

#[test]
fn what_leaves_the_bytes_alone_is_no_change() {
    let harmless: [fn(&Path); 4] = [
        |path| fs::set_permissions(path, Permissions::from_mode(0o400)).unwrap(),
        |path| fs::hard_link(path, path.with_extension("link")).unwrap(),
        |path| fs::rename(path, path.with_extension("moved")).unwrap(),
        |path| fs::remove_file(path).unwrap(),
    ];
    for change in harmless {
        let (_folder, path) = write(&safetensors(1));
        let file = SafeTensors::open(&path).unwrap();
        change(&path);
        assert!(file.load("w", &cpu()).unwrap().to_bytes().unwrap() == vec![1; LENGTH]);
        assert_eq!(file.get("w").unwrap().reader()().is_ok(), path.exists());
    }
}
