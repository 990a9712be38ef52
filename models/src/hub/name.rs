//! `OWNER/NAME:FILE@REVISION`, and the weights that such a name picks.

use std::path::Path;

use heapwise::formats::Gguf;

use crate::files::folder::{WEIGHT_INDEX, WEIGHTS};

/// What is taken from a repository that has several GGUF files and no other weights.
const USUAL_QUANTIZATION: &str = "Q4_K_M";

/// The name of a model on the hub. Every part is safe in a URL and in a path.
#[derive(Clone, Copy)]
pub(super) struct Name<'a> {
    pub id: &'a str,
    /// The name of a GGUF file, or the quantisation in it.
    pub tag: Option<&'a str>,
    pub revision: Option<&'a str>,
}

impl<'a> Name<'a> {
    /// `None` for what exists on disk, or can only be a path.
    pub fn parse(model: &'a Path) -> Option<Self> {
        let cut =
            |text: &'a str, mark| text.split_once(mark).map_or((text, None), |(a, b)| (a, Some(b)));
        let (rest, revision) = cut(model.to_str().filter(|_| !model.exists())?, '@');
        let (id, tag) = cut(rest, ':');
        let is_file = [".gguf", ".safetensors", ".json"].iter().any(|ending| id.ends_with(ending));
        let is_id = !is_file && id.matches('/').count() == 1;
        let are_plain = [Some(id), tag, revision].into_iter().flatten().all(is_plain_path);
        (is_id && are_plain).then_some(Self { id, tag, revision })
    }

    pub fn branch(&self) -> &'a str {
        self.revision.unwrap_or("main")
    }

    /// The safetensors file or index among `files`, unless this names a GGUF file.
    pub fn pick_safetensors(&self, files: &[String]) -> Option<&'static str> {
        let is_there = |weights: &&str| files.iter().any(|file| file == weights);
        [WEIGHTS, WEIGHT_INDEX].into_iter().find(is_there).filter(|_| self.tag.is_none())
    }

    /// The parts of the GGUF file that this names among `files`, or else why there is none.
    pub fn pick_gguf(&self, files: &[String]) -> Result<Vec<String>, String> {
        // A vision model's projector lies beside it, under the same quantisation.
        let is_model = |file: &&str| {
            file.ends_with(".gguf") && is_plain_path(file) && !file.contains("mmproj")
        };
        let mut all = Vec::from_iter(
            files.iter().map(String::as_str).filter(is_model).map(Gguf::files_in_split),
        );
        all.sort();
        all.dedup();
        if self.tag.is_none() && all.len() == 1 {
            return Ok(all.remove(0));
        }
        let tag = self.tag.unwrap_or(USUAL_QUANTIZATION);
        let matching = Vec::from_iter(all.iter().filter(|parts| has_tag(parts, tag)));
        let names = |files: &[&Vec<String>]| {
            Vec::from_iter(files.iter().map(|parts| &*parts[0])).join(", ")
        };
        match matching[..] {
            [parts] => Ok(parts.clone()),
            // Some repositories hold one model both whole and split.
            [a, b] if stem(a) == stem(b) => Ok(if a.len() == 1 { a } else { b }.clone()),
            [] if all.is_empty() => Err("no GGUF file".into()),
            [] => Err(format!("no {tag}, but has {}", names(&Vec::from_iter(&all)))),
            _ => Err(format!(
                "several {tag}; put one of these after the colon: {}",
                names(&matching)
            )),
        }
    }
}

/// The name of a file without its extension and its number in a split.
fn stem(parts: &[String]) -> &str {
    let ending = if parts.len() > 1 { "-00001-of-00002.gguf" } else { ".gguf" };
    &parts[0][..parts[0].len() - ending.len()]
}

/// `Q4_K` is no match for `model-Q4_K_M`, nor `F16` for `model-BF16`.
fn has_tag(parts: &[String], tag: &str) -> bool {
    let (stem, wanted) = (stem(parts).to_ascii_uppercase(), tag.to_ascii_uppercase());
    let is_word = |before: &str| before.is_empty() || before.ends_with(['-', '.', '_', '/']);
    parts.iter().any(|part| part == tag) || stem.strip_suffix(&wanted).is_some_and(is_word)
}

pub(super) fn is_plain_path(path: &str) -> bool {
    path.split('/').all(|part| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
            && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.+".contains(letter))
    })
}
