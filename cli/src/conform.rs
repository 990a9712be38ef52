//! `heapwise conform`.

use std::io::{self, Write};

use heapwise::prelude::*;
use heapwise_conformance::{Selection, Summary, Tier};
use serde_json::json;

use crate::arguments::{Common, Conform};
use crate::error::{Error, Result};
use crate::terminal;

pub fn run(arguments: &Conform, common: &Common) -> Result<()> {
    // The suite opens the device several times, so settle first which one `auto` means.
    let info = Device::open(common.device(), &common.device_options())?.info().clone();
    let mut selection = Selection::default();
    selection.filter.clone_from(&arguments.filter);
    selection.tier = match (arguments.full, arguments.exhaustive) {
        (_, true) => Tier::Exhaustive,
        (true, _) => Tier::Full,
        _ => Tier::Quick,
    };
    selection.options = common.device_options();

    let bar = terminal::bar("{wide_bar:.cyan} {pos}/{len} cases {eta}");
    let mut cases = Vec::new();
    let open = move |options: &_| heapwise::open_backend(info.backend, info.index, options);
    let summary = heapwise_conformance::run(open, &selection, |case| {
        bar.set_length(case.total as u64);
        bar.inc(1);
        if let Some(failure) = &case.failure {
            bar.suspend(|| terminal::note(format_args!("FAILED {}: {failure}", case.name)));
        }
        if let Some(reason) = &case.skipped {
            bar.suspend(|| terminal::note(format_args!("skipped {}: {reason}", case.name)));
        }
        let (name, seconds) = (&case.name, case.elapsed.as_secs_f64());
        cases.push(
            json!({"name": name, "op": case.op, "failure": case.failure, "skipped": case.skipped, "seconds": seconds}),
        );
    });
    drop(bar);
    let Summary { passed, failed, skipped, .. } =
        summary.map_err(|cause| Error::Failed(format!("{info}: {cause}")))?;

    let printed = if common.json {
        let device = info.to_string();
        terminal::print_json(
            &json!({"device": device, "passed": passed, "failed": failed, "skipped": skipped, "cases": cases}),
        )
    } else {
        let skipped = if skipped > 0 { format!(", {skipped} skipped") } else { String::new() };
        writeln!(io::stdout(), "{info}: {passed} passed, {failed} failed{skipped}")
    };
    // A closed pipe must not hide a failure.
    match (passed, failed) {
        (0, 0) if skipped == 0 => {
            let filter = arguments.filter.as_deref().unwrap_or_default();
            Err(Error::Failed(format!("no case's name contains {filter:?}")))
        }
        (_, 0) => Ok(printed?),
        _ => Err(Error::Failed(format!("{failed} of {} cases failed", passed + failed))),
    }
}
