//! Generation outside a browser, where a call may block.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::{Generation, Generator, Row, buckets};
use crate::Result;

/// No further bucket is warmed after this long.
const WARM_UP: Duration = Duration::from_secs(1);

impl Generator {
    /// Runs a prompt of each bucket twice: once to plan and load its kernels, and once to record it.
    pub(super) fn warm_up(&mut self) -> Result<()> {
        let (start, options) = (Instant::now(), &self.programs.options);
        // A prompt leaves a place in the context for its answer.
        let (longest, most) = (options.longest_pass(), options.context.saturating_sub(1));
        let lengths =
            buckets::all(longest).map(|bucket| bucket.min(most)).filter(|&length| length > 0);
        for length in lengths.take_while(|_| start.elapsed() < WARM_UP) {
            (0..2).try_for_each(|_| self.generate(&vec![0; length], 1).map(drop))?;
        }
        self.rows.fill(Row::default());
        Ok(())
    }

    /// Empties the cache and runs `prompt` through the model. The result yields new tokens up to an
    /// end token, `max_tokens` or the end of the context.
    pub fn generate(&mut self, prompt: &[u32], max_tokens: usize) -> Result<Generation<'_>> {
        self.generate_batch(&[prompt], max_tokens)
    }

    /// As [`generate`](Self::generate), for prompts of any lengths in the first rows of the batch.
    /// Each row ends by itself.
    pub fn generate_batch(
        &mut self,
        prompts: &[impl AsRef<[u32]>],
        max_tokens: usize,
    ) -> Result<Generation<'_>> {
        block_on(self.generate_async(prompts, max_tokens))
    }

    /// As [`generate_batch`](Self::generate_batch), but it keeps the start of each prompt that is
    /// in its row's cache already. Give it the whole conversation, and it runs only the new turn.
    pub fn resume(
        &mut self,
        prompts: &[impl AsRef<[u32]>],
        max_tokens: usize,
    ) -> Result<Generation<'_>> {
        block_on(self.resume_async(prompts, max_tokens))
    }
}

/// Outside a browser a wait blocks, so the first poll is the last. Unlike an executor, this
/// allocates nothing.
pub(super) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return output;
        }
    }
}
