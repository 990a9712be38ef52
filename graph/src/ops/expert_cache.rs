//! A cache on the device of the experts that the router has chosen lately.
//!
//! A directory gives each expert a place, and those below the number of slots are in the cache. The best
//! expert that a pass misses changes places with the worst cached one, the second best with the second worst,
//! and so on. No step waits for the host.
//!
//! A pass with no more ids than there are slots fetches each miss straight into its slot. A larger one
//! stages its misses, and keeps only those that gain.

use heapwise_backend::DType::I32;
use heapwise_backend::{
    self as backend, CopyRows, Gather, Layout, ReduceOp, Scalar, Scatter, Step, View,
};

use super::experts::{gate, product};
use super::{Activation, GroupedLinear};
use crate::autodiff::Backward;
use crate::check::{self, Checked};
use crate::expr::{ExprBuilder, ExprRef, map};
use crate::steps::{Steps, maps};
use crate::{Op, Operands, Type, Types, Views};

/// The rows of a directory. A place is stored less the expert's own number, so that zeros are a start.
const PLACE: usize = 0;
const RECENCY: usize = 1;
const FREQUENCY: usize = 2;
const HITS: usize = 3;
const ROWS: usize = 5;

/// Experts are ranked by comparing each pair.
const MAX_EXPERTS: usize = 1 << 12;
/// What an expert's recency gains from a pass in which every token chose it.
const FULL_GAIN: usize = 1 << 20;
/// A recency loses a quarter in each pass, which nearly keeps the experts that were used last.
const RECENCY_DECAY_SHIFT: i64 = 2;
/// A frequency fades over hundreds of passes and gains little from one, so it decides among the experts
/// that have been idle for a while.
const FREQUENCY_DECAY_SHIFT: i64 = 8;
const FREQUENCY_GAIN_SHIFT: i64 = 6;
/// Above any recency plus any frequency.
const PINNED: usize = 1 << 24;
/// The most bytes of experts that are fetched at a time, unless one is larger.
const STAGED_BYTES: u64 = 32 << 20;

const SUM: (ReduceOp, Scalar) = (ReduceOp::Sum, Scalar::I32);
const MAX: (ReduceOp, Scalar) = (ReduceOp::Max, Scalar::I32);

/// From the directory and the ids, to the new directory, the places and the moves.
///
/// An id's place is its slot, or else the number of slots plus its turn among the staged misses. The moves
/// give each turn's expert and then the slot that keeps it, or -1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RouteThroughCache {
    pub slots: usize,
}

/// What a pass knows of each expert, as vectors.
struct Census {
    /// Its place as it is stored.
    offsets: View,
    /// How many ids name it.
    uses: View,
    /// Its recency plus its frequency, with those uses.
    scores: View,
    slots: usize,
}

/// Whether the cache has a slot for each id, so that nothing need be staged.
fn fits(ids: &View, slots: usize) -> bool {
    ids.len() <= slots
}

/// The expert that one axis of an expression counts.
struct Expert<'a, 'c> {
    f: &'a ExprBuilder,
    census: &'c Census,
    axis: usize,
    rank: usize,
}

fn integer(f: &ExprBuilder, value: usize) -> ExprRef<'_> {
    f.word(value as u32).cast(Scalar::I32)
}

impl Census {
    /// The experts of the last `N` axes of an expression of this rank.
    fn along<'a, const N: usize>(&self, f: &'a ExprBuilder, rank: usize) -> [Expert<'a, '_>; N] {
        std::array::from_fn(|at| Expert { f, census: self, axis: rank - N + at, rank })
    }
}

