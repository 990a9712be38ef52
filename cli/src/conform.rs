//! `heapwise conform`.

mod report;

use std::io::{self, Write};

use heapwise::prelude::*;
use heapwise_conformance::{Selection, Summary, Tier};
use serde_json::json;

use crate::arguments::{Common, Conform};
use crate::error::{Error, Result};
use crate::terminal;
use report::BugReport;

pub fn run(arguments: &Conform, common: &Common) -> Result<()> {
    let mut selection = Selection::default();
    selection.filter.clone_from(&arguments.filter);
    selection.partition = arguments.partition;
    selection.tier = match (arguments.full, arguments.exhaustive) {
        (_, true) => Tier::Exhaustive,
        (true, _) => Tier::Full,
        _ => Tier::Quick,
    };
    selection.options = common.device_options();
    selection.options.worst_arithmetic = arguments.worst_arithmetic;
    let mut report = BugReport::start(arguments.report.as_deref(), &selection)?;

    // The suite opens the device several times, so settle first which one `auto` means.
    let info = match Device::open(common.device(), &selection.options) {
        Ok(device) => device.info().clone(),
        Err(cause) => return report.error(&cause.to_string()).and(Err(cause.into())),
    };
    report.device(&info)?;

    let bar = terminal::bar("{wide_bar:.cyan} {pos}/{len} cases {eta}");
    let mut cases = Vec::new();
    let open = move |options: &_| heapwise::open_backend(info.backend, info.index, options);
    let summary = heapwise_conformance::run(open, &selection, |case| {
        bar.set_length(case.total as u64);
        bar.inc(1);
        // The last save writes it all again, and reports a failure.
        _ = report.case(case);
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
    let summary @ Summary { passed, failed, skipped, .. } = match summary {
        Ok(summary) => summary,
        Err(cause) => {
            report.error(&cause.to_string())?;
            return Err(Error::Failed(format!("{info}: {cause}")));
        }
    };
    let saved = report.finish(summary);

    let printed = if common.json {
        let device = info.to_string();
        terminal::print_json(
            &json!({"device": device, "passed": passed, "failed": failed, "skipped": skipped, "cases": cases}),
        )
    } else {
        let skipped = if skipped > 0 { format!(", {skipped} skipped") } else { String::new() };
        writeln!(io::stdout(), "{info}: {passed} passed, {failed} failed{skipped}")
    };
    saved?;
    // A closed pipe must not hide a failure.
    match (passed, failed) {
        (0, 0) if skipped == 0 => {
            let filter = arguments.filter.as_deref().unwrap_or_default();
            let among = if arguments.partition.is_some() { " in this part" } else { "" };
            Err(Error::Failed(format!("no case's name{among} contains {filter:?}")))
        }
        (_, 0) => Ok(printed?),
        _ => Err(Error::Failed(format!("{failed} of {} cases failed", passed + failed))),
    }
}
