//! Turns the launches of a plan's steps into dispatches.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use heapwise_backend::{Plan, Step};

use crate::kernels::Launcher;
use crate::render::render;
use crate::{Binding, Capabilities, Dispatch, Grid, Schedule, custom};

/// The most workgroups along an axis that every device allows.
const MAX_GROUPS: usize = 65_535;

/// Chooses the dispatches of a plan.
///
/// # Panics
/// If a step is not [supported](crate::supports) or is another backend's custom kernel, which the engine never asks for.
pub fn lower(capabilities: &Capabilities, plan: &Plan) -> Schedule {
    let mut launcher = Launcher::new(capabilities, plan.slots.len());
    // The hash of a template's variable follows its contents, which never change.
    #[allow(clippy::mutable_key_type)]
    let mut modules = HashMap::new();
    let mut hazards = Hazards::default();
    let mut dispatches = Vec::new();
    // A backend may leave these to a copy engine, so each keeps its own dispatches.
    let transfers: HashSet<usize> = plan.transfers.iter().map(|transfer| transfer.step).collect();
    let mut steps = plan.steps.iter().enumerate().peekable();
    while let Some((at, step)) = steps.next() {
        if let Step::Custom(step) = step {
            let dispatch = custom::dispatch(at, step);
            let mut used = dispatch.bindings.clone();
            if let Grid::Indirect(slot) = dispatch.workgroups {
                used.push(Binding::whole(slot, false));
            }
            dispatches.push(Dispatch { barrier: hazards.needs_barrier(&used), ..dispatch });
            continue;
        }
        launcher.tiling = plan.tilings.get(&at).copied();
        let next = steps.peek().filter(|(next, _)| transfers.is_disjoint(&[at, *next].into()));
        let merged = next.and_then(|(_, next)| launcher.merged_launches(step, next));
        if merged.is_some() {
            steps.next();
        }
        let launches = merged.or_else(|| launcher.launches(step));
        for launch in launches.expect("every step is supported") {
            let module = modules
                .entry(launch.shader)
                .or_insert_with_key(|shader| Arc::new(render(capabilities, shader)));
            let mut params = bytemuck::cast_slice(&launch.params).to_vec();
            params.resize(module.params_bytes as usize, 0);
            dispatches.push(Dispatch {
                step: at,
                module: module.clone(),
                barrier: hazards.needs_barrier(&launch.bindings),
                bindings: launch.bindings,
                params,
                workgroups: Grid::Direct(grid(launch.groups)),
            });
        }
    }
    Schedule { scratch: launcher.scratch_bytes, dispatches }
}

/// Folds workgroups into rows. The shader skips the few that this adds.
fn grid(groups: usize) -> [u32; 3] {
    let rows = groups.div_ceil(MAX_GROUPS);
    [groups.div_ceil(rows) as u32, rows as u32, 1]
}

/// The slots that the dispatches since the last barrier use.
#[derive(Default)]
struct Hazards {
    used: HashSet<usize>,
    written: HashSet<usize>,
}

impl Hazards {
    /// Notes the next dispatch, and says whether it must wait for those before it.
    fn needs_barrier(&mut self, bindings: &[Binding]) -> bool {
        let conflicts = bindings.iter().any(|binding| {
            if binding.writes { &self.used } else { &self.written }.contains(&binding.slot)
        });
        if conflicts {
            self.used.clear();
            self.written.clear();
        }
        self.used.extend(bindings.iter().map(|binding| binding.slot));
        self.written.extend(bindings.iter().filter(|b| b.writes).map(|binding| binding.slot));
        conflicts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dispatch_waits_only_if_it_shares_a_written_slot() {
        let mut hazards = Hazards::default();
        let mut copy = |from, to| {
            let slots = [(from, false), (to, true)];
            hazards.needs_barrier(&slots.map(|(slot, writes)| Binding::whole(slot, writes)))
        };
        assert!(!copy(0, 1), "the first");
        assert!(!copy(0, 2), "read after read");
        assert!(copy(1, 3), "read after write, past another dispatch");
        assert!(!copy(2, 0), "both are behind the barrier");
        assert!(copy(4, 1), "write after read");
        assert!(copy(5, 1), "write after write");
    }

    #[test]
    fn a_grid_covers_its_workgroups_within_the_limit_of_an_axis() {
        for groups in [1, 65_535, 65_536, 131_071, 1 << 30] {
            let [columns, rows, _] = grid(groups).map(|count| count as usize);
            assert!(columns <= MAX_GROUPS && rows <= MAX_GROUPS);
            assert!((groups..groups + rows).contains(&(columns * rows)));
        }
    }
}