impl<'a> Expert<'a, '_> {
    fn id(&self) -> ExprRef<'a> {
        self.f.index(self.axis).cast(Scalar::I32)
    }

    fn of(&self, vector: &View) -> ExprRef<'a> {
        self.f.load(&vector.leading(self.rank - self.axis))
    }

    fn place(&self) -> ExprRef<'a> {
        self.id() + self.of(&self.census.offsets)
    }

    fn is_used(&self) -> ExprRef<'a> {
        self.of(&self.census.uses).greater(0)
    }

    fn is_cached(&self) -> ExprRef<'a> {
        self.place().less(integer(self.f, self.census.slots))
    }

    fn is_missed(&self) -> ExprRef<'a> {
        self.is_used() & !self.is_cached()
    }

    fn score(&self) -> ExprRef<'a> {
        self.of(&self.census.scores)
    }
}

fn gain<'a>(f: &'a ExprBuilder, uses: ExprRef<'a>, tokens: usize) -> ExprRef<'a> {
    uses.minimum(integer(f, tokens)) * integer(f, FULL_GAIN / tokens)
}

fn aged_recency<'a>(old: ExprRef<'a>, gain: ExprRef<'a>) -> ExprRef<'a> {
    old - (old >> RECENCY_DECAY_SHIFT) + gain
}

fn aged_frequency<'a>(old: ExprRef<'a>, gain: ExprRef<'a>) -> ExprRef<'a> {
    old - (old >> FREQUENCY_DECAY_SHIFT) + (gain >> FREQUENCY_GAIN_SHIFT)
}

/// Reduces the last axis, and drops it.
fn fold(
    steps: &mut Steps,
    how: (ReduceOp, Scalar),
    shape: &[usize],
    term: impl for<'a> FnOnce(&'a ExprBuilder) -> ExprRef<'a>,
) -> View {
    let last = shape.len() - 1;
    steps.reduce(how, shape, &[last], term).with_layout(Layout::dense(&shape[..last]))
}

impl Op for RouteThroughCache {
    fn name(&self) -> &'static str {
        "route_through_cache"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (directory, ids, slots) = (inputs[0], inputs[1], self.slots);
        let [_, experts] = check::axes("directory", directory, ["5", "experts"])?;
        check::form("directory", directory, &[I32], &[ROWS.into(), experts])?;
        check::form("experts", ids, &[I32], &ids.shape)?;
        check::countable("the number of ids", ids.elements())?;
        let count = experts.get();
        require!(
            count <= MAX_EXPERTS,
            "there are {count} experts, past the limit of {MAX_EXPERTS}"
        );
        require!((1..=count).contains(&slots), "`slots` is {slots}, and there are {count} experts");
        let moves = Type::new(I32, &[2.into(), experts]);
        Ok([directory.clone(), ids.clone(), moves].into_iter().collect())
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let ([directory, all_ids], slots) = (operands.first(), self.slots);
        let (experts, pairs) = (directory.shape[1], all_ids.len());
        let tokens = pairs.checked_div(all_ids.shape.last().copied().unwrap_or(1)).unwrap_or(0);
        let ids = steps.reshape(all_ids, &[pairs]);
        let uses = fold(steps, SUM, &[experts, pairs], |f| {
            f.load(&ids).equals(f.index(0).cast(Scalar::I32))
        });
        let [offsets, recency, frequency] =
            [PLACE, RECENCY, FREQUENCY].map(|row| directory.with_layout(directory.select(0, row)));
        let (tokens, fits) = (tokens.clamp(1, FULL_GAIN), fits(all_ids, slots));
        let scores = steps.compute(I32, &[experts], |f| {
            let uses = f.load(&uses);
            let gain = gain(f, uses, tokens);
            let score =
                aged_recency(f.load(&recency), gain) + aged_frequency(f.load(&frequency), gain);
            if fits { score + integer(f, PINNED).unless(uses.equals(0), 0) } else { score }
        });
        let census = Census { offsets, uses, scores, slots };

