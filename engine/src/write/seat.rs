//! Where the leader's future is polled: by its own task, or for one write by the caller.
//!
//! Waking the leader's task and being woken by it costs a lone writer more than the write does. So an
//! idle leader can be lent: the caller sends over the channel as ever, and then polls the leader
//! instead of waking it. Whatever has to wait goes on in the leader's task.
//!
//! Invariants:
//! - One thread polls at a time, and a caller never holds the leader across an `.await`.
//! - Every wake is followed by a poll: the holder's if it has not begun yet, and else the task's.
//! - A caller leaves the leader waiting for a request, or wakes its task. So nothing waits for a caller's thread.
//! - The future uses no timer and spawns only by handle, since a caller may be on another runtime or none.
//! - The future ends with its task, and its panic is the task's.

use std::fmt;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use crate::sync::{AtomicBool, AtomicUsize, Mutex};

/// How long a caller spins while another has the leader: a few writes, and less than a sleep costs.
const SPIN_MAX: Duration = Duration::from_micros(20);

/// Nobody is polling, and only the task may.
const ASLEEP: usize = 0;
/// Nobody is polling, and a caller may.
const OFFERED: usize = 1;
const WITH_TASK: usize = 2;
const WITH_CALLER: usize = 3;
/// Added to the last two, if the future has been woken since their poll began.
const WOKEN: usize = 4;

type LeaderFuture = Pin<Box<dyn Future<Output = ()> + Send>>;

/// What the leader's future gets as its waker.
struct Signal {
    state: AtomicUsize,
    task: Mutex<Waker>,
}

impl Signal {
    fn wake_task(&self) {
        let task = self.task.lock().clone();
        task.wake();
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let woken = |state| Some(if state <= OFFERED { ASLEEP } else { state | WOKEN });
        if self.state.fetch_update(SeqCst, SeqCst, woken).is_ok_and(|state| state <= OFFERED) {
            self.wake_task();
        }
    }
}

pub(super) struct Seat {
    signal: Arc<Signal>,
    waker: Waker,
    future: Mutex<Option<LeaderFuture>>,
    /// These two are used only by whoever is polling.
    is_offered: AtomicBool,
    is_turn_over: AtomicBool,
    /// Spinning for another thread makes sense only if that can run meanwhile.
    may_spin: bool,
}

impl Seat {
    pub fn new(may_spin: bool) -> Self {
        let signal = Arc::new(Signal {
            state: AtomicUsize::new(ASLEEP),
            task: Mutex::new(Waker::noop().clone()),
        });
        Self {
            waker: Waker::from(Arc::clone(&signal)),
            signal,
            future: Mutex::new(None),
            is_offered: AtomicBool::new(false),
            is_turn_over: AtomicBool::new(false),
            may_spin,
        }
    }

    /// The body of the leader's task. If it is dropped, so is `future`.
    pub async fn run(&self, future: LeaderFuture) {
        struct Occupied<'a>(&'a Seat);
        impl Drop for Occupied<'_> {
            fn drop(&mut self) {
                let future = self.0.future.lock().take();
                drop(future);
                *self.0.signal.task.lock() = Waker::noop().clone();
            }
        }
        *self.future.lock() = Some(future);
        let _occupied = Occupied(self);
        poll_fn(|cx| {
            self.signal.task.lock().clone_from(cx.waker());
            let take = |state| (state <= OFFERED).then_some(WITH_TASK);
            if self.signal.state.fetch_update(SeqCst, SeqCst, take).is_err() {
                return Poll::Pending;
            }
            let polled = self.poll(&mut self.future.lock());
            if polled.is_pending() {
                self.release(WITH_TASK);
            }
            polled
        })
        .await;
    }

    #[inline]
    fn poll(&self, future: &mut Option<LeaderFuture>) -> Poll<()> {
        let mut cx = Context::from_waker(&self.waker);
        future.as_mut().map_or(Poll::Ready(()), |future| future.as_mut().poll(&mut cx))
    }

    #[inline]
    fn release(&self, holder: usize) {
        let next = if self.is_offered.load(Relaxed) { OFFERED } else { ASLEEP };
        if self.signal.state.compare_exchange(holder, next, SeqCst, SeqCst).is_err() {
            self.signal.state.swap(ASLEEP, SeqCst);
            self.signal.wake_task();
        }
    }

    /// Calls `send`, and then polls the leader if it is on offer. Also returns whether the caller has
    /// now done a turn's worth of the leader's work, and so must yield.
    #[inline]
    pub fn send<T>(&self, send: impl FnOnce() -> T) -> (T, bool) {
        if !self.borrow() {
            return (send(), false);
        }
        let sent = send();
        self.signal.state.swap(WITH_CALLER, SeqCst);
        let mut future = self.future.lock();
        // The caller's cooperative budget is not the leader's.
        let mut leader = tokio::task::coop::unconstrained(poll_fn(|_| self.poll(&mut future)));
        let poll = || Pin::new(&mut leader).poll(&mut Context::from_waker(&self.waker));
        let polled = catch_unwind(AssertUnwindSafe(poll));
        if !matches!(polled, Ok(Poll::Pending)) && future.is_some() {
            *future = Some(Box::pin(async {
                if let Err(panic) = polled {
                    resume_unwind(panic);
                }
            }));
            self.waker.wake_by_ref();
        } else if !self.is_offered.load(Relaxed) {
            // It has stopped amid its work. If that was a yield, the wake lies with the caller's runtime.
            self.waker.wake_by_ref();
        }
        drop(future);
        let is_turn_over = self.is_turn_over.load(Relaxed);
        self.is_turn_over.store(false, Relaxed);
        self.release(WITH_CALLER);
        (sent, is_turn_over)
    }

    #[inline]
    fn borrow(&self) -> bool {
        let (state, mut began) = (&self.signal.state, None);
        loop {
            match state.load(Relaxed) & !WOKEN {
                OFFERED if state.compare_exchange(OFFERED, WITH_CALLER, SeqCst, SeqCst).is_ok() => {
                    return true;
                }
                OFFERED | WITH_CALLER
                    if self.may_spin
                        && began.get_or_insert_with(Instant::now).elapsed() < SPIN_MAX =>
                {
                    std::hint::spin_loop();
                }
                _ => return false,
            }
        }
    }

    /// For the leader: whether a caller may poll it when it next waits.
    #[inline]
    pub fn offer(&self, is_offered: bool) {
        self.is_offered.store(is_offered, Relaxed);
    }

    /// For the leader: whether a caller is polling it.
    #[inline]
    pub fn is_lent(&self) -> bool {
        self.signal.state.load(Relaxed) & !WOKEN == WITH_CALLER
    }

    /// For a leader that is lent: makes the caller yield in its stead.
    pub fn end_callers_turn(&self) {
        self.is_turn_over.store(true, Relaxed);
    }
}

impl fmt::Debug for Seat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Seat").finish_non_exhaustive()
    }
}
