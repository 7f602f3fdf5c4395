//! What the background tasks share with each other, with the write leader and with callers: requests
//! for work, and reports of its progress.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::task::{Wake, Waker};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::allowance::WriteAllowance;
use super::garbage::{GarbageAccount, Ledger};
use super::plan::Planner;
use super::policy::{self, CompactorState, Job, TreeState};
use super::retention::Retention;

use crate::callback::catch_comparator;
use crate::encoding::entry::{ReadPoint, SeqNo, Time};
use crate::encoding::span::Span;
use crate::error::Result;
use crate::read::snapshots::SnapshotList;
use crate::read::state::ReadState;
use crate::read::triggers::CompactionTriggers;
use crate::status::{Status, wait_until};
use crate::version::Version;
use crate::version::set::VersionSet;

/// A call of `compact_range`.
#[derive(Debug)]
pub(super) struct ManualRequest {
    pub span: Span,
    pub reply: oneshot::Sender<Result<()>>,
}

/// A request that is met when a second number has caught up with the first.
#[derive(Debug, Default)]
pub(super) struct Progress {
    pub wanted: AtomicU64,
    pub reached: AtomicU64,
}

#[derive(Debug)]
pub(crate) struct Scheduler {
    pub(super) status: Arc<Status>,
    pub versions: Arc<VersionSet>,
    pub(super) reads: Arc<ReadState>,
    pub(super) snapshots: Arc<SnapshotList>,
    pub(super) triggers: Arc<CompactionTriggers>,
    pub allowance: WriteAllowance,
    pub garbage: GarbageAccount,
    /// Wakes the write leader if it is idle.
    leader: Waker,
    /// The sequence numbers up to which callers wait for a flush, and up to which one is done.
    flush: Progress,
    pub(super) flush_due: Notify,
    flushed: crate::sync::Notify,
    pub(super) manual_requests: Mutex<VecDeque<ManualRequest>>,
    /// The leader's tickets for hearing when the compactor next has nothing to do.
    pub(super) idle: Progress,
    pub(super) is_compacting: AtomicBool,
    /// Whether a compaction is due and the disk has no room for it.
    pub(super) is_blocked: AtomicBool,
}

impl Scheduler {
    pub fn new(reads: &Arc<ReadState>, leader: Waker) -> Arc<Self> {
        Arc::new(Self {
            status: Arc::clone(&reads.status),
            versions: Arc::clone(&reads.versions),
            reads: Arc::clone(reads),
            snapshots: Arc::clone(&reads.snapshots),
            triggers: Arc::clone(&reads.triggers),
            allowance: WriteAllowance::new(),
            garbage: GarbageAccount::default(),
            leader,
            flush: Progress { wanted: 0.into(), reached: reads.versions.visible().0.into() },
            flush_due: Notify::new(),
            flushed: Default::default(),
            manual_requests: Mutex::default(),
            idle: Progress::default(),
            is_compacting: AtomicBool::new(false),
            is_blocked: AtomicBool::new(false),
        })
    }

    /// Waits until every write so far is in a table.
    pub async fn flush(&self) -> Result<()> {
        self.status.check_writable()?;
        let target = self.request_flush();
        wait_until(&self.flushed, || match self.flush.reached.load(SeqCst) {
            reached if reached >= target => Some(Ok(())),
            _ => self.status.check_writable().err().map(Err),
        })
        .await
    }

    /// Asks the leader to flush every write so far, and returns the last one's number.
    pub fn request_flush(&self) -> u64 {
        let target = self.versions.visible().0;
        if self.flush.wanted.fetch_max(target, SeqCst) < target {
            self.wake_leader();
        }
        target
    }

    #[inline]
    pub fn is_flush_wanted_after(&self, seq: SeqNo) -> bool {
        self.flush.wanted.load(SeqCst) > seq.0
    }

    /// Has the flusher write out the immutable memtable.
    pub fn schedule_flush(&self) {
        self.flush_due.notify_one();
    }

    pub async fn compact_range(&self, span: Span) -> Result<()> {
        let (reply, answer) = oneshot::channel();
        self.manual_requests.lock().push_back(ManualRequest { span, reply });
        self.triggers.wake();
        tokio::select! {
            biased;
            Ok(result) = answer => result,
            refusal = self.status.refusal() => Err(refusal),
        }
    }

    /// Makes the compactor look for work. The result tells whether it has since run out of work.
    pub fn ask_for_idle(&self) -> impl Fn() -> bool {
        let ticket = self.idle.wanted.fetch_add(1, SeqCst) + 1;
        self.triggers.wake();
        move || self.idle.reached.load(SeqCst) >= ticket
    }

    #[inline]
    pub fn is_blocked(&self) -> bool {
        self.is_blocked.load(SeqCst)
    }

