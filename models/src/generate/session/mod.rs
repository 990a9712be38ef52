//! Requests from any thread, which share the steps of one scheduler.

mod answer;
mod request;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, ThreadId};
use std::time::Duration;

use heapwise::DType;
use parking_lot::{Condvar, Mutex};

use super::scheduler::{Event, Scheduler, Sequence};
use crate::{
    Config, Decoder, Error, FinishReason, GeneratorOptions, RequestOptions, Result, Stats,
    Tokenizer, WeightBytes,
};
use answer::{Answer, Text};
pub use request::{Completion, Request};

/// The longest wait for another thread's step, after which a caller can see to its signals.
const NAP: Duration = Duration::from_millis(100);

/// Continuous batching over a paged KV cache: requests join and leave between steps, and share the
/// prefixes that they have in common. Clones are handles on the same session.
///
/// It has no thread of its own. Whoever waits for a [`Request`] runs the steps for all of them, so one
/// thread's requests give the same bits on every run.
///
/// ```no_run
/// # use heapwise_models::*;
/// # fn serve(decoder: &Decoder, prompts: &[Vec<u32>]) -> Result<()> {
/// let mut options = GeneratorOptions::new(4096);
/// options.batch = 16.try_into().unwrap();
/// let session = Session::new(decoder, &options, None)?;
/// let submit = |prompt: &Vec<u32>| session.submit(prompt, RequestOptions::new(100));
/// for request in prompts.iter().map(submit).collect::<Result<Vec<_>>>()? {
///     println!("{:?}", request.result()?.tokens);
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Session(Arc<Shared>);

struct Shared {
    config: Config,
    options: GeneratorOptions,
    tokenizer: Option<Arc<Tokenizer>>,
    dtype: DType,
    weight_bytes: WeightBytes,
    next_id: AtomicU64,
    board: Mutex<Board>,
    stepped: Condvar,
}

/// Its lock is never held through a step.
struct Board {
    /// The scheduler, or else the thread that has taken it for a step.
    scheduler: std::result::Result<Box<Scheduler>, ThreadId>,
    /// What has come meanwhile.
    submitted: Vec<Sequence>,
    cancelled: Vec<u64>,
    /// One for each `Request` that exists.
    answers: HashMap<u64, Answer>,
    /// How many of those have not ended.
    open: usize,
    /// What is to be dropped once the lock is free. A hook or its error may own a request.
    discarded: Vec<Box<dyn Send>>,
    stats: Stats,
}

/// Holds the scheduler through a step, and gives it back even if a hook panics.
struct Turn<'a> {
    shared: &'a Shared,
    scheduler: Option<Box<Scheduler>>,
}

impl Session {
    /// Makes the KV cache, and compiles the decode step and the prefill. With a tokenizer, answers have
    /// text and can have stop strings.
    pub fn new(
        decoder: &Decoder,
        options: &GeneratorOptions,
        tokenizer: Option<Arc<Tokenizer>>,
    ) -> Result<Self> {
        let scheduler = Box::new(Scheduler::new(decoder, options, false)?);
        let (dtype, weight_bytes, stats) =
            (scheduler.dtype(), scheduler.weight_bytes(), scheduler.stats());
        let (submitted, cancelled, answers, open, discarded, next_id) = Default::default();
        let (options, scheduler) = (scheduler.options.clone(), Ok(scheduler));
        let board =
            Board { scheduler, submitted, cancelled, answers, open, discarded, stats }.into();
        let (config, stepped) = (decoder.config().clone(), Condvar::new());
        Ok(Self(Arc::new(Shared {
            config,
            options,
            tokenizer,
            dtype,
            weight_bytes,
            next_id,
            board,
            stepped,
        })))
    }

