//! The settings of a draw, which are those of all its rows or else in a tensor.

use std::num::NonZeroUsize;

use heapwise_backend::{Scalar, View};

use crate::expr::{ExprBuilder, ExprRef};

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
    /// The length of [`words`](Self::words).
    pub const WORDS: usize = 11;

    /// Whether a draw reads `History::last_seen`.
    pub fn needs_last_seen(&self) -> bool {
        self.repetition_penalty.is_some_and(|penalty| penalty != 1.0)
    }

    /// Whether a draw reads `History::counts`.
    pub fn needs_counts(&self) -> bool {
        self.presence_penalty != 0.0 || self.frequency_penalty != 0.0
    }

    /// Its settings and its seed, as a row of `History::settings`.
    pub fn words(&self) -> [u32; Self::WORDS] {
        let temperature = if self.temperature_last { 1.0 } else { self.temperature };
        let count = |count: Option<usize>| count.and_then(|own| own.try_into().ok());
        let gap = self.min_p.filter(|&ratio| ratio > 0.0).map(|ratio| ratio.ln() * temperature);
        [
            if self.temperature > 0.0 { inverse(self.temperature) } else { 0.0 }.to_bits(),
            inverse(temperature).to_bits(),
            count(self.top_k.map(NonZeroUsize::get)).unwrap_or(u32::MAX),
            self.top_p.unwrap_or(1.0).to_bits(),
            gap.unwrap_or(f32::MIN).max(f32::MIN).to_bits(),
            self.repetition_penalty.unwrap_or(1.0).to_bits(),
            count(self.repetition_window).unwrap_or(u32::MAX),
            self.presence_penalty.to_bits(),
            self.frequency_penalty.to_bits(),
            self.seed as u32,
            (self.seed >> 32) as u32,
        ]
    }

    /// The settings that tell a draw which stages to run for rows that have their own. Many sets of rows
    /// have the same, and so share a plan.
    pub fn covering<'a>(rows: impl IntoIterator<Item = &'a Self>) -> Self {
        let (mut cover, mut ranks_all) = (Self::default(), false);
        for row in rows {
            if row.needs_last_seen() {
                (cover.repetition_penalty, cover.repetition_window) = (Some(2.0), Some(1));
            }
            if row.needs_counts() {
                cover.presence_penalty = 1.0;
            }
            if row.temperature > 0.0 {
                cover.temperature = 1.0;
                let rounded = |k: NonZeroUsize| k.checked_next_power_of_two().unwrap_or(k);
                cover.top_k = cover.top_k.max(row.top_k.map(rounded));
                if row.top_p.is_some_and(|share| share < 1.0) {
                    cover.top_p = Some(0.5);
                    ranks_all |= row.top_k.is_none();
                }
                if row.min_p.is_some_and(|ratio| ratio > 0.0) {
                    cover.min_p = Some(0.5);
                }
            }
        }
        cover.top_k = cover.top_k.filter(|_| !ranks_all);
        cover
    }

    /// Says which setting is out of its range, if one is. Every draw checks this.
    pub fn check(&self) -> Result<(), String> {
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

/// A factor that is a normal number, which no GPU flushes to zero.
pub(super) fn inverse(temperature: f32) -> f32 {
    temperature.recip().clamp(f32::MIN_POSITIVE, f32::MAX)
}

/// A place in [`Sampling::words`].
#[derive(Clone, Copy)]
pub(super) enum Word {
    /// The inverse of the temperature, or 0 for a greedy choice.
    Scale,
    /// That by which the cuts weigh the logits.
    CutScale,
    TopK,
    TopP,
    /// How far below the highest logit `min_p` cuts, as a negative number.
    MinGap,
    Repetition,
    Window,
    Presence,
    Frequency,
    SeedLow,
    SeedHigh,
}

/// `stages` says what to do. Its numbers count only if there is no table of each row's words.
#[derive(Clone, Copy)]
pub(super) struct Settings<'a> {
    pub stages: &'a Sampling,
    pub table: Option<&'a View>,
}

impl Settings<'_> {
    /// A row's word, in a map of `rank` axes with the rows first.
    pub fn word<'f>(self, f: &'f ExprBuilder, word: Word, rank: usize) -> ExprRef<'f> {
        match self.table {
            Some(table) => f.load(&table.with_layout(table.select(1, word as usize)).leading(rank)),
            None => f.word(self.stages.words()[word as usize]),
        }
    }

    /// The same, of a word that is a float.
    pub fn float<'f>(self, f: &'f ExprBuilder, word: Word, rank: usize) -> ExprRef<'f> {
        match self.table {
            Some(_) => self.word(f, word, rank).bits(Scalar::F32),
            None => f.float(f32::from_bits(self.stages.words()[word as usize])),
        }
    }
}
