//! GGUF files as they arrive: whole, split, cut short, or with a header that lies.

use std::fs;
use std::path::PathBuf;

use heapwise_core::DType;
use heapwise_formats::{Error, Gguf};
use tempfile::{TempDir, tempdir};

const U32: u32 = 4;
const F32: u32 = 6;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

/// A header, written field by field.
#[derive(Clone, Default)]
struct Header(Vec<u8>);

impl Header {
    fn new(tensors: u64, keys: u64) -> Self {
        Self(b"GGUF".into()).u32(3).u64(tensors).u64(keys)
    }

    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    fn u32(self, value: u32) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    fn u64(self, value: u64) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    fn text(self, text: &str) -> Self {
        self.u64(text.len() as u64).bytes(text.as_bytes())
    }

    fn number(self, key: &str, value: u32) -> Self {
        self.text(key).u32(U32).u32(value)
    }

    /// `axes` has the innermost first, and `kind` 0 is f32.
    fn tensor(self, name: &str, axes: &[u64], kind: u32, offset: u64) -> Self {
        let named = self.text(name).u32(axes.len() as u32);
        axes.iter().copied().fold(named, Self::u64).u32(kind).u64(offset)
    }

    fn data(mut self, alignment: usize, values: &[f32]) -> Vec<u8> {
        self.0.resize(self.0.len().next_multiple_of(alignment), 0);
        self.0.extend(values.iter().flat_map(|value| value.to_le_bytes()));
        self.0
    }
}

fn write(folder: &TempDir, name: &str, bytes: &[u8]) -> PathBuf {
    let path = folder.path().join(name);
    fs::write(&path, bytes).unwrap();
    path
}

fn open(bytes: &[u8]) -> Result<Gguf, Error> {
    let folder = tempdir().unwrap();
    Gguf::open(write(&folder, "model.gguf", bytes))
}

fn values(file: &Gguf, name: &str) -> Vec<f32> {
    let bytes = file.get(name).unwrap().bytes;
    bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, words: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}

#[test]
fn data_starts_at_the_files_own_alignment() {
    let header = Header::new(1, 1).number("general.alignment", 64).tensor("w", &[4], 0, 0);
    assert_eq!(header.0.len(), 90);
    let mut bytes = header.data(64, &[1.0, 2.0, 3.0, 4.0]);
    for version in [2, 3] {
        bytes[4] = version;
        assert_eq!(values(&open(&bytes).unwrap(), "w"), [1.0, 2.0, 3.0, 4.0]);
    }
}

#[test]
fn metadata_keeps_its_types() {
    let header = Header::new(0, 4).number("Odd-Key", 7).text("name").u32(STRING).text("é");
    let header = header.text("list").u32(ARRAY).u32(STRING).u64(2).text("a").text("");
    let file = open(&header.text("half").u32(F32).u32(0.5f32.to_bits()).0).unwrap();
    assert_eq!(Vec::from_iter(file.keys()), ["Odd-Key", "half", "list", "name"]);
    assert_eq!(file.metadata("Odd-Key").unwrap(), Some(7usize));
    assert_eq!(file.metadata("half").unwrap(), Some(0.5f32));
    assert_eq!(file.metadata::<Vec<String>>("list").unwrap().unwrap(), ["a", ""]);
    assert_eq!(file.metadata::<u32>("absent").unwrap(), None);
    assert_refused(file.metadata::<u32>("name"), &["malformed name", "é"]);
}

#[test]
fn blocks_stay_packed_and_an_unsupported_type_fails_only_when_it_is_asked_for() {
    let header = Header::new(2, 0).tensor("q", &[64, 3], 8, 0).tensor("tiny", &[256], 19, 224);
    let file = open(&header.data(32, &[0.0; 72])).unwrap();
    let stored = file.get("q").unwrap();
    assert_eq!((stored.dtype, stored.shape, stored.bytes.len()), (DType::Q8_0, &[3, 64][..], 204));
    assert_refused(file.get("tiny"), &["tiny", "stored as IQ1_S"]);
    assert_refused(file.get("absent"), &["no tensor named absent"]);
}

