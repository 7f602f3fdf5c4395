//! Runs the engine's futures for callers that block.
//!
//! Databases share one runtime, but for those with a comparator of the user's. A thread of ours that waited in
//! that, say for Python's lock, would hang whoever closes the database while holding the lock. So such a database
//! has no threads: its callers take turns at the flushes and compactions.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{Once, OnceLock};
use std::task::{Context, Poll, Waker};
use std::{ptr, thread};

use ebbdb::{Options, Work};
use tokio::runtime::{Builder, Runtime};

use crate::failure::{Failure, Result};
use crate::front::{Code, Status};

const WORKERS: std::ops::RangeInclusive<usize> = 2..=4;
const BLOCKING_THREADS_MAX: usize = 8;
/// A database without threads gets a turn for its own work once in so many calls.
const CALLS_PER_TURN: u32 = 64;
/// A group of writes is over sooner than its threads could be put to sleep and woken.
pub const YIELDS_BEFORE_SLEEP: u32 = 32;

/// What a forked child must not take over. It is never freed.
#[derive(Default)]
struct Process {
    runtime: OnceLock<std::io::Result<Runtime>>,
}

static PROCESS: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

fn process() -> &'static Process {
    extern "C" fn forget_parent() {
        PROCESS.store(ptr::null_mut(), Relaxed);
    }
    static FORK_HANDLER: Once = Once::new();
    // SAFETY: the handler only stores to an atomic, and the library is linked so that it is never unloaded.
    FORK_HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(forget_parent)) });
    let create = |found: *mut Process| found.is_null().then(|| Box::into_raw(Box::default()));
    _ = PROCESS.fetch_update(Release, Acquire, create);
    // SAFETY: it is a leaked box by now.
    unsafe { &*PROCESS.load(Acquire) }
}

enum Threads {
    Shared(&'static Runtime),
    Callers { runtime: Runtime, calls: AtomicU32 },
}

pub struct Driver {
    threads: Threads,
    process: &'static Process,
}

impl Driver {
    pub fn new(has_callbacks: bool) -> Result<Self> {
        let no_runtime =
            |error: &std::io::Error| Failure::new(Code::IoError, format!("cannot start: {error}"));
        let process = process();
        let threads = if has_callbacks {
            let runtime =
                Builder::new_current_thread().build().map_err(|error| no_runtime(&error))?;
            Threads::Callers { runtime, calls: AtomicU32::new(0) }
        } else {
            Threads::Shared(process.runtime.get_or_init(start_shared).as_ref().map_err(no_runtime)?)
        };
        Ok(Self { threads, process })
    }

    /// Has the engine run here. What a caller waits for is done on its own thread.
    pub fn options(&self) -> Options {
        let options = Options::default().runtime(self.runtime().handle().clone());
        match self.threads {
            Threads::Shared(_) => {
                options.inline_jobs(|work| matches!(work, Work::Log | Work::Read))
            }
            Threads::Callers { .. } => options.inline_jobs(|_| true),
        }
    }

    fn runtime(&self) -> &Runtime {
        match &self.threads {
            Threads::Shared(runtime) => runtime,
            Threads::Callers { runtime, .. } => runtime,
        }
    }

    /// Whether this process is a fork of the one that made it. Its threads, and the locks they held, are then gone.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        !ptr::eq(self.process, PROCESS.load(Relaxed))
    }

    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.runtime().block_on(future)
    }

    /// As `block_on`, for a call on an open database. Most are ready at once, and never enter the runtime.
    #[inline]
    pub fn run<T>(&self, future: impl Future<Output = ebbdb::Result<T>>) -> Result<T> {
        if let Threads::Callers { runtime, calls } = &self.threads
            && calls.fetch_add(1, Relaxed).is_multiple_of(CALLS_PER_TURN)
        {
            runtime.block_on(tokio::task::yield_now());
        }
        let mut future = pin!(future);
        let mut poll = || future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        let (mut polled, mut yields) = (poll(), 0);
        while polled.is_pending()
            && yields < YIELDS_BEFORE_SLEEP
            && matches!(self.threads, Threads::Shared(_))
        {
            // The engine's own yields are for other tasks. On a busy machine this one would cost a time slice.
            if yields > 0 {
                thread::yield_now();
            }
            (polled, yields) = (poll(), yields + 1);
        }
        Ok(match polled {
            Poll::Ready(output) => output,
            Poll::Pending => self.block_on(future),
        }?)
    }
}

fn start_shared() -> std::io::Result<Runtime> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    Builder::new_multi_thread()
        .worker_threads(cores.clamp(*WORKERS.start(), *WORKERS.end()))
        .max_blocking_threads(BLOCKING_THREADS_MAX)
        .thread_name("ebbdb")
        .build()
}

/// Runs the body of an exported function, so that no panic leaves it.
#[inline]
pub fn shielded<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    struct Sentinel;
    impl Drop for Sentinel {
        fn drop(&mut self) {}
    }
    thread_local!(static SENTINEL: Sentinel = const { Sentinel });
    // The destructors of C++ statics run after those of thread locals, which Tokio and the engine need.
    let has_thread_locals = SENTINEL.try_with(|_| ()).is_ok();
    let body = || if has_thread_locals { body() } else { on_new_thread(body) };
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref().copied()).unwrap_or("ebbdb has panicked");
        Err(Failure::new(Code::IoError, text))
    })
}

/// As `shielded`, with a failure going to `status`.
#[inline]
pub fn reporting<T: Default>(status: &mut Status, body: impl FnOnce() -> Result<T>) -> T {
    shielded(body).inspect_err(|failure| failure.report(status)).unwrap_or_default()
}

#[cold]
fn on_new_thread<T>(body: impl FnOnce() -> T) -> T {
    struct Lent<T>(T);
    // SAFETY: the lender only waits meanwhile, and no object of LevelDB's is tied to a thread.
    unsafe impl<T> Send for Lent<T> {}
    let body = Lent(body);
    let run = move || Lent({ body }.0());
    let ended = thread::scope(|scope| scope.spawn(run).join());
    ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).0
}
