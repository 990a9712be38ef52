//! The file that a user attaches to a bug report.

use std::env;
use std::path::Path;

use heapwise::DeviceInfo;
use heapwise_conformance::{Report, Selection, Summary};
use serde_json::{Value, json};

use crate::error::Result;
use crate::terminal;

/// The variables that name a user or their machine.
const NAMES: [&str; 6] = ["USER", "USERNAME", "LOGNAME", "HOSTNAME", "COMPUTERNAME", "USERDOMAIN"];

/// It is saved after each change, so that it is there if a driver ends the process.
pub struct BugReport<'a> {
    path: Option<&'a Path>,
    names: Vec<String>,
    json: Value,
    failures: Vec<Value>,
}

impl<'a> BugReport<'a> {
    /// With no path, nothing is saved.
    pub fn start(path: Option<&'a Path>, selection: &Selection) -> Result<Self> {
        let home = env::home_dir().and_then(|home| Some(home.file_name()?.to_str()?.to_owned()));
        let names = NAMES.iter().filter_map(|name| env::var(name).ok()).chain(home);
        let names = Vec::from_iter(names.filter(|name| !name.is_empty()));
        let options = &selection.options;
        let json = json!({
            "heapwise": env!("CARGO_PKG_VERSION"),
            "os": env::consts::OS,
            "arch": env::consts::ARCH,
            "tier": format!("{:?}", selection.tier).to_lowercase(),
            "filter": selection.filter.as_ref().map(|filter| anonymous(filter, &names)),
            "partition": selection.partition.map(|part| format!("{}/{}", part.index + 1, part.count)),
            "budget": options.budget,
            "max_buffer": options.max_buffer,
            "tiles": format!("{:?}", options.tiles),
            "worst_arithmetic": options.worst_arithmetic,
            "finished": false,
        });
        let mut report = Self { path, names, json, failures: Vec::new() };
        report.save().map(|()| report)
    }

    pub fn device(&mut self, info: &DeviceInfo) -> Result<()> {
        self.json["device"] = json!({
            "id": info.id(),
            "name": info.name,
            "kind": info.kind.to_string(),
            "driver": info.driver,
            "heap_bytes": Vec::from_iter(info.heaps.iter().map(|heap| heap.bytes)),
            "max_buffer_bytes": info.max_buffer_bytes,
            "upload": info.upload.path.to_string(),
            "features": info.features,
        });
        self.save()
    }

    /// Notes why the suite could not run.
    pub fn error(&mut self, reason: &str) -> Result<()> {
        self.json["error"] = anonymous(reason, &self.names).into();
        self.save()
    }

    pub fn case(&mut self, case: &Report) -> Result<()> {
        let Some(failure) = &case.failure else { return Ok(()) };
        self.failures.push(json!({"name": case.name, "failure": anonymous(failure, &self.names)}));
        // A lost device fails thousands of cases, each of which would write them all again.
        if self.failures.len() <= 100 { self.save() } else { Ok(()) }
    }

    pub fn finish(mut self, summary: Summary) -> Result<()> {
        self.json["finished"] = true.into();
        self.json["passed"] = summary.passed.into();
        self.json["failed"] = summary.failed.into();
        self.json["skipped"] = summary.skipped.into();
        self.save()
    }

    fn save(&mut self) -> Result<()> {
        let Some(path) = self.path else { return Ok(()) };
        self.json["failures"] = self.failures.clone().into();
        terminal::save(path, &format!("{:#}\n", self.json))
    }
}

/// A message without its paths, or any of these names.
fn anonymous(text: &str, names: &[String]) -> String {
    let (mut kept, mut rest) = (String::new(), text);
    while let Some(next) = rest.chars().next() {
        let starts_word = !kept.ends_with(char::is_alphanumeric);
        let is_name = |name: &&String| {
            rest.split_at_checked(name.len()).is_some_and(|(word, after)| {
                word.eq_ignore_ascii_case(name) && !after.starts_with(char::is_alphanumeric)
            })
        };
        let (shown, length) = match names.iter().filter(is_name).map(String::len).max() {
            _ if starts_word && is_path(rest) => ("<path>", path_length(rest)),
            Some(length) if starts_word => ("<name>", length),
            _ => (&rest[..next.len_utf8()], next.len_utf8()),
        };
        kept += shown;
        rest = &rest[length..];
    }
    kept
}

fn is_path(text: &str) -> bool {
    match text.as_bytes() {
        [b'/', next, ..] => !next.is_ascii_whitespace(),
        [drive, b':', b'\\' | b'/', ..] => drive.is_ascii_alphabetic(),
        [b'\\', b'\\', ..] | [b'~' | b'.', b'/' | b'\\', ..] => true,
        _ => false,
    }
}

/// A path may hold spaces, so it runs to the end of its clause.
fn path_length(text: &str) -> usize {
    let ends = ["\n", "\"", "`", ": ", "; "].into_iter().filter_map(|end| text.find(end));
    ends.min().unwrap_or(text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_and_names_go_and_the_rest_stays() {
        let names = ["ada".to_owned(), "Ada's PC".to_owned()];
        for (text, expected) in [
            ("cannot read /home/ada/My Files/a.ptx: denied", "cannot read <path>: denied"),
            (r#"in "C:\Users\Ada O'Neil\x.dll" at 3"#, r#"in "<path>" at 3"#),
            ("at ~/.cache/é\nnext \\\\server\\share", "at <path>\nnext <path>"),
            ("ADA on Ada's PC; the adapter", "<name> on <name>; the adapter"),
            ("the attention/split kernel: 1 / 2", "the attention/split kernel: 1 / 2"),
        ] {
            assert_eq!(anonymous(text, &names), expected);
        }
    }
}
