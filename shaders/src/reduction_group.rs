//! How threads that work on one result combine their values; see `lib/reduction_group.wgsl`.

use std::iter::successors;

use minijinja::{Value, context};

use crate::launch::Launch;
use crate::{Capabilities, SubgroupSizes};

/// The most values that a thread reads from workgroup memory between two barriers.
const RADIX: usize = 16;

impl Launch {
    /// Sets `reduction_group` to groups of `size` neighbouring threads, a power of two.
    pub(crate) fn reduction_group(
        &mut self,
        capabilities: &Capabilities,
        size: usize,
    ) -> &mut Self {
        self.spread_reduction_group(capabilities, "reduction_group", 1, size)
    }

    /// Sets a variable to reduction groups whose members are `spacing` apart within `span` threads.
    pub(crate) fn spread_reduction_group(
        &mut self,
        capabilities: &Capabilities,
        name: &'static str,
        spacing: usize,
        span: usize,
    ) -> &mut Self {
        let Exchanges { shuffles, rounds } =
            Exchanges::new(capabilities.subgroups, self.shader.threads, spacing, span);
        self.shader.subgroups |= !shuffles.is_empty();
        let (size, rounds) = (span / spacing, rounds.into_iter().map(Vec::from).collect::<Value>());
        self.set(name, context! { size, shuffles, rounds })
    }
}

/// The steps in which the members of a reduction group learn each other's values.
struct Exchanges {
    /// The distance of each exchange within a subgroup.
    shuffles: Vec<usize>,
    /// The distance and the number of the values in each exchange through workgroup memory.
    rounds: Vec<[usize; 2]>,
}

impl Exchanges {
    fn new(sizes: Option<SubgroupSizes>, threads: usize, spacing: usize, span: usize) -> Self {
        // Only the smallest size is safe: some drivers report one size and run another.
        let sizes = sizes.filter(|sizes| sizes.max as usize <= threads);
        let reach = sizes.map_or(1, |sizes| sizes.min as usize).clamp(spacing, span);
        let rounds = powers(reach, RADIX, span).map(|from| [from, RADIX.min(span / from)]);
        Self { shuffles: powers(spacing, 2, reach).collect(), rounds: rounds.collect() }
    }
}

fn powers(first: usize, factor: usize, end: usize) -> impl Iterator<Item = usize> {
    successors(Some(first), move |power| Some(power * factor)).take_while(move |&power| power < end)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Follows `lib/reduction_group.wgsl` on 256 threads, in subgroups that really have `size`.
    fn sums(exchanges: &Exchanges, size: usize) -> Vec<usize> {
        let mut values = Vec::from_iter(0..256);
        for &distance in &exchanges.shuffles {
            assert!(distance < size, "a shuffle by {distance} leaves a subgroup of {size}");
            values = (0..256).map(|thread| values[thread] + values[thread ^ distance]).collect();
        }
        for &[distance, count] in &exchanges.rounds {
            let first = |thread: usize| thread & !((count - 1) * distance);
            let sum = |thread| (0..count).map(|i| values[first(thread) + i * distance]).sum();
            values = (0..256).map(sum).collect();
        }
        values
    }

    #[test]
    fn a_group_sums_its_members_in_subgroups_of_any_size() {
        // The last two report 32 and run 8, with and without the bounds that size control gives.
        let devices = [[8; 3], [16; 3], [64; 3], [128; 3], [8, 32, 8], [4, 32, 8]];
        for [min, max, size] in devices {
            for (spacing, span) in [(1, 256), (1, 32), (1, 4), (4, 64), (32, 256)] {
                let exchanges =
                    Exchanges::new(Some(SubgroupSizes { min, max }), 256, spacing, span);
                let reduction_group = |thread: usize| {
                    (thread / span * span + thread % spacing..)
                        .step_by(spacing)
                        .take(span / spacing)
                        .sum()
                };
                assert_eq!(
                    sums(&exchanges, size as usize),
                    Vec::<usize>::from_iter((0..256).map(reduction_group))
                );
            }
        }
    }
}
