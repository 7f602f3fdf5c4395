//! The task that runs compactions: one at a time, each in [ranges](super::subcompactions) side by side.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use ebbdb_io::Work;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tracing::Instrument;

use super::filtering::Filtering;
use super::garbage::Ledger;
use super::manual::ManualCompaction;
use super::plan::{Compaction, Planner};
use super::policy::{self, Job, Reason};
use super::rate_limit::RateLimit;
use super::{Cleaner, CompactionJob, Scheduler, subcompactions};
use crate::callback::catch_comparator;
use crate::encoding::entry::{SeqNo, Time};
use crate::error::{Cancellable, Error, Interrupted, Result};
use crate::files::Env;
use crate::files::reserve::disk_full;
use crate::table::{ExpiryCurve, NewTable};
use crate::version::VersionEdit;
use crate::version::writer::{Cause, VersionWriter};

/// For less than this, a get of a key without a deadline never reads the clock.
const MUCH_EXPIRING_BYTES: u64 = 16 << 10;

/// The state in which a speculative compaction ran out of room.
#[derive(Clone, Copy)]
struct Misjudgement {
    last_seq: SeqNo,
    room_bytes: u64,
}

pub(crate) struct Compactor {
    scheduler: Arc<Scheduler>,
    /// The call of `compact_range` that is being served.
    manual: Option<(ManualCompaction, oneshot::Sender<Result<()>>)>,
    /// No speculation is tried again until there are more writes or more room.
    misjudged: Option<Misjudgement>,
    /// As of the last survey.
    ledger: Ledger,
    rate_limit: Option<RateLimit>,
    writer: Arc<VersionWriter>,
    cleaner: Cleaner,
}

impl Compactor {
    pub fn new(cleaner: Cleaner, writer: &Arc<VersionWriter>) -> Self {
        let scheduler = Arc::clone(&cleaner.scheduler);
        Self {
            rate_limit: RateLimit::new(&scheduler.versions.env.config, &scheduler.status),
            scheduler,
            manual: None,
            misjudged: None,
            ledger: Ledger::default(),
            writer: Arc::clone(writer),
            cleaner,
        }
    }

    pub async fn run(mut self) -> Result<()> {
        let scheduler = Arc::clone(&self.scheduler);
        loop {
            scheduler.is_compacting.store(true, SeqCst);
            // They take turns, so that neither level 0 nor a caller of `compact_range` starves.
            while self.run_automatic().await? | self.run_manual_step().await? {}
            scheduler.is_compacting.store(false, SeqCst);
            scheduler.allowance.note_compaction_idle();
            if !scheduler.wait_for(&scheduler.triggers.signal).await {
                return Ok(());
            }
        }
    }

