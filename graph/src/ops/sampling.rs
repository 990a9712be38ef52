//! Chooses tokens on the device.

use std::hash::{Hash, Hasher};
use std::num::NonZeroUsize;

use heapwise_backend::DType::{F32, I32, U32};
use heapwise_backend::{
    self as backend, Layout, Noise, ReduceOp, RowForm, Scalar, Step, UnaryOp, View,
};

use super::random::{check_key, key_words};
use super::{Affine, Norm, TakeAlongAxis};
use crate::autodiff::Backward;
use crate::check::{self, Checked};
use crate::expr::threefry;
use crate::steps::Steps;
use crate::{Float, Op, Operands, Type, Types, Views};

/// The most columns, each of which has an exact f32 number.
const MAX_COLUMNS: usize = 1 << 24;

/// How to choose a token. The default is greedy. As in transformers, the penalties come first, then
/// the temperature, then `top_k`, `top_p` and `min_p`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// Divides the logits. At 0, the first of the highest is chosen.
    pub temperature: f32,
    /// Draws only among so many of the highest logits, and any that tie with the last of them.
    pub top_k: Option<NonZeroUsize>,
    /// Draws only among the likeliest of those, up to the one with which their share of the
    /// probability at this temperature reaches this number, from 0 to 1.
    pub top_p: Option<f32>,
    /// Draws only among those whose probability is at least this share of the highest, from 0 to 1.
    pub min_p: Option<f32>,
    /// Has `top_p` and `min_p` weigh the logits with no temperature, as llama.cpp does.
    pub temperature_last: bool,
    /// Divides the positive logits of tokens that have been seen, and multiplies the negative ones.
    pub repetition_penalty: Option<f32>,
    /// Only so many of the latest tokens count as seen.
    pub repetition_window: Option<usize>,
    /// Is taken from the logit of each token that has been drawn.
    pub presence_penalty: f32,
    /// Is taken from a token's logit for each time that it has been drawn.
    pub frequency_penalty: f32,
    /// Picks the random sequences, which are the same on every backend.
    pub seed: u64,
}

impl Sampling {
    /// Whether a draw reads `History::last_seen`.
    pub fn needs_last_seen(&self) -> bool {
        self.repetition_penalty.is_some_and(|penalty| penalty != 1.0)
    }

    /// Whether a draw reads `History::counts`.
    pub fn needs_counts(&self) -> bool {
        self.presence_penalty != 0.0 || self.frequency_penalty != 0.0
    }

    fn check(&self) -> Checked {
        let (any, share) = (f32::MIN..=f32::MAX, 0.0..=1.0);
        let positive = f32::MIN_POSITIVE..=f32::MAX;
        let settings = [
            ("temperature", Some(self.temperature), 0.0..=f32::MAX, "finite and at least 0"),
            ("top_p", self.top_p, share.clone(), "0 to 1"),
            ("min_p", self.min_p, share, "0 to 1"),
            ("repetition_penalty", self.repetition_penalty, positive, "finite and above 0"),
            ("presence_penalty", Some(self.presence_penalty), any.clone(), "finite"),
            ("frequency_penalty", Some(self.frequency_penalty), any, "finite"),
        ];
        settings.into_iter().try_for_each(|(name, value, range, wanted)| match value {
            Some(value) if !range.contains(&value) => {
                Err(format!("`{name}` must be {wanted}, not {value}"))
            }
            _ => Ok(()),
        })
    }
}

/// Draws a token from each row of logits, by a counter, and gives it with its log-softmax.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    /// The seed is not read: it is in the op's numbers, or else in a key.
    pub sampling: Sampling,
    /// Which of the streams, the last positions, the counts and the key are its further operands.
    pub has: [bool; 4],
}

// Settings with a NaN do not pass the checks.
impl Eq for Sample {}

impl Hash for Sample {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        ((self.sampling.temperature + 0.0).to_bits(), self.sampling.top_k, self.has).hash(hasher);
    }
}

