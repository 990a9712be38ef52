//! Tables, and which of a row's dtypes and modes each tier takes.

use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;
use heapwise_core::DType;

use super::mode::{
    EAGER, Execution, GRADIENT_MODES, MODES, Mode, PORTABLE, REPLAYED, SHARDED, WORST,
};
use super::types::Types;
use super::{Experiment, Problem};
use crate::Tier;
use crate::case::{Case, Check};

/// How many random rows a table has, in the quick tier and in all.
const QUICK_RANDOM_ROWS: usize = 3;
const RANDOM_ROWS: usize = 24;

/// The quick tier runs one row in so many with the worst arithmetic, from each table's first.
const QUICK_WORST_STRIDE: usize = 12;

/// One line of a table. In a table of several ops, its name is `op::what`. `spec` holds the sizes and options that its op needs.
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
    Brief,
    ListedTypes,
    Heavy,
    Large,
}

/// A row that the quick tier runs in `types`, and the full tier in all the table's types.
pub const fn row<Spec>(name: &'static str, types: &'static [Types], spec: Spec) -> Row<Spec> {
    Row { name, types, reach: Reach::EveryType, pinned: None, spec }
}

/// Like [`row`], for an op that has no tuned kernel to reach: the quick tier runs it only in the
/// mode that it is dealt.
pub const fn brief<Spec>(name: &'static str, types: &'static [Types; 1], spec: Spec) -> Row<Spec> {
    Row { name, types, reach: Reach::Brief, pinned: None, spec }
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
        matches!(self.reach, Reach::EveryType | Reach::Brief | Reach::ListedTypes)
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
        Self::cases_of_all(std::slice::from_ref(self))
    }

    /// Deals the modes out as if the tables were one.
    pub fn cases_of_all(tables: &[Self]) -> Vec<Case> {
        let home = if tables[0].is_fusion { REPLAYED } else { EAGER };
        let mut deck = MODES.iter().filter(|mode| mode.name != home.name).cycle();
        let rows = tables.iter().flat_map(|table| table.rows);
        let unpinned = rows.filter(|row| row.is_light() && row.pinned.is_none()).count();
        let hand_size = (MODES.len() - 1).div_ceil(unpinned);
        tables.iter().flat_map(|table| table.deal(&home, &mut deck, hand_size)).collect()
    }

    fn deal<'m>(
        &self,
        home: &Mode,
        deck: &mut impl Iterator<Item = &'m Mode>,
        hand_size: usize,
    ) -> Vec<Case> {
        let (light, slow): (Vec<&Row<_>>, _) = self.rows.iter().partition(|row| row.is_light());
        let mut cases = Vec::new();
        for row in slow {
            for &types in row.types {
                cases.extend([home, &PORTABLE, &SHARDED].map(|mode| {
                    let is_quick = row.reach == Reach::Heavy && mode.name == home.name;
                    let tier = if is_quick { Tier::Quick } else { Tier::Full };
                    self.case((row.name, self.op(row.name)), row.spec, types, mode, tier)
                }));
            }
        }
        for (number, row) in light.into_iter().enumerate() {
            self.worsen(row, number.is_multiple_of(QUICK_WORST_STRIDE), &mut cases);
            let hand = match row.pinned {
                Some(mode) => vec![mode],
                None => deck.by_ref().take(hand_size).collect(),
            };
            self.spread(row, home, hand, &mut cases);
            self.differentiate(row, &mut cases);
        }
        let Some(random) = self.random else { return cases };
        for number in 0..RANDOM_ROWS {
            let name = format!("random_{number:02}");
            let mut rng = Rng::with_seed(seed(&(self.name, &name)));
            let (spec, types) = (random(&mut rng), self.types[rng.usize(..self.types.len())]);
            let (dealt, op) = (deck.next().map(|mode| mode.name), self.op(&name));
            cases.extend(MODES.iter().map(|mode| {
                let tier = match Some(mode.name) == dealt {
                    true if number < QUICK_RANDOM_ROWS => Tier::Quick,
                    false if mode.name != home.name => Tier::Exhaustive,
                    _ => Tier::Full,
                };
                self.case((&name, op), spec, types, mode, tier)
            }));
        }
        cases
    }

    /// The full tier runs every dtype in the home mode, and takes them in turn for the other modes.
    fn spread(&self, row: &Row<Spec>, home: &Mode, hand: Vec<&Mode>, cases: &mut Vec<Case>) {
        let hand = hand.into_iter().zip(row.types.iter().cycle());
        let mut quick: Vec<_> = hand.map(|(mode, &types)| (mode.name, types)).collect();
        let at_home = row.types.iter().filter(|_| row.reach != Reach::Brief);
        quick.extend(at_home.map(|&types| (home.name, types)));
        let every_type = if row.reach == Reach::ListedTypes { row.types } else { self.types };
        let is_known = |types| every_type.contains(types);
        assert!(row.types.iter().all(is_known), "{} lists types that its table lacks", row.name);

        let first = (seed(&row.name) % every_type.len() as u64) as usize;
        for (turn, mode) in (first..).zip(&MODES) {
            cases.extend(every_type.iter().enumerate().map(|(index, &types)| {
                let tier = if quick.contains(&(mode.name, types)) {
                    Tier::Quick
                } else if mode.name == home.name || index == turn % every_type.len() {
                    Tier::Full
                } else {
                    Tier::Exhaustive
                };
                self.case((row.name, self.op(row.name)), row.spec, types, mode, tier)
            }));
        }
    }

    /// The cases with the worst arithmetic. They count for no op, so that all backends have as many.
    fn worsen(&self, row: &Row<Spec>, is_sampled: bool, cases: &mut Vec<Case>) {
        let every_type = if row.reach == Reach::ListedTypes { row.types } else { self.types };
        cases.extend(every_type.iter().map(|&types| {
            let tier = match row.types.iter().position(|&listed| listed == types) {
                Some(0) if is_sampled => Tier::Quick,
                Some(_) => Tier::Full,
                None => Tier::Exhaustive,
            };
            self.case((row.name, None), row.spec, types, &WORST, tier)
        }));
    }

    /// The cases of the gradient mode: each of its kinds in f32, and the first in the row's own types.
    fn differentiate(&self, row: &Row<Spec>, cases: &mut Vec<Case>) {
        let every_type = if row.reach == Reach::ListedTypes { row.types } else { self.types };
        let is_wide = |own: &&Types| {
            own.main == DType::F32 && ![DType::F16, DType::BF16].contains(&own.other)
        };
        let wide = row.types.iter().chain(every_type).find(is_wide);
        let own = row
            .types
            .iter()
            .filter(|&own| Some(own) != wide)
            .map(|own| (own, &GRADIENT_MODES[..1]));
        for (&types, modes) in wide.map(|wide| (wide, &GRADIENT_MODES[..])).into_iter().chain(own) {
            for mode in modes.iter().filter(|_| (self.pose)(row.spec, types).is_differentiable()) {
                let case =
                    self.case((row.name, self.op(row.name)), row.spec, types, mode, Tier::Full);
                let Check::Experiment(experiment) = case.check else { continue };
                cases.push(Case { check: Check::Gradient(experiment), ..case });
            }
        }
    }

    /// The one op that a row tests, if there is one.
    fn op(&self, row: &str) -> Option<&'static str> {
        let op = |row: &Row<Spec>| row.name.split_once("::").map(|(op, _)| op);
        match self.rows.iter().any(|row| op(row).is_some()) {
            true => self.rows.iter().find(|known| known.name == row).and_then(op),
            false => (!self.is_fusion).then_some(self.name),
        }
    }

    fn case(
        &self,
        (row, op): (&str, Option<&'static str>),
        spec: Spec,
        types: Types,
        mode: &Mode,
        tier: Tier,
    ) -> Case {
        let name = format!("{}::{row}::{types}::{}", self.name, mode.name);
        let usual = if self.is_fusion { Execution::Compiled } else { Execution::Eager };
        let pose = self.pose;
        let experiment = Experiment {
            pose: Box::new(move || pose(spec, types)),
            execution: mode.execution.unwrap_or(usual),
            mode: mode.clone(),
            seed: seed(&name),
        };
        Case { name, op, tier, check: Check::Experiment(experiment) }
    }
}

/// A case draws the same numbers on every run and backend, whichever others run with it.
fn seed(name: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish()
}
