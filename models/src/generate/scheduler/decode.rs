//! Queues decode steps, and takes their tokens.

use web_time::Instant;

use super::{Event, Scheduler, Sequence, draw, present};
use crate::generate::runner::{Tokens, buckets};
use crate::{Error, FinishReason, NewToken, Result};

impl Scheduler {
    /// Keeps the device some steps ahead, and waits for the oldest.
    pub(super) async fn decode(&mut self) -> Result<()> {
        let start = *self.decoded_at.get_or_insert_with(Instant::now);
        while self.in_flight < self.steps_to_queue() {
            match self.grow() {
                true => self.queue().await?,
                false if self.in_flight == 0 => self.preempt(),
                false => break,
            }
        }
        if self.in_flight == 0 {
            return Ok(());
        }
        let (readbacks, oldest) = (&mut present(&mut self.runner).readbacks, self.oldest);
        readbacks[oldest].wait_async().await?;
        (self.oldest, self.in_flight) = ((oldest + 1) % readbacks.len(), self.in_flight - 1);
        let now = *self.decoded_at.insert(Instant::now());
        self.timings.decode += now - start;
        self.timings.decoded_tokens += self.decoding.iter().flatten().count();
        self.receive(oldest, 0)
    }

    /// How many steps should be in flight. None is queued past the end of a row, or ahead of a hook.
    fn steps_to_queue(&self) -> usize {
        let most = self.runner.as_ref().filter(|_| !self.wants_prefill());
        let of_row = |row: &Option<Sequence>| match row {
            Some(own) if own.options.mask.is_some() => 1,
            Some(own) => own.left,
            None => 0,
        };
        let fewest = self.decoding.iter().map(of_row).min().unwrap_or(0);
        fewest.min(most.map_or(1, |runner| runner.readbacks.len()))
    }

    /// Gives each row the block for one more step, and says whether there were enough.
    pub(super) fn grow(&mut self) -> bool {
        let (free, mut rows) = (self.cache.free_blocks(), self.decoding.iter_mut().flatten());
        let has_room = rows.all(|own| self.cache.grow(own, own.tokens.len() + self.in_flight));
        self.has_new_blocks |= self.cache.free_blocks() < free;
        has_room
    }

    /// Sets the youngest sequence aside, so that the oldest always gets to its end.
    fn preempt(&mut self) {
        let youngest = self.running().map(|own| own.id).max();
        if let Some(mut sequence) = youngest.and_then(|id| self.retire(id, true)) {
            sequence.options.reuses_cache = true;
            self.waiting.insert(sequence.id, sequence);
            self.preemptions += 1;
        }
        self.close_gaps();
    }

    async fn queue(&mut self) -> Result<()> {
        let has_grown = std::mem::take(&mut self.has_new_blocks);
        let (runner, rows) = (present(&mut self.runner), self.decoding.iter().map(Option::as_ref));
        if !self.is_seated || has_grown {
            let (count, batch) = (self.decoding.len(), self.options.batch.get());
            let count = if self.pads { buckets::of_rows(count, batch) } else { count };
            self.seats.fill(rows.clone().map(|row| row.map(Sequence::seat)), count);
        }
        if !std::mem::replace(&mut self.is_seated, true) {
            runner.plan(Tokens::Newest, self.seats.rows(), 1)?;
            runner.seat(Tokens::Newest, &self.seats, rows.map(|row| Some(&row?.options)))?;
        } else if has_grown {
            runner.update_blocks(&self.seats)?;
        }
        let logits = runner.forward(Tokens::Newest, &[]).await?.expect("a decode step draws");
        let readback = (self.oldest + self.in_flight) % runner.readbacks.len();
        let masked = self.decoding.iter_mut().flatten().filter(|own| own.options.mask.is_some());
        let failures = draw(runner, (logits, readback), masked, self.decoder.config().vocab_size)?;
        self.in_flight += 1;
        failures.into_iter().for_each(|(id, error)| self.fail(id, error));
        Ok(())
    }

    /// Gives the rows from `first` on their tokens, which have arrived in a readback.
    pub(super) fn receive(&mut self, readback: usize, first: usize) -> Result<()> {
        self.losses = 0;
        for (row, at) in (first..self.decoding.len()).enumerate() {
            let Some(sequence) = &mut self.decoding[at] else { continue };
            let (runner, id) = (present(&mut self.runner), sequence.id);
            let token = read(&runner.readbacks[readback], row, sequence.options.top_logprobs)?;
            if !token.logprob.is_finite() {
                let (position, dtype) = (sequence.tokens.len(), self.dtype());
                self.fail(id, Error::NotFinite { position, dtype });
                continue;
            }
            let is_first = sequence.tokens.len() == sequence.prompt_length;
            let cached = is_first.then_some(sequence.cached);
            let finish = sequence.push(token.id, self.options.end_tokens.as_deref().unwrap_or(&[]));
            self.events.push_back((id, Event::Token { token, finish, cached }));
            if let Some(reason) = finish {
                // Steps in flight change nothing after an end token, which parks its row.
                let is_exact = self.in_flight == 0 || reason == FinishReason::Eos;
                self.retire(id, self.cache.can_rewind || is_exact);
            }
        }
        Ok(())
    }
}

fn read(readback: &heapwise::Readback, row: usize, top_logprobs: usize) -> Result<NewToken> {
    let (ids, logprobs) = (readback.get::<i32>(0)?, readback.get::<f32>(1)?);
    let (id, logprob) = (ids[row].cast_unsigned(), logprobs[row]);
    let mut token = NewToken { id, logprob, top_logprobs: Vec::new(), text: String::new() };
    if top_logprobs > 0 {
        let (top_ids, top) = (readback.get::<u32>(2)?, readback.get::<f32>(3)?);
        let each = top.len() / ids.len();
        let own = (row * each..).take(each.min(top_logprobs));
        token.top_logprobs.extend(own.map(|at| (top_ids[at], top[at])));
    }
    Ok(token)
}
