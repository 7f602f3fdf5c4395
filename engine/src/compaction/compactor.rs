//! The task that runs compactions, each in [ranges](super::subcompactions) side by side. If it may use several
//! jobs, level 0 is merged while a deeper compaction runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use ebbdb_io::Work;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::filtering::{FilterContext, Filtering};
use super::garbage::GarbageEstimates;
use super::plan::Compaction;
use super::policy::{self, Job, ManualCompaction, Reason, TablesState, TreeState};
use super::rate_limit::RateLimit;
use super::{Cleaner, CompactionJob, Handle, Tree, subcompactions};
use crate::callback::catch_comparator;
use crate::encoding::entry::{SeqNo, Time};
use crate::error::{Cancellable, Error, Interrupted, Result};
use crate::files::Env;
use crate::files::reserve::disk_full;
use crate::keyspace::Catalog;
use crate::table::{ExpiryCurve, NewTable};
use crate::version::change_log::ChangeLog;
use crate::version::writer::{Cause, VersionWriter};
use crate::version::{Version, VersionEdit};

/// For less than this, a get of a key without a deadline never reads the clock.
const MUCH_EXPIRING_BYTES: u64 = 16 << 10;

/// A compaction, and the version that it was planned in.
type Chosen = (Compaction, Arc<Version>);

/// The state in which a speculative compaction ran out of room.
#[derive(Clone, Copy)]
struct Misjudgement {
    last_seq: SeqNo,
    room_bytes: u64,
}

pub(crate) struct Compactor {
    handle: Arc<Handle>,
    tree: Arc<Tree>,
    changes: Arc<ChangeLog>,
    filters: FilterContext,
    cancel: CancellationToken,
    /// The call of `compact_range` that is being served.
    manual: Option<(ManualCompaction, oneshot::Sender<Result<()>>)>,
    /// It takes turns with the other rules, so that neither starves.
    is_manuals_turn: bool,
    /// No speculation is tried again until there are more writes or more room.
    misjudged: Option<Misjudgement>,
    /// Whether level 0 is being merged beside a deeper compaction. That merge then sets the writers' pace.
    is_merging_level0: AtomicBool,
    /// How long writers had been held back when the last compaction began.
    stalled_micros: AtomicU64,
    /// As of the last survey.
    estimates: GarbageEstimates,
    rate_limit: Option<RateLimit>,
    writer: Arc<VersionWriter>,
    cleaner: Cleaner,
}

impl Compactor {
    pub fn new(
        handle: &Arc<Handle>,
        writer: &Arc<VersionWriter>,
        (catalog, changes): (&Arc<Catalog>, &Arc<ChangeLog>),
        cancel: &CancellationToken,
    ) -> Self {
        let (tree, status, env) = (handle.tree(), handle.status(), writer.versions().env());
        Self {
            handle: Arc::clone(handle),
            tree: Arc::clone(tree),
            changes: Arc::clone(changes),
            filters: FilterContext {
                env: Arc::clone(env),
                catalog: Arc::clone(catalog),
                clock: Arc::clone(tree.clock()),
                status: Arc::clone(status),
                retains_changes: changes.history().is_some(),
            },
            cancel: cancel.clone(),
            rate_limit: RateLimit::new(&env.config, status),
            manual: None,
            is_manuals_turn: false,
            misjudged: None,
            is_merging_level0: AtomicBool::new(false),
            stalled_micros: AtomicU64::new(0),
            estimates: GarbageEstimates::default(),
            writer: Arc::clone(writer),
            cleaner: Cleaner::new(Arc::clone(handle), cancel.clone(), writer.jobs.clone()),
        }
    }

    pub async fn run(mut self) -> Result<()> {
        let handle = Arc::clone(&self.handle);
        loop {
            handle.set_compacting(true);
            while self.step().await? {}
            handle.set_compacting(false);
            handle.allowance().note_compaction_idle();
            if !handle.wait_for(&handle.triggers().signal).await {
                return Ok(());
            }
        }
    }

