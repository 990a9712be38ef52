//! The threads that run a plan: the caller, and helpers from a rayon pool.
//!
//! Helpers are recruited once for a whole run, and then claim its tasks from a counter, so the gap
//! between two steps is a few cache misses. Nobody waits for a thread, only for tasks that have
//! been claimed: a helper that the system is slow to wake costs nothing. Work that enters a rayon
//! pool from outside allocates, so a recruiter lives inside the pool and is woken instead.

mod schedule;

use std::cell::Cell;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, RwLock, mpsc};
use std::thread::{self, Thread};

use heapwise_backend::{BackendError, BackendResult, PerProcess};
use rayon::prelude::*;

use schedule::Progress;
pub use schedule::Schedule;

/// How often a thread that waits spins, and then yields, before it sleeps.
const SPINS: u32 = 200;
const YIELDS: u32 = 400;

/// The thread pool that every CPU device of the process shares, with one member for each core.
pub static POOL: LazyLock<ThreadPool> = LazyLock::new(|| ThreadPool::new(cores()));

/// The cores that this process may use, by its affinity and its control group.
pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

thread_local!(static IN_CLOSURE: Cell<bool> = const { Cell::new(false) });

/// Marks this thread as in a user's code while it runs `call`, which must not unwind.
pub fn as_closure<T>(call: impl FnOnce() -> T) -> T {
    IN_CLOSURE.set(true);
    let result = call();
    IN_CLOSURE.set(false);
    result
}

/// Whether a run is waiting for this thread, which therefore may not wait for a run.
pub fn is_in_closure() -> bool {
    IN_CLOSURE.get()
}

/// What a member does in a run, given its number.
type Job<'a> = &'a (dyn Fn(usize) + Sync);

// The locks are those of `std`, since parking_lot's allocate when a thread first sleeps.
pub struct ThreadPool {
    members: usize,
    helpers: PerProcess<Helpers>,
}

/// The threads, which a forked child starts anew.
struct Helpers {
    /// Held by the caller whom the helpers work for.
    turn: Mutex<()>,
    board: Arc<Board>,
    recruiter: Option<Thread>,
}

#[derive(Default)]
struct Board {
    /// Helpers hold the read lock while they work, so withdrawing the job waits for them.
    job: RwLock<Option<Job<'static>>>,
    /// The helpers that the recruiter has yet to call.
    wanted: AtomicUsize,
}

/// The most members of a pool that one device puts to work.
#[derive(Clone, Copy)]
pub struct Threads {
    pub pool: &'static ThreadPool,
    pub count: usize,
}

impl Threads {
    /// Calls `work(phase, task, member)` for every task, each phase after the one before it.
    /// No two calls at one time have the same member.
    pub fn run(
        self,
        schedule: &Schedule,
        work: &(dyn Fn(usize, usize, usize) + Sync),
    ) -> BackendResult<()> {
        let members = schedule.widest.clamp(1, self.count);
        let progress = Progress::new(members);
        self.pool.with_helpers(members - 1, &|member| {
            let work = AssertUnwindSafe(|| progress.take_part(schedule, member, work));
            if catch_unwind(work).is_err() {
                progress.failed.store(true, Relaxed);
            }
        });
        if progress.failed.into_inner() {
            return Err(BackendError::Failed("a CPU kernel panicked, which is a bug".into()));
        }
        Ok(())
    }
}

impl ThreadPool {
    /// A thread pool of `members`, for which the caller works alone where threads cannot be started. Its
    /// threads last as long as the process.
    pub fn new(members: usize) -> Self {
        let pool = Self { members, helpers: PerProcess::new() };
        pool.helpers();
        pool
    }

    fn helpers(&self) -> &Helpers {
        self.helpers.get_or_init(|| {
            let board = Arc::<Board>::default();
            let recruiter = (self.members > 1).then(|| start_pool(self.members - 1, board.clone()));
            Helpers { turn: Mutex::new(()), board, recruiter: recruiter.flatten() }
        })
    }

    pub fn members(&self) -> usize {
        self.members
    }

    /// So many of its members, or all if it has no more.
    pub fn threads(&'static self, most: Option<NonZero<usize>>) -> Threads {
        Threads {
            pool: self,
            count: most.map_or(self.members, |most| self.members.min(most.get())),
        }
    }

    /// Runs `job`, which must not unwind, on this thread and on the helpers that come in time.
    fn with_helpers(&self, helpers: usize, job: Job<'_>) {
        let Helpers { turn, board, recruiter } = self.helpers();
        let Some(recruiter) = recruiter.as_ref().filter(|_| helpers > 0) else {
            return job(0);
        };
        let _turn = turn.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: helpers use the job only under the read lock, and it is withdrawn under the
        // write lock before this function returns. Nothing in between unwinds.
        let shared = unsafe { std::mem::transmute::<Job<'_>, Job<'static>>(job) };
        board.post(Some(shared), helpers);
        recruiter.unpark();
        job(0);
        board.post(None, 0);
    }
}

/// Starts the helpers, and returns the one that recruits the others.
fn start_pool(helpers: usize, board: Arc<Board>) -> Option<Thread> {
    let builder = rayon::ThreadPoolBuilder::new().thread_name(|index| format!("heapwise-{index}"));
    let pool = builder.num_threads(helpers).build().ok()?;
    // A thread allocates as it starts, which must be over before the first run.
    pool.broadcast(|_| ());
    let (sender, receiver) = mpsc::channel();
    pool.spawn(move || {
        if sender.send(thread::current()).is_ok() {
            board.recruit();
        }
    });
    // The pool lives on while it has a job, and this one never ends.
    receiver.recv().ok()
}

