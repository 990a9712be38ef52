//! Estimates what steps cost, so that no submission nears the two seconds at which a desktop
//! driver resets its GPU.

use std::ops::Range;

use heapwise_backend::{Plan, Step, Transfer, View};

use crate::{DType, DeviceInfo, DeviceKind, DeviceOptions};

/// A discrete GPU of 100 GFLOP/s takes 0.7 seconds for this, and others get a quarter of it.
const DISCRETE_FLOPS: u64 = 1 << 36;

/// A byte from memory counts as so many operations.
const FLOPS_PER_BYTE: f64 = 32.0;

/// The least that matrix units gain.
const MATRIX_SPEEDUP: f64 = 8.0;

const HALVES: [DType; 2] = [DType::F16, DType::BF16];

/// What one submission to a device may hold.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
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

    /// The estimated operations of one of the [`stretches`](Self::stretches), if they have a limit.
    pub fn flops_of(self, stretch: &Plan) -> u64 {
        (stretch.load * self.flops) as u64
    }

    /// The operations that moving so many bytes counts as.
    pub fn flops_of_bytes(bytes: u64) -> u64 {
        (bytes as f64 * FLOPS_PER_BYTE) as u64
    }

    /// Whether a step's arithmetic is more than a submission. Its bytes cannot be much more, since
    /// each operand is under 2 GiB.
    pub fn is_too_long(self, step: &Step) -> bool {
        self.arithmetic(step) > self.flops
    }

    fn arithmetic(self, step: &Step) -> f64 {
        let product = |x: &View, each: usize| {
            let is_fast = HALVES.into_iter().zip(self.is_fast).any(|half| half == (x.dtype, true));
            2.0 * x.len() as f64 * each as f64 / if is_fast { MATRIX_SPEEDUP } else { 1.0 }
        };
        match step {
            Step::MatMul(step) => product(&step.a, step.b.shape[2]),
            Step::Linear(step) => {
                let gate = step.gate.iter().map(|gate| &gate.weight);
                let weights = step.parts.iter().map(|part| &part.weight).chain(gate);
                product(&step.x, weights.map(|weight| weight.shape[0]).sum())
            }
            Step::Attention(step) => product(&step.q, 2 * step.k.shape[1]),
            Step::Sort(step) => {
                let moved = 2 * step.keys.dtype.bytes(step.keys.len()) * step.passes() as u64;
                moved as f64 * FLOPS_PER_BYTE
            }
            _ => step
                .elementwise()
                .map_or(0.0, |map| map.out.len() as f64 * map.expr.nodes.len() as f64),
        }
    }

    /// The share of a submission that a step takes.
    fn load(self, step: &Step) -> f64 {
        let bytes = |view: &&View| view.dtype.bytes(view.len().min(view.span())) as f64;
        let moved: f64 = match step {
            // These touch only a few rows of a table or a cache.
            Step::Gather(_) => 2.0 * step.outputs().iter().map(bytes).sum::<f64>(),
            Step::Scatter(_) | Step::WriteRows(_) | Step::Rope(_) => {
                2.0 * step.inputs().iter().map(bytes).sum::<f64>()
            }
            _ => step.operands().iter().map(bytes).sum(),
        };
        self.arithmetic(step).max(moved * FLOPS_PER_BYTE) / self.flops
    }

    /// Cuts a plan into runs of steps that each fit a submission, and gives the first step of each.
    /// They all keep the plan's slots.
    pub fn stretches(self, plan: &Plan) -> Vec<(usize, Plan)> {
        let mut runs: Vec<(Range<usize>, f64)> = Vec::new();
        for (at, load) in plan.steps.iter().map(|step| self.load(step)).enumerate() {
            match runs.last_mut() {
                Some((run, total)) if *total + load <= 1.0 => {
                    (run.end, *total) = (at + 1, *total + load)
                }
                _ => runs.push((at..at + 1, load)),
            }
        }
        let stretch = |(run, load): (Range<usize>, f64)| {
            let own = plan.transfers.iter().filter(|transfer| run.contains(&transfer.step));
            let transfers = own.map(|&transfer| {
                let [step, after] =
                    [transfer.step, transfer.after].map(|at| at.saturating_sub(run.start));
                Transfer { step, after, ..transfer }
            });
            let (slots, steps) = (plan.slots.clone(), plan.steps[run.clone()].to_vec());
            (
                run.start,
                Plan { slots, steps, transfers: transfers.collect(), load, ..Plan::default() },
            )
        };
        runs.into_iter().map(stretch).collect()
    }
}

/// Where to halve a step that is too long: an operand, one of its axes, and the two runs.
pub(super) fn halves(step: &Step) -> Option<(usize, usize, [Range<usize>; 2])> {
    let last = step.operands().len() - 1;
    let (operand, axes) = match step {
        // The batch and the tokens, and only then the keys, whose pieces need a merge.
        Step::Attention(step) if step.q.shape[0] * step.q.shape[1] > 1 => (0, 2),
        Step::Attention(_) => (1, 2),
        Step::Sort(_) => (0, 1),
        _ => (last, usize::MAX),
    };
    let shape = step.operands()[operand].shape.clone();
    let (axis, &length) =
        shape.iter().take(axes).enumerate().rev().max_by_key(|&(_, length)| length)?;
    // Whole tiles on both sides of the cut keep the fast kernels.
    let middle = if length > 128 { (length / 2).next_multiple_of(64) } else { length / 2 };
    (middle > 0).then_some((operand, axis, [0..middle, middle..length]))
}
