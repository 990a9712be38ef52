//! Estimates what steps cost, so that no submission nears the two seconds at which a desktop
//! driver resets its GPU.

use heapwise_backend::{DType, DeviceInfo, DeviceKind, DeviceOptions, Plan, Step, View};

use crate::steps::rules;

/// A discrete GPU of 100 GFLOP/s takes 0.7 seconds for this, and others get a quarter of it.
const DISCRETE_FLOPS: u64 = 1 << 36;
/// A byte from memory counts as so many operations.
const FLOPS_PER_BYTE: u64 = 32;
/// The least that matrix units gain.
const MATRIX_SPEEDUP: f64 = 8.0;
const HALVES: [DType; 2] = [DType::F16, DType::BF16];

/// What one submission to a device may hold.
#[derive(Clone, Copy)]
pub struct Pace {
    flops: f64,
    /// Whether matrix units take each of [`HALVES`].
    is_fast: [bool; 2],
}

impl Pace {
    pub fn new(info: &DeviceInfo, options: &DeviceOptions) -> Self {
        let usual =
            if info.kind == DeviceKind::Discrete { DISCRETE_FLOPS } else { DISCRETE_FLOPS / 4 };
        let flops = options.submission_flops.or(info.has_watchdog.then_some(usual));
        let period = options.interrupt.as_ref().map(|_| Self::between_interrupts(info));
        let flops = flops.into_iter().chain(period).min();
        let is_fast = HALVES.map(|dtype| info.fast_dtypes.contains(&dtype));
        Self { flops: flops.map_or(f64::INFINITY, |flops| flops.max(1) as f64), is_fast }
    }

    /// The operations that a slow device of this kind does in about half a second.
    pub fn between_interrupts(info: &DeviceInfo) -> u64 {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from).min(16) as u64;
        match info.kind {
            DeviceKind::Discrete => 1 << 41,
            DeviceKind::Cpu => cores() << 33,
            DeviceKind::Software => cores() << 28,
            _ => 1 << 37,
        }
    }

    /// The estimated operations of one submission, if those have a limit.
    pub fn flops_of(self, plan: &Plan) -> u64 {
        (plan.load * self.flops) as u64
    }

    /// The operations that moving so many bytes counts as.
    pub fn flops_of_bytes(bytes: u64) -> u64 {
        bytes.saturating_mul(FLOPS_PER_BYTE)
    }

    /// The cost of multiplying each element of `x` by so many numbers.
    pub(crate) fn matmul_flops(self, x: &View, each: usize) -> f64 {
        let is_fast = HALVES.into_iter().zip(self.is_fast).any(|half| half == (x.dtype, true));
        2.0 * x.len() as f64 * each as f64 / if is_fast { MATRIX_SPEEDUP } else { 1.0 }
    }

    /// Whether a step's arithmetic is more than a submission. Its bytes cannot be much more, since
    /// each operand is under 2 GiB.
    pub(crate) fn is_too_long(self, step: &Step) -> bool {
        rules(step).flops(self) > self.flops
    }

    /// The operations that a step counts as.
    pub(crate) fn cost(self, step: &Step) -> f64 {
        rules(step).flops(self).max(Self::flops_of_bytes(rules(step).bytes_moved(step)) as f64)
    }

    /// The share of a submission that a step takes.
    pub(crate) fn load(self, step: &Step) -> f64 {
        self.cost(step) / self.flops
    }
}
