//! Makes a group durable and visible, and answers its writers: see [`Committer::commit`] and [`store`].
//!
//! It also decides what becomes of the memtable and the WAL afterwards: they are rotated when they are
//! due, and flushed after a failure and at a close.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use ebbdb_io::Work;
use tokio_util::sync::CancellationToken;

use super::active::{Active, SharedActive};
use super::group::{Record, WriteGroup};
use super::inline::InlinePolicy;
use super::observers::Observers;
use super::queue::WriteQueue;
use super::solo::Permit;
use super::syncs::Syncs;
use crate::callback::catch_comparator;
use crate::clock::DbClock;
use crate::compaction::{Flusher, Spill};
use crate::encoding::entry::{SeqNo, Time};
use crate::encoding::span::Span;
use crate::error::{Cancellable, Error, Result};
use crate::files::Env;
use crate::jobs::check_cancelled;
use crate::keyspace::{Batch, Catalog, Contents, KeyspaceState};
use crate::options::Durability;
use crate::sync::Instant;
use crate::table::NewTable;
use crate::txn::CommitQueue;
use crate::version::VersionEdit;
use crate::version::history::Epoch;
use crate::version::manifest::ManifestState;
use crate::version::writer::{Cause, VersionWriter};
use crate::wal::WalEnd;

/// A larger group would hold up a runtime worker, and is worth a trip to the blocking pool.
const INLINE_BYTES_MAX: usize = 128 << 10;
pub(super) const INLINE_OPERATIONS_MAX: usize = 1024;
/// How many steps of the leader's turn a merge or a range delete counts as.
const COSTLY_STEPS: usize = 8;
/// An expiry change was validated a little before its commit, when its value may have had just that long to live.
const VALIDATION_MILLIS_MAX: u64 = 1000;
/// So much time may go uncounted after a crash, which spares a clock that wavers a manifest for each commit.
const SKEW_UNSTORED_MILLIS_MAX: u64 = 1000;

pub(crate) struct Committer {
    pub(super) syncs: Syncs,
    pub(super) inline: InlinePolicy,
    active: SharedActive,
    observers: Arc<Observers>,
    queue: Arc<WriteQueue>,
    clock: Arc<DbClock>,
    /// The kinds of operation whose features the manifest lists.
    allowed: Contents,
    stored_skew: u64,
    flusher: Flusher,
    /// Cancelled when a close's grace period is over.
    cancel: CancellationToken,
    writer: Arc<VersionWriter>,
}

/// The steps of a commit.
#[inline]
fn store(
    active: &mut Active,
    record: &mut Record,
    syncs: bool,
    clock: &DbClock,
    observers: &Observers,
) -> Result<()> {
    record.resolve_deadlines(clock);
    let applied = active.store(&record.batches, syncs)?;
    observers.publish(&record.batches, &applied, syncs, active);
    Ok(())
}

impl Committer {
    pub fn new(
        active: Active,
        observers: Observers,
        (queue, clock): (&Arc<WriteQueue>, &Arc<DbClock>),
        (flusher, writer): (&Flusher, &Arc<VersionWriter>),
        cancel: &CancellationToken,
    ) -> Self {
        let (active, env) = (SharedActive::new(active), writer.versions().env());
        Self {
            syncs: Syncs::new(Arc::clone(queue), observers.changes.clone(), active.clone()),
            inline: InlinePolicy::new(
                env.config.inline_io && env.directory.volume.appends_inline(),
                !(env.config.inline_jobs)(Work::Log),
            ),
            active,
            observers: Arc::new(observers),
            queue: Arc::clone(queue),
            clock: Arc::clone(clock),
            allowed: Contents::default(),
            stored_skew: clock.skew(),
            flusher: flusher.clone(),
            cancel: cancel.clone(),
            writer: Arc::clone(writer),
        }
    }

