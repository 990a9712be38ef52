//! Chooses tokens on the device.

mod settings;

use std::hash::{Hash, Hasher};

use heapwise_backend::DType::{F32, I32, U32};
use heapwise_backend::{
    self as backend, Layout, Noise, ReduceOp, RowForm, Scalar, Step, UnaryOp, View,
};

pub use settings::Sampling;
use settings::{Settings, Word, inverse};

use super::random::{check_key, key_words};
use super::{Norm, TakeAlongAxis};
use crate::autodiff::Backward;
use crate::check::{self, Checked};
use crate::expr::threefry;
use crate::steps::Steps;
use crate::{Op, Operands, Type, Types, Views};

/// The most columns, each of which has an exact f32 number.
const MAX_COLUMNS: usize = 1 << 24;

/// Draws a token from each row of logits, by a counter, and gives it with its log-softmax.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    /// The seed is not read: it is in the op's numbers, or else in a key.
    pub sampling: Sampling,
    /// Which of the streams, the last positions, the counts, the key and the rows' settings are its
    /// further operands.
    pub has: [bool; 5],
}

// Settings with a NaN do not pass the checks.
impl Eq for Sample {}

impl Hash for Sample {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        ((self.sampling.temperature + 0.0).to_bits(), self.sampling.top_k, self.has).hash(hasher);
    }
}

impl Sample {
    fn further<'a, T>(&self, operands: &'a [T]) -> [Option<&'a T>; 5] {
        let mut rest = operands[2..].iter();
        self.has.map(|has| has.then(|| rest.next()).flatten())
    }
}

impl Op for Sample {
    fn name(&self) -> &'static str {
        "sample"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (logits, counter, sampling) = (inputs[0], inputs[1], &self.sampling);
        check::floats(&[logits])?;
        let [rows, columns] = check::axes("logits", logits, ["rows", "columns"])?;
        require!(
            (1..=MAX_COLUMNS).contains(&columns.get()),
            "`logits` must have 1 to {MAX_COLUMNS} columns, not {columns:?}"
        );
        check::form("counter", counter, &[I32], &[rows])?;
        sampling.check()?;
        let [streams, last_seen, counts, key, settings] = self.further(inputs);
        if let Some(settings) = settings {
            check::form("settings", settings, &[U32], &[rows, Sampling::WORDS.into()])?;
            require!(key.is_none(), "rows with their own `settings` have seeds, and take no `key`");
        }
        streams.map_or(Ok(()), |streams| check::form("streams", streams, &[I32], &[rows]))?;
        key.map_or(Ok(()), |key| check_key(key))?;
        let tables = [
            ("last_seen", last_seen, sampling.needs_last_seen()),
            ("counts", counts, sampling.needs_counts()),
        ];
        for (name, table, _) in tables.into_iter().filter(|&(_, _, is_needed)| is_needed) {
            let table = table.ok_or_else(|| format!("a penalty needs the history's `{name}`"))?;
            check::form(name, table, &[I32], &logits.shape)?;
        }
        Ok([I32, F32].into_iter().map(|dtype| Type::new(dtype, &[rows])).collect())
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let ([logits, counter], sampling) = (operands.first(), &self.sampling);
        let [streams, last_seen, counts, key, table] = self.further(operands.inputs);
        let (settings, temperature) = (Settings { stages: sampling, table }, sampling.temperature);
        let noise = (temperature > 0.0).then(|| Noise {
            keys: steps.compute(U32, &counter.shape, |f| {
                let stream = streams.map_or_else(|| f.index(0), |streams| f.load(streams));
                let place = [stream, f.load(counter)].map(|word| word.cast(Scalar::U32));
                let seed = match table {
                    Some(_) => [Word::SeedLow, Word::SeedHigh].map(|own| settings.word(f, own, 1)),
                    None => key_words(f, key, operands.numbers),
                };
                threefry(seed, place)[0]
            }),
            logit_scale: table.map_or(inverse(temperature).min(1.0), |_| 1.0),
            noise_scale: table.map_or(temperature.min(1.0), |_| 1.0),
        });
        let last_seen = last_seen.filter(|_| sampling.needs_last_seen());
        let counts = counts.filter(|_| sampling.needs_counts());
        let penalised = penalise(steps, settings, logits, counter, [last_seen, counts]);
        let (mut kept, mut greedy) = (penalised.clone(), None);
        if noise.is_some() && !logits.is_empty() {
            kept = cut(steps, settings, &penalised);
            if table.is_some() {
                let [best, _] = greedy.insert(draw(steps, &penalised, None));
                kept = temper(steps, settings, &kept, best);
            }
        }
        let [tokens, logprobs] = draw(steps, &kept, noise);
        if kept == *logits {
            return Views::from_iter([tokens, logprobs]);
        }
        // A token is as far below the likeliest in its log-softmax as in its logit.
        let greedy = greedy.filter(|_| penalised == *logits);
        let [likeliest, highest] =
            greedy.unwrap_or_else(|| draw(steps, logits, None)).map(|view| view.leading(3));
        let lines = logits.leading(3);
        let [chosen, top] = [&tokens.leading(3), &likeliest].map(|ids| steps.lookup(&lines, ids));
        let logprobs = steps
            .compute(F32, &chosen.shape, |f| f.load(&chosen) - f.load(&top) + f.load(&highest));
        Views::from_iter([tokens, logprobs.with_layout(Layout::dense(&counter.shape))])
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let (logits, tokens) = (b.inputs[0], b.results[0].leading(2));
        b.like(1, || {
            let form = Norm::plain(RowForm::LogSoftmax, 1);
            logits.f32().then(form).with(TakeAlongAxis(1), &[tokens])
        })
    }
}

