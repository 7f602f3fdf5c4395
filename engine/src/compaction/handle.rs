//! How the other stages ask for a flush or a compaction, and hear how those get on.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::task::{Wake, Waker};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::allowance::WriteAllowance;
use super::garbage::GarbageEstimates;
use super::plan::Planner;
use super::policy::{self, Job, MemtableState, TablesState, TreeState};
use super::tree::Tree;
use crate::callback::catch_comparator;
use crate::encoding::entry::{Entry, SeqNo, Time};
use crate::encoding::span::Span;
use crate::error::Result;
use crate::files::Env;
use crate::files::names::FileId;
use crate::read::triggers::CompactionTriggers;
use crate::status::{Status, wait_until};

/// A call of `compact_range`.
#[derive(Debug)]
pub(super) struct ManualRequest {
    pub span: Span,
    pub reply: oneshot::Sender<Result<()>>,
}

/// A request that is met when a second number has caught up with the first.
#[derive(Debug, Default)]
struct Progress {
    wanted: AtomicU64,
    reached: AtomicU64,
}

#[derive(Debug)]
pub(crate) struct Handle {
    status: Arc<Status>,
    tree: Arc<Tree>,
    triggers: Arc<CompactionTriggers>,
    allowance: WriteAllowance,
    /// Wakes the write leader if it is idle.
    leader: Waker,
    /// The sequence numbers up to which callers wait for a flush, and up to which one is done.
    flush: Progress,
    flush_due: Notify,
    /// Not Tokio's `watch`, which wakes its waiters in a random order, so that no seed would replay.
    flushed: crate::sync::Notify,
    manual_requests: Mutex<VecDeque<ManualRequest>>,
    /// The leader's tickets for hearing when the compactor next has nothing to do.
    idle: Progress,
    is_compacting: AtomicBool,
    /// Whether a compaction is due and the disk has no room for it.
    is_blocked: AtomicBool,
}

/// For the other stages.
impl Handle {
    pub fn new(
        status: Arc<Status>,
        tree: Arc<Tree>,
        triggers: Arc<CompactionTriggers>,
        leader: Waker,
    ) -> Arc<Self> {
        Arc::new(Self {
            flush: Progress { wanted: 0.into(), reached: tree.versions().visible().0.into() },
            status,
            tree,
            triggers,
            allowance: WriteAllowance::new(),
            leader,
            flush_due: Notify::new(),
            flushed: Default::default(),
            manual_requests: Mutex::default(),
            idle: Progress::default(),
            is_compacting: AtomicBool::new(false),
            is_blocked: AtomicBool::new(false),
        })
    }

    #[inline]
    pub fn allowance(&self) -> &WriteAllowance {
        &self.allowance
    }

    pub fn tree(&self) -> &Arc<Tree> {
        &self.tree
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
        let target = self.tree.versions().visible().0;
        if self.flush.wanted.fetch_max(target, SeqCst) < target {
            self.wake_leader();
        }
        target
    }

    /// Why the active memtable should be flushed now, if it should. `last_seq` gives the last number that
    /// has been used, if only by a failed write.
    #[inline]
    pub fn flush_reason(&self, last_seq: impl FnOnce() -> SeqNo) -> Option<policy::Reason> {
        let (versions, current) = (self.tree.versions(), self.tree.versions().current());
        let (Env { config, reserve, .. }, active) = (&*current.env, &current.active);
        let membership = versions.memory().membership();
        let memtable = current.immutable.is_none().then(|| MemtableState {
            bytes: active.bytes() as u64,
            bytes_max: reserve.file_bytes_max().min(config.write_buffer_bytes as u64),
            expired_bytes: active.expired_bytes(self.tree.clock().latest()) as u64,
            is_flush_requested: self.flush.wanted.load(SeqCst) > active.base_seq.0,
            is_over_share: membership.is_some_and(|member| member.must_flush(active.bytes())),
            may_free_room: reserve.is_short() && last_seq() > active.base_seq && !self.is_blocked(),
        });
        policy::next_job(&TreeState { config, memtable, tables: None }).map(|(_, reason)| reason)
    }