    /// Stores `group` and answers its writers. Returns an error only if the engine must end.
    #[inline]
    pub(super) async fn commit(&mut self, group: &mut WriteGroup) -> Result<()> {
        let syncs = group.syncs();
        if syncs {
            self.syncs.settle().await?;
        }
        if let Some(cause) = self.queue.status().background_error() {
            group.answer(&Err(cause.into_suspension()), SeqNo::NONE, &self.queue);
            return Ok(());
        }
        let Self { active: shared, observers, clock, queue, inline, .. } = self;
        let (before, now, is_answered, stored) = {
            let active = &mut *shared.lock();
            let is_small = is_small(group, active, observers, inline);
            let now = stamp(group, active, clock, observers);
            // The change feed reads the WAL, so it must have every commit that is visible.
            let answers_first = is_small
                && group.durability == Some(Durability::Buffered)
                && observers.changes.is_none();
            if answers_first {
                group.record.resolve_deadlines(clock);
                let applied = active.apply(&group.record.batches, false)?;
                observers.publish(&group.record.batches, &applied, false, active);
                group.answer(&Ok(()), active.last_seq(), queue);
            }
            // Growing the WAL's file may block.
            let bytes = group.record.batches.iter().map(Bytes::len).sum();
            let is_inline =
                is_small && !syncs && inline.take_append() && active.wal.has_room_for(bytes);
            let stored = is_inline.then(|| {
                let start = Instant::now();
                let stored = match answers_first {
                    true => active.append(&group.record.batches),
                    false => store(active, &mut group.record, false, clock, observers),
                };
                let steps = if group.contents.merges || group.contents.deletes_ranges {
                    COSTLY_STEPS
                } else {
                    1
                };
                inline.note_append(start.elapsed(), steps * group.operations);
                stored
            });
            (active.last_seq(), now, answers_first, stored)
        };
        let stored = match stored {
            Some(stored) => stored,
            None if self.may_spill(group) => Box::pin(self.spill(&mut group.record)).await,
            None => Box::pin(self.store_on_pool(&mut group.record, syncs, is_answered)).await,
        };
        let mut active = self.active.lock();
        // A failed group uses up its sequence numbers too, since the WAL may hold it. On a standby they can
        // only ever stand for the same commits.
        if stored.is_ok() || is_answered || !self.queue.status().is_standby() {
            active.use_numbers(group.operations);
        }
        stored
            .as_ref()
            .err()
            .map_or(Ok(()), |error| active.break_wal(error, self.queue.status()))?;
        drop(active);
        if !is_answered {
            group.answer(&stored.map_err(Error::into_unknown_outcome), before, &self.queue);
        }
        self.observers.note_time(now, &self.clock);
        Ok(())
    }

    /// `None` if each commit needs more than storing: a place in the feed, a time, or care for a comparator's panic.
    pub(super) fn permit(&self, catalog: &Arc<Catalog>, received_requests: u64) -> Option<Permit> {
        let Observers { versions, changes, watchers, .. } = &*self.observers;
        let Env { config, reserve, .. } = &**versions.env();
        if changes.is_some()
            || !watchers.is_empty()
            || self.clock.latest() != Time::UNREAD
            || !config.order.is_bytewise()
        {
            return None;
        }
        let current = versions.current();
        let (active_bytes, all_bytes) = (current.active.bytes() as u64, current.memtable_bytes());
        // The leader then looks again whether flush and compaction keep up.
        let step = config.memory_step_bytes.min(config.write_buffer_bytes / 4) as u64;
        Some(Permit {
            active: self.active.clone(),
            observers: Arc::clone(&self.observers),
            catalog: Arc::clone(catalog),
            clock: Arc::clone(&self.clock),
            inline: self.inline,
            received_requests,
            memtable_bytes_max: (active_bytes + step)
                .min(reserve.file_bytes_max())
                .min(config.write_buffer_bytes as u64),
            immutable_bytes: all_bytes - active_bytes,
            encoded: Vec::new(),
        })
    }

