//! What runs in line: the leader on a caller's thread, and an append on the leader's.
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

use std::any::Any;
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

pub(super) struct LeaderSlot {
    signal: Arc<Signal>,
    waker: Waker,
    future: Mutex<Option<LeaderFuture>>,
    /// These two are used only by whoever is polling.
    is_offered: AtomicBool,
    is_turn_over: AtomicBool,
    /// Spinning for another thread makes sense only if that can run meanwhile.
    may_spin: bool,
}

impl LeaderSlot {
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
            // A spin ends by the real clock, and a model must repeat exactly.
            may_spin: may_spin && cfg!(not(ebbdb_loom)),
        }
    }

    /// The body of the leader's task. If it is dropped, so is `future`.
    pub async fn run(&self, future: LeaderFuture) {
        struct Occupied<'a>(&'a LeaderSlot);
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

    /// For a caller that has borrowed the leader: calls `commit`, and gives the leader back unpolled. `None`
    /// after a panic, which has become the leader's.
    #[inline(always)]
    pub fn bypass<T>(&self, commit: impl FnOnce() -> T) -> Option<T> {
        let done = catch_unwind(AssertUnwindSafe(commit));
        let done = done.map_err(|panic| self.end(&mut self.future.lock(), Some(panic)));
        self.release(WITH_CALLER);
        done.ok()
    }

    /// Leaves it to the task to find that the future has ended.
    #[cold]
    fn end(&self, future: &mut Option<LeaderFuture>, panic: Option<Box<dyn Any + Send>>) {
        if let Some(future) = future {
            *future = Box::pin(async {
                if let Some(panic) = panic {
                    resume_unwind(panic)
                }
            });
        }
        self.waker.wake_by_ref();
    }

    /// For a caller that has borrowed the leader: calls `send`, polls the leader and gives it back. Also returns
    /// whether the caller has now done a turn's worth of the leader's work, and so must yield.
    #[inline]
    pub fn send<T>(&self, send: impl FnOnce() -> T) -> (T, bool) {
        let sent = send();
        self.signal.state.swap(WITH_CALLER, SeqCst);
        let mut future = self.future.lock();
        // The caller's cooperative budget is not the leader's.
        let mut leader = tokio::task::coop::unconstrained(poll_fn(|_| self.poll(&mut future)));
        let poll = || Pin::new(&mut leader).poll(&mut Context::from_waker(&self.waker));
        let polled = catch_unwind(AssertUnwindSafe(poll));
        if !matches!(polled, Ok(Poll::Pending)) {
            self.end(&mut future, polled.err());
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

    /// Whether the leader was on offer. If so, the caller must go on to `bypass` or `send` without waiting.
    #[inline]
    pub fn borrow(&self) -> bool {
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

impl fmt::Debug for LeaderSlot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LeaderSlot").finish_non_exhaustive()
    }
}

/// So many writers gain more from sharing an append than they lose by the hand-off.
pub(super) const CROWD_WRITES: usize = 3;
/// Lending begins after this many small groups in a row.
const STREAK_MIN: u32 = 8;
/// Each grant is twice as long as the one before.
const GRANT_GROUPS: std::ops::RangeInclusive<u32> = 16..=1024;
/// After an append this slow, the next ones go to the pool.
const SLOW_APPEND: Duration = Duration::from_millis(5);
const POOLED_AFTER_SLOW: u32 = 32;
/// How long the leader works before it lets other tasks run.
const TURN_MAX: Duration = Duration::from_micros(500);
/// The least that one operation or lookup counts towards a turn. The leader reads Tokio's clock, so
/// under paused time only this counts, and a simulation replays exactly.
const STEP: Duration = Duration::from_nanos(250);

/// When the leader appends in line, when it is lent, and when it yields.
///
/// A caller that polls the leader commits alone, which is best for one or two writers and worst for a
/// crowd. Lending also hides a crowd, since each caller keeps the others of its thread from running.
/// So it is granted for a number of groups, and then one group is formed in the ordinary way to count
/// the writers. A crowd commits alone for one grant at most, and a lone writer pays for one hand-off
/// in each.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct InlinePolicy {
    is_enabled: bool,
    /// Whether a slow append could go elsewhere. If not, a solo write is spared the clock.
    is_timed: bool,
    /// How many appends go to the blocking pool before the next one runs in line.
    pooled_appends_due: u32,
    /// How long the leader has worked since it last yielded.
    busy: Duration,
    streak: u32,
    grant: u32,
    groups_left: u32,
}

impl InlinePolicy {
    pub fn new(is_enabled: bool, is_timed: bool) -> Self {
        Self { is_enabled, is_timed, ..Self::default() }
    }

    #[inline]
    pub fn is_timed(&self) -> bool {
        self.is_timed
    }

    #[inline]
    pub fn may_lend(&self) -> bool {
        self.groups_left > 0
    }

    /// Whether one more lone write would run in line, and end neither the grant nor the turn.
    #[inline]
    pub fn is_undisturbed(&self) -> bool {
        self.groups_left > 1 && self.pooled_appends_due == 0 && self.busy <= TURN_MAX
    }

    /// Whether the next small append may run in line.
    #[inline]
    pub fn take_append(&mut self) -> bool {
        let is_inline = self.is_enabled && self.pooled_appends_due == 0;
        self.pooled_appends_due = self.pooled_appends_due.saturating_sub(1);
        is_inline
    }

    #[inline]
    pub fn note_append(&mut self, took: Duration, steps: usize) {
        self.note_work(took, steps);
        if took > SLOW_APPEND {
            self.pooled_appends_due = POOLED_AFTER_SLOW;
        }
    }

    #[inline]
    pub fn note_work(&mut self, took: Duration, steps: usize) {
        self.busy += took.max(STEP * steps as u32);
    }

    /// Returns whether the leader must yield now, which begins its next turn.
    #[inline]
    pub fn end_turn_if_due(&mut self) -> bool {
        let is_due = self.busy > TURN_MAX;
        if is_due {
            self.busy = Duration::ZERO;
        }
        is_due
    }

    /// Returns whether a grant has run out, so that the next group should wait for other writers.
    #[inline]
    pub fn note_group(&mut self, writes: usize) -> bool {
        if writes >= CROWD_WRITES || !self.is_enabled {
            (self.streak, self.grant, self.groups_left) = (0, 0, 0);
        } else if self.may_lend() {
            self.groups_left -= 1;
            return !self.may_lend();
        } else if self.streak < STREAK_MIN {
            self.streak += 1;
        } else {
            self.grant = (2 * self.grant).clamp(*GRANT_GROUPS.start(), *GRANT_GROUPS.end());
            self.groups_left = self.grant;
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_writer_is_seldom_counted_and_a_crowd_ends_the_lending() {
        let mut policy = InlinePolicy::new(true, true);
        let counts = (0..100_000).filter(|_| policy.note_group(1)).count();
        assert!((90..110).contains(&counts), "{counts}");
        assert!(policy.may_lend());

        for _ in 0..1000 {
            policy.note_group(CROWD_WRITES);
            (0..STREAK_MIN).for_each(|_| assert!(!policy.note_group(1) && !policy.may_lend()));
        }
    }
}