        // The misses count up from 1 for the best, and the cached down from -1 for the worst.
        let turns = fold(steps, SUM, &[experts, experts], |f| {
            let [own, other] = census.along(f, 2);
            let is_tied = other.score().equals(own.score()) & !other.id().greater(own.id());
            let before = other.is_missed() & (other.score().greater(own.score()) | is_tied);
            let below =
                own.is_cached() & other.is_cached() & (other.score().less(own.score()) | is_tied);
            own.is_missed().select(before.cast(Scalar::I32), -below.cast(Scalar::I32))
        });
        let new_places = fold(steps, MAX, &[experts, experts], |f| {
            let [own, other] = census.along(f, 2);
            let (turn, lead) = (own.of(&turns), own.score() - other.score());
            let gains = turn.greater(0) & lead.greater(0) | turn.less(0) & lead.less(0);
            other.place().unless(!((turn + other.of(&turns)).equals(0) & gains), -1)
        });
        let moves = fold(steps, MAX, &[2, experts, experts], |f| {
            let [turn, expert] = census.along(f, 3);
            let moved = f.index(0).equals(0).select(expert.id(), expert.of(&new_places));
            moved.unless(!expert.of(&turns).equals(turn.id() + 1), -1)
        });
        let places = fold(steps, MAX, &[pairs, experts], |f| {
            let [expert] = census.along(f, 2);
            let fetched = if fits {
                expert.of(&new_places)
            } else {
                integer(f, slots - 1) + expert.of(&turns)
            };
            let place = expert.is_cached().select(expert.place(), fetched);
            place.unless(!f.load(&ids.leading(2)).equals(expert.id()), -1)
        });

        // Each entry follows from itself and the vectors above, so that it can change in place.
        let directory = steps.update(directory);
        steps.push(map(&directory, |f| {
            let ([expert], old) = (census.along(f, 2), f.output());
            let is = |row: usize| f.index(0).equals(row as i64);
            let (turn, new_place) = (expert.of(&turns), expert.of(&new_places));
            let counts = is(HITS).select(expert.is_used() & turn.less(0), turn.greater(0));
            let gain = gain(f, expert.of(&census.uses), tokens);
            (old + counts.cast(Scalar::I32))
                .unless(is(RECENCY), aged_recency(old, gain))
                .unless(is(FREQUENCY), aged_frequency(old, gain))
                .unless(is(PLACE), (new_place - expert.id()).unless(new_place.less(0), old))
        }));
        [directory, places.with_layout(Layout::dense(&all_ids.shape)), moves].into_iter().collect()
    }

    fn backward(&self, _: &Backward<'_, '_>) -> Checked {
        Ok(())
    }
}

/// [`GroupedLinear`] through caches: from `x`, the places, the moves, and each weight followed by its
/// cache, to the new caches and the product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CachedLinear(pub Option<Activation>);

impl Op for CachedLinear {
    fn name(&self) -> &'static str {
        "cached_linear"
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (moves, matrices) = (inputs[2], inputs[3..].as_chunks::<2>().0);
        let weights = matrices.iter().map(|[weight, _]| *weight);
        let plain = Vec::from_iter(inputs[..2].iter().copied().chain(weights));
        let product = GroupedLinear(self.0).check(&plain)?;
        let [slots, ..] = check::axes("cache", inputs[4], ["slots", "outputs", "inputs"])?;
        let [experts, n, k] = [0, 1, 2].map(|axis| inputs[3].shape[axis]);
        for [weight, cache] in matrices {
            check::form("cache", cache, &[weight.dtype], &[slots, n, k])?;
        }
        check::form("moves", moves, &[I32], &[2.into(), experts])?;
        require!(
            (1..=experts.get()).contains(&slots.get()),
            "`cache` has {slots:?} slots, and there are {experts:?} experts"
        );
        Ok(matrices.iter().map(|[_, cache]| (*cache).clone()).chain(product).collect())
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let ([x, places, moves, weight], matrices) =
            (operands.first(), operands.inputs[3..].as_chunks::<2>().0);
        let out = steps.temporary(x.dtype, &operands.results[matrices.len()].lengths());
        if weight.is_empty() || out.is_empty() {
            steps.push(maps::zero(&out));
            return matrices.iter().map(|[_, cache]| cache.clone()).chain([out]).collect();
        }
        let caches = Vec::from_iter(matrices.iter().map(|[_, cache]| {
            if cache.is_contiguous() { steps.update(cache) } else { steps.copy(cache) }
        }));
        // Every part claims all the experts, so it gets one kernel, and no bit depends on what is cached.
        let whole = product(steps, [x, places, weight], &out);
        let with = |weights: &[View]| backend::GroupedLinear {
            weight: weights[0].clone(),
            gate: self.0.map(|activation| gate(activation, &weights[1])),
            ..whole.clone()
        };
        let rows = matrices.iter().zip(&caches).map(|([weight, _], cache)| Rows {
            all: as_rows(steps, weight),
            cached: as_rows(steps, cache),
        });
        let (rows, slots) = (Vec::from_iter(rows), caches[0].shape[0]);

