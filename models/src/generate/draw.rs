//! Draws each row's next token, and keeps the history that the penalties read.

use heapwise::nn::{self, History, Sampling};
use heapwise::{DType, Error, Tensor};

use super::rows::Row;
use super::state::{COUNTS, KEY, LAST_SEEN, PAST, STREAM};

/// Gives the tokens and their logprobs. `PAST` must be their position, which a draw depends on, so
/// that it does not depend on how the prompt was chunked.
pub(super) fn draw(
    logits: &Tensor,
    state: &mut [Tensor],
    sampling: &Sampling,
) -> Result<(Tensor, Tensor), Error> {
    let mut history = History::default();
    history.key = Some(&state[KEY]);
    history.streams = Some(&state[STREAM]);
    history.last_seen = Some(&state[LAST_SEEN]);
    history.counts = Some(&state[COUNTS]);
    let (token, logprob) = nn::sample_with_history(logits, &state[PAST], sampling, history)?;
    // Each use makes its own comparison, which then fuses into it.
    let is_drawn = || {
        let ids = Tensor::arange(logits.device(), DType::I32, 0, logits.shape()[1] as i32, 1)?;
        token.expand_dims(1)?.equal(&ids)
    };
    if sampling.needs_last_seen() {
        state[LAST_SEEN] = is_drawn()?.r#where(state[PAST].expand_dims(1)?, &state[LAST_SEEN])?;
    }
    if sampling.needs_counts() {
        state[COUNTS] = state[COUNTS].add(is_drawn()?.astype(DType::I32)?)?;
    }
    Ok((token, logprob))
}

/// Makes the history that of these rows.
pub(super) fn write_history(
    state: &mut [Tensor],
    rows: &[Row],
    sampling: &Sampling,
) -> Result<(), Error> {
    if sampling.temperature > 0.0 {
        // In place, since a new tensor would have the decode step recorded again.
        state[KEY].write(&[sampling.seed as u32, (sampling.seed >> 32) as u32])?;
        state[STREAM].write(&Vec::from_iter(rows.iter().map(|row| row.stream.cast_signed())))?;
    }
    write_table(&mut state[LAST_SEEN], rows, -1, |row, positions| {
        (0..).zip(&row.tokens).for_each(|(position, &id)| positions[id as usize] = position);
    })?;
    write_table(&mut state[COUNTS], rows, 0, |row, counts| {
        row.tokens[row.prompt_length..].iter().for_each(|&id| counts[id as usize] += 1);
    })
}

fn write_table(
    table: &mut Tensor,
    rows: &[Row],
    absent: i32,
    fill: impl Fn(&Row, &mut [i32]),
) -> Result<(), Error> {
    if table.is_empty() {
        return Ok(());
    }
    let mut numbers = vec![absent; table.len()];
    rows.iter().zip(numbers.chunks_mut(table.shape()[1])).for_each(|(row, line)| fill(row, line));
    table.write(&numbers)
}
