//! Runs jobs on Tokio's blocking pool, or on a standby thread while the pool takes none.
//!
//! The application can fill the pool with threads that wait for the database, so the pool alone can
//! deadlock. A thread of our own alone would let Tokio's paused clock run during disk work: only a
//! blocking task holds it still. So jobs wait in one queue, and either side may take them.
//!
//! Invariants:
//! - There are at least as many blocking tasks that have yet to start, or linger, as there are jobs in the queue.
//! - While any job waits or runs, some blocking task has not finished.
//! - The standby thread ends after one whole tick without a job.

use std::collections::VecDeque;
use std::fmt;
// Not parking_lot's, whose table of waiting threads would be left broken in a forked child.
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

/// The pool counts as exhausted once a job has waited this long and no blocking task has started.
const TICK: Duration = Duration::from_millis(10);
/// How long a task may wait awake for the next job of a series: about what it costs to wake a thread twice.
const LINGER: Duration = Duration::from_micros(80);
/// A linger that takes this long has lost its core to another thread for a time slice, while a job may have waited.
const LOST_SLICE: Duration = Duration::from_micros(800);
/// No task lingers for this long after that, so on busy cores lingering costs about one slice a second.
const LINGER_PAUSE: Duration = Duration::from_secs(1);

/// A job must not panic: `Runner` catches that before the pool sees it.
type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    submitted_jobs: u64,
    waiting_tasks: usize,
    started_tasks: u64,
    /// Until a blocking task starts again, the standby thread takes each job at once.
    is_exhausted: bool,
    /// When a task last finished a job.
    finished_at: Option<Instant>,
    /// Whether the last job was urgent, and came so soon that lingering would have caught it.
    is_brisk: bool,
    lost_slice_at: Option<Instant>,
    standby: Standby,
    standby_thread: Option<JoinHandle<()>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Standby {
    #[default]
    Absent,
    Waiting,
    Working,
}

pub(crate) struct Pool {
    runtime: Handle,
    state: Mutex<State>,
    changed: Condvar,
}

impl Pool {
    pub(crate) fn new(runtime: Handle) -> Arc<Self> {
        Arc::new(Self { runtime, state: Mutex::default(), changed: Condvar::new() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run_unlocked(&self, state: MutexGuard<'_, State>, job: Job) -> MutexGuard<'_, State> {
        drop(state);
        job();
        self.state()
    }

    /// If the runtime shuts down first, `job` may be dropped without having run.
    /// A caller waits for each job that `is_urgent`.
    pub(crate) fn submit(self: &Arc<Self>, job: Job, is_urgent: bool) {
        let mut state = self.state();
        state.is_brisk = is_urgent && state.finished_at.is_some_and(|then| then.elapsed() < LINGER);
        state.jobs.push_back(job);
        state.submitted_jobs += 1;
        let needs_task = state.waiting_tasks < state.jobs.len();
        state.waiting_tasks += usize::from(needs_task);
        if state.standby == Standby::Absent {
            self.start_standby(&mut state);
        } else if state.is_exhausted {
            self.changed.notify_all();
        }
        drop(state);
        if needs_task {
            let task = BlockingTask(Some(Arc::clone(self)));
            self.runtime.spawn_blocking(move || task.run());
        }
    }

    fn start_standby(self: &Arc<Self>, state: &mut State) {
        let (pool, previous) = (Arc::clone(self), state.standby_thread.take());
        let thread = thread::Builder::new().name("ebbdb-standby".to_owned()).spawn(move || {
            // Joins its predecessor, so that `try_join` need only join the latest thread.
            drop(previous.map(JoinHandle::join));
            pool.stand_by();
        });
        // Without the thread the pool still runs the job, and the next job tries again.
        if let Ok(thread) = thread {
            (state.standby, state.standby_thread) = (Standby::Waiting, Some(thread));
        }
    }

    fn stand_by(&self) {
        let _runtime = self.runtime.enter();
        let mut state = self.state();
        loop {
            while state.is_exhausted
                && let Some(job) = state.jobs.pop_front()
            {
                state.standby = Standby::Working;
                state = self.run_unlocked(state, job);
                state.standby = Standby::Waiting;
                self.changed.notify_all();
            }
            let (had_job, submitted, started) =
                (!state.jobs.is_empty(), state.submitted_jobs, state.started_tasks);
            let waited;
            (state, waited) =
                self.changed.wait_timeout(state, TICK).unwrap_or_else(PoisonError::into_inner);
            if state.jobs.is_empty() && state.submitted_jobs == submitted {
                state.standby = Standby::Absent;
                return;
            }
            state.is_exhausted |= waited.timed_out() && had_job && state.started_tasks == started;
        }
    }

    /// Ends the standby thread early if it has no work. Returns whether it is gone.
    pub(crate) fn try_join(&self) -> bool {
        let mut state = self.state();
        if state.standby != Standby::Absent {
            self.changed.notify_all();
            return false;
        }
        // The thread has left its loop, so this join returns at once.
        drop(state.standby_thread.take().map(JoinHandle::join));
        true
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").finish_non_exhaustive()
    }
}

/// One turn on Tokio's pool. It runs the oldest job, if the standby thread has left one. Amid a brisk series, such as
/// one writer's syncs, it lingers for the next.
struct BlockingTask(Option<Arc<Pool>>);

impl BlockingTask {
    fn run(mut self) {
        let Some(pool) = self.0.take() else { return };
        let mut state = pool.state();
        loop {
            state.waiting_tasks -= 1;
            state.started_tasks += 1;
            state.is_exhausted = false;
            let Some(job) = state.jobs.pop_front() else { break };
            state = pool.run_unlocked(state, job);
            let finished_at = *state.finished_at.insert(Instant::now());
            let is_paused =
                state.lost_slice_at.is_some_and(|then| finished_at < then + LINGER_PAUSE);
            if !state.is_brisk || is_paused || state.waiting_tasks > 0 {
                break;
            }
            state.waiting_tasks += 1;
            while state.jobs.is_empty() && finished_at.elapsed() < LINGER {
                state = pool.run_unlocked(state, Box::new(thread::yield_now));
            }
            if finished_at.elapsed() > LOST_SLICE {
                state.lost_slice_at = Some(Instant::now());
            }
        }
        // The last blocking task waits for the standby thread's job, to hold Tokio's paused clock
        // still.
        drop(pool.changed.wait_while(state, |state| {
            state.standby == Standby::Working && state.waiting_tasks == 0
        }));
    }
}

impl Drop for BlockingTask {
    /// Tokio drops a task unrun when its runtime has shut down. Its job goes with it.
    fn drop(&mut self) {
        let Some(pool) = self.0.take() else { return };
        let mut state = pool.state();
        state.waiting_tasks -= 1;
        let job = state.jobs.pop_back();
        drop(state);
        drop(job);
    }
}