    fn plan<T>(&self, choose: impl FnOnce(&Planner<'_>) -> T) -> Result<T> {
        let current = self.scheduler.versions.current();
        let (mut planner, room) =
            (self.scheduler.planner(&current.version, &self.ledger), current.env.reserve.room());
        let has_changed = |then: Misjudgement| {
            current.version.last_seq > then.last_seq || room.bytes > then.room_bytes
        };
        planner.may_speculate = self.misjudged.is_none_or(has_changed);
        catch_comparator(|| choose(&planner))
    }

    /// Tells readers when the tree will next have work, without another write.
    fn set_triggers(&self) {
        let Scheduler { versions, triggers, .. } = &*self.scheduler;
        let (current, now) = (versions.current(), versions.clock.now_or_latest());
        let expiries =
            current.version.all().map(|(_, table)| table.properties.expiry.next_after(now));
        let to_expire = |expiry: &ExpiryCurve| {
            expiry.expired_bytes(Time::NEVER).saturating_sub(expiry.expired_bytes(now))
        };
        let expiring_bytes: u64 =
            current.version.all().map(|(_, table)| to_expire(&table.properties.expiry)).sum();
        triggers.set_next_expiry(
            expiries.min().unwrap_or(Time::NEVER),
            expiring_bytes >= MUCH_EXPIRING_BYTES,
        );
        triggers.reads.set_threshold(policy::reads_worth_a_compaction(
            &current.version,
            &versions.env.config,
        ));
    }

    /// Brings the ledger of garbage up to date.
    async fn survey(&mut self) -> Result<()> {
        let Scheduler { status, versions, garbage, triggers, snapshots, .. } = &*self.scheduler;
        let (scheduler, jobs) = (&self.scheduler, &self.cleaner.jobs);
        let job = async {
            while garbage.has_unsurveyed(versions) && status.is_writable() {
                let scheduler = Arc::clone(scheduler);
                jobs.run(Work::Survey, move || {
                    scheduler.garbage.survey(&scheduler.versions);
                    Ok(())
                })
                .await?;
            }
            garbage.clear_news();
            if !Ledger::is_costly(&versions.current().version) {
                return catch_comparator(|| scheduler.ledger());
            }
            let scheduler = Arc::clone(scheduler);
            jobs.run(Work::Survey, move || Ok(scheduler.ledger())).await
        };
        self.ledger = match job.await {
            Err(error) if error.is_fatal() => return Err(error),
            // A panic of the comparator is left for a compaction to report.
            ledger => ledger.unwrap_or_default(),
        };
        triggers.set_pinning(self.ledger.pinning_seq);
        if self.ledger.pinning_seq.is_some_and(|seq| !snapshots.has(seq)) {
            triggers.wake(); // That snapshot has gone meanwhile.
        }
        Ok(())
    }

    /// Runs the compaction that the policy asks for. Returns whether there was one.
    async fn run_automatic(&mut self) -> Result<bool> {
        let scheduler = Arc::clone(&self.scheduler);
        let idle_ticket = scheduler.idle.wanted.load(SeqCst);
        scheduler.triggers.is_due.store(false, SeqCst);
        self.set_triggers();
        self.survey().await?;
        if !scheduler.status.is_writable() {
            return Ok(false);
        }
        if scheduler.versions.has_outdated_changes()
            && let Err(error) = self.writer.trim_changes(SeqNo::NONE).await
        {
            return scheduler.status.record_background_error(error).map(|()| true);
        }
        let next = self.plan(|planner| scheduler.next_job(planner));
        scheduler.is_blocked.store(matches!(next, Ok(Some((Job::WaitForRoom, _)))), SeqCst);
        match next {
            Ok(Some((Job::Compact(compaction), reason))) => {
                if reason == Reason::Reads {
                    scheduler.triggers.reads.reset();
                }
                self.compact(compaction, reason).await.map(|_| true)
            }
            Ok(next) => {
                if let Some((Job::Flush, reason)) = next {
                    tracing::debug!(?reason, "a flush is requested");
                    scheduler.request_flush();
                }
                scheduler.idle.reached.store(idle_ticket, SeqCst);
                scheduler.allowance.changed.notify_one();
                Ok(false)
            }
            Err(error) => scheduler.status.record_background_error(error).map(|()| true),
        }
    }

    /// Takes one step for a caller of `compact_range`. Returns whether there was such a caller.
    async fn run_manual_step(&mut self) -> Result<bool> {
        let Scheduler { status, versions, manual_requests, .. } = &*Arc::clone(&self.scheduler);
        let next_request = || {
            let request = manual_requests.lock().pop_front()?;
            Some((ManualCompaction::new(request.span, &versions.current()), request.reply))
        };
        let Some((mut manual, reply)) = self.manual.take().or_else(next_request) else {
            return Ok(false);
        };
        let now = versions.reclaim_time(versions.clock.now_or_latest());
        let result = match status
            .check_writable()
            .and_then(|()| self.plan(|planner| manual.next_step(planner, now)))
        {
            Ok(Some(Job::Compact(step))) if !reply.is_closed() => {
                match self.compact(step, Reason::Manual).await? {
                    Some(error) => Err(error),
                    None => {
                        self.manual = Some((manual, reply));
                        return Ok(true);
                    }
                }
            }
            Ok(Some(Job::WaitForRoom)) => Err(disk_full(&versions.env.directory)),
            done => done.map(drop),
        };
        let _ = reply.send(result);
        Ok(true)
    }

    /// Runs a compaction, and returns why it did not finish, if it did not. An error ends the engine.
    async fn compact(&mut self, compaction: Compaction, reason: Reason) -> Result<Option<Error>> {
        let Scheduler { status, versions, .. } = &*self.scheduler;
        let Compaction { level, output_level, is_speculative, .. } = compaction;
        let (tables, read_bytes) = (compaction.tables().count(), compaction.input_bytes());
        let span =
            tracing::info_span!("compaction", ?reason, level, output_level, tables, read_bytes);
        let interruption = self.run_job(compaction, reason).instrument(span).await.err();
        let is_misjudged = match &interruption {
            Some(Interrupted::Failed(error)) if is_speculative && error.is_disk_full() => true,
            Some(Interrupted::Failed(error)) => {
                status.record_background_error(error.clone()).map(|()| false)?
            }
            Some(Interrupted::Cancelled) | None => false,
        };
        // The next choice depends on the room that this compaction has left.
        if versions.env.reserve.room().is_tight {
            self.cleaner.tidy(Work::Compaction, 0).await?;
        }
        let (last_seq, room_bytes) =
            (versions.current().version.last_seq, versions.env.reserve.room().bytes);
        self.misjudged = is_misjudged.then_some(Misjudgement { last_seq, room_bytes });
        Ok(interruption.map(Interrupted::into_error))
    }

    async fn run_job(&self, compaction: Compaction, reason: Reason) -> Cancellable<()> {
        let versions = &self.scheduler.versions;
        let Compaction { output_level, is_trivial_move, .. } = compaction;
        let (removed, read_bytes) =
            (Vec::from_iter(compaction.tables().cloned()), compaction.input_bytes());
        // What a filter changes is garbage, which asks for more compactions. Those that stay in their level
        // do not filter, or that might never end.
        let filters =
            compaction.level != output_level || reason == Reason::Manual || self.manual.is_some();
        let is_filtered = Arc::new(AtomicBool::new(false));
        let (edit, read_bytes, written_bytes) = if is_trivial_move {
            let added = removed.iter().map(|table| (output_level, Arc::clone(table))).collect();
            (VersionEdit { added, ..VersionEdit::default() }, 0, 0)
        } else {
            let tables = self.rewrite(compaction, filters.then_some(&is_filtered)).await?;
            let written_bytes = tables.iter().map(NewTable::file_bytes).sum();
            (VersionEdit::adding(output_level, tables), read_bytes, written_bytes)
        };
        let cause = Cause::Compaction { is_filtered: is_filtered.load(SeqCst) };
        self.writer.log_and_apply(VersionEdit { removed, ..edit }, cause).await?;

        let counters = &versions.env.counters;
        counters.compaction_bytes_read.add(read_bytes);
        counters.compaction_bytes_written.add(written_bytes);
        counters.compactions.add(1);
        tracing::info!(written_bytes, moves = is_trivial_move, "compacted");
        self.scheduler.note_new_version();
        Ok(())
    }

    /// Merges the inputs into new tables, with a job for each range. Filters run if there is a flag
    /// for them to set.
    async fn rewrite(
        &self,
        compaction: Compaction,
        is_filtered: Option<&Arc<AtomicBool>>,
    ) -> Cancellable<Vec<NewTable>> {
        let Scheduler { versions, allowance, .. } = &*self.scheduler;
        let Env { config, cache, .. } = &*versions.env;
        let grant = allowance.grant(&versions.current(), config, compaction.level == 0);
        allowance.note_compaction_progress(grant, 0.0);

        let (ranges, compaction) = (compaction.ranges(config), Arc::new(compaction));
        let _buffers = cache.lend(compaction.excess_bytes(ranges.len(), config));
        let (cancel, progress) =
            (self.cleaner.cancel.child_token(), Mutex::new(vec![0.0; ranges.len()]));
        let jobs = ranges.into_iter().enumerate().map(|(index, range)| {
            let (scheduler, compaction, progress) =
                (Arc::clone(&self.scheduler), Arc::clone(&compaction), &progress);
            let filtering =
                is_filtered.and_then(|flag| Filtering::new(&scheduler.reads, Arc::clone(flag)));
            let start = move || {
                let (current, part) =
                    (scheduler.versions.current(), (&*compaction, range.as_ref()));
                CompactionJob::of_tables(
                    &current.env,
                    part,
                    &current.version,
                    scheduler.retention(),
                    filtering,
                )
            };
            let note_progress = move |done| {
                let mut progress = progress.lock();
                progress[index] = done;
                allowance.note_compaction_progress(grant, progress.iter().sum());
            };
            let (jobs, rate_limit) = (&self.cleaner.jobs, self.rate_limit.as_ref());
            CompactionJob::drive(jobs, Work::Compaction, &cancel, start, rate_limit, note_progress)
        });
        let tables = subcompactions::join_all(jobs, &cancel).await?;
        allowance.note_compaction_progress(grant, 1.0);
        Ok(tables)
    }
}
