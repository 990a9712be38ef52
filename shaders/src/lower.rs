//! Turns the launches of a plan's steps into dispatches.

use std::collections::{HashMap, HashSet};

use foldhash::fast::RandomState;
use heapwise_backend::{KernelCache, Plan, Step};

use crate::kernels::{Launcher, grids};
use crate::launch::{Launch, Shader};
use crate::render::render;
use crate::{Binding, Capabilities, Dispatch, Grid, Module, Schedule, custom};

/// The most workgroups along an axis that every device allows.
const MAX_GROUPS: usize = 65_535;

/// Chooses the dispatches of a plan.
///
/// # Panics
/// If a step is not [supported](crate::supports) or is another backend's custom kernel, which the engine never asks for.
pub fn lower(capabilities: &Capabilities, plan: &Plan) -> Schedule {
    lower_with(capabilities, &Modules::default(), plan)
}

/// The shaders that have been written for one device.
pub(crate) type Modules = KernelCache<Shader, Module>;

/// As [`lower`], writing only the shaders that are not among `modules`.
pub(crate) fn lower_with(capabilities: &Capabilities, modules: &Modules, plan: &Plan) -> Schedule {
    let mut launcher = Launcher::new(capabilities, plan.slots.len());
    launcher.is_lone_step = plan.is_lone_step();
    let dispatch = |launch: Launch| {
        let module = modules.get(&launch.shader).unwrap_or_else(|| {
            let module = render(capabilities, &launch.shader);
            modules.insert(launch.shader, module)
        });
        let mut params = bytemuck::cast_slice(&launch.params).to_vec();
        params.resize(module.params_bytes as usize, 0);
        let (bindings, patches) = (launch.bindings, launch.patches);
        let workgroups = Grid::Direct(grid(launch.groups));
        Dispatch { step: 0, module, barrier: false, bindings, params, patches, workgroups }
    };
    let mut by_form = HashMap::<_, Vec<Dispatch>, RandomState>::default();
    let mut hazards = Hazards::default();
    let (mut dispatches, mut filled_grids) = (Vec::new(), HashSet::new());
    // A backend may leave these to a copy engine, so each keeps its own dispatches.
    let transfers: HashSet<usize> = plan.transfers.iter().map(|transfer| transfer.step).collect();
    let mut steps = plan.steps.iter().enumerate().peekable();
    while let Some((at, step)) = steps.next() {
        if let Step::Custom(step) = step {
            let dispatch = custom::dispatch(at, step);
            let mut used = dispatch.bindings.clone();
            if let Grid::Indirect { slot, .. } = dispatch.workgroups {
                used.push(Binding::whole(slot, false));
            }
            dispatches.push(Dispatch { barrier: hazards.needs_barrier(&used), ..dispatch });
            continue;
        }
        launcher.tiling = plan.tilings.get(&at).copied();
        let is_kernel = |step: usize| !transfers.contains(&step);
        let next = steps.peek().filter(|&&(next, _)| is_kernel(at) && is_kernel(next));
        let merged = next.and_then(|(_, next)| launcher.merged_launches(step, next));
        let own = if let Some(launches) = merged {
            steps.next();
            Vec::from_iter(launches.into_iter().map(dispatch))
        } else {
            let (form, slots) = step.form();
            let known = by_form.entry((form, launcher.tiling)).or_insert_with_key(|(form, _)| {
                let launches = launcher.launches(form).expect("every step is supported");
                launches.into_iter().map(dispatch).collect()
            });
            let mut own = known.clone();
            // Scratch buffers have the same slots in a form as in the plan.
            for binding in own.iter_mut().flat_map(|dispatch| &mut dispatch.bindings) {
                binding.slot = slots.get(binding.slot).copied().unwrap_or(binding.slot);
            }
            own
        };
        for dispatch in own {
            if dispatch.module.name == grids::FILL && !filled_grids.insert(dispatch.module.key) {
                continue;
            }
            let barrier = hazards.needs_barrier(&dispatch.bindings);
            dispatches.push(Dispatch { step: at, barrier, ..dispatch });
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
    used: HashSet<usize, RandomState>,
    written: HashSet<usize, RandomState>,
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