#[test]
fn a_file_cut_anywhere_is_incomplete() {
    let whole = Header::new(1, 1).number("a", 1).tensor("w", &[256], 0, 0).data(32, &[0.0; 256]);
    for length in 4..whole.len() {
        let result = open(&whole[..length]);
        assert!(matches!(result, Err(Error::Incomplete { .. })), "at {length}: {result:?}");
    }
    let sizes = [whole.len(), whole.len() - 100].map(|size| size.to_string());
    let cut = open(&whole[..whole.len() - 100]);
    assert_refused(cut, &["model.gguf", "incomplete", &sizes[0], &sizes[1]]);
}

#[test]
fn other_things_under_the_name_are_identified() {
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:5af5\nsize 269060552\n";
    let cases: [(&[u8], &[&str]); 7] = [
        (pointer.as_bytes(), &["model.gguf is a Git LFS pointer", "git lfs pull"]),
        (b"", &["empty"]),
        (b"<html>", &["web page"]),
        (b"tjgg\x03\0\0\0", &["GGML format"]),
        (b"GGUF\0\0\0\x03", &["big-endian"]),
        (b"GGUF\x01\0\0\0", &["version 1"]),
        (&[0; 64], &["not a GGUF file"]),
    ];
    for (bytes, words) in cases {
        assert_refused(open(bytes), words);
    }
}

#[test]
fn a_header_that_lies_is_refused() {
    let (key, tensor) = (Header::new(0, 1).text("k"), Header::new(1, 0));
    let nested = (0..9).fold(key.clone().u32(ARRAY), |header, _| header.u32(ARRAY).u64(1));
    let cases = [
        (Header::new(u64::MAX, 0), "tensors, past 65536"),
        (Header::new(0, 1 << 40), "keys, past 16384"),
        (Header::new(0, 1).u64(1 << 62), "bytes in a string"),
        (key.clone().u32(STRING).u64(u64::MAX), "the limit is 64 MiB"),
        (key.clone().u32(ARRAY).u32(0).u64(1 << 50), "more values"),
        (key.u32(99), "no type of value 99"),
        (nested, "nested over 8 deep"),
        (Header::new(0, 2).number("k", 1).number("k", 2), "\"k\" twice"),
        (Header::new(0, 1).number("general.alignment", 0), "not a power of two"),
        (tensor.clone().text("w").u32(u32::MAX), "axes"),
        (tensor.clone().tensor("w", &[1 << 40, 1 << 40], 0, 0), "w cannot be"),
        (tensor.clone().tensor("w", &[1 << 31, 1 << 31], 0, 0), "incomplete"),
        (tensor.clone().tensor("w", &[33], 8, 0), "w cannot be q8_0[33]"),
        (tensor.tensor("w", &[1], 0, u64::MAX), "incomplete"),
        (Header::new(2, 0).tensor("a", &[9], 0, 0).tensor("b", &[1], 0, 32), "b overlaps"),
    ];
    for (header, words) in cases {
        assert_refused(open(&header.data(32, &[0.0; 16])), &[words]);
    }
}

#[test]
fn any_part_of_a_split_file_opens_the_whole() {
    let part = |place, name, value| {
        let header = Header::new(1, 3).number("split.no", place).number("split.count", 2);
        header.number("split.tensors.count", 2).tensor(name, &[1], 0, 0).data(32, &[value])
    };
    let folder = tempdir().unwrap();
    let first = write(&folder, "m-00001-of-00002.gguf", &part(0, "a", 1.0));
    assert_refused(Gguf::open(&first), &["m-00002-of-00002.gguf is missing"]);

    let second = write(&folder, "m-00002-of-00002.gguf", &part(1, "b", 2.0));
    for path in [&first, &second] {
        let file = Gguf::open(path).unwrap();
        assert_eq!([values(&file, "a"), values(&file, "b")], [[1.0], [2.0]]);
    }
    fs::copy(&first, second).unwrap();
    assert_refused(Gguf::open(&first), &["00002.gguf is not part 2"]);
    assert_refused(open(&part(0, "a", 1.0)), &["one of 2 parts"]);
}
