//! Chooses tokens on the device.

use std::num::NonZeroUsize;

use heapwise_backend::{Layout, Noise, ReduceOp, Sample, Scalar, Step, UnaryOp, View};

use crate::DType::{F32, I32, U32};
use crate::graph::Graph;
use crate::runtime::{Call, Site};
use crate::{Result, Tensor};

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
    /// Whether a draw reads [`History::last_seen`].
    pub fn needs_last_seen(&self) -> bool {
        self.repetition_penalty.is_some_and(|penalty| penalty != 1.0)
    }

    /// Whether a draw reads [`History::counts`].
    pub fn needs_counts(&self) -> bool {
        self.presence_penalty != 0.0 || self.frequency_penalty != 0.0
    }

    fn check(&self, site: &Site<'_>) -> Result<()> {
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
                Err(site.invalid(format_args!("`{name}` must be {wanted}, not {value}")))
            }
            _ => Ok(()),
        })
    }
}

/// What a draw knows of each row's sequence.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct History<'a> {
    /// i32 `[rows]`: the number of each row's random sequence, in place of the row's own index.
    pub streams: Option<&'a Tensor>,
    /// i32 `[rows, columns]`, for the repetition penalty: each token's latest position, on the scale
    /// of the counter, or a negative number if it has none.
    pub last_seen: Option<&'a Tensor>,
    /// i32 `[rows, columns]`, for the presence and frequency penalties: how often each was drawn.
    pub counts: Option<&'a Tensor>,
}

/// Draws a token from each row of `[rows, columns]` logits. Gives the tokens as i32 `[rows]`, and
/// the log-softmax of the logits at each, with no penalty, temperature or cut, as f32 `[rows]`.
///
/// `counter` is an i32 `[rows]`, such as the past length, that tells one draw from the next: the
/// same seed, row and counter give the same noise, and any others give independent noise.
pub fn sample(logits: &Tensor, counter: &Tensor, sampling: &Sampling) -> Result<(Tensor, Tensor)> {
    sample_with_history(logits, counter, sampling, History::default())
}

/// As [`sample`], with what the penalties need.
pub fn sample_with_history(
    logits: &Tensor,
    counter: &Tensor,
    sampling: &Sampling,
    history: History<'_>,
) -> Result<(Tensor, Tensor)> {
    let given = [Some(logits), Some(counter), history.streams, history.last_seen, history.counts];
    let operands = Vec::from_iter(given.into_iter().flatten());
    let mut call = Call::new("sample", &operands)?;
    call.require_floats(&[logits])?;
    let [rows, columns] = call.axes("logits", logits, ["rows", "columns"])?;
    call.require(
        (1..=MAX_COLUMNS).contains(&columns),
        format_args!("`logits` must have 1 to {MAX_COLUMNS} columns, not {columns}"),
    )?;
    call.require_form("counter", counter, &[I32], &[rows])?;
    sampling.check(&call)?;
    let wanted = [
        ("streams", history.streams, &[rows][..], history.streams.is_some()),
        ("last_seen", history.last_seen, logits.shape(), sampling.needs_last_seen()),
        ("counts", history.counts, logits.shape(), sampling.needs_counts()),
    ];
    let [streams, last_seen, counts] =
        wanted.map(|(name, tensor, shape, is_needed)| match tensor {
            _ if !is_needed => Ok(None),
            Some(tensor) => {
                call.require_form(name, tensor, &[I32], shape).map(|()| Some(call.input(tensor)))
            }
            None => Err(call.invalid(format_args!("a penalty needs the history's `{name}`"))),
        });
    let (streams, last_seen, counts) = (streams?, last_seen?, counts?);
    let (logits, counter) = (call.input(logits), call.input(counter));
    let graph = &mut call.graph;

    let noise = noise(graph, sampling, &counter, streams.as_ref());
    let penalised = penalise(graph, sampling, &logits, &counter, [last_seen, counts]);
    let kept = match noise {
        Some(_) if rows > 0 => cut(graph, sampling, &penalised),
        _ => penalised,
    };
    let [tokens, logprobs] = draw(graph, &kept, noise);
    if kept == logits {
        return call.finish([tokens, logprobs]).map(Into::into);
    }
    // A token is as far below the likeliest in its log-softmax as in its logit.
    let [likeliest, highest] = draw(graph, &logits, None).map(|view| view.leading(3));
    let lines = logits.leading(3);
    let [chosen, top] = [&tokens.leading(3), &likeliest].map(|ids| graph.lookup(&lines, ids));
    let logprobs =
        graph.compute(F32, &chosen.shape, |f| f.load(&chosen) - f.load(&top) + f.load(&highest));
    call.finish([tokens, logprobs.with_layout(Layout::dense(&[rows]))]).map(Into::into)
}

fn draw(graph: &mut Graph, logits: &View, noise: Option<Noise>) -> [View; 2] {
    let outs = [I32, F32].map(|dtype| graph.temporary(dtype, &logits.shape[..1]));
    let [tokens, logprobs] = outs.clone();
    graph.push(Step::Sample(Sample { logits: logits.clone(), noise, tokens, logprobs }));
    outs
}

