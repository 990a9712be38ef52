//! The time of each kernel, by the device's own clock.

use std::time::Duration;

use heapwise_backend::{Plan, Timing};
use web_time::Instant;

use super::Device;

const MAX_KERNELS: usize = 1 << 20;

/// One run of one kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelTime {
    /// The step that it is part of, such as `linear`.
    pub step: &'static str,
    /// The dtypes and shapes that the step reads.
    pub inputs: String,
    /// The backend's name for the kernel.
    pub kernel: &'static str,
    /// When it started, from the start of the profile.
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
}

pub(super) struct Profile {
    began: Instant,
    kernels: Vec<KernelTime>,
}

impl Device {
    /// Starts to time each kernel, up to about a million of them. Meanwhile every op and program
    /// waits for its kernels, and none of them overlap, so the whole is slower. On a device with
    /// no timestamps, as in a browser, they fail.
    pub fn start_profile(&self) {
        *self.0.profile.lock() = Some(Profile { began: Instant::now(), kernels: Vec::new() });
    }

    /// Stops timing, and gives the kernels since [`start_profile`](Self::start_profile), in order.
    pub fn finish_profile(&self) -> Vec<KernelTime> {
        self.0.profile.lock().take().map(|profile| profile.kernels).unwrap_or_default()
    }

    pub(crate) fn is_profiling(&self) -> bool {
        self.0.profile.lock().as_ref().is_some_and(|profile| profile.kernels.len() < MAX_KERNELS)
    }

    /// Adds a run of `plan` that has just ended.
    pub(crate) fn add_to_profile(&self, plan: &Plan, timings: Vec<Timing>) {
        let Some(Profile { began, kernels }) = &mut *self.0.profile.lock() else { return };
        // The device's clock has no common origin with the host's.
        let length = timings.last().map_or(Duration::ZERO, |last| last.span.end);
        let earliest = kernels.last().map_or(Duration::ZERO, |last| last.start + last.duration);
        let origin = began.elapsed().saturating_sub(length).max(earliest);
        kernels.extend(timings.into_iter().map(|Timing { step, kernel, span }| {
            let inputs = plan.steps[step].inputs().into_iter();
            let inputs = inputs.map(|view| format!("{}{:?}", view.dtype, view.shape));
            KernelTime {
                step: plan.steps[step].name(),
                inputs: Vec::from_iter(inputs).join(", "),
                kernel,
                start: origin + span.start,
                duration: span.end.saturating_sub(span.start),
            }
        }));
    }
}
