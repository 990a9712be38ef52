//! Standard output, which holds results, and standard error, which holds everything else.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use heapwise::Bytes;
use heapwise_models::Progress;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::error::Error;

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic on a closed pipe.
pub fn note(line: impl Display) {
    _ = writeln!(io::stderr(), "{line}");
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(value)?)
}

/// Writes a file that the user asked for.
pub fn save(path: &Path, text: &str) -> crate::error::Result<()> {
    std::fs::write(path, text)
        .map_err(|cause| Error::Failed(format!("cannot write {}: {cause}", path.display())))
}

/// A bar on standard error that is drawn only on a terminal, and cleared when it is dropped.
pub fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are constants");
    ProgressBar::no_length()
        .with_style(style.progress_chars("━╸ "))
        .with_finish(ProgressFinish::AndClear)
}

/// Shows bytes on the move: a bar on a terminal, and elsewhere one line for each item.
pub fn transfer(verb: &'static str) -> impl FnMut(Progress) {
    let bar = bar("{msg} {wide_bar:.cyan} {bytes}/{total_bytes} {bytes_per_sec} {eta}");
    let mut current = String::new();
    move |Progress { item, done, total, .. }| {
        if current != item {
            item.clone_into(&mut current);
            if bar.is_hidden() {
                note(format_args!("{verb} {item} ({})", Bytes(total)));
            }
            bar.set_message(format!("{verb} {item}"));
            bar.set_length(total);
            bar.reset();
        }
        bar.set_position(done);
    }
}