    /// Runs the job that the policy chooses. Returns whether to look for another at once.
    async fn step(&mut self) -> Result<bool> {
        let handle = Arc::clone(&self.handle);
        let report_idle = handle.begin_looking();
        self.set_triggers();
        self.survey().await?;
        self.take_manual();
        if let Err(refusal) = handle.status().check_writable() {
            return Ok(self.end_manual(Err(refusal)));
        }
        self.is_manuals_turn = self.manual.is_some() && !self.is_manuals_turn;
        // The job reads this version too, since a catch-up may replace the files of the current one.
        let version = Arc::clone(&self.tree.versions().current().version);
        let next = catch_comparator(|| self.choose(&version));
        if !self.is_manuals_turn {
            handle.set_blocked(matches!(next, Ok(Some((Job::WaitForRoom, _)))));
        }
        match next {
            Ok(Some((Job::Compact(compaction), reason))) => {
                match (reason, &mut self.manual) {
                    (Reason::Reads, _) => handle.triggers().reads.spend(compaction.entries()),
                    (Reason::Manual, Some((manual, _))) => manual.pass(&compaction),
                    _ => {}
                }
                if let Some(error) = self.compact((compaction, version), reason).await?
                    && reason == Reason::Manual
                {
                    self.end_manual(Err(error));
                }
            }
            Ok(Some((Job::TrimChanges, _))) => {
                let trimmed = self.writer.trim_changes(SeqNo::NONE).await;
                trimmed.or_else(|error| handle.status().record_background_error(error))?;
            }
            Ok(Some((Job::FinishManual, _))) => _ = self.end_manual(Ok(())),
            Ok(Some((Job::WaitForRoom, Reason::Manual))) => {
                self.end_manual(Err(disk_full(&self.tree.versions().env().directory)));
            }
            Ok(next @ (Some((Job::Flush | Job::WaitForRoom, _)) | None)) => {
                if let Some((Job::Flush, reason)) = next {
                    tracing::debug!(?reason, "a flush is requested");
                    handle.request_flush();
                }
                report_idle();
                return Ok(self.manual.is_some());
            }
            Err(panic) if self.is_manuals_turn => _ = self.end_manual(Err(panic)),
            Err(panic) => handle.status().record_background_error(panic)?,
        }
        Ok(true)
    }

    fn choose(&self, version: &Version) -> Option<(Job, Reason)> {
        let mut planner = self.tree.planner(version, &self.estimates);
        let has_changed = |then: Misjudgement| {
            version.last_seq > then.last_seq
                || self.tree.versions().env().reserve.room().bytes > then.room_bytes
        };
        planner.may_speculate = self.misjudged.is_none_or(has_changed);
        let credit = &self.handle.triggers().reads;
        // Until there are readers, no merge is planned for them. Their first batch asks for its price.
        let paid = credit.entries();
        let merge = (paid > 0).then(|| policy::for_readers(&planner)).flatten();
        let first_batch = (paid == 0 && version.runs.len() > 1).then_some(0);
        credit.set_price(merge.as_ref().map(Compaction::entries).or(first_batch));
        let tables = Some(TablesState {
            paid_merge: merge.as_ref().filter(|merge| merge.entries() < paid),
            has_outdated_changes: self.changes.is_outdated(self.tree.clock()),
            manual: self.manual.as_ref().map(|(manual, _)| manual).filter(|_| self.is_manuals_turn),
            ..self.handle.state(&planner)
        });
        policy::next_job(&TreeState { config: planner.config, memtable: None, tables })
    }

    /// Goes on to the next call of `compact_range`, if none is being served or its caller has gone.
    fn take_manual(&mut self) {
        self.manual.take_if(|(_, reply)| reply.is_closed());
        while self.manual.is_none()
            && let Some(request) = self.handle.take_manual_request()
        {
            let now = self.tree.reclaim_time(self.tree.clock().now_or_latest());
            let manual = ManualCompaction::new(request.span, &self.tree.versions().current(), now);
            self.manual = Some((manual, request.reply)).filter(|(_, reply)| !reply.is_closed());
        }
    }

    /// Answers the caller of `compact_range`. Returns whether there was one.
    fn end_manual(&mut self, result: Result<()>) -> bool {
        self.manual.take().map(|(_, reply)| reply.send(result)).is_some()
    }

