//! Files as they arrive: whole, sharded, cut short, or not what their name says.

use std::fs;
use std::path::{Path, PathBuf};

use heapwise_core::DType;
use heapwise_formats::{Error, SafeTensors, read_json, read_text};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

/// A safetensors file of f32 vectors, whose data starts `misalignment` bytes past a multiple of 8.
fn encode(tensors: &[(&str, &[f32])], misalignment: usize) -> Vec<u8> {
    let (mut header, mut data) = (json!({"__metadata__": {"format": "pt"}}), Vec::new());
    for (name, values) in tensors {
        let offsets = [data.len(), data.len() + 4 * values.len()];
        header[name] = json!({"dtype": "F32", "shape": [values.len()], "data_offsets": offsets});
        data.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    }
    let header = header.to_string();
    let width = header.len().next_multiple_of(8) + misalignment;
    with_header(&format!("{header:width$}"), &data)
}

fn with_header(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

fn write(folder: &TempDir, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.path().join(name);
    fs::write(&path, bytes).unwrap();
    path
}

fn values(file: &SafeTensors, name: &str) -> Vec<f32> {
    let tensor = file.get(name).unwrap();
    assert_eq!((tensor.dtype, tensor.shape), (DType::F32, &[tensor.bytes.len() / 4][..]));
    tensor.bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

#[track_caller]
fn assert_refused(path: &Path, words: &[&str]) {
    let message = SafeTensors::open(path).unwrap_err().to_string();
    for word in words {
        assert!(message.contains(word), "{message:?} lacks {word:?}");
    }
}

#[test]
fn data_reads_at_every_alignment() {
    let folder = tempdir().unwrap();
    for misalignment in 0..8 {
        let bytes = encode(&[("b", &[1.5, -2.0]), ("none", &[]), ("a", &[3.0])], misalignment);
        let file = SafeTensors::open(write(&folder, "w.safetensors", bytes)).unwrap();
        assert_eq!(file.names().collect::<Vec<_>>(), ["a", "b", "none"]);
        assert_eq!(values(&file, "b"), [1.5, -2.0]);
        assert_eq!(values(&file, "a"), [3.0]);
        assert!(values(&file, "none").is_empty());
        assert!(file.get("c").unwrap_err().to_string().ends_with("no tensor named c"));
    }
}

#[test]
fn the_index_decides_which_file_holds_a_tensor() {
    let folder = tempdir().unwrap();
    write(&folder, "0.safetensors", encode(&[("a", &[9.0])], 0));
    write(&folder, "1.safetensors", encode(&[("a", &[1.0])], 0));
    let second = write(&folder, "2.safetensors", encode(&[("a", &[8.0]), ("b", &[2.0])], 0));
    let map = json!({"weight_map": {"b": "2.safetensors", "a": "1.safetensors"}});
    let index = write(&folder, "model.safetensors.index.json", map.to_string());

    let file = SafeTensors::open(&index).unwrap();
    assert_eq!([values(&file, "a"), values(&file, "b")], [[1.0], [2.0]]);
    drop(file);

    fs::remove_file(second).unwrap();
    assert_refused(&index, &["2.safetensors is missing", "index.json"]);
}

#[test]
fn an_index_stays_inside_its_folder() {
    let folder = tempdir().unwrap();
    for file in ["../w.safetensors", "/w.safetensors", "inner/../../w.safetensors"] {
        let index = write(&folder, "index.json", json!({"weight_map": {"a": file}}).to_string());
        assert_refused(&index, &[file, "outside"]);
    }
}

#[test]
fn a_file_cut_anywhere_is_incomplete() {
    let folder = tempdir().unwrap();
    let whole = encode(&[("w", &[0.0; 256])], 0);
    for length in 1..whole.len() {
        let error = SafeTensors::open(write(&folder, "cut.safetensors", &whole[..length]));
        assert!(matches!(error, Err(Error::Incomplete { .. })), "at {length}: {error:?}");
    }
    let cut = write(&folder, "cut.safetensors", &whole[..whole.len() - 100]);
    let sizes = [whole.len(), whole.len() - 100].map(|size| size.to_string());
    assert_refused(&cut, &["cut.safetensors", "incomplete", &sizes[0], &sizes[1]]);
}

#[test]
fn other_things_under_the_name_are_identified() {
    let folder = tempdir().unwrap();
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:5af5\nsize 269060552\n";
    let overlong = [encode(&[("w", &[1.0])], 0), vec![0]].concat();
    let short_range = r#"{"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 4]}}"#;
    let cases: [(&[u8], &[&str]); 8] = [
        (pointer.as_bytes(), &["model.safetensors is a Git LFS pointer", "git lfs pull"]),
        (b"", &["empty"]),
        (b"\n<!DOCTYPE html><html>", &["web page"]),
        (b"GGUF\x03\0\0\0\x01\0\0\0", &["GGUF"]),
        (b"PK\x03\x04\0\0\x08\x08", &["PyTorch"]),
        (&[0; 64], &["not a safetensors file"]),
        (&overlong, &["damaged"]),
        (&with_header(short_range, &[0; 4]), &["damaged header"]),
    ];
    for (bytes, words) in cases {
        assert_refused(&write(&folder, "model.safetensors", bytes), words);
    }
    assert_refused(folder.path(), &["not a regular file"]);
    assert_refused(&folder.path().join("absent"), &["absent is missing"]);
}

#[test]
fn an_unsupported_type_fails_only_when_it_is_asked_for() {
    let folder = tempdir().unwrap();
    let header = r#"{"w": {"dtype": "F8_E4M3", "shape": [2], "data_offsets": [0, 2]}}"#;
    let file = SafeTensors::open(write(&folder, "w", with_header(header, &[0; 2]))).unwrap();
    assert!(file.get("w").unwrap_err().to_string().contains("stored as F8_E4M3"));
}

#[test]
fn text_follows_its_byte_order_mark() {
    let folder = tempdir().unwrap();
    let marked = "\u{feff}{\"é\": 1}\r\n";
    let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [marked.as_bytes(), &utf16] {
        assert_eq!(read_json::<Value>(write(&folder, "a", bytes)).unwrap(), json!({"é": 1}));
    }
    let error = read_text(write(&folder, "a", b"caf\xe9")).unwrap_err();
    assert!(error.to_string().contains("not UTF-8"));
}

#[test]
fn pythons_non_finite_numbers_become_strings() {
    let folder = tempdir().unwrap();
    let file = write(&folder, "a", r#"["é\" NaN \\", NaN, -1, -Infinity, Infinity]"#);
    let expected = json!(["é\" NaN \\", "NaN", -1, "-Infinity", "Infinity"]);
    assert_eq!(read_json::<Value>(file).unwrap(), expected);
}

#[test]
fn broken_json_is_located() {
    let folder = tempdir().unwrap();
    let message =
        |text: &str| read_json::<Value>(write(&folder, "a.json", text)).unwrap_err().to_string();
    assert!(
        message("{\"a\": 1,\n}").ends_with("not valid JSON: trailing comma at line 2 column 1")
    );
    assert!(message("{\"a\": ").contains("a.json is incomplete"));
    assert!(message(&"[".repeat(10_000)).contains("recursion limit"));
}
