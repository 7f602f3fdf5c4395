//! The one task that writes: it takes what is queued, appends it once, applies, publishes, replies.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use ebbdb_io::Work;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::Instant;
use tracing::Instrument;

use super::admission::Load;
use super::group::Group;
use super::lending::{CROWD_WRITES, Lending};
use super::locks::LockTable;
use super::queue::Inbox;
use super::request::{Batch, Extents, Request, Write};
use super::room::{Need, memtable_bytes};
use super::state::WriteState;
use super::syncs::Syncs;
use super::validation::Validations;
use super::watchers::Watchers;
use super::{WriteController, WriteQueue};
use crate::compaction::{Cleaner, Flusher};
use crate::encoding::entry::{SeqNo, Time};
use crate::encoding::key::KeyspaceId;
use crate::error::{Error, Result};
use crate::options::Durability;
use crate::read::state::ReadState;
use crate::stats::Stall;
use crate::status::Status;
use crate::sync::oneshot;
use crate::version::set::VersionSet;
use crate::version::writer::VersionWriter;
use crate::wal::WalWriter;

/// A larger group would hold up a runtime worker, and is worth a trip to the blocking pool.
const INLINE_BYTES_MAX: usize = 128 << 10;
const INLINE_OPERATIONS_MAX: usize = 1024;
const GROUP_BYTES_MAX: usize = 1 << 20;
/// A transaction is checked against each operation before it in its group.
const OPERATIONS_BEFORE_TRANSACTION_MAX: usize = 256;
/// After an append this slow, the next ones go to the pool.
const SLOW_APPEND: Duration = Duration::from_millis(5);
const POOLED_AFTER_SLOW: u32 = 32;
/// How long the leader works before it lets other tasks run.
const TURN_MAX: Duration = Duration::from_micros(500);
/// The least that one operation or lookup counts towards a turn. The leader reads Tokio's clock, so
/// under paused time only this counts, and a simulation replays exactly.
pub(super) const STEP: Duration = Duration::from_nanos(250);
/// What a merge or a range delete counts.
const COSTLY_STEPS: u32 = 8;
const STRAGGLER_YIELDS_MAX: usize = 4;

/// What the leader may touch.
pub(crate) struct LeaderParts {
    pub queue: Arc<WriteQueue>,
    pub controller: Arc<WriteController>,
    pub watchers: Arc<Watchers>,
    /// For the keyspaces, and to check what a transaction has read.
    pub reads: Arc<ReadState>,
    pub flusher: Flusher,
    pub cleaner: Cleaner,
    pub writer: Arc<VersionWriter>,
}

pub(crate) struct Leader {
    inbox: Inbox,
    /// Received, and not yet in a group.
    pub(super) requests: VecDeque<Request>,
    pub(super) group: Group,
    locks: LockTable,
    pub(super) validations: Validations,
    /// Shared only with the job that the leader is waiting for.
    pub(super) state: Arc<Mutex<WriteState>>,
    /// After a failed append or sync, the WALs cannot be trusted to hold what the memtables do.
    pub(super) wal_is_broken: bool,
    /// Whether the manifest lists the feature for touches.
    pub(super) may_touch: bool,
    /// The dropped keyspaces that still have their options, with the commits that dropped them.
    pub(super) dropped: Vec<(KeyspaceId, SeqNo)>,
    /// Whether small appends may run on the leader's own thread.
    appends_inline: bool,
    /// How many appends go to the blocking pool before the next one runs in line.
    pooled_appends_due: u32,
    /// How long the leader has worked since it last yielded.
    pub(super) busy: Duration,
    lending: Lending,
    pub(super) syncs: Syncs,
    /// How many writers the next group should give a chance to join it.
    returning_writers: usize,
    /// The engine's. A leader that is lent may be on another, or on none.
    pub(super) runtime: Handle,
    pub(super) status: Arc<Status>,
    pub(super) versions: Arc<VersionSet>,
    pub(super) parts: LeaderParts,
}