    async fn store_on_pool(
        &mut self,
        record: &mut Record,
        syncs: bool,
        is_applied: bool,
    ) -> Result<()> {
        let (clock, observers) = (Arc::clone(&self.clock), Arc::clone(&self.observers));
        let mut record = std::mem::take(record);
        let job = move |active: &mut Active| match is_applied {
            true => active.append(&record.batches),
            false => store(active, &mut record, syncs, &clock, &observers),
        };
        self.active.on_pool(job).await
    }

    fn may_spill(&self, group: &WriteGroup) -> bool {
        let versions = self.writer.versions();
        group.is_dense(&versions.env().config)
            && self.active.lock().is_empty()
            && versions.current().immutable.is_none()
    }

    /// As `store`, for a group that no memtable could hold: it becomes tables, and the manifest commits it.
    async fn spill(&mut self, record: &mut Record) -> Result<()> {
        self.syncs.settle().await?;
        let (mut record, clock) = (std::mem::take(record), Arc::clone(&self.clock));
        let is_logged = self.observers.changes.is_some();
        let build = move |active: &mut Active| {
            record.resolve_deadlines(&clock);
            let Spill { added, last_seq, .. } = active.spill(&record.batches)?;
            // Only the change feed needs the WAL.
            active.append(if is_logged { &record.batches } else { &[] })?;
            Ok((added, active.wal_part(last_seq), record.batches))
        };
        let (edit, wal, batches) = self.active.on_pool(build).await?;
        let (versions, active) = (self.writer.versions(), &self.active);
        let memtable = versions.memory().new_memtable(wal.last_seq);
        versions.current().dead_ranges.clear(wal.last_seq, &versions.env().config.order);
        let rotate = || active.lock().rotate();
        self.flusher.flush_spilled((edit, wal), Arc::clone(&memtable), rotate).await?;
        let observers = Arc::clone(&self.observers);
        let tell = move |active: &mut Active| {
            active.start_memtable(memtable);
            observers.note_spill(&batches, active.last_seq());
            Ok(())
        };
        active.on_pool(tell).await
    }

    #[inline]
    pub(super) fn observers(&self) -> &Observers {
        &self.observers
    }

    pub(super) fn writer(&self) -> &Arc<VersionWriter> {
        &self.writer
    }

    pub(super) fn last_seq(&self) -> SeqNo {
        self.active.lock().last_seq()
    }

    /// Whether the manifest lists the features that such operations need.
    #[inline]
    pub(super) fn may_write(&self, contents: Contents) -> bool {
        (!contents.sets_expiry || self.allowed.sets_expiry)
            && (!contents.has_expiring_merges || self.allowed.has_expiring_merges)
    }

    pub(super) async fn allow(&mut self, contents: Contents) -> Result<()> {
        if !self.may_write(contents) {
            let config = &self.writer.versions().env().config;
            config.has_expiring_merges.fetch_or(contents.has_expiring_merges, Relaxed);
            let list = move |state: &mut ManifestState| {
                state.has_expiry_changes |= contents.sets_expiry;
                state.has_expiring_merges |= contents.has_expiring_merges;
            };
            self.writer.amend(list).await?;
            self.allowed.add(contents);
        }
        Ok(())
    }

    /// Whether the wall clock has stepped back, and the manifest does not say so yet.
    #[inline]
    pub(super) fn is_clock_due(&self) -> bool {
        self.clock.skew() > self.stored_skew + SKEW_UNSTORED_MILLIS_MAX
    }

    pub(super) async fn store_clock(&mut self) -> Result<()> {
        // Also if it fails, since the next flush stores it too.
        self.stored_skew = self.clock.skew();
        self.writer.amend(|_| ()).await
    }

    /// Reads the clock for a batch that needs the time, unless `group` has. Fails if the clock panics.
    #[inline]
    pub(super) fn read_clock_for(&self, batch: &Batch, group: &WriteGroup) -> Result<()> {
        let (new, known) = (batch.contents, group.contents);
        let is_applied = batch.source_time != Time::UNREAD;
        if new.expires || is_applied {
            self.clock.start();
        }
        // Once is enough, since the group is stamped with this time or a later one.
        if new.expires && !known.expires
            || new.merges && !known.merges
            || new.sets_expiry
            || is_applied
        {
            let now = self.clock.now()?;
            if new.sets_expiry {
                // Before validation finds the value alive, so that no compaction drops it afterwards.
                self.active.lock().memtable().expect_expiry_change(now);
            }
        }
        Ok(())
    }

