//! Tables, and which of a row's dtypes and modes each tier takes.

use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;

use super::mode::{EAGER, Execution, MODES, Mode, PORTABLE, REPLAYED, SHARDED};
use super::types::Types;
use super::{Experiment, Problem};
use crate::case::{Case, Check};

/// How many of a table's random rows each tier has.
const QUICK_RANDOM_ROWS: usize = 3;
const FULL_RANDOM_ROWS: usize = 24;

/// One line of a table. `spec` holds the sizes and options that its op needs.
#[derive(Clone, Copy)]
pub struct Row<Spec> {
    name: &'static str,
    types: &'static [Types],
    reach: Reach,
    pinned: Option<&'static Mode>,
    spec: Spec,
}

#[derive(Clone, Copy, PartialEq)]
enum Reach {
    EveryType,
    ListedTypes,
    Heavy,
    Large,
}

/// A row that the quick tier runs in `types`, and the full tier in all the table's types.
pub const fn row<Spec>(name: &'static str, types: &'static [Types], spec: Spec) -> Row<Spec> {
    Row { name, types, reach: Reach::EveryType, pinned: None, spec }
}

/// A row that makes sense only in `types`.
pub const fn only<Spec>(name: &'static str, types: &'static [Types], spec: Spec) -> Row<Spec> {
    Row { name, types, reach: Reach::ListedTypes, pinned: None, spec }
}

/// A row too slow to run in every way. The quick tier has it in the table's home mode, and the full
/// tier also with portable kernels and in shards.
pub const fn heavy<Spec>(name: &'static str, types: &'static [Types], spec: Spec) -> Row<Spec> {
    Row { name, types, reach: Reach::Heavy, pinned: None, spec }
}

/// Like [`heavy`], but for the full tier alone.
pub const fn large<Spec>(name: &'static str, types: &'static [Types], spec: Spec) -> Row<Spec> {
    Row { name, types, reach: Reach::Large, pinned: None, spec }
}

impl<Spec> Row<Spec> {
    /// Gives the row this mode in the quick tier, in place of whichever it would be dealt.
    pub const fn also(mut self, mode: &'static Mode) -> Self {
        self.pinned = Some(mode);
        self
    }

    fn is_light(&self) -> bool {
        matches!(self.reach, Reach::EveryType | Reach::ListedTypes)
    }
}

/// The rows of one op or fusion.
pub struct Table<'a, Spec> {
    pub name: &'static str,
    /// Whether the rows are several ops, which only a compiled program fuses.
    pub is_fusion: bool,
    pub types: &'a [Types],
    pub rows: &'a [Row<Spec>],
    /// Draws the spec of a further row.
    pub random: Option<fn(&mut Rng) -> Spec>,
    pub pose: fn(Spec, Types) -> Problem,
}

impl<Spec: Copy + Send + Sync + 'static> Table<'_, Spec> {
    /// In the quick tier, a row runs in the table's home mode, which reaches the tuned kernels,
    /// and the other modes are dealt out among the rows so that the table meets each.
    pub fn cases(&self) -> Vec<Case> {
        let home = if self.is_fusion { REPLAYED } else { EAGER };
        let mut deck = MODES.iter().filter(|mode| mode.name != home.name).cycle();
        let (light, slow): (Vec<&Row<_>>, _) = self.rows.iter().partition(|row| row.is_light());
        let unpinned = light.iter().filter(|row| row.pinned.is_none()).count();
        let hand_size = (MODES.len() - 1).div_ceil(unpinned);

        let mut cases = Vec::new();
        for row in slow {
            for &types in row.types {
                cases.extend([&home, &PORTABLE, &SHARDED].map(|mode| {
                    let quick = row.reach == Reach::Heavy && mode.name == home.name;
                    self.case(row.name, row.spec, types, mode, quick)
                }));
            }
        }
        for row in light {
            let hand = match row.pinned {
                Some(mode) => vec![mode],
                None => deck.by_ref().take(hand_size).collect(),
            };
            let hand = hand.into_iter().zip(row.types.iter().cycle());
            let mut quick: Vec<_> = hand.map(|(mode, &types)| (mode.name, types)).collect();
            quick.extend(row.types.iter().map(|&types| (home.name, types)));
            let every_type = if row.reach == Reach::EveryType { self.types } else { row.types };
            let is_known = |types| every_type.contains(types);
            assert!(
                row.types.iter().all(is_known),
                "{} lists types that its table lacks",
                row.name
            );
            for &types in every_type {
                cases.extend(MODES.iter().map(|mode| {
                    self.case(row.name, row.spec, types, mode, quick.contains(&(mode.name, types)))
                }));
            }
        }
        let Some(random) = self.random else { return cases };
        for number in 0..FULL_RANDOM_ROWS {
            let name = format!("random_{number:02}");
            let mut rng = Rng::with_seed(seed(&(self.name, &name)));
            let (spec, types) = (random(&mut rng), self.types[rng.usize(..self.types.len())]);
            let dealt = deck.next().filter(|_| number < QUICK_RANDOM_ROWS).map(|mode| mode.name);
            let case = |mode: &Mode| self.case(&name, spec, types, mode, Some(mode.name) == dealt);
            cases.extend(MODES.iter().map(case));
        }
        cases
    }

    fn case(&self, row: &str, spec: Spec, types: Types, mode: &Mode, quick: bool) -> Case {
        let name = format!("{}::{row}::{types}::{}", self.name, mode.name);
        let usual = if self.is_fusion { Execution::Compiled } else { Execution::Eager };
        let pose = self.pose;
        let experiment = Experiment {
            pose: Box::new(move || pose(spec, types)),
            execution: mode.execution.unwrap_or(usual),
            mode: mode.clone(),
            seed: seed(&name),
        };
        Case { name, quick, check: Check::Experiment(experiment) }
    }
}

/// A case draws the same numbers on every run and backend, whichever others run with it.
fn seed(name: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish()
}
