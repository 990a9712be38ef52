//! Attention over a KV cache. Only this file knows how one is laid out.
//!
//! A cache has a row for each position: in order for a lone sequence, and in blocks for several. If its
//! window is shorter than the context, each sequence has a ring of that length, with position `p` in row
//! `p % window`. Keys are rotated already, so their order is free.

use heapwise::nn::{self, AttentionOptions};
use heapwise::{DType, Error, Length, Tensor};

use super::{Context, MixedBatch};

/// A KV cache that was declared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KvCache {
    /// Its keys among the model's caches. Its values follow them.
    pub(crate) keys: usize,
    pub(crate) window: usize,
}

/// Where the rows of a pass are, in caches that serve more sequences than those.
pub(crate) struct Paging {
    /// i32 `[rows, columns]`.
    pub block_table: Tensor,
    /// i32 `[rows, tokens]`: where in those blocks each token goes, or a negative number for padding.
    pub token_slots: Tensor,
    /// i32 `[rows, 1]`: each row's ring or recurrent state, or -1 if it is idle.
    pub row_slots: Tensor,
}

impl Paging {
    /// The rows' own parts of a cache that has one for each slot.
    pub fn gather(&self, all: &Tensor) -> Result<Tensor, Error> {
        Ok(all.take(&self.row_slots.squeeze(1)?, 0)?.ignoring_bad_indices())
    }

    /// That cache with their new parts.
    pub fn scatter(&self, all: &Tensor, own: &Tensor) -> Result<Tensor, Error> {
        let each = all.shape()[1..].iter().product();
        let [mut blocks, rows] = [
            all.reshape(&[all.shape()[0], 1, 1, each])?,
            own.reshape(&[own.shape()[0], 1, 1, each])?,
        ];
        nn::write_paged_cache(&mut blocks, &rows, &self.row_slots)?;
        blocks.reshape(all.shape())
    }
}

/// Where new tokens go.
enum Places<'a> {
    /// In each row's own cache, from this position on.
    From(&'a Tensor),
    Paged {
        slots: &'a Tensor,
        block_table: &'a Tensor,
        mixed: Option<&'a MixedBatch>,
    },
}

impl Context<'_> {
    /// Adds new keys and values to a cache, and attends to it causally, within its window. All are
    /// `[batch, tokens, heads, width]`. A block that [shares](super::Blueprint::share) a cache adds none.
    pub fn attend(
        &mut self,
        cache: KvCache,
        q: &Tensor,
        new: Option<[&Tensor; 2]>,
        mut options: AttentionOptions<'_>,
    ) -> Result<Tensor, Error> {
        let (past, tokens) = (&self.past, q.length(1)?);
        let caches = &mut self.caches[self.places[cache.keys]..][..2];
        let slides = self.max_tokens > cache.window;
        if !slides || caches[0].shape()[1] > cache.window {
            options.window = slides.then_some(cache.window).or(options.window);
            let places = self.paging.map_or(Places::From(past), |own| Places::Paged {
                slots: &own.token_slots,
                block_table: &own.block_table,
                mixed: self.mixed,
            });
            return write_and_attend(caches, q, new, (places, past), options);
        }
        if !tokens.is_symbolic() && tokens.example() == 1 {
            let (window, is_padding) = (cache.window as i32, past.less(0)?);
            let (row, last_seen) =
                (is_padding.r#where(-1, (past % window)?)?, past.minimum(window - 1)?);
            let Some(Paging { row_slots, .. }) = self.paging else {
                return write_and_attend(caches, q, new, (Places::From(&row), &last_seen), options);
            };
            // Each ring is one block.
            let slots = row_slots.multiply(window)?.add(row.expand_dims(1)?)?;
            let slots = &is_padding.expand_dims(1)?.r#where(-1, slots)?;
            let places = Places::Paged { slots, block_table: row_slots, mixed: None };
            return write_and_attend(caches, q, new, (places, &last_seen), options);
        }
        let Some(paging) = self.paging else {
            return attend_past_the_ring(caches, q, new, past, options);
        };
        let mut own = [paging.gather(&caches[0])?, paging.gather(&caches[1])?];
        let attended = attend_past_the_ring(&mut own, q, new, past, options)?;
        for (all, own) in caches.iter_mut().zip(&own) {
            *all = paging.scatter(all, own)?;
        }
        Ok(attended)
    }
}

/// Writes the new tokens, and shows the first query the rows up to `last_seen`.
fn write_and_attend(
    caches: &mut [Tensor],
    q: &Tensor,
    new: Option<[&Tensor; 2]>,
    (places, last_seen): (Places<'_>, &Tensor),
    options: AttentionOptions<'_>,
) -> Result<Tensor, Error> {
    for (cache, rows) in caches.iter_mut().zip(new.into_iter().flatten()) {
        match places {
            Places::From(first) => nn::write_cache(cache, rows, first)?,
            Places::Paged { slots, .. } => nn::write_paged_cache(cache, rows, slots)?,
        }
    }
    let mut options = options;
    options.past = Some(last_seen);
    if let Places::Paged { block_table, mixed, .. } = places {
        options.block_table = Some(block_table);
        if let Some(mixed) = mixed {
            return mixed.attend(q, [&caches[0], &caches[1]], options);
        }
    }
    nn::attention_with(q, &caches[0], &caches[1], options)
}

/// Later tokens would overwrite rows that earlier ones still see. So the ring is unrolled into a line
/// with room for them all, and then filled from the end of that.
fn attend_past_the_ring(
    rings: &mut [Tensor],
    q: &Tensor,
    new: Option<[&Tensor; 2]>,
    past: &Tensor,
    mut options: AttentionOptions<'_>,
) -> Result<Tensor, Error> {
    let (window, tokens) = (rings[0].shape()[1], q.length(1)?);
    let (period, length) = (window as i32, tokens + window);
    let count = |length| Tensor::arange(q.device(), DType::I32, 0.into(), length, 1.into());
    // The position of the line's first row.
    let origin = past.subtract(period)?.maximum(0)?;
    let first = past.subtract(&origin)?;

    let unrolled = origin.expand_dims(1)?.add(count(length)?)?.remainder(period)?;
    let mut lines = [rows_of(&rings[0], &unrolled)?, rows_of(&rings[1], &unrolled)?];
    options.window = Some(window);
    let attended = write_and_attend(&mut lines, q, new, (Places::From(&first), &first), options)?;

    let last = past.add(tokens - 1)?.expand_dims(1)?;
    let latest = last.subtract(last.subtract(count(window.into())?)?.remainder(period)?)?;
    let kept = latest.subtract(origin.expand_dims(1)?)?.maximum(0)?;
    for (ring, line) in rings.iter_mut().zip(&lines) {
        *ring = rows_of(line, &kept)?;
    }
    Ok(attended)
}

/// `cache[b, ids[b, i]]`, as one lookup of whole rows.
fn rows_of(cache: &Tensor, ids: &Tensor) -> Result<Tensor, Error> {
    let (batch, length, row) = (cache.length(0)?, cache.length(1)?, &cache.shape()[2..]);
    let starts =
        Tensor::arange(ids.device(), DType::I32, 0.into(), batch, 1.into())?.multiply(length)?;
    let all: Length = length * batch;
    let table = cache.reshape(&[all.get(), row[0], row[1]])?;
    Ok(table.take(&ids.add(starts.expand_dims(1)?)?, 0)?.ignoring_bad_indices())
}