impl Board {
    fn post(&self, job: Option<Job<'static>>, helpers: usize) {
        let mut posted = self.job.write().unwrap_or_else(PoisonError::into_inner);
        *posted = job;
        self.wanted.store(helpers, Relaxed);
    }

    fn recruit(&self) -> ! {
        loop {
            wait_until(|| self.wanted.load(Relaxed) > 0, thread::park);
            (0..self.wanted.swap(0, Relaxed)).into_par_iter().with_max_len(1).for_each(|_| {
                // A closure that waits for rayon may be handed this job.
                if is_in_closure() {
                    return;
                }
                let job = self.job.read().unwrap_or_else(PoisonError::into_inner);
                // A helper that was called for an earlier job leaves, so that all are called anew.
                if let (Some(job), 0) = (*job, self.wanted.load(Relaxed)) {
                    job(1 + rayon::current_thread_index().unwrap_or(0));
                }
            });
        }
    }
}

fn wait_until(ready: impl Fn() -> bool, sleep: impl Fn()) {
    let mut round = 0u32;
    while !ready() {
        match round {
            ..SPINS => std::hint::spin_loop(),
            _ if round < SPINS + YIELDS => thread::yield_now(),
            _ => sleep(),
        }
        round = round.saturating_add(1);
    }
}

#[cfg(test)]
mod tests {
    use std::alloc::{GlobalAlloc, Layout, System};
    use std::sync::Barrier;
    use std::sync::atomic::AtomicBool;
    use std::time::Duration;

    use super::*;

    thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

    struct Counting;

    #[global_allocator]
    static ALLOCATOR: Counting = Counting;

    // SAFETY: every call goes to the system's allocator.
    unsafe impl GlobalAlloc for Counting {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            ALLOCATIONS.set(ALLOCATIONS.get() + 1);
            // SAFETY: the caller's promises are the same.
            unsafe { System.alloc(layout) }
        }

        unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
            // SAFETY: the caller's promises are the same.
            unsafe { System.dealloc(block, layout) }
        }
    }

    fn pool_of(members: usize) -> &'static ThreadPool {
        Box::leak(Box::new(ThreadPool::new(members)))
    }

    #[test]
    fn no_more_members_come_than_are_allowed() {
        let (threads, came) = (pool_of(5).threads(NonZero::new(2)), AtomicUsize::new(0));
        let linger = |_, _, member: usize| {
            came.fetch_or(1 << member, Relaxed);
            thread::sleep(Duration::from_millis(1));
        };
        threads.run(&Schedule::new([64]), &linger).unwrap();
        assert!(came.into_inner().count_ones() <= 2);
    }

    #[test]
    fn every_task_runs_once_and_after_the_phase_before_it() {
        let pool = pool_of(5).threads(None);
        let sizes = [7, 1, 0, 40, 3, 3, 1, 16];
        let schedule = Schedule::new(sizes);
        for _ in 0..300 {
            let done = sizes.map(|_| AtomicUsize::new(0));
            let busy = [(); 5].map(|()| AtomicBool::new(false));
            let complete = |phase: usize| done[phase].load(Relaxed) == (1..=sizes[phase]).sum();
            let work = |phase: usize, task: usize, member: usize| {
                assert!(!busy[member].swap(true, Relaxed));
                assert!((0..phase).all(complete));
                done[phase].fetch_add(task + 1, Relaxed);
                busy[member].store(false, Relaxed);
            };
            pool.run(&schedule, &work).unwrap();
            assert!((0..sizes.len()).all(complete));
        }
    }

    #[test]
    fn all_members_come_to_every_run_and_none_allocates() {
        let (pool, schedule, everyone) =
            (pool_of(4).threads(None), Schedule::new([4]), Barrier::new(4));
        let allocations_so_far = || {
            let total = AtomicUsize::new(0);
            let meet = |_, _, _| {
                everyone.wait();
                total.fetch_add(ALLOCATIONS.get(), Relaxed);
            };
            pool.run(&schedule, &meet).unwrap();
            total.into_inner()
        };
        // On some systems, a lock allocates when it is first used.
        let first = (0..3).map(|_| allocations_so_far()).max().unwrap();
        // More runs than the 63 jobs after which rayon's injector would allocate.
        for _ in 0..100 {
            assert_eq!(allocations_so_far(), first);
        }
    }

    #[test]
    fn members_in_step_keep_to_their_own_shares() {
        let (pool, everyone, strays) =
            (pool_of(3).threads(None), Barrier::new(3), AtomicUsize::new(0));
        let work = |_, task: usize, member: usize| {
            everyone.wait();
            strays.fetch_add(usize::from(task / 4 != member), Relaxed);
        };
        pool.run(&Schedule::new([12, 12]), &work).unwrap();
        assert_eq!(strays.into_inner(), 0);
    }

    #[test]
    fn a_panic_is_an_error_and_the_pool_goes_on() {
        let (pool, schedule) = (pool_of(3).threads(None), Schedule::new([8, 8]));
        assert!(pool.run(&schedule, &|_, task, _| assert_ne!(task, 5)).is_err());
        assert!(pool.run(&schedule, &|_, _, _| ()).is_ok());
    }
}
