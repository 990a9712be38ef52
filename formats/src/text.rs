//! The text files beside a model's weights.

use std::io::Read;
use std::path::Path;

use heapwise_core::Bytes;
use serde::de::DeserializeOwned;

use crate::{Error, Result, file};

/// The largest tokenizers in use take about 35 MiB.
const MAX_TEXT_BYTES: u64 = 256 << 20;

/// Reads up to 256 MiB of text: UTF-8, or the encoding that a byte order mark names.
pub fn read_text(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    let (mut file, length) = file::open(path)?;
    if length > MAX_TEXT_BYTES {
        let (length, limit) = (Bytes(length), Bytes(MAX_TEXT_BYTES));
        return Err(Error::invalid(path, format!("takes {length}; the limit for text is {limit}")));
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map_err(|cause| Error::io(path, cause))?;
    if let Some(error) = file::identify(path, &bytes) {
        return Err(error);
    }
    decode(path, &bytes)
}

/// As [`read_text`], from a stream that errors call `name`. It may hold any text, a web page too.
pub fn read_text_from(name: impl AsRef<Path>, stream: impl Read) -> Result<String> {
    let (name, mut bytes) = (name.as_ref(), Vec::new());
    stream
        .take(MAX_TEXT_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(|cause| Error::io(name, cause))?;
    if bytes.len() as u64 > MAX_TEXT_BYTES {
        return Err(Error::invalid(
            name,
            format!("is past the limit for text, {}", Bytes(MAX_TEXT_BYTES)),
        ));
    }
    decode(name, &bytes)
}

fn decode(path: &Path, bytes: &[u8]) -> Result<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed || text.contains('\0') {
        return Err(Error::invalid(path, "is not UTF-8 text; save it as UTF-8"));
    }
    Ok(text.into_owned())
}

/// Reads a JSON file, nested at most 128 deep, within the limits of [`read_text`]. The `NaN` and
/// `Infinity` that Python writes become strings, so they fail only where a number is needed.
pub fn read_json<T: DeserializeOwned>(path: impl AsRef<Path>) -> Result<T> {
    let path = path.as_ref();
    serde_json::from_str(&quote_non_finite(&read_text(path)?)).map_err(|error| {
        let problem = match error.classify() {
            serde_json::error::Category::Eof => "is incomplete",
            serde_json::error::Category::Data => "does not hold what it should",
            _ => "is not valid JSON",
        };
        Error::invalid(path, format!("{problem}: {error}"))
    })
}

fn quote_non_finite(json: &str) -> String {
    let (mut quoted, mut copied) = (String::with_capacity(json.len()), 0);
    let (mut in_string, mut escaped) = (false, false);
    for (at, byte) in json.bytes().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b'N' | b'I' | b'-' if !in_string && at >= copied => {
                let mut words = ["NaN", "Infinity", "-Infinity"].into_iter();
                if let Some(word) = words.find(|word| json[at..].starts_with(word)) {
                    quoted.extend([&json[copied..at], "\"", word, "\""]);
                    copied = at + word.len();
                }
            }
            _ => {}
        }
    }
    quoted + &json[copied..]
}