    /// Tells readers when the tree will next have work, without another write.
    fn set_triggers(&self) {
        let (versions, triggers) = (self.tree.versions(), self.handle.triggers());
        let (current, now) = (versions.current(), self.tree.clock().now_or_latest());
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
    }

    /// Brings the estimates of garbage up to date.
    async fn survey(&mut self) -> Result<()> {
        let (tree, triggers, jobs) = (&self.tree, self.handle.triggers(), &self.writer.jobs);
        let job = async {
            while tree.garbage().has_unsurveyed() && self.handle.status().is_writable() {
                let tree = Arc::clone(tree);
                let survey = move || {
                    tree.garbage().survey();
                    Ok(())
                };
                jobs.run(Work::Survey, survey).await?;
            }
            tree.garbage().clear_news();
            if !GarbageEstimates::is_costly(&tree.versions().current().version) {
                return catch_comparator(|| tree.estimates());
            }
            let tree = Arc::clone(tree);
            jobs.run(Work::Survey, move || Ok(tree.estimates())).await
        };
        self.estimates = match job.await {
            Err(error) if error.is_fatal() => return Err(error),
            // A panic of the comparator is left for a compaction to report.
            estimates => estimates.unwrap_or_default(),
        };
        triggers.set_pinning(self.estimates.pinning_seq);
        if self.estimates.pinning_seq.is_some_and(|seq| !tree.has_snapshot(seq)) {
            triggers.wake(); // That snapshot has gone meanwhile.
        }
        Ok(())
    }

    /// Runs a compaction, and returns why it did not finish, if it did not. An error ends the engine.
    async fn compact(
        &mut self,
        (compaction, version): Chosen,
        reason: Reason,
    ) -> Result<Option<Error>> {
        let (status, versions) = (self.handle.status(), self.tree.versions());
        let Compaction { level, is_trivial_move, is_speculative, .. } = compaction;
        let has_company =
            level > 0 && !is_trivial_move && versions.env().config.compaction_jobs > 1;
        let (running, is_over) =
            (has_company.then(|| compaction.clone()), CancellationToken::new());
        let job = async {
            let _ends = is_over.drop_guard_ref();
            self.run_job((compaction, version), reason).await.err()
        };
        let (interruption, beside) = tokio::join!(job, self.keep_level0_going(running, &is_over));
        status.record_job_result(beside)?;
        let is_misjudged = match &interruption {
            Some(Interrupted::Failed(error)) if is_speculative && error.is_disk_full() => true,
            Some(Interrupted::Failed(error)) => {
                status.record_background_error(error.clone()).map(|()| false)?
            }
            Some(Interrupted::Cancelled) | None => false,
        };
        // The next choice depends on the room that this compaction has left.
        if versions.env().reserve.room().is_tight {
            self.cleaner.tidy(Work::Compaction, 0).await?;
        }
        let (last_seq, room_bytes) =
            (versions.current().version.last_seq, versions.env().reserve.room().bytes);
        self.misjudged = is_misjudged.then_some(Misjudgement { last_seq, room_bytes });
        Ok(interruption.map(Interrupted::into_error))
    }

    /// Merges level 0 whenever that is due and may run beside `running`, until that `is_over`.
    async fn keep_level0_going(
        &self,
        running: Option<Compaction>,
        is_over: &CancellationToken,
    ) -> Cancellable<()> {
        let Some(running) = running else { return Ok(()) };
        while !is_over.is_cancelled() && self.handle.status().is_writable() {
            let version = Arc::clone(&self.tree.versions().current().version);
            let choose = || policy::beside(&self.tree.planner(&version, &self.estimates), &running);
            // A panic of the comparator is left for the next choice to report.
            match catch_comparator(choose).unwrap_or_default() {
                Some((merge, reason)) => {
                    self.is_merging_level0.store(true, SeqCst);
                    let merged = Box::pin(self.run_job((merge, version), reason)).await;
                    self.is_merging_level0.store(false, SeqCst);
                    merged?;
                }
                None => {
                    _ = is_over.run_until_cancelled(self.handle.triggers().signal.notified()).await
                }
            }
        }
        Ok(())
    }