    /// Whether a flush or a compaction is running or due.
    pub fn is_busy(&self) -> bool {
        let has_job = || {
            let current = self.versions.current();
            self.garbage.has_unsurveyed(&self.versions)
                || Ledger::is_costly(&current.version)
                || matches!(
                    self.next_job(&self.planner(&current.version, &self.ledger())),
                    Some((Job::Compact(_) | Job::Flush, _))
                )
        };
        let is_compactor_busy = || {
            let is_due = self.triggers.is_due.load(SeqCst);
            self.is_compacting.load(SeqCst)
                || is_due && !self.is_blocked() && catch_comparator(has_job).unwrap_or(false)
        };
        // Work passes from the compactor to a flush and back, so the compactor is asked twice.
        self.status.is_writable()
            && (is_compactor_busy()
                || self.flush.wanted.load(SeqCst) > self.flush.reached.load(SeqCst)
                || self.versions.current().immutable.is_some()
                || is_compactor_busy())
    }

    pub(super) fn ledger(&self) -> Ledger {
        let (current, now) = (self.versions.current(), self.versions.clock.latest());
        let mut ledger = Ledger::new(&current, &self.read_points(now));
        // A flush also frees the expired values that stay for the sake of its touches.
        let (held, freed) =
            (self.versions.reclaim_time(now), now.min(self.versions.clock.replica_time()));
        if held < freed && current.immutable.is_none() {
            let curves = current.version.all().map(|(_, table)| &table.properties.expiry);
            ledger.memtable.deleted += curves
                .map(|curve| curve.expired_bytes(freed).saturating_sub(curve.expired_bytes(held)))
                .sum::<u64>();
        }
        ledger
    }

    /// The read points that a job must keep readable, at the times up to which it may drop expired values.
    fn read_points(&self, now: Time) -> Vec<ReadPoint> {
        let (mut points, limit) = (self.snapshots.list(now), self.versions.reclaim_time(now));
        points.iter_mut().for_each(|ReadPoint { now, .. }| *now = limit.min(*now));
        points
    }

    pub(super) fn planner<'a>(&'a self, version: &'a Version, ledger: &'a Ledger) -> Planner<'a> {
        let VersionSet { env, clock, .. } = &*self.versions;
        let (room, memtable_bytes) = (env.reserve.room(), self.versions.current().memtable_bytes());
        let oldest = self.snapshots.oldest(self.versions.reclaim_time(clock.latest()));
        let mut planner = Planner::new(version, &env.config, ledger, oldest, room, memtable_bytes);
        planner.choose_sparse_blobs(policy::is_pressed(&planner));
        planner
    }

    pub(super) fn next_job(&self, planner: &Planner<'_>) -> Option<(Job, policy::Reason)> {
        let reads_since_write = self.triggers.reads.reads_since(self.versions.visible());
        let memtable_bytes = self.versions.current().active.bytes() as u64;
        let compactor = Some(CompactorState { planner, reads_since_write, memtable_bytes });
        policy::next_job(&TreeState { config: planner.config, memtable: None, compactor })
    }

    /// What a job that starts now must keep. Call it after choosing the job's inputs.
    pub(super) fn retention(&self) -> Retention {
        // A snapshot from just before an ingest among the inputs must be in the list below.
        self.versions.wait_for_install();
        // The time comes first, so that later snapshots and operands have this time or a later one.
        let now = self.versions.clock.now_or_latest();
        let read_points = self.read_points(now);
        let oldest_operand = if now == Time::UNREAD {
            Time::NEVER
        } else {
            self.versions.current().oldest_operand()
        };
        Retention { read_points, oldest_operand }
    }

    /// Tells everyone whom a new version concerns.
    pub fn note_new_version(&self) {
        self.wake_leader_and_compactor();
        let last_seq = self.versions.current().version.last_seq;
        if self.flush.reached.fetch_max(last_seq.0, SeqCst) < last_seq.0 {
            self.flushed.notify_waiters();
        }
        self.versions.env.obsolete.added.notify_one();
    }

    fn wake_leader(&self) {
        self.leader.wake_by_ref();
        self.allowance.changed.notify_one();
    }

    pub(super) fn wake_leader_and_compactor(&self) {
        self.wake_leader();
        self.triggers.wake();
    }

    /// Waits for a task's signal. Returns `false` instead once the database is no longer open.
    pub(super) async fn wait_for(&self, signal: &Notify) -> bool {
        if self.status.is_open() {
            signal.notified().await;
        }
        self.status.is_open()
    }
}

/// As a listener to the [`Status`], it makes every task and waiter look at that again.
impl Wake for Scheduler {
    fn wake(self: Arc<Self>) {
        self.wake_leader_and_compactor();
        self.flush_due.notify_one();
        self.flushed.notify_waiters();
        self.versions.env.obsolete.added.notify_one();
    }
}
