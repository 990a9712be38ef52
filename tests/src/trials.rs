//! Tests that may find a driver missing. libtest could only count those as passed, so they run in a
//! binary with `harness = false`, which counts them as ignored.

use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;

pub use libtest_mimic::Trial;
use libtest_mimic::{Arguments, Completion};

use crate::case::Skipped;

/// Every backend's name.
pub const BACKENDS: [&str; 4] = ["cpu", "cuda", "vulkan", "wgpu"];

/// Ends the calling [`trial`] as skipped, since `name`, such as `vulkan` or `nvrtc`, is unavailable.
///
/// # Panics
///
/// If the comma-separated variable `HEAPWISE_REQUIRE` lists `name`, which fails the test.
pub fn skip(name: &str, reason: impl Display) -> ! {
    let required = std::env::var("HEAPWISE_REQUIRE").unwrap_or_default();
    assert!(
        !required.split(',').any(|entry| entry.trim() == name),
        "HEAPWISE_REQUIRE names {name}, which is unavailable: {reason}"
    );
    panic::resume_unwind(Box::new(Skipped(format!("{name}: {reason}"))))
}

/// A test that may [`skip`] itself.
pub fn trial(name: impl Into<String>, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::ignorable_test(name, || match panic::catch_unwind(AssertUnwindSafe(test)) {
        Ok(()) => Ok(Completion::Completed),
        Err(payload) => match payload.downcast::<Skipped>() {
            Ok(skipped) => Ok(Completion::ignored_with(skipped)),
            Err(failure) => panic::resume_unwind(failure),
        },
    })
}

/// A `Vec` of [`trial`]s under their functions' names. `f on BACKENDS` makes one for each backend,
/// whose name `f` takes.
#[macro_export]
macro_rules! trials {
    ($($test:ident $(on $backends:expr)?),* $(,)?) => {{
        let module = module_path!().split_once("::").map(|(_, module)| format!("{module}::"));
        let (module, mut all) = (module.unwrap_or_default(), Vec::new());
        $(all.extend($crate::trials!(@each format!("{module}{}", stringify!($test)), $test $(, $backends)?));)*
        all
    }};
    (@each $name:expr, $test:ident) => { [$crate::trial($name, $test)] };
    (@each $name:expr, $test:ident, $backends:expr) => {
        $backends.map(|own: &'static str| $crate::trial(format!("{}::{own}", $name), move || $test(own)))
    };
}

/// The `main` of a binary of trials. It takes libtest's arguments.
pub fn run_trials(trials: impl IntoIterator<Item = Trial>) -> ExitCode {
    libtest_mimic::run(&Arguments::from_args(), trials.into_iter().collect()).exit_code()
}

/// As [`run_trials`], on the calling thread alone.
pub fn run_trials_in_turn(trials: impl IntoIterator<Item = Trial>) -> ExitCode {
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials.into_iter().collect()).exit_code()
}
