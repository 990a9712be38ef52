//! Admits waiting sequences in their order, and runs their prompts.

use web_time::Instant;

use super::{Scheduler, Sequence, draw, present};
use crate::Result;
use crate::generate::runner::{Tokens, buckets};

impl Scheduler {
    /// Whether the next step could be a prefill, once the steps in flight have drained.
    pub fn wants_prefill(&self) -> bool {
        !self.prefilling.is_empty()
            || !self.waiting.is_empty()
                && !self.is_short_of_blocks
                && self.running().count() < self.most_running
    }

    /// Chooses the rows of a prefill, and says whether there are any. Short prompts share one, and all
    /// end with its last token.
    pub(super) fn admit(&mut self) -> bool {
        if self.prefilling.is_empty() && !self.admit_next(None) {
            return false;
        }
        let tokens = self.prefilling[0].unread();
        let most = self.options.prefill_tokens() / tokens;
        while self.prefilling.len() < most && self.admit_next(Some(tokens)) {}
        true
    }

    /// Admits the first waiting sequence if it has room, and if it suits a pass of that many `tokens`.
    fn admit_next(&mut self, tokens: Option<usize>) -> bool {
        let running = self.running().count();
        let Some(first) = self.waiting.first_entry().filter(|_| running < self.most_running) else {
            return false;
        };
        let sequence = first.get();
        // A block is left for each running sequence, which would otherwise soon take this one's.
        let (length, spare) = match self.is_lockstep {
            true => (sequence.tokens.len() + sequence.left, 0),
            false => (sequence.tokens.len(), running),
        };
        let Some(cached) = self.cache.offer(sequence, length, spare) else {
            self.is_short_of_blocks = true;
            return false;
        };
        let (new, longest) = (sequence.tokens.len() - cached, self.options.longest_pass());
        let may_pad = self.pads && (self.cache.can_rewind || cached == 0);
        let padded = match tokens {
            Some(tokens) => {
                let repeats = |other| self.cache.gains_by_waiting(sequence, cached, other);
                if new > tokens || new < tokens && !may_pad || self.prefilling.iter().any(repeats) {
                    return false;
                }
                tokens
            }
            None if may_pad => {
                let last = (new - 1) % longest + 1;
                new - last + buckets::holding(last, longest)
            }
            None => new,
        };
        let mut sequence = first.remove();
        self.cache.admit(&mut sequence, length);
        sequence.tokens.reserve_exact(sequence.left);
        (sequence.cached, sequence.next) =
            (cached, sequence.tokens.len() as isize - padded as isize);
        self.prefilling.push(sequence);
        true
    }

    /// Runs the next chunk of the rows that were admitted. After their last, they decode.
    pub(super) async fn prefill(&mut self) -> Result<()> {
        let (unread, longest) = (self.prefilling[0].unread(), self.options.longest_pass());
        let (kind, tokens) =
            if unread > longest { (Tokens::Early, longest) } else { (Tokens::Last, unread) };
        let most = self.options.batch.get().min(self.options.prefill_tokens() / tokens);
        let rows = self.prefilling.len();
        let rows = if self.pads { rows.next_power_of_two().min(most) } else { rows };
        (self.is_seated, self.decoded_at) = (false, None);

        let (runner, start) = (present(&mut self.runner), Instant::now());
        runner.plan(kind, rows, tokens)?;
        self.timings.compile += start.elapsed();

        let start = Instant::now();
        self.seats.fill(self.prefilling.iter().map(Sequence::seat), rows);
        runner.seat(kind, &self.seats, self.prefilling.iter().map(|own| &own.options))?;
        let mut ids = Vec::from_iter(self.prefilling.iter().flat_map(|own| own.next_ids(tokens)));
        ids.resize(rows * tokens, 0);
        let Some(logits) = runner.forward(kind, &ids).await? else {
            self.prefilling[0].next += tokens.cast_signed();
            self.timings.prefill += start.elapsed();
            return Ok(());
        };
        for own in &self.prefilling {
            runner.start_history(own.slot, &own.options, &own.tokens, own.prompt_length)?;
        }
        let biased = self.prefilling.iter_mut().filter(|own| own.options.has_bias());
        let failures = draw(runner, (logits, 0), biased, self.decoder.config().vocab_size)?;
        runner.readbacks[0].wait_async().await?;
        self.timings.prefill += start.elapsed();
        let new = self.prefilling.iter().map(|own| own.tokens.len() - own.cached);
        self.timings.prompt_tokens += new.sum::<usize>();

        let first = self.decoding.len();
        self.decoding.extend(self.prefilling.drain(..).map(Some));
        failures.into_iter().for_each(|(id, error)| self.fail(id, error));
        self.receive(0, first)?;
        self.decoding[first..].iter_mut().flatten().for_each(|own| self.cache.publish(own));
        Ok(())
    }

    /// Runs a prompt of each bucket twice: once to plan and load its kernels, and once to record it.
    #[cfg(not(target_family = "wasm"))]
    pub(super) fn warm_up(&mut self) -> Result<()> {
        use heapwise::DeviceKind::{Cpu, Software};

        /// No further bucket is warmed after this long.
        const WARM_UP: std::time::Duration = std::time::Duration::from_secs(1);

        if !self.options.warm_up || matches!(self.decoder.device().info().kind, Cpu | Software) {
            return Ok(());
        }
        // A prompt leaves a place for its answer.
        let (start, most) = (Instant::now(), self.options.longest_sequence() - 1);
        let lengths = buckets::all(self.options.longest_pass()).map(|bucket| bucket.min(most));
        for length in lengths.take_while(|_| start.elapsed() < WARM_UP).flat_map(|own| [own; 2]) {
            let mut request = crate::RequestOptions::new(1);
            (request.sampling, request.reuses_cache) = (self.options.sampling, false);
            let limits = (self.decoder.config(), &self.options);
            self.submit(Sequence::new(0, &vec![0; length], request, limits)?);
            while !self.is_idle() {
                crate::generate::block_on(self.step())?;
            }
        }
        self.events.clear();
        self.start_again();
        Ok(())
    }

    /// A browser cannot wait here.
    #[cfg(target_family = "wasm")]
    pub(super) fn warm_up(&mut self) -> Result<()> {
        Ok(())
    }
}