    /// Adds a request behind the others, and returns at once. One that is malformed, that could never
    /// fit, or that finds the queue full is refused here.
    pub fn submit(&self, prompt: &[u32], options: RequestOptions) -> Result<Request> {
        let Shared { config, options: limits, tokenizer, next_id, .. } = &*self.0;
        if tokenizer.is_none() && !options.stop.is_empty() {
            return Err(Error::Request { problem: "stop strings need a tokenizer".into() });
        }
        let before = if options.continues_text { prompt } else { &[] };
        let text = tokenizer.as_ref().map(|own| Text::new(own, before, options.stop.clone()));
        let end = (options.max_tokens == 0).then_some(Ok(FinishReason::MaxTokens));

        let id = next_id.fetch_add(1, Relaxed);
        let sequence = Sequence::new(id, prompt, options, (config, limits))?;
        self.0.change(|board| {
            if board.open >= limits.max_queue.saturating_add(limits.batch.get()) {
                board.discarded.push(Box::new(sequence));
                return Err(Error::QueueFull { limit: limits.max_queue });
            }
            if end.is_none() {
                board.open += 1;
                board.submitted.push(sequence);
            } else {
                board.discarded.push(Box::new(sequence));
            }
            board.answers.insert(id, Answer { end, text, ..Answer::default() });
            Ok(())
        })?;
        Ok(Request { session: self.clone(), id, prompt_tokens: prompt.len() })
    }

    /// Runs one pass of the model, or waits a while for the one that another thread is running. It says
    /// whether any request is still open. A server can call it in a loop, and poll its requests.
    ///
    /// A request's own failure ends that request alone. An error here, such as an interruption or a
    /// device that cannot be recovered, ends none, and the next step tries again.
    pub fn step(&self) -> Result<bool> {
        let (mut board, thread) = (self.0.board.lock(), thread::current().id());
        match board.scheduler {
            Err(other) if other == thread => {
                let problem = "a hook cannot wait for the session that is calling it".into();
                return Err(Error::Request { problem });
            }
            Err(_) => {
                self.0.stepped.wait_for(&mut board, NAP);
                return Ok(board.open > 0);
            }
            Ok(_) => {}
        }
        let scheduler = std::mem::replace(&mut board.scheduler, Err(thread)).ok();
        drop(board);
        let mut turn = Turn { shared: &self.0, scheduler };
        turn.scheduler.iter_mut().try_for_each(|own| super::block_on(own.step()))?;
        drop(turn);
        Ok(self.0.board.lock().open > 0)
    }

    /// Its requests and blocks as they were after the last step.
    pub fn stats(&self) -> Stats {
        self.0.board.lock().stats
    }

    /// The type of the activations and the cache, on the decoder's own device.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// How a decode step reached the weights when the session was made.
    pub fn weight_bytes(&self) -> WeightBytes {
        self.0.weight_bytes
    }
}

impl Shared {
    /// Changes the board, and settles it.
    fn change<T>(&self, change: impl FnOnce(&mut Board) -> T) -> T {
        let mut board = self.board.lock();
        let outcome = change(&mut board);
        board.settle();
        let discarded = std::mem::take(&mut board.discarded);
        drop(board);
        drop(discarded);
        outcome
    }
}

impl Board {
    fn cancel(&mut self, id: u64) {
        if let Some(answer) = self.answers.get_mut(&id).filter(|own| own.end.is_none()) {
            answer.end = Some(Ok(FinishReason::Cancelled));
            self.open -= 1;
            self.cancelled.push(id);
        }
    }

    /// Passes on what has come from and for the scheduler, unless it is away.
    fn settle(&mut self) {
        let Ok(scheduler) = &mut self.scheduler else { return };
        for (id, event) in scheduler.events.drain(..) {
            let Some(answer) = self.answers.get_mut(&id).filter(|own| own.end.is_none()) else {
                self.discarded.push(Box::new(event));
                continue;
            };
            match event {
                Event::Token { token, finish, cached } => {
                    answer.cached_tokens = cached.unwrap_or(answer.cached_tokens);
                    answer.push(token, finish);
                    self.cancelled.extend((answer.end.is_some() && finish.is_none()).then_some(id));
                }
                Event::Failed(error) => answer.end = Some(Err(error.into())),
            }
            self.open -= usize::from(answer.end.is_some());
        }
        self.submitted.drain(..).for_each(|sequence| scheduler.submit(sequence));
        for sequence in self.cancelled.drain(..).filter_map(|id| scheduler.cancel(id)) {
            self.discarded.push(Box::new(sequence));
        }
        self.stats = scheduler.stats();
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let Some(mut scheduler) = self.scheduler.take() else { return };
        if thread::panicking() {
            scheduler.start_again();
        }
        self.shared.change(|board| board.scheduler = Ok(scheduler));
        self.shared.stepped.notify_all();
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Stats { running, waiting, .. } = self.stats();
        write!(f, "Session({running} requests running and {waiting} waiting)")
    }
}