impl Leader {
    pub fn new(parts: LeaderParts, inbox: Inbox, wal: WalWriter) -> Box<Self> {
        let state = WriteState::new(
            wal,
            &parts.writer,
            &parts.cleaner.scheduler,
            &parts.watchers,
            &parts.reads.triggers,
        );
        let ReadState { status, versions, .. } = &*parts.reads;
        Box::new(Self {
            inbox,
            requests: VecDeque::new(),
            group: Group::default(),
            locks: LockTable::default(),
            validations: Validations::default(),
            state: Arc::new(Mutex::new(state)),
            wal_is_broken: false,
            may_touch: false,
            dropped: Vec::new(),
            appends_inline: versions.env.config.inline_io
                && versions.env.directory.volume.appends_inline(),
            pooled_appends_due: 0,
            busy: Duration::ZERO,
            lending: Lending::default(),
            syncs: Syncs::default(),
            returning_writers: 0,
            runtime: Handle::current(),
            status: Arc::clone(status),
            versions: Arc::clone(versions),
            parts,
        })
    }

    /// Serves requests until the database is closing and all that were accepted are answered. Returns
    /// an error only if the engine must end at once.
    pub async fn run(mut self: Box<Self>) -> Result<Box<Self>> {
        let (queue, (end, ended)) = (Arc::clone(&self.parts.queue), oneshot::channel());
        queue.seat.run(Box::pin(async { drop(end.send(self.serve().await.map(|()| self))) })).await;
        ended.await.expect("the future has sent its result")
    }

    async fn serve(&mut self) -> Result<()> {
        loop {
            if self.versions.env.reserve.is_short() && self.requests.is_empty() {
                Box::pin(self.probe_room()).await?;
            }
            if !self.syncs.is_idle() {
                Box::pin(self.tend_syncs()).await?;
            }
            if !self.receive().await {
                return Box::pin(self.finish_syncs()).await;
            }
            if matches!(self.requests.front(), Some(Request::Write(_))) {
                if self.parts.controller.stall(&self.versions.current()).is_some() {
                    Box::pin(self.wait_out_stall()).await?;
                }
                self.gather().await?;
                if self.group.bytes > self.versions.env.config.batch_bytes_max() {
                    Box::pin(self.commit_oversized()).await?;
                } else if !self.group.is_empty() {
                    self.commit_group().await?;
                }
            } else if let Some(request) = self.requests.pop_front() {
                match Box::pin(self.pass_locks(request)).await {
                    Some(Request::Control(request, _)) => {
                        Box::pin(self.serve_control(request)).await?
                    }
                    Some(Request::Lock(request)) => self.locks.enqueue(*request),
                    _ => {}
                }
            }
            self.rotate_if_due().await?;
        }
    }

    #[inline]
    async fn yield_if_due(&mut self) {
        if self.busy > TURN_MAX {
            self.busy = Duration::ZERO;
            let seat = &self.parts.queue.seat;
            if seat.is_lent() && self.requests.is_empty() && self.inbox.0.is_empty() {
                seat.end_callers_turn();
            } else {
                tokio::task::yield_now().await;
            }
        }
    }

    /// Waits for a request or for the end of a sync. `false` once the database is closing and every
    /// accepted request has been served.
    #[inline]
    async fn receive(&mut self) -> bool {
        self.yield_if_due().await;
        let mut requests = Vec::new();
        if !self.locks.is_empty() && Box::pin(self.tend_locks(&mut requests)).await {
            return true;
        }
        if self.requests.is_empty() {
            if requests.is_empty() {
                requests = Vec::from(std::mem::take(&mut self.requests));
                let Self { inbox, syncs, parts: LeaderParts { queue, .. }, .. } = self;
                let may_lend = self.appends_inline && self.lending.is_on();
                let is_synced = tokio::select! {
                    biased;
                    () = inbox.receive(queue, &mut requests, INLINE_OPERATIONS_MAX, may_lend) => false,
                    () = poll_fn(|cx| syncs.poll_finished(cx)) => true,
                };
                queue.seat.offer(false);
                if is_synced {
                    return true;
                }
            }
            if !requests.is_empty() && requests.len() < self.returning_writers {
                Box::pin(self.await_stragglers(&mut requests)).await;
            }
            self.requests = requests.into();
        }
        !self.requests.is_empty()
    }

