//! Admits waiting sequences in their order, and runs their prompts.

use web_time::Instant;

use super::{Scheduler, Sequence, draw, present};
use crate::generate::runner::{Tokens, buckets};
use crate::{Result, Timings};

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
        if self.waiting.is_empty() || self.running().count() >= self.most_running {
            return false;
        }
        let growing = self.running().filter(|own| own.may_outgrow_its_blocks()).count();
        let first = self.waiting.first_entry().expect("one is waiting");
        let sequence = first.get();
        // A block is left for each sequence that may grow, which would otherwise soon take this one's.
        let (length, spare) = match self.is_lockstep {
            true => (sequence.tokens.len() + sequence.left, 0),
            false => (sequence.tokens.len(), growing),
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

    /// Runs the next chunk of the rows that were admitted, with the decoding ones if it can. After
    /// their last chunk, they decode too.
    pub(super) async fn prefill(&mut self) -> Result<()> {
        let (unread, longest) = (self.prefilling[0].unread(), self.options.longest_pass());
        let (kind, tokens) =
            if unread > longest { (Tokens::Early, longest) } else { (Tokens::Last, unread) };
        (self.is_seated, self.decoded_at) = (false, None);
        let start = Instant::now();
        let (decodes, prompts) = self.plan_prefill(kind, tokens)?;
        self.timings.compile += start.elapsed();

        let (runner, start) = (present(&mut self.runner), Instant::now());
        let riders = self.decoding[..decodes].iter().map(Option::as_ref);
        let rows = riders.clone().chain(self.prefilling.iter().map(Some));
        self.seats.fill(rows.map(|row| row.map(Sequence::seat)), decodes + prompts);
        let ending = if kind == Tokens::Last { self.prefilling.len() } else { 0 };
        let drawn = riders.chain(self.prefilling[..ending].iter().map(Some));
        let seated_as = if self.is_mixed { Tokens::Newest } else { kind };
        runner.seat(seated_as, &self.seats, drawn.map(|row| Some(&row?.options)))?;
        let mut ids = Vec::from_iter(self.prefilling.iter().flat_map(|own| own.next_ids(tokens)));
        ids.resize(prompts * tokens, 0);
        let logits = match self.is_mixed {
            true => Some(runner.forward_mixed(&ids)?),
            false => runner.forward(kind, &ids).await?,
        };
        if kind == Tokens::Early {
            self.prefilling[0].next += tokens.cast_signed();
        }
        let Some(logits) = logits else {
            self.timings.prefill += start.elapsed();
            return Ok(());
        };
        for own in &self.prefilling[..ending] {
            runner.start_history(own.slot, &own.options, &own.tokens, own.prompt_length)?;
        }
        let masked =
            self.decoding[..decodes].iter_mut().flatten().filter(|own| own.options.mask.is_some());
        let biased = self.prefilling[..ending].iter_mut().filter(|own| own.options.has_bias());
        let failures =
            draw(runner, (logits, 0), masked.chain(biased), self.decoder.config().vocab_size)?;
        runner.readbacks[0].wait_async().await?;

        let (time, decoded) = (start.elapsed(), self.decoding[..decodes].iter().flatten().count());
        let decode = time.mul_f64(decoded as f64 / (decoded + ids.len()) as f64);
        let prompt_tokens =
            self.prefilling[..ending].iter().map(|own| own.tokens.len() - own.cached).sum();
        let prefill = time - decode;
        self.timings += Timings {
            prefill,
            decode,
            prompt_tokens,
            decoded_tokens: decoded,
            ..Timings::default()
        };

        let first = self.decoding.len();
        self.decoding.extend(self.prefilling.drain(..ending).map(Some));
        failures.into_iter().for_each(|(id, error)| self.fail(id, error));
        self.receive(0, first - decodes)?;
        self.decoding[first..].iter_mut().flatten().for_each(|own| self.cache.publish(own));
        Ok(())
    }

    /// Gives the rows of the pass with their padding: those that decode, and those of prompts.
    fn plan_prefill(&mut self, kind: Tokens, tokens: usize) -> Result<(usize, usize)> {
        let (batch, running) = (self.options.batch.get(), self.decoding.len());
        let can_mix = !self.is_lockstep && present(&mut self.runner).can_mix();
        self.is_mixed = can_mix && running > 0 && self.grow();
        // No decoding row is left waiting by this pass, so another may follow it.
        self.is_prefills_turn = self.is_mixed || can_mix && running == 0;

        let decodes = if self.is_mixed { running } else { 0 };
        let most = (batch - decodes).min(self.options.prefill_tokens() / tokens);
        let (runner, prompts) = (present(&mut self.runner), self.prefilling.len());
        let prompts = if self.pads { prompts.next_power_of_two().min(most) } else { prompts };
        if !self.is_mixed {
            return Ok(runner.plan(kind, prompts, tokens).map(|()| (0, prompts))?);
        }
        let rows = decodes + prompts;
        let rows = if self.pads { buckets::of_mixed_rows(rows, batch) } else { rows };
        self.decoding.resize_with(rows - prompts, || None);
        runner.plan_mixed(rows, prompts, tokens)?;
        Ok((rows - prompts, prompts))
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
