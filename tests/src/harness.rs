//! The three ways into the suite.

use std::num::NonZero;
use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use heapwise_backend::{Backend, BackendError, BackendResult, Plan, Step};
use heapwise_core::{Device, DeviceInfo, DeviceOptions};
use libtest_mimic::{Arguments, Completion, Trial};
use parking_lot::Mutex;

use crate::case::{Case, Check};
use crate::lab::Lab;
use crate::ops::FUSED_GRADIENTS;
use crate::promises::expert_cache;
use crate::wrappers::{Recorder, Shared};
use crate::{Optional, Report, Selection, Summary, Tier, skip, trial};

/// The `main` of a backend's test, which has `harness = false`.
///
/// It takes libtest's arguments, and `--include-ignored` adds the full tier. A backend that is
/// unavailable has every case [skipped](skip). The one that `HEAPWISE_SAMPLE` names runs every promise,
/// and a fixed quarter of the other cases. The one that `HEAPWISE_REST` names runs all but that quarter.
pub fn main(
    backend: &str,
    open: impl Fn(&DeviceOptions) -> BackendResult<Box<dyn Backend>> + Send + Sync + 'static,
) -> ExitCode {
    main_without(backend, &[], open)
}

/// As [`main`], but it prints as skipped each case that needs a part which the backend `lacks`.
pub fn main_without(
    backend: &str,
    lacks: &[Optional],
    open: impl Fn(&DeviceOptions) -> BackendResult<Box<dyn Backend>> + Send + Sync + 'static,
) -> ExitCode {
    let arguments = Arguments::from_args();
    // Unless they are asked for, the thousands of full cases are not even listed as ignored.
    let full = arguments.include_ignored || arguments.ignored;
    let cases = Case::list(if full { Tier::Full } else { Tier::Quick }).into_iter();
    let lab = match Lab::new(open, DeviceOptions::default(), lacks) {
        Ok(lab) => Arc::new(lab),
        Err(BackendError::Unavailable(reason)) => {
            eprintln!("{backend}: skipped: {reason}");
            let skipped = cases.map(|case| {
                let backend = backend.to_owned();
                trial(case.name, move || skip(&backend, "it has no device"))
            });
            // A line for each would bury the reason.
            let arguments = Arguments { quiet: true, ..arguments };
            return libtest_mimic::run(&arguments, skipped.collect()).exit_code();
        }
        Err(error) => {
            eprintln!("{backend}: the device did not open: {error}");
            return ExitCode::FAILURE;
        }
    };
    let is_named = |variable| std::env::var(variable).is_ok_and(|named| named == backend);
    let (takes_sample, takes_rest) = (is_named("HEAPWISE_SAMPLE"), is_named("HEAPWISE_REST"));
    let trials = cases.filter(|case| lab.has_mode_of(case)).map(|case| {
        let (lab, ignored) = (lab.clone(), case.tier > Tier::Quick);
        let name = case.name.clone();
        let is_left_out =
            case.is_in_sample().is_some_and(|own| if own { takes_rest } else { takes_sample });
        let run = move || match is_left_out {
            true => Ok(Completion::ignored_with("left out by sampling")),
            false => Ok(case.run(&lab)?.map_or(Completion::Completed, Completion::ignored_with)),
        };
        Trial::ignorable_test(name, run).with_ignored_flag(ignored)
    });
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}

/// Runs the selected cases on all cores, and tells `on_case` of each as it ends.
///
/// A failed case does not stop the run. The only error is that the device does not open as asked.
pub fn run(
    open: impl Fn(&DeviceOptions) -> BackendResult<Box<dyn Backend>> + Send + Sync + 'static,
    selection: &Selection,
    mut on_case: impl FnMut(&Report),
) -> BackendResult<Summary> {
    let lab = Lab::new(open, selection.options.clone(), &[])?;
    if selection.options.worst_arithmetic && !lab.has_worst_arithmetic() {
        let reason = "the worst arithmetic is a rewrite of WGSL kernels; use vulkan or wgpu";
        return Err(BackendError::Unavailable(reason.into()));
    }
    let mut cases = Case::list(selection.tier);
    cases.retain(|case| selection.filter.as_ref().is_none_or(|text| case.name.contains(text)));
    cases.retain(|case| lab.has_mode_of(case));
    let mut places = 0..;
    if let Some(part) = selection.partition {
        cases.retain(|_| places.next().is_some_and(|place| part.holds(place)));
    }
    let total = cases.len();
    let queue = Mutex::new(cases.into_iter());
    let next_case = || queue.lock().next();

    let mut summary = Summary::default();
    thread::scope(|scope| {
        let (sender, reports) = mpsc::channel();
        for sender in vec![sender; thread::available_parallelism().map_or(1, NonZero::get)] {
            let lab = &lab;
            scope.spawn(move || {
                while let Some(case) = next_case() {
                    let start = Instant::now();
                    let outcome = case.run(lab);
                    let report = Report {
                        name: case.name,
                        op: case.op,
                        skipped: outcome.clone().ok().flatten(),
                        failure: outcome.err(),
                        elapsed: start.elapsed(),
                        total,
                    };
                    if sender.send(report).is_err() {
                        break;
                    }
                }
            });
        }
        for report in reports {
            match (&report.failure, &report.skipped) {
                (Some(_), _) => summary.failed += 1,
                (None, Some(_)) => summary.skipped += 1,
                (None, None) => summary.passed += 1,
            }
            on_case(&report);
        }
    });
    Ok(summary)
}

/// The distinct plans that the op tables of the quick tier would ask such a backend to prepare.
///
/// It needs no device, so that a backend can compile its kernels on a machine with no GPU.
///
/// # Panics
///
/// If the engine refuses a case.
pub fn plans(
    info: &DeviceInfo,
    supports: impl Fn(&Step) -> bool + Send + Sync + 'static,
) -> Vec<Plan> {
    let recorder = Arc::new(Recorder::new(info.clone(), supports));
    for case in Case::list(Tier::Quick).into_iter().filter(|case| !case.is_worst()) {
        let outcome = match case.check {
            Check::Experiment(experiment) => experiment.rehearse(recorder.clone()),
            Check::Gradient(experiment) if FUSED_GRADIENTS.contains(&&*case.name) => {
                experiment.rehearse_gradient(recorder.clone())
            }
            _ => Ok(()),
        };
        if let Err(error) = outcome {
            panic!("{}: {error}", case.name);
        }
    }
    // No table has a cache of experts.
    Device::from_backend(Box::new(Shared(recorder.clone())), &DeviceOptions::default())
        .and_then(|device| expert_cache::rehearse(&device))
        .expect("the engine runs a cache of experts");
    recorder.take_plans()
}