/// A factor that is a normal number, which no GPU flushes to zero.
fn inverse(temperature: f32) -> f32 {
    temperature.recip().clamp(f32::MIN_POSITIVE, f32::MAX)
}

fn noise(
    graph: &mut Graph,
    sampling: &Sampling,
    counter: &View,
    streams: Option<&View>,
) -> Option<Noise> {
    let Sampling { temperature, seed, .. } = *sampling;
    (temperature > 0.0).then(|| Noise {
        keys: graph.compute(U32, &counter.shape, |f| {
            let stream = streams.map_or_else(|| f.index(0), |streams| f.load(streams));
            f.threefry(seed, [stream, f.load(counter)].map(|word| word.cast(Scalar::U32)))[0]
        }),
        logit_scale: inverse(temperature).min(1.0),
        noise_scale: temperature.min(1.0),
    })
}

fn penalise(
    graph: &mut Graph,
    sampling: &Sampling,
    logits: &View,
    counter: &View,
    [last_seen, counts]: [Option<View>; 2],
) -> View {
    if last_seen.is_none() && counts.is_none() {
        return logits.clone();
    }
    graph.compute(F32, &logits.shape, |f| {
        let mut logit = f.load(logits);
        if let Some((last_seen, penalty)) = last_seen.as_ref().zip(sampling.repetition_penalty) {
            let position = f.load(last_seen);
            let mut is_seen = !position.less(0);
            if let Some(window) = sampling.repetition_window {
                let age = (f.load(&counter.leading(2)) - position).cast(Scalar::U32);
                is_seen = is_seen & !age.greater(f.word(window.try_into().unwrap_or(u32::MAX)));
            }
            let penalty = f.float(penalty);
            logit = logit.unless(is_seen, logit.less(0).select(logit * penalty, logit / penalty));
        }
        if let Some(counts) = &counts {
            let count = f.load(counts).cast(Scalar::F32);
            logit = logit - count * f.float(sampling.frequency_penalty);
            logit = logit.unless(count.greater(0), logit - f.float(sampling.presence_penalty));
        }
        logit
    })
}

/// The logits, with -∞ for those that `top_k`, `top_p` or `min_p` leaves out.
fn cut(graph: &mut Graph, sampling: &Sampling, logits: &View) -> View {
    let (lines, columns) = (logits.leading(3), logits.shape[1]);
    let temperature = if sampling.temperature_last { 1.0 } else { sampling.temperature };
    let count = sampling.top_k.map_or(columns, |k| columns.min(k.get()));
    let share = sampling.top_p.unwrap_or(1.0);
    let best = (count < columns || share < 1.0).then(|| {
        let order = graph.rank(&lines, count, true);
        graph.lookup(&lines, &order)
    });
    let mut floors = Vec::from_iter(best.iter().map(|b| least_kept(graph, b, temperature, share)));
    if let Some(ratio) = sampling.min_p.filter(|&ratio| ratio > 0.0) {
        let top = match &best {
            Some(best) => best.part(1, 0, 1),
            None => graph.reduce(MAX, &lines.shape, &[1], |f| f.load(&lines)),
        };
        let gap = (ratio.ln() * temperature).max(f32::MIN);
        floors.push(graph.compute(F32, &top.shape, |f| f.load(&top) + f.float(gap)));
    }
    if floors.is_empty() {
        return logits.clone();
    }
    let kept = graph.compute(F32, &lines.shape, |f| {
        let logit = f.load(&lines);
        let drop = |kept, floor| logit.less(f.load(floor)).select(f.float(f32::NEG_INFINITY), kept);
        floors.iter().fold(logit, drop)
    });
    kept.with_layout(Layout::dense(&logits.shape))
}

const MAX: (ReduceOp, Scalar) = (ReduceOp::Max, Scalar::F32);

/// The last of each line of descending logits that has less than `share` of their weight before it.
fn least_kept(graph: &mut Graph, best: &View, temperature: f32, share: f32) -> View {
    let last = best.shape[1] - 1;
    if share == 1.0 {
        return best.part(1, last, 1);
    }
    let weights = graph.compute(F32, &best.shape, |f| {
        let gap = f.load(best) - f.load(&best.part(1, 0, 1));
        (gap * f.float(inverse(temperature))).unary(UnaryOp::Exp)
    });
    let totals = graph.scan((ReduceOp::Sum, Scalar::F32), &weights, None);
    let negated = graph.reduce(MAX, &best.shape, &[1], |f| {
        let before = f.load(&totals) - f.load(&weights);
        let is_kept = before.less(f.load(&totals.part(1, last, 1)) * f.float(share));
        -is_kept.select(f.load(best), f.load(&best.part(1, 0, 1)))
    });
    graph.compute(F32, &negated.shape, |f| -f.load(&negated))
}
