//! The ways to run one problem, none of which may change its answer.

use std::ops::RangeInclusive;

use fastrand::Rng;
use heapwise_core::{Device, DeviceOptions, KernelSet, Residency};

use super::Problem;
use super::transfer::Placement;

#[derive(Clone, Debug)]
pub struct Mode {
    pub name: &'static str,
    /// `None` is eager for a single op, and compiled for a fusion.
    pub execution: Option<Execution>,
    pub placement: Placement,
    home: Home,
    /// About how many shards the largest operand has.
    shards: Option<RangeInclusive<usize>>,
    kernels: Option<KernelSet>,
    /// Whether a submission holds so little that steps are cut, and each goes alone.
    is_paced: bool,
    /// Whether kernels are rewritten to do the worst arithmetic that the specs allow.
    pub is_worst: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Execution {
    Eager,
    /// Compiled with one set of tensors, and run with others.
    Compiled,
    /// Run more than once with the tensors that it was compiled with, which get new contents.
    Replayed,
}

/// Where the inputs and the state live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Home {
    In(Residency),
    /// Under a budget that leaves them less than the largest takes, so that it overflows.
    OverBudget,
}

const PLAIN: Mode = Mode {
    name: "",
    execution: None,
    placement: Placement::Dense,
    home: Home::In(Residency::Device),
    shards: None,
    kernels: None,
    is_paced: false,
    is_worst: false,
};

pub const EAGER: Mode = Mode { name: "eager", execution: Some(Execution::Eager), ..PLAIN };
pub const REPLAYED: Mode = Mode { name: "replayed", execution: Some(Execution::Replayed), ..PLAIN };
pub const PORTABLE: Mode = Mode { name: "portable", kernels: Some(KernelSet::Portable), ..PLAIN };
pub const SHARDED: Mode = Mode { name: "sharded", shards: Some(2..=3), ..PLAIN };
pub const PACED: Mode = Mode { name: "paced", is_paced: true, ..PLAIN };

/// Only some backends have it, so it is never dealt in place of one of [`MODES`].
pub const WORST: Mode = Mode { name: "worst", is_worst: true, ..PLAIN };

pub const MODES: [Mode; 13] = [
    EAGER,
    REPLAYED,
    PORTABLE,
    SHARDED,
    Mode { name: "offset", placement: Placement::Offset, ..PLAIN },
    Mode { name: "primitive", kernels: Some(KernelSet::Primitive), ..PLAIN },
    Mode { name: "padded", placement: Placement::Padded, ..PLAIN },
    Mode { name: "splintered", shards: Some(5..=12), ..PLAIN },
    Mode { name: "strided", placement: Placement::Strided, ..PLAIN },
    Mode { name: "compiled", execution: Some(Execution::Compiled), ..PLAIN },
    Mode { name: "host", home: Home::In(Residency::Host), shards: Some(1..=3), ..PLAIN },
    Mode { name: "streamed", home: Home::OverBudget, shards: Some(4..=8), ..REPLAYED },
    PACED,
];

pub const SECOND_ORDER: Mode = Mode { name: "gradient_twice", ..EAGER };

/// Those in which a row's gradient is checked.
pub const GRADIENT_MODES: [Mode; 6] = [
    Mode { name: "gradient", ..EAGER },
    Mode { name: "gradient_strided", placement: Placement::Strided, ..EAGER },
    Mode { name: "gradient_compiled", execution: Some(Execution::Compiled), ..PLAIN },
    Mode { name: "gradient_sharded", ..SHARDED },
    Mode { name: "gradient_primitive", kernels: Some(KernelSet::Primitive), ..EAGER },
    SECOND_ORDER,
];

impl Mode {
    /// Narrows `base` to what the mode and the problem need.
    pub fn options(&self, base: &DeviceOptions, problem: &Problem, rng: &mut Rng) -> DeviceOptions {
        let share = self.shards.clone().map(|shards| {
            (problem.largest_operand_bytes() / rng.usize(shards)).max(1).next_multiple_of(256)
                as u64
        });
        let mut options = base.clone();
        options.kernels = self.kernels.unwrap_or(base.kernels);
        options.worst_arithmetic |= self.is_worst;
        options.max_buffer =
            [base.max_buffer, problem.max_buffer, share].into_iter().flatten().min();
        if self.is_paced {
            options.submission_flops = Some(problem.largest_operand_bytes().max(256) as u64);
        }
        if self.home == Home::OverBudget {
            // Results and temporaries are always on the device, and may be f32 where inputs are not.
            let budget = 32 * problem.largest_operand_bytes() as u64 + (256 << 10);
            options.budget = Some(base.budget.unwrap_or(u64::MAX).min(budget));
        }
        options
    }

    /// The handle on which to make the inputs and the state.
    pub fn home(&self, device: &Device, problem: &Problem) -> Device {
        match self.home {
            Home::In(residency) => device.with_residency(residency),
            Home::OverBudget => {
                let budget = device.memory().device.capacity.unwrap_or(0);
                let room = problem.largest_operand_bytes() as u64 / 2;
                device.with_overflow(budget.saturating_sub(room))
            }
        }
    }
}