    /// Ends and grants locks, until there is a request to serve or no lock is left. What it receives
    /// goes into `received`. Returns `true` if a sync has ended first.
    async fn tend_locks(&mut self, received: &mut Vec<Request>) -> bool {
        let Self { locks, inbox, requests, syncs, parts, status, versions, .. } = self;
        let _ = poll_fn(|cx| Poll::Ready(locks.poll_event(cx))).await;
        while received.is_empty() {
            let is_open = status.is_open();
            locks.advance(requests, is_open, &versions.env.config.order);
            locks.start_tick(&parts.writer.jobs, versions.env.directory.volume.blocks());
            if !requests.is_empty() || locks.is_empty() {
                break;
            }
            let receive = async {
                inbox.receive(&parts.queue, received, INLINE_OPERATIONS_MAX, false).await;
                if received.is_empty() && !is_open {
                    // Only validations are left to wait for.
                    std::future::pending().await
                }
            };
            tokio::select! {
                biased;
                () = poll_fn(|cx| syncs.poll_finished(cx)) => return true,
                () = poll_fn(|cx| locks.poll_event(cx)) => {}
                () = receive => {}
            }
        }
        false
    }

    /// Gives `request` back, unless a lock holds it back, or did until its caller gave up.
    async fn pass_locks(&mut self, request: Request) -> Option<Request> {
        let was_held = request.rank().was_held;
        // Later writes of its task may have gone past it.
        if was_held && request.is_abandoned() {
            return None;
        }
        let room = match &request {
            Request::Write(write) => room_of(write),
            _ => Load::default(),
        };
        let passed = self.locks.hold(request, &self.parts.reads).await;
        match (was_held, &passed) {
            (false, None) => self.parts.queue.admission.release(room),
            (true, Some(_)) => self.parts.queue.admission.readmit(room),
            _ => {}
        }
        passed
    }

    /// Lets the other writers that are ready to run queue their writes. After a sync, the first to come
    /// back would otherwise get a sync all to itself.
    async fn await_stragglers(&mut self, requests: &mut Vec<Request>) {
        for _ in 0..STRAGGLER_YIELDS_MAX {
            tokio::task::yield_now().await;
            let before = requests.len();
            requests.extend(
                std::iter::from_fn(|| self.inbox.0.try_recv().ok()).take(INLINE_OPERATIONS_MAX),
            );
            if requests.len() == before || requests.len() >= self.returning_writers {
                break;
            }
        }
    }

    #[inline]
    async fn rotate_if_due(&mut self) -> Result<()> {
        let is_free = self.versions.current().immutable.is_none();
        let reason = is_free.then(|| self.state.lock().flush_reason()).flatten();
        if let Some(reason) = reason {
            self.settle_sync().await?;
            if self.status.is_writable() {
                tracing::debug!(?reason, "the memtable is due for a flush");
                self.state.lock().rotate();
            }
        }
        Ok(())
    }

    async fn wait_out_stall(&mut self) -> Result<()> {
        self.finish_syncs().await?;
        let waiting = async {
            while let Some(stall) = self.parts.controller.stall(&self.versions.current()) {
                tracing::debug!(?stall, "writes are held back");
                self.parts.controller.set_stall(Some(stall));
                self.report_gauges();
                self.parts.cleaner.scheduler.allowance.changed.notified().await;
                self.rotate_if_due().await?;
            }
            self.parts.controller.set_stall(None);
            Ok(())
        };
        waiting.instrument(tracing::info_span!("stall")).await
    }