        let most_misses = places.len().min(weight.shape[0] - slots);
        let room = (STAGED_BYTES / matrices.len() as u64).min(steps.max_buffer);
        let at_a_time = (room / weight.dtype.bytes(rows[0].all.shape[1])).max(1) as usize;
        let runs = (0..most_misses).step_by(at_a_time).map(|first| {
            let count = at_a_time.min(most_misses - first);
            (first, [0, 1].map(|row| moves.with_layout(moves.select(0, row)).part(0, first, count)))
        });
        if fits(places, slots) {
            runs.for_each(|(_, moves)| {
                rows.iter().for_each(|own| own.fetch_into_slots(steps, moves.clone()))
            });
            let step = backend::GroupedLinear { all_experts: slots, ..with(&caches) };
            steps.push(Step::GroupedLinear(step));
        } else {
            steps.push(Step::GroupedLinear(with(&caches)));
            for (first, [ids, targets]) in runs {
                let staged = Vec::from_iter(
                    rows.iter().map(|own| own.stage(steps, &ids, &weight.shape[1..])),
                );
                let base = slots + first;
                steps.push(Step::GroupedLinear(backend::GroupedLinear {
                    base,
                    keep_missing: true,
                    ..with(&staged)
                }));
                // Only the first turns can have a slot.
                for (own, staged) in rows.iter().zip(&staged).filter(|_| first < slots) {
                    own.keep(steps, staged, &targets);
                }
            }
        }
        caches.into_iter().chain([out]).collect()
    }

    fn backward(&self, _: &Backward<'_, '_>) -> Checked {
        Err("it has no gradient; to train, use `grouped_linear`".into())
    }
}

/// One matrix of the experts, with a row for each.
struct Rows {
    all: View,
    cached: View,
}

impl Rows {
    fn fetch_into_slots(&self, steps: &mut Steps, [ids, targets]: [View; 2]) {
        let (table, out) = (self.all.clone(), self.cached.clone());
        steps.push(Step::CopyRows(CopyRows { table, ids, targets, out }));
    }

    /// Fetches some experts, as matrices of this shape.
    fn stage(&self, steps: &mut Steps, ids: &View, shape: &[usize]) -> View {
        let staged = steps.temporary(self.all.dtype, &[&ids.shape[..], shape].concat());
        let (table, ids, out) = (self.all.clone(), ids.clone(), as_rows(steps, &staged));
        steps.push(Step::Gather(Gather { table, ids, base: 0, keep_missing: true, skip: 0, out }));
        staged
    }

    fn keep(&self, steps: &mut Steps, staged: &View, slots: &View) {
        let (rows, ids, out) = (as_rows(steps, staged), slots.clone(), self.cached.clone());
        steps.push(Step::Scatter(Scatter { rows, ids, base: 0, out }));
    }
}

fn as_rows(steps: &mut Steps, matrices: &View) -> View {
    steps.reshape(matrices, &[matrices.shape[0], matrices.shape[1] * matrices.shape[2]])
}
