//! How threads that work on one result combine their values; see `lib/team.wgsl`.

use std::iter::successors;

use minijinja::{Value, context};

use crate::Capabilities;
use crate::launch::Launch;

/// The most values that a thread reads from workgroup memory between two barriers.
const RADIX: usize = 16;

impl Launch {
    /// Sets `team` to groups of `size` neighbouring threads, a power of two.
    pub(crate) fn team(&mut self, capabilities: &Capabilities, size: usize) -> &mut Self {
        self.spread_team(capabilities, "team", 1, size)
    }

    /// Sets a variable to teams whose members are `spacing` apart within `span` threads.
    pub(crate) fn spread_team(
        &mut self,
        capabilities: &Capabilities,
        name: &'static str,
        spacing: usize,
        span: usize,
    ) -> &mut Self {
        // Only the smallest size is safe: some drivers report one size and run another.
        let threads = self.shader.threads;
        let sizes = capabilities.subgroups.filter(|sizes| sizes.max as usize <= threads);
        let reach = sizes.map_or(1, |sizes| sizes.min as usize).clamp(spacing, span);
        let shuffles: Vec<_> = powers(spacing, 2, reach).collect();
        let rounds = powers(reach, RADIX, span).map(|from| vec![from, RADIX.min(span / from)]);
        self.shader.subgroups |= !shuffles.is_empty();
        let (size, rounds) = (span / spacing, rounds.collect::<Value>());
        self.set(name, context! { size, shuffles, rounds })
    }
}

fn powers(first: usize, factor: usize, end: usize) -> impl Iterator<Item = usize> {
    successors(Some(first), move |power| Some(power * factor)).take_while(move |&power| power < end)
}