fn draw(steps: &mut Steps, logits: &View, noise: Option<Noise>) -> [View; 2] {
    let outs = [I32, F32].map(|dtype| steps.temporary(dtype, &logits.shape[..1]));
    let [tokens, logprobs] = outs.clone();
    steps.push(Step::Sample(backend::Sample { logits: logits.clone(), noise, tokens, logprobs }));
    outs
}

/// Logits that give each row its own temperature, in a draw at a temperature of 1.
fn temper(steps: &mut Steps, settings: Settings<'_>, logits: &View, best: &View) -> View {
    let top = steps.lookup(&logits.leading(3), &best.leading(3));
    let top = top.with_layout(Layout::dense(&[logits.shape[0], 1]));
    steps.compute(F32, &logits.shape, |f| {
        let scale = settings.float(f, Word::Scale, 2);
        let scaled = (f.load(logits) - f.load(&top)) * scale;
        let others = scaled.unless(!(scale.greater(0) & scaled.equals(scaled)), f32::NEG_INFINITY);
        others.unless(f.index(1).equals(f.load(&best.leading(2)).cast(Scalar::U32)), 0.0)
    })
}

fn penalise(
    steps: &mut Steps,
    settings: Settings<'_>,
    logits: &View,
    counter: &View,
    [last_seen, counts]: [Option<&View>; 2],
) -> View {
    let mut logits = logits.clone();
    if let Some(last_seen) = last_seen {
        logits = steps.compute(F32, &logits.shape, |f| {
            let (logit, position) = (f.load(&logits), f.load(last_seen));
            let mut is_seen = !position.less(0);
            if settings.stages.repetition_window.is_some() {
                let age = (f.load(&counter.leading(2)) - position).cast(Scalar::U32);
                is_seen = is_seen & !age.greater(settings.word(f, Word::Window, 2));
            }
            let penalty = settings.float(f, Word::Repetition, 2);
            logit.unless(is_seen, logit.less(0).select(logit * penalty, logit / penalty))
        });
    }
    if let Some(counts) = counts {
        logits = steps.compute(F32, &logits.shape, |f| {
            let count = f.load(counts).cast(Scalar::F32);
            let logit = f.load(&logits) - count * settings.float(f, Word::Frequency, 2);
            logit.unless(count.greater(0), logit - settings.float(f, Word::Presence, 2))
        });
    }
    logits
}

/// The logits, with -∞ for those that `top_k`, `top_p` or `min_p` leaves out.
fn cut(steps: &mut Steps, settings: Settings<'_>, logits: &View) -> View {
    let (lines, columns, stages) = (logits.leading(3), logits.shape[1], settings.stages);
    let count = stages.top_k.map_or(columns, |k| columns.min(k.get()));
    let has_share = stages.top_p.is_some_and(|share| share < 1.0);
    let has_count = count < columns || stages.top_k.is_some() && settings.table.is_some();
    let best = (has_count || has_share).then(|| {
        let order = steps.rank(&lines, count, true);
        steps.lookup(&lines, &order)
    });
    let mut floors = Vec::from_iter(best.iter().map(|b| least_kept(steps, settings, b, has_share)));
    if stages.min_p.is_some_and(|ratio| ratio > 0.0) {
        let top = match &best {
            Some(best) => best.part(1, 0, 1),
            None => steps.reduce(MAX, &lines.shape, &[1], |f| f.load(&lines)),
        };
        let floor =
            steps.compute(F32, &top.shape, |f| f.load(&top) + settings.float(f, Word::MinGap, 3));
        floors.push(floor);
    }
    if floors.is_empty() {
        return logits.clone();
    }
    let kept = steps.compute(F32, &lines.shape, |f| {
        let logit = f.load(&lines);
        let drop = |kept, floor| logit.less(f.load(floor)).select(f.float(f32::NEG_INFINITY), kept);
        floors.iter().fold(logit, drop)
    });
    kept.with_layout(Layout::dense(&logits.shape))
}

const MAX: (ReduceOp, Scalar) = (ReduceOp::Max, Scalar::F32);

/// The last of each line of descending logits that is among its `top_k`, and has less than `top_p` of
/// their weight before it.
fn least_kept(steps: &mut Steps, settings: Settings<'_>, best: &View, has_share: bool) -> View {
    let (last, top) = (best.shape[1] - 1, best.part(1, 0, 1));
    if !has_share && settings.table.is_none() {
        return best.part(1, last, 1);
    }
    let weighed = has_share.then(|| {
        let weights = steps.compute(F32, &best.shape, |f| {
            let gap = (f.load(best) - f.load(&top)) * settings.float(f, Word::CutScale, 3);
            gap.unary(UnaryOp::Exp).unless(!f.index(1).less(settings.word(f, Word::TopK, 3)), 0.0)
        });
        (steps.running_totals((ReduceOp::Sum, Scalar::F32), &weights, None), weights)
    });
    let negated = steps.reduce(MAX, &best.shape, &[1], |f| {
        let mut is_kept = f.index(1).less(settings.word(f, Word::TopK, 3));
        if let Some((totals, weights)) = &weighed {
            let before = f.load(totals) - f.load(weights);
            let share = settings.float(f, Word::TopP, 3);
            let is_within = before.less(f.load(&totals.part(1, last, 1)) * share);
            is_kept = is_kept & (is_within | !share.less(1));
        }
        // The first is always kept, and the others are no higher.
        (-f.load(best)).unless(!is_kept & f.index(1).greater(0), f32::NEG_INFINITY)
    });
    steps.compute(F32, &negated.shape, |f| {
        let has_cut = settings.float(f, Word::TopP, 3).less(1)
            | !settings.word(f, Word::TopK, 3).greater(f.word(last as u32 + 1));
        (-f.load(&negated)).unless(!has_cut, f32::NEG_INFINITY)
    })
}