    /// Moves writes from the front of `requests` into the group, for as long as they fit, and checks each.
    #[inline]
    async fn gather(&mut self) -> Result<()> {
        let bytes_max = GROUP_BYTES_MAX.min(self.versions.env.config.write_buffer_bytes / 8);
        let unflushed_bytes = self.versions.current().memtable_bytes();
        while let Some(request) = self.requests.pop_front() {
            let is_covered = |Write { batch, .. }: &Write| {
                let Group { bytes, operations, .. } = self.group;
                let added =
                    memtable_bytes(bytes + batch.operations.len(), operations + batch.count);
                added == 0 || self.versions.env.reserve.covers(unflushed_bytes + added)
            };
            let fits = |write: &Write| {
                self.group.bytes + write.batch.operations.len() <= bytes_max
                    && is_covered(write) && write.batch.source_time == self.group.source_time
                    // The writes before one that syncs need not wait for the disk.
                    && (write.durability < Durability::Sync
                        || self.group.durability == Some(Durability::Sync))
                    && (write.reads.is_none()
                        || self.group.operations <= OPERATIONS_BEFORE_TRANSACTION_MAX)
            };
            match request {
                Request::Write(write) if write.is_bare_sync() => self.syncs.add(write),
                Request::Write(mut write) if self.group.is_empty() || fits(&write) => {
                    let needs_room = self.group.is_empty() && !is_covered(&write);
                    if !self.locks.is_empty() || write.rank.was_held {
                        match Box::pin(self.pass_locks(Request::Write(write))).await {
                            Some(Request::Write(passed)) => write = passed,
                            _ => continue,
                        }
                    }
                    let mut verdict = Ok(());
                    if needs_room {
                        verdict = Box::pin(self.secure_room(Need::of(&write.batch))).await;
                    }
                    if verdict.is_ok() && write.batch.contents.touches {
                        verdict = Box::pin(self.allow_touches()).await;
                    }
                    verdict = verdict.and_then(|()| self.check(&write.batch));
                    if let (Ok(()), Some(reads)) = (&verdict, &write.reads) {
                        self.yield_if_due().await;
                        match self.validate(reads) {
                            Ok(Some(job)) => {
                                self.parts.queue.admission.release(room_of(&write));
                                let (commit, state) = (Request::Write(write), &self.parts.reads);
                                Box::pin(self.locks.hold_during(job, commit, state)).await;
                                continue;
                            }
                            validated => verdict = validated.map(drop),
                        }
                    }
                    self.group.count(&write);
                    self.locks.note_commit(write.rank, verdict.is_ok());
                    if verdict.is_ok() && !self.validations.is_empty() {
                        let extents = Extents::of_batch(&write.batch, &self.parts.reads);
                        Box::pin(self.validations.note_write(extents)).await;
                    }
                    match verdict {
                        Ok(()) => self.accept(write),
                        Err(error) if error.is_fatal() => return Err(error),
                        Err(error) => self.group.refuse(write, error),
                    }
                }
                Request::Lock(request) => self.locks.enqueue(*request),
                Request::Wake => {}
                other => {
                    self.requests.push_front(other);
                    break;
                }
            }
        }
        Ok(())
    }