    /// Commits whole tables. They go on top of level 0, so the memtables must be empty.
    pub(super) async fn ingest(
        &mut self,
        new_tables: Vec<NewTable>,
        space: &KeyspaceState,
        note_hull: impl FnOnce(Span),
    ) -> Result<SeqNo> {
        let (before, versions) = (self.last_seq(), self.writer.versions());
        let place = move || {
            new_tables.iter().try_for_each(|new| new.table.place_after(before)).map(|()| new_tables)
        };
        let new_tables = self.writer.jobs.run(Work::Ingest, place).await?;
        let renumber = |new: NewTable| NewTable { table: new.table.renumbered(before), ..new };
        let edit = VersionEdit::adding(0, new_tables.into_iter().map(renumber).collect());
        let (seq, order) = (before.plus(1), &versions.env().config.order);
        let spans = edit.added.iter().map(|(_, table)| table.span());
        let hull = catch_comparator(|| Span::hull(spans, order))?;
        hull.clone().map(note_hull);
        let tables = edit.added.iter().map(|(_, table)| table.id()).collect();
        let active = versions.memory().new_memtable(seq);
        versions.current().dead_ranges.clear(seq, order);
        let cause = Cause::Ingest { active: Arc::clone(&active), keyspace: space.name[..].into() };
        let committed = self.writer.log_and_apply(edit, cause).await;
        self.active.lock().use_numbers(1);
        if let Err(error) = committed {
            // The manifest may or may not count this number, so the WAL cannot go on from either.
            self.active.lock().break_wal(&error, self.queue.status())?;
            return Err(error.into_unknown_outcome());
        }
        self.active.lock().start_memtable(active);
        self.observers.note_ingest(space.id, tables, hull);
        Ok(seq)
    }

    /// Puts the tables of `edit` in the place of all others. The memtables must be empty.
    pub(super) async fn replace(
        &mut self,
        edit: VersionEdit,
        last_seq: SeqNo,
        epochs: Vec<Epoch>,
    ) -> Result<()> {
        let (before, versions) = (self.last_seq(), self.writer.versions());
        let active = versions.memory().new_memtable(last_seq);
        versions.current().dead_ranges.clear(last_seq, &versions.env().config.order);
        let cause = Cause::CatchUp { active: Arc::clone(&active), epochs };
        if let Err(error) = self.writer.log_and_apply(edit, cause).await {
            // The manifest may or may not have taken it, so the WAL cannot go on.
            self.active.lock().break_wal(&error, self.queue.status())?;
            return Err(error.into_unknown_outcome());
        }
        self.active.lock().use_numbers((last_seq.0 - before.0) as usize);
        self.active.lock().start_memtable(active);
        self.observers.note_catch_up();
        Ok(())
    }

    #[inline]
    pub(super) async fn rotate_if_due(&mut self) -> Result<()> {
        if let Some(reason) = self.observers.compaction.flush_reason(|| self.last_seq()) {
            self.syncs.settle().await?;
            if self.queue.status().is_writable() {
                tracing::debug!(?reason, "the memtable is due for a flush");
                self.rotate();
            }
        }
        Ok(())
    }

    fn rotate(&self) {
        let mut active = self.active.lock();
        self.observers.compaction.schedule_flush(active.memtable().bytes(), || active.rotate());
    }