    /// Has the flusher write out the memtable that `rotate` makes immutable.
    pub fn schedule_flush(&self, memtable_bytes: usize, rotate: impl FnOnce()) {
        self.allowance.note_rotation(memtable_bytes, &self.tree.versions().env().config);
        rotate();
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
        let tree = &self.tree;
        let has_job = || {
            let current = tree.versions().current();
            if self.triggers.reads.is_paid()
                || tree.garbage().has_unsurveyed()
                || GarbageEstimates::is_costly(&current.version)
            {
                return true;
            }
            let estimates = tree.estimates();
            let planner = tree.planner(&current.version, &estimates);
            let tables = Some(self.state(&planner));
            let next =
                policy::next_job(&TreeState { config: planner.config, memtable: None, tables });
            matches!(next, Some((Job::Compact(_) | Job::Flush, _)))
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
                || tree.versions().current().immutable.is_some()
                || is_compactor_busy())
    }

    /// Counts the garbage that published writes have made. `deleted` are the spans of their range deletes,
    /// and `last_seq` is the last of their numbers.
    #[inline]
    pub fn note_writes<'a>(
        &self,
        written: impl Iterator<Item = Entry<'a>>,
        deleted: &[Span],
        last_seq: SeqNo,
    ) {
        let note = || self.tree.garbage().note_writes(written, deleted, last_seq);
        // Only an estimate is lost if the comparator panics here.
        if catch_comparator(note).unwrap_or(false) {
            self.triggers.wake();
        }
    }

    /// Takes in the tables of a flush or an ingest. `unseen` are those that may hide older entries with
    /// values that `note_writes` has not been shown.
    pub fn note_new_tables(&self, unseen: Vec<FileId>) {
        self.tree.garbage().note_new_tables(unseen);
        self.note_new_version();
    }

    /// Looks for what no timer looks for: values that have expired, and a read-only open that has left.
    #[inline]
    pub fn note_time(&self, now: Time) {
        self.triggers.note_time(now);
        self.tree.versions().env().retry_deferred_deletions();
    }

    /// Makes the compactor look for work.
    pub fn wake_compactor(&self) {
        self.triggers.wake();
    }
}

/// For the tasks of this stage.
impl Handle {
    pub(super) fn status(&self) -> &Arc<Status> {
        &self.status
    }

    pub(super) fn triggers(&self) -> &CompactionTriggers {
        &self.triggers
    }

    /// What the policy needs to choose an automatic compaction.
    pub(super) fn state<'a>(&self, planner: &'a Planner<'a>) -> TablesState<'a> {
        TablesState {
            planner,
            paid_merge: None,
            memtable_bytes: self.tree.versions().current().active.bytes() as u64,
            has_outdated_changes: false,
            manual: None,
        }
    }

    pub(super) fn take_manual_request(&self) -> Option<ManualRequest> {
        self.manual_requests.lock().pop_front()
    }

    pub(super) fn set_compacting(&self, is_compacting: bool) {
        self.is_compacting.store(is_compacting, SeqCst);
    }

    pub(super) fn set_blocked(&self, is_blocked: bool) {
        self.is_blocked.store(is_blocked, SeqCst);
    }

    /// Call it before looking for work. The result reports that there was none.
    pub(super) fn begin_looking(&self) -> impl FnOnce() {
        let ticket = self.idle.wanted.load(SeqCst);
        self.triggers.is_due.store(false, SeqCst);
        move || {
            self.idle.reached.store(ticket, SeqCst);
            self.allowance.changed.notify_one();
        }
    }

    /// Waits until a flush may be due. Returns `false` instead once the database is no longer open.
    pub(super) async fn wait_for_flush(&self) -> bool {
        self.wait_for(&self.flush_due).await
    }

    /// Tells everyone whom a new version concerns.
    pub(super) fn note_new_version(&self) {
        self.wake_leader_and_compactor();
        let last_seq = self.tree.versions().current().version.last_seq;
        if self.flush.reached.fetch_max(last_seq.0, SeqCst) < last_seq.0 {
            self.flushed.notify_waiters();
        }
        self.tree.versions().env().obsolete.added.notify_one();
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
impl Wake for Handle {
    fn wake(self: Arc<Self>) {
        self.wake_leader_and_compactor();
        self.flush_due.notify_one();
        self.flushed.notify_waiters();
        self.tree.versions().env().obsolete.added.notify_one();
    }
}
