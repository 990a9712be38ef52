//! Many requests through one session, by the caller's clock.

use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::time::Instant;

use heapwise_models::{Decoder, Generator, GeneratorOptions, Request, RequestOptions, Session};

use super::check;
use crate::meter::{Meter, Reading};
use crate::{Error, Result, Unit};

/// Requests that all arrive at once.
struct Load {
    name: String,
    requests: usize,
    running: usize,
    /// Those of each prompt and of each answer.
    lengths: RangeInclusive<usize>,
    /// How many are submitted at a time. The next wait until all of those have ended.
    fed: usize,
}

/// A prompt, and the length of its answer.
type Job = (Vec<u32>, usize);

/// Readings, each with the end of its name.
type Rows = Vec<(&'static str, Reading)>;

/// Seconds.
#[derive(Default)]
struct Times {
    whole: f64,
    to_first_token: Vec<f64>,
    between_tokens: Vec<f64>,
}

pub fn serve(meter: &mut Meter) {
    let shrink = meter.settings.sizes.shrink;
    let (many, length) = (256 / shrink / shrink.min(4), 128 / shrink);
    let name = format!("serve {many} of {length} + {length}");
    let uniform = Load { name, requests: many, running: many, lengths: length..=length, fed: many };
    let (requests, running, lengths) = (4 * many, many / 4, length / 8..=8 * length);
    let mixed = |how: &str, fed| {
        let name = format!("serve {requests} of mixed lengths, {running} {how}");
        Load { name, requests, running, lengths: lengths.clone(), fed }
    };
    let name = format!("serve 1 of {length} + {length}, with room for {running}");
    let lone = Load { name, requests: 1, running, lengths: length..=length, fed: 1 };
    let loads = [lone, uniform, mixed("running", requests), mixed("at a time", running)];
    let queues = [1000, 10_000].map(|count| count / shrink / shrink);

    let settings = meter.settings;
    let wanted = Vec::from_iter(loads.iter().filter(|load| settings.wants(&load.name)));
    let queues = queues.map(|count| (format!("queue of {count}"), count));
    let queues = Vec::from_iter(queues.iter().filter(|(name, _)| settings.wants(name)));
    if wanted.is_empty() && queues.is_empty() {
        return;
    }
    let options = wanted.iter().map(|load| load.options(meter));
    let largest = options.max_by_key(|own| own.batch.get() * own.context);
    let room = largest.unwrap_or_else(|| GeneratorOptions::new(length));
    let decoder = match settings.model.1.load(&meter.device, &room, |_| {}) {
        Ok(decoder) => decoder,
        Err(error) => return meter.report(None, "load", Err(error.into())),
    };
    let mut report = |name: &str, measure: &dyn Fn(&Meter) -> Result<Rows>| {
        let model = || Some(settings.model.0.clone());
        match measure(meter) {
            Ok(rows) => {
                for (part, reading) in rows {
                    meter.report(model(), &format!("{name}{part}"), Ok(reading));
                }
            }
            Err(error) => meter.report(model(), name, Err(error)),
        }
    };
    for load in wanted {
        report(&load.name, &|meter| load.measure(meter, &decoder));
    }
    for (name, count) in queues {
        report(name, &|meter| queue(meter, &decoder, *count, running));
    }
}

impl Load {
    fn options(&self, meter: &Meter) -> GeneratorOptions {
        let mut options = GeneratorOptions::new(2 * self.lengths.end());
        (options.dtype, options.end_tokens) = (Some(meter.dtype()), Some(Vec::new()));
        options.batch = NonZeroUsize::new(self.running).unwrap_or(options.batch);
        options
    }

    fn measure(&self, meter: &Meter, decoder: &Decoder) -> Result<Rows> {
        let (options, config) = (self.options(meter), decoder.config());
        if options.context > config.max_context() {
            return Err(Error::Skipped("the model's context is shorter"));
        }
        let mut random = fastrand::Rng::with_seed(1);
        let jobs = Vec::from_iter((0..self.requests).map(|_| {
            let [prompt, answer] = [(); 2].map(|()| random.usize(self.lengths.clone()));
            ((0..prompt).map(|_| random.u32(..config.vocab_size as u32)).collect(), answer)
        }));
        let session = Session::new(decoder, &options, None)?;
        // One batch meets most of the shapes, and is checked.
        let batch = &jobs[..self.running.min(self.requests)];
        let shortened = |(prompt, answer): &Job| (prompt.clone(), *answer.min(&(128 + answer / 8)));
        let first = submit(&session, &Vec::from_iter(batch.iter().map(shortened)))?;
        for at in [0, first.len() - 1] {
            check_alone(decoder, &options, &jobs[at], &first[at])?;
        }
        first.iter().try_for_each(|request| request.result().map(drop))?;

        let (mut times, start) = (Times::default(), Instant::now());
        jobs.chunks(self.fed).try_for_each(|jobs| times.follow(&session, jobs, start))?;
        times.whole = start.elapsed().as_secs_f64();
        let tokens: usize = jobs.iter().map(|(_, answer)| answer).sum();
        let [first_median, first_worst] = percentiles(times.to_first_token);
        let [gap_median, gap_worst] = percentiles(times.between_tokens);
        let mut rate = Reading::once(Unit::TokensPerSecond, tokens as f64 / times.whole);
        if meter.settings.profile {
            // One step of a full batch. All of them would be millions of kernels.
            let batch = submit(&session, batch)?;
            batch[batch.len() - 1].token(1)?;
            decoder.device().start_profile();
            let stepped = session.step();
            rate.profile = decoder.device().finish_profile();
            stepped?;
        }
        Ok(vec![
            ("", rate),
            (", first token, median", first_median),
            (", first token, 99th percentile", first_worst),
            (", between tokens, median", gap_median),
            (", between tokens, 99th percentile", gap_worst),
        ])
    }
}

fn submit(session: &Session, jobs: &[Job]) -> Result<Vec<Request>> {
    let submit = |(prompt, answer): &Job| {
        let mut options = RequestOptions::new(*answer);
        // The warm-up has left some of these prompts there.
        options.reuses_cache = false;
        Ok(session.submit(prompt, options)?)
    };
    jobs.iter().map(submit).collect()
}

/// A request must give what its prompt gives alone, whose cache is not paged.
fn check_alone(
    decoder: &Decoder,
    options: &GeneratorOptions,
    (prompt, answer): &Job,
    request: &Request,
) -> Result<()> {
    let mut options = options.clone();
    (options.batch, options.warm_up) = (NonZeroUsize::MIN, false);
    let generator = &mut Generator::new(decoder, &options)?;
    let alone = check::generate(generator, &[prompt], *answer.min(&8), false)?.0.concat();
    let (mut served, result) = (alone.clone(), request.result()?);
    for (token, (id, logprob)) in
        served.iter_mut().zip(result.tokens.into_iter().zip(result.logprobs))
    {
        (token.id, token.logprob) = (id, logprob);
    }
    check::compare(&served, &alone, generator.dtype())
}

impl Times {
    /// Steps the session until these have ended, and notes when each token comes.
    fn follow(&mut self, session: &Session, jobs: &[Job], arrival: Instant) -> Result<()> {
        let mut waiting = submit(session, jobs)?.into_iter().peekable();
        // Each with the count of its tokens, and the time of the last.
        let mut running: Vec<(Request, usize, Instant)> = Vec::new();
        while waiting.peek().is_some() || !running.is_empty() {
            session.step()?;
            let now = Instant::now();
            let started = std::iter::from_fn(|| waiting.next_if(|request| request.is_ready(0)));
            running.extend(started.map(|request| (request, 0, arrival)));
            for (request, count, last) in &mut running {
                if request.is_ready(*count) && request.token(*count)?.is_some() {
                    let times = if *count == 0 {
                        &mut self.to_first_token
                    } else {
                        &mut self.between_tokens
                    };
                    times.push((now - *last).as_secs_f64());
                    (*count, *last) = (*count + 1, now);
                }
            }
            running.retain(|(request, ..)| !request.is_finished());
        }
        Ok(())
    }
}

/// The median and the 99th percentile.
fn percentiles(mut seconds: Vec<f64>) -> [Reading; 2] {
    seconds.sort_by(f64::total_cmp);
    let at = |percent: usize| seconds[(seconds.len() * percent).div_ceil(100) - 1];
    [50, 99].map(|percent| Reading::once(Unit::Microseconds, at(percent) * 1e6))
}

/// The bytes that the allocator has lent, modulo 2^32. Resident memory would hide those that it reuses.
fn heap_bytes() -> Option<i32> {
    cfg_select! {
        all(target_os = "linux", target_env = "gnu") => {
            // SAFETY: it takes no argument, and locks each arena that it reads.
            let heap = unsafe { libc::mallinfo() };
            Some(heap.uordblks.wrapping_add(heap.hblkhd))
        }
        _ => None,
    }
}

/// The time of each, and the host memory of all, of so many short requests that wait at once.
fn queue(meter: &Meter, decoder: &Decoder, count: usize, running: usize) -> Result<Rows> {
    let load = Load { name: String::new(), requests: count, running, lengths: 4..=4, fed: count };
    let session = Session::new(decoder, &load.options(meter), None)?;
    let vocab_size = decoder.config().vocab_size;
    let jobs = Vec::from_iter((0..count).map(|at| (vec![(at % vocab_size) as u32; 4], 4)));
    let finish = |requests: &[Request]| {
        requests.iter().try_for_each(|request| match request.result()?.tokens.len() {
            4 => Ok(()),
            length => Err(Error::Wrong(format!("a request for 4 tokens got {length}"))),
        })
    };
    finish(&submit(&session, &jobs[..count.min(2 * running)])?)?;
    let (before, start) = (heap_bytes(), Instant::now());
    let requests = submit(&session, &jobs)?;
    finish(&requests)?;
    let each =
        Reading::once(Unit::Microseconds, start.elapsed().as_secs_f64() * 1e6 / count as f64);
    let gained = before.zip(heap_bytes()).map(|(before, after)| after.wrapping_sub(before));
    let memory =
        gained.map(|bytes| Reading::once(Unit::Mebibytes, f64::from(bytes) / f64::from(1 << 20)));
    Ok([(", each request", each)]
        .into_iter()
        .chain(memory.map(|own| (", host memory", own)))
        .collect())
}
