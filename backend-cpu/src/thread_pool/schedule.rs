//! Hands out the tasks of a run.
//!
//! A member first draws a ticket, which entitles it to one task of a phase. It takes that from its own
//! share of the phase while there is any, and else from another's. So it mostly meets the same part of a
//! tensor in each step and each run, which its own caches still hold.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use super::wait_until;

/// With more members than this, neighbours have one share together.
const MAX_SHARES: usize = 32;

/// The tasks of a run, numbered through all its phases.
pub struct Schedule {
    /// The first task of each phase, and then the number of tasks.
    starts: Vec<usize>,
    pub(super) widest: usize,
}

impl Schedule {
    /// A schedule of phases with these numbers of tasks.
    pub fn new(phases: impl IntoIterator<Item = usize>) -> Self {
        let (mut starts, mut total, mut widest) = (vec![0], 0, 0);
        for tasks in phases {
            total += tasks;
            widest = widest.max(tasks);
            starts.push(total);
        }
        Self { starts, widest }
    }
}

/// A counter on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicUsize);

pub(super) struct Progress {
    claimed: Counter,
    finished: Counter,
    pub failed: AtomicBool,
    members: usize,
    /// The task after the last that was taken from each share. One member needs none.
    cursors: Option<[Counter; MAX_SHARES]>,
}

impl Progress {
    pub fn new(members: usize) -> Self {
        let (claimed, finished, failed) = Default::default();
        Self { claimed, finished, failed, members, cursors: (members > 1).then(Default::default) }
    }

    /// The task for a ticket of the phase that has `tasks`. There are as many of them as tickets.
    fn redeem(&self, ticket: usize, tasks: Range<usize>, member: usize) -> usize {
        let Some(cursors) = &self.cursors else { return ticket };
        let shares = self.members.min(MAX_SHARES);
        let own = member % self.members * shares / self.members;
        let start = |share: usize| tasks.start + (tasks.len() * share).div_ceil(shares);
        let take = |share: usize| {
            // An earlier phase has left the cursor at or before the share's start.
            let (first, end) = (start(share), start(share + 1));
            let next = |cursor: usize| Some(cursor.max(first) + 1).filter(|&next| next <= end);
            Some(cursors[share].0.fetch_update(Relaxed, Relaxed, next).ok()?.max(first))
        };
        (own..shares).chain(0..own).find_map(take).expect("a ticket has a task")
    }

    pub fn take_part(
        &self,
        schedule: &Schedule,
        member: usize,
        work: &dyn Fn(usize, usize, usize),
    ) {
        let starts = &schedule.starts[..];
        let mut phase = 0;
        // Moves to the phase of `task` and waits for it to open. False if there is no more to do.
        let reach = |phase: &mut usize, task: usize| {
            *phase += starts[*phase + 1..].iter().take_while(|&&start| start <= task).count();
            let failed = || self.failed.load(Relaxed);
            let open = || self.finished.0.load(Acquire) >= starts[*phase] || failed();
            wait_until(open, || thread::sleep(Duration::from_micros(20)));
            *phase + 1 < starts.len() && !failed()
        };
        // Waiting comes before claiming, so that a thread that sleeps holds nothing up.
        while reach(&mut phase, self.claimed.0.load(Relaxed)) {
            if self.claimed.0.load(Relaxed) >= starts[phase + 1] {
                continue;
            }
            let ticket = self.claimed.0.fetch_add(1, Relaxed);
            if !reach(&mut phase, ticket) {
                return;
            }
            let task = self.redeem(ticket, starts[phase]..starts[phase + 1], member);
            work(phase, task - starts[phase], member);
            self.finished.0.fetch_add(1, Release);
        }
    }
}