    async fn run_job(&self, chosen: Chosen, reason: Reason) -> Cancellable<()> {
        let Compaction { level, output_level, .. } = chosen.0;
        let (tables, read_bytes) = (chosen.0.tables().count(), chosen.0.input_bytes());
        let span =
            tracing::info_span!("compaction", ?reason, level, output_level, tables, read_bytes);
        self.run_and_install(chosen).instrument(span).await
    }

    async fn run_and_install(&self, (compaction, version): Chosen) -> Cancellable<()> {
        let versions = self.tree.versions();
        let Compaction { output_level, is_trivial_move, .. } = compaction;
        let (removed, read_bytes) =
            (Vec::from_iter(compaction.tables().cloned()), compaction.input_bytes());
        // What a filter changes is garbage, which asks for more compactions. Those that stay in their level
        // do not filter, or that might never end.
        let filters = compaction.level != output_level || self.manual.is_some();
        let is_filtered = Arc::new(AtomicBool::new(false));
        let (edit, read_bytes, written_bytes) = if is_trivial_move {
            let added = removed.iter().map(|table| (output_level, Arc::clone(table))).collect();
            (VersionEdit { added, ..VersionEdit::default() }, 0, 0)
        } else {
            let tables =
                self.rewrite((compaction, version), filters.then_some(&is_filtered)).await?;
            let written_bytes = tables.iter().map(NewTable::file_bytes).sum();
            (VersionEdit::adding(output_level, tables), read_bytes, written_bytes)
        };
        let cause = Cause::Compaction { is_filtered: is_filtered.load(SeqCst) };
        self.writer.log_and_apply(VersionEdit { removed, ..edit }, cause).await?;

        let counters = &versions.env().counters;
        counters.compaction_bytes_read.add(read_bytes);
        counters.compaction_bytes_written.add(written_bytes);
        counters.compactions.add(1);
        tracing::info!(written_bytes, moves = is_trivial_move, "compacted");
        self.handle.note_new_version();
        Ok(())
    }

    /// Merges the inputs into new tables, with a job for each range. Filters run if there is a flag
    /// for them to set.
    async fn rewrite(
        &self,
        (compaction, version): Chosen,
        is_filtered: Option<&Arc<AtomicBool>>,
    ) -> Cancellable<Vec<NewTable>> {
        let (versions, allowance) = (self.tree.versions(), self.handle.allowance());
        let Env { config, cache, counters, .. } = &**versions.env();
        let grant = allowance.grant(&versions.current(), config, compaction.level == 0);
        let is_of_level0 = compaction.level == 0;
        let pace = |done| {
            if is_of_level0 || !self.is_merging_level0.load(SeqCst) {
                allowance.note_compaction_progress(grant, done);
            }
        };
        pace(0.0);

        let stalled = counters.stall_micros.get();
        let is_calm = self.stalled_micros.swap(stalled, SeqCst) == stalled;
        let jobs = if is_calm { config.calm_compaction_jobs } else { config.compaction_jobs };
        let (ranges, compaction) = (compaction.ranges(jobs, config), Arc::new(compaction));
        let _buffers = cache.lend(compaction.excess_bytes(ranges.len(), config));
        let (cancel, progress) = (self.cancel.child_token(), Mutex::new(vec![0.0; ranges.len()]));
        let jobs = ranges.into_iter().enumerate().map(|(index, range)| {
            let (tree, compaction, version, progress) =
                (Arc::clone(&self.tree), Arc::clone(&compaction), Arc::clone(&version), &progress);
            let filtering =
                is_filtered.and_then(|flag| Filtering::new(&self.filters, Arc::clone(flag)));
            let start = move || {
                let (env, part) = (tree.versions().env(), (&*compaction, range.as_ref()));
                CompactionJob::of_tables(env, part, &version, tree.retention(), filtering)
            };
            let note_progress = move |done| {
                let mut progress = progress.lock();
                progress[index] = done;
                pace(progress.iter().sum());
            };
            let (jobs, rate_limit) = (&self.writer.jobs, self.rate_limit.as_ref());
            CompactionJob::drive(jobs, Work::Compaction, &cancel, start, rate_limit, note_progress)
        });
        let tables = subcompactions::join_all(jobs, &cancel).await?;
        pace(1.0);
        Ok(tables)
    }
}
