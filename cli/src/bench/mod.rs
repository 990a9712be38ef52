//! `heapwise bench`.

mod first_token;

use std::io::{self, Write};
use std::mem;
use std::path::Path;
use std::time::Duration;

use heapwise_benches::{Figure, Harness, Report, Settings, Suite, Table, Unit, chart};

use crate::arguments::{Bench, Common};
use crate::error::{Error, Result};
use crate::{model, onnx, profile, terminal};
use first_token::FirstToken;

pub fn run(arguments: &Bench, common: &Common) -> Result<()> {
    let out: &mut dyn Write = if common.json { &mut io::stderr() } else { &mut io::stdout() };
    let mut saved = Vec::new();
    for path in &arguments.from {
        saved
            .extend(read_figures(path)?.into_iter().filter(|figure| arguments.wants(&figure.work)));
    }

    let (mut figures, mut table, mut failures) = (Vec::new(), Table::default(), 0);
    let mut written = Ok(());
    let mut report = |work: &str, figure: heapwise_benches::Result<Figure>| {
        failures += usize::from(figure.as_ref().is_err_and(|error| !error.is_skip()));
        let line = match &figure {
            Ok(figure) => table.row(figure),
            Err(error) if error.is_skip() => format!("{work}: {error}\n"),
            Err(error) => format!("{work}: FAILED: {error}\n"),
        };
        written = out.write_all(line.as_bytes());
        figures.extend(figure);
    };
    if onnx::is_onnx(&arguments.model) {
        onnx::bench::figures(arguments, common)?.into_iter().for_each(|own| report("", Ok(own)));
    } else {
        run_suites(arguments, common, &mut report)?;
    }
    saved.into_iter().for_each(|figure| report("", Ok(figure)));
    written?;

    if common.json {
        terminal::print_json(&figures)?;
    }
    if let Some(path) = &arguments.profile {
        let track = |figure: &mut Figure| {
            (format!("{}, {}", figure.device, figure.work), mem::take(&mut figure.profile))
        };
        profile::show(&Vec::from_iter(figures.iter_mut().map(track)), path)?;
    }
    if let Some(path) = &arguments.chart {
        if figures.iter().any(|figure| figure.unit == Unit::TokensPerSecond) {
            figures.retain(|figure| figure.unit == Unit::TokensPerSecond);
        }
        terminal::save(path, &chart(&figures))?;
    }
    match failures {
        0 => Ok(()),
        _ => Err(Error::Failed(format!("{failures} of the benchmarks failed"))),
    }
}

fn run_suites(arguments: &Bench, common: &Common, report: &mut Report<'_>) -> Result<()> {
    let settings = settings(arguments)?;
    let suites = match (&arguments.suites[..], &arguments.from[..]) {
        ([], []) => &[Suite::Model],
        (suites, _) => suites,
    };
    let first_token = FirstToken::new(&settings, arguments.small);
    let (mut harness, options) = (Harness::new(settings.clone()), common.device_options());
    for device in common.device_names.0.iter().filter(|_| !suites.is_empty()) {
        match harness.run(device, &options, suites, report) {
            Ok(()) if suites.contains(&Suite::Model) => first_token.run(device, &options, report),
            Ok(()) => {}
            Err(error) => report(device, Err(error)),
        }
    }
    Ok(())
}

fn settings(arguments: &Bench) -> Result<Settings> {
    let name = arguments.model.to_string_lossy();
    let name = name.strip_prefix("random:").unwrap_or(&name).to_owned();
    let mut settings = match arguments.small {
        true => Settings::small(),
        false => Settings::new(name, model::find(&arguments.model, None)?),
    };
    settings.dtype = arguments.dtype.map(Into::into);
    settings.only.clone_from(&arguments.only);
    settings.samples = arguments.samples.get();
    settings.warm_up = arguments.warm_up.map_or(settings.warm_up, Duration::from_millis);
    settings.profile = arguments.profile.is_some();
    Ok(settings)
}

fn read_figures(path: &Path) -> Result<Vec<Figure>> {
    heapwise::formats::read_json(path).map_err(|cause| Error::Failed(cause.to_string()))
}