    /// Refuses a batch for a dropped keyspace, and one that needs the time if the clock panics.
    #[inline]
    pub(super) fn check(&self, batch: &Batch) -> Result<()> {
        for space in &batch.spaces {
            self.parts.reads.check_keyspace(space)?;
            space.check_writer()?;
        }
        let (clock, new, known) = (&self.versions.clock, batch.contents, self.group.contents);
        let is_applied = batch.source_time != Time::UNREAD;
        if new.expires || is_applied {
            clock.start();
        }
        // Once is enough, since the group is stamped with this time or a later one.
        if new.expires && !known.expires || new.merges && !known.merges || new.touches || is_applied
        {
            let now = clock.now()?;
            if new.touches {
                // Before validation finds the value alive, so that no compaction drops it afterwards.
                self.versions.current().active.expect_touch(now);
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn accept(&mut self, write: Write) {
        let mut state = self.state.lock();
        state.list_commit(&write.batch, &self.parts.reads);
        let operations = self.group.accept(write);
        if !operations.is_empty() {
            state.batches.push(operations.into());
        }
    }

    /// Commits a batch that takes much of the memory budget. It keeps its room in the queue until it is
    /// flushed, so that no second one is copied meanwhile.
    async fn commit_oversized(&mut self) -> Result<()> {
        let room = Load::of_write(self.group.bytes);
        self.parts.queue.admission.occupy(room);
        self.commit_group().await?;
        if self.status.is_writable() {
            self.parts.controller.set_stall(Some(Stall::Memtable));
            self.flush_or_suspend().await?;
            self.parts.controller.set_stall(None);
        }
        self.parts.queue.admission.release(room);
        Ok(())
    }

    /// Stores the group and answers its writers.
    #[inline]
    pub(super) async fn commit_group(&mut self) -> Result<()> {
        if self.group.durability == Some(Durability::Sync) {
            self.settle_sync().await?;
        }
        if let Some(cause) = self.status.background_error() {
            self.answer(&Err(cause.into_suspension()));
            self.end_group(0);
            return Ok(());
        }
        let Group { operations, bytes, durability, .. } = self.group;
        let is_small = bytes <= INLINE_BYTES_MAX
            && operations <= INLINE_OPERATIONS_MAX
            && (self.parts.watchers.is_empty() || self.reaches_few_watches());
        let (is_small, now, is_retained) = {
            let mut state = self.state.lock();
            state.may_block = false;
            (
                is_small && state.is_quick(&self.group),
                state.stamp(&self.group),
                state.retains_changes(),
            )
        };
        let syncs = durability == Some(Durability::Sync);
        // The change feed reads the WAL, so it must have every commit that is visible.
        let answers_first = is_small && durability == Some(Durability::Buffered) && !is_retained;
        if answers_first {
            let applied = {
                let mut state = self.state.lock();
                state.resolve_deadlines();
                state.apply(false)
            };
            applied?;
            self.answer(&Ok(()));
        }
        let store = move |state: &mut WriteState| {
            if !answers_first {
                state.resolve_deadlines();
                state.warm();
            }
            state.append()?;
            if syncs {
                state.sync()?;
            }
            if !answers_first {
                state.apply(true)?;
            }
            Ok(())
        };
        let stored = match (is_small && !syncs).then(|| self.try_inline(store)).flatten() {
            Some(stored) => stored,
            None => Box::pin(self.on_pool(store)).await,
        };
        if let Err(error) = &stored {
            self.note_broken_wal(error)?;
        }
        if !answers_first {
            self.answer(&stored.map_err(Error::into_unknown_outcome));
        }
        self.parts.reads.triggers.note_time(now);
        self.versions.env.retry_deferred_deletions();
        // A failed group uses up its sequence numbers too, since the WAL may hold it.
        self.end_group(operations);
        Ok(())
    }

    /// Whether the group can be delivered to watches on this thread. If so, that counts towards the turn.
    fn reaches_few_watches(&mut self) -> bool {
        let config = &self.versions.env.config;
        let deliveries = self.parts.watchers.inline_deliveries(&self.state.lock().batches, config);
        deliveries.inspect(|count| self.busy += STEP * *count as u32).is_some()
    }

    /// Runs `store` on this thread, unless that may block it.
    #[inline]
    fn try_inline(
        &mut self,
        store: impl FnOnce(&mut WriteState) -> Result<()>,
    ) -> Option<Result<()>> {
        let mut state = self.state.lock();
        if !self.appends_inline || self.pooled_appends_due > 0 || !state.has_room() {
            self.pooled_appends_due = self.pooled_appends_due.saturating_sub(1);
            return None;
        }
        let start = Instant::now();
        let stored = store(&mut state);
        let took = start.elapsed();
        let steps = if self.group.contents.merges || self.group.contents.deletes_ranges {
            COSTLY_STEPS
        } else {
            1
        };
        self.busy += took.max(STEP * steps * self.group.operations as u32);
        if took > SLOW_APPEND {
            self.pooled_appends_due = POOLED_AFTER_SLOW;
        }
        Some(stored)
    }

    pub(super) fn on_pool<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut WriteState) -> Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> + Send {
        let state = Arc::clone(&self.state);
        self.parts.writer.jobs.run(Work::Log, move || {
            let mut state = state.lock();
            state.may_block = true;
            job(&mut state)
        })
    }

    #[inline]
    fn answer(&mut self, result: &Result<()>) {
        let syncs = self.group.durability == Some(Durability::Sync);
        self.returning_writers = if syncs { self.group.writes() + self.inbox.0.len() } else { 0 };
        let last_seq = self.state.lock().last_seq;
        self.group.answer(result, last_seq, &self.parts.queue);
    }

    #[inline]
    fn end_group(&mut self, numbers_used: usize) {
        let mut state = self.state.lock();
        state.last_seq = state.last_seq.plus(numbers_used as u64);
        state.end_group();
        drop(state);
        self.report_gauges();
        if self.appends_inline && self.lending.note_group(self.group.writes()) {
            self.returning_writers = self.returning_writers.max(CROWD_WRITES);
        }
        self.group.clear();
    }

    #[inline]
    fn report_gauges(&self) {
        self.versions.report_gauges();
        self.parts.queue.report_gauge();
    }
}

fn room_of(write: &Write) -> Load {
    Load::of_write(write.batch.operations.len())
}