    /// Moves everything in the memtables to tables, which makes a broken WAL obsolete.
    async fn flush_until(&mut self, cancel: &CancellationToken) -> Cancellable<()> {
        self.syncs.settle().await?;
        self.flusher.flush_immutable(cancel).await?;
        let is_done = |active: &Active| !active.is_wal_broken && active.is_empty();
        if !is_done(&self.active.lock()) {
            check_cancelled(cancel)?;
            self.rotate();
            self.flusher.flush_immutable(cancel).await?;
            self.active.lock().is_wal_broken = false;
            // The tables end after the numbers that failed writes have taken, and so does a copy's position.
            let flushed = self.writer.versions().current().version.last_seq;
            if flushed > self.writer.versions().visible() {
                self.observers.show(flushed);
            }
        }
        Ok(())
    }

    /// Stops early if a close's grace period is over.
    pub(super) async fn flush(&mut self) -> Cancellable<()> {
        self.flush_until(&self.cancel.clone()).await
    }

    /// As `flush`, with a failure suspending writes. Returns an error only if it is fatal.
    pub(super) async fn flush_or_suspend(&mut self) -> Result<()> {
        let flushed = self.flush().await;
        self.queue.status().record_job_result(flushed)
    }

    /// Makes every acknowledged write durable: in tables if there is time, and else in the WAL.
    ///
    /// Returns where the WAL ends, or `None` if it is in doubt. The status then has the cause.
    pub async fn close(mut self) -> Result<Option<WalEnd>> {
        if self.queue.status().background_error().is_none() {
            self.flush_or_suspend().await?;
        }
        if let Some(end) = self.finish_wal().await? {
            return Ok(Some(end));
        }
        // Memory may hold the only copy now, so no deadline cuts this flush short.
        let flushed = self.flush_until(&CancellationToken::new()).await;
        self.queue.status().record_job_result(flushed)?;
        self.finish_wal().await
    }

    async fn finish_wal(&mut self) -> Result<Option<WalEnd>> {
        if self.active.lock().is_wal_broken {
            return Ok(None);
        }
        match self.active.on_pool(Active::finish).await {
            Ok(end) => Ok(Some(end)),
            Err(error) => self.active.lock().break_wal(&error, self.queue.status()).map(|()| None),
        }
    }
}

/// Whether a runtime worker may apply `group`. If so, delivering it to watches counts towards the turn.
#[inline]
fn is_small(
    group: &WriteGroup,
    active: &Active,
    observers: &Observers,
    inline: &mut InlinePolicy,
) -> bool {
    let (Observers { watchers, versions, .. }, batches) = (observers, &group.record.batches);
    let mut reaches_few_watches = || {
        let deliveries = watchers.inline_deliveries(batches, &versions.env().config);
        deliveries.inspect(|count| inline.note_work(Duration::ZERO, *count)).is_some()
    };
    group.bytes <= INLINE_BYTES_MAX
        && group.operations <= INLINE_OPERATIONS_MAX
        && (watchers.is_empty() || reaches_few_watches())
        && (!group.contents.merges && !group.contents.deletes_ranges || active.is_quick(batches))
}

/// Gives the group its time, and returns the present one.
#[inline]
fn stamp(group: &mut WriteGroup, active: &Active, clock: &DbClock, observers: &Observers) -> Time {
    if group.contents.merges {
        // Before the clock is read, so that no compaction drops an expiring value that the operands apply to.
        active.memtable().expect_operand(clock.latest());
    }
    // A group whose writes need the time has just read the clock: see `read_clock_for`.
    let now = clock.now_or_latest();
    if group.source_time == Time::UNREAD {
        if group.contents.expires && !group.is_applied && !observers.versions.env().config.replica {
            // A database that sets deadlines of its own follows no other's time.
            clock.set_replica_time(Time::NEVER);
        }
        group.stamp(now);
        return now;
    }
    // Another database's commits keep their time, so that an operand meets the same value here.
    let time = clock.with_skew(group.source_time).min(now);
    let validated = Time(time.0.saturating_sub(VALIDATION_MILLIS_MAX).max(1));
    if group.contents.sets_expiry {
        active.memtable().expect_expiry_change(validated);
    }
    clock.set_replica_time(validated);
    group.stamp(time);
    now
}