impl Sample {
    fn further<'a, T>(&self, operands: &'a [T]) -> [Option<&'a T>; 4] {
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
        let [streams, last_seen, counts, key] = self.further(inputs);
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
        let [streams, last_seen, counts, key] = self.further(operands.inputs);
        let temperature = sampling.temperature;
        let noise = (temperature > 0.0).then(|| Noise {
            keys: steps.compute(U32, &counter.shape, |f| {
                let stream = streams.map_or_else(|| f.index(0), |streams| f.load(streams));
                let place = [stream, f.load(counter)].map(|word| word.cast(Scalar::U32));
                threefry(key_words(f, key, operands.numbers), place)[0]
            }),
            logit_scale: inverse(temperature).min(1.0),
            noise_scale: temperature.min(1.0),
        });
        let last_seen = last_seen.filter(|_| sampling.needs_last_seen());
        let counts = counts.filter(|_| sampling.needs_counts());
        let penalised = penalise(steps, sampling, logits, counter, [last_seen, counts]);
        let kept = match noise {
            Some(_) if !logits.is_empty() => cut(steps, sampling, &penalised),
            _ => penalised,
        };
        let [tokens, logprobs] = draw(steps, &kept, noise);
        if kept == *logits {
            return Views::from_iter([tokens, logprobs]);
        }
        // A token is as far below the likeliest in its log-softmax as in its logit.
        let [likeliest, highest] = draw(steps, logits, None).map(|view| view.leading(3));
        let lines = logits.leading(3);
        let [chosen, top] = [&tokens.leading(3), &likeliest].map(|ids| steps.lookup(&lines, ids));
        let logprobs = steps
            .compute(F32, &chosen.shape, |f| f.load(&chosen) - f.load(&top) + f.load(&highest));
        Views::from_iter([tokens, logprobs.with_layout(Layout::dense(&counter.shape))])
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let (logits, tokens) = (b.inputs[0], b.results[0].leading(2));
        b.like(1, || {
            let form = Norm {
                form: RowForm::LogSoftmax,
                axis: 1,
                eps: Float(0.0),
                affine: Affine::default(),
            };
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

/// A factor that is a normal number, which no GPU flushes to zero.
fn inverse(temperature: f32) -> f32 {
    temperature.recip().clamp(f32::MIN_POSITIVE, f32::MAX)
}

fn penalise(
    steps: &mut Steps,
    sampling: &Sampling,
    logits: &View,
    counter: &View,
    [last_seen, counts]: [Option<&View>; 2],
) -> View {
    if last_seen.is_none() && counts.is_none() {
        return logits.clone();
    }
    steps.compute(F32, &logits.shape, |f| {
        let mut logit = f.load(logits);
        if let Some((last_seen, penalty)) = last_seen.zip(sampling.repetition_penalty) {
            let position = f.load(last_seen);
            let mut is_seen = !position.less(0);
            if let Some(window) = sampling.repetition_window {
                let age = (f.load(&counter.leading(2)) - position).cast(Scalar::U32);
                is_seen = is_seen & !age.greater(f.word(window.try_into().unwrap_or(u32::MAX)));
            }
            let penalty = f.float(penalty);
            logit = logit.unless(is_seen, logit.less(0).select(logit * penalty, logit / penalty));
        }
        if let Some(counts) = counts {
            let count = f.load(counts).cast(Scalar::F32);
            logit = logit - count * f.float(sampling.frequency_penalty);
            logit = logit.unless(count.greater(0), logit - f.float(sampling.presence_penalty));
        }
        logit
    })
}

/// The logits, with -∞ for those that `top_k`, `top_p` or `min_p` leaves out.
fn cut(steps: &mut Steps, sampling: &Sampling, logits: &View) -> View {
    let (lines, columns) = (logits.leading(3), logits.shape[1]);
    let temperature = if sampling.temperature_last { 1.0 } else { sampling.temperature };
    let count = sampling.top_k.map_or(columns, |k| columns.min(k.get()));
    let share = sampling.top_p.unwrap_or(1.0);
    let best = (count < columns || share < 1.0).then(|| {
        let order = steps.rank(&lines, count, true);
        steps.lookup(&lines, &order)
    });
    let mut floors = Vec::from_iter(best.iter().map(|b| least_kept(steps, b, temperature, share)));
    if let Some(ratio) = sampling.min_p.filter(|&ratio| ratio > 0.0) {
        let top = match &best {
            Some(best) => best.part(1, 0, 1),
            None => steps.reduce(MAX, &lines.shape, &[1], |f| f.load(&lines)),
        };
        let gap = (ratio.ln() * temperature).max(f32::MIN);
        floors.push(steps.compute(F32, &top.shape, |f| f.load(&top) + f.float(gap)));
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

/// The last of each line of descending logits that has less than `share` of their weight before it.
fn least_kept(steps: &mut Steps, best: &View, temperature: f32, share: f32) -> View {
    let last = best.shape[1] - 1;
    if share == 1.0 {
        return best.part(1, last, 1);
    }
    let weights = steps.compute(F32, &best.shape, |f| {
        let gap = f.load(best) - f.load(&best.part(1, 0, 1));
        (gap * f.float(inverse(temperature))).unary(UnaryOp::Exp)
    });
    let totals = steps.running_totals((ReduceOp::Sum, Scalar::F32), &weights, None);
    let negated = steps.reduce(MAX, &best.shape, &[1], |f| {
        let before = f.load(&totals) - f.load(&weights);
        let is_kept = before.less(f.load(&totals.part(1, last, 1)) * f.float(share));
        -is_kept.select(f.load(best), f.load(&best.part(1, 0, 1)))
    });
    steps.compute(F32, &negated.shape, |f| -f.load(&negated))
}
