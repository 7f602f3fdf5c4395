//! Changes the set of live files: first in the manifest, then for readers.
//!
//! Invariants:
//! - One edit is applied at a time, under the manifest's lock.
//! - Nothing can fail once the manifest has taken an edit, so memory and disk never disagree.
//! - A file that an edit removes is deleted only after the manifest has taken that edit.

use std::sync::Arc;

use ebbdb_io::Work;
use parking_lot::Mutex;

use super::VersionEdit;
use super::archive::Archived;
use super::change_log::ChangeLog;
use super::history::{Epoch, HistoryEdit, Segment, Source};
use super::lineage::Lineage;
use super::manifest::{Manifest, ManifestEdit, ManifestState, TableListing};
use super::set::VersionSet;
use super::super_version::Immutable;
use crate::clock::DbClock;
use crate::encoding::entry::SeqNo;
use crate::error::Result;
use crate::files::names::FileKind;
use crate::jobs::TaskJobs;
use crate::memtable::Memtable;
use crate::wal::{WalEnd, WalPart, WalSync, WalWriter};

/// The WALs that the manifest lists beside the active one.
#[derive(Debug)]
pub(crate) struct IdleWals {
    /// The immutable memtable's.
    pub retired: Option<WalSync>,
    /// The next memtable's. There is one whenever there is no immutable memtable.
    pub spare: Option<WalWriter>,
}

/// What makes an edit, with what changes beside the tables.
#[derive(Debug)]
pub(crate) enum Cause {
    Compaction {
        /// Whether a filter has changed what readers see.
        is_filtered: bool,
    },
    Flush {
        immutable: Immutable,
        spare: Box<WalWriter>,
        archived: Archived,
        /// If the tables hold a group that no memtable has had: the memtable for the writes after it.
        active: Option<Arc<Memtable>>,
    },
    /// Later writes go to a new memtable, so that no older super version shows them without the ingest.
    Ingest { active: Arc<Memtable>, keyspace: Arc<str> },
    /// The edit's tables replace all others, and hold a later state of the same history.
    CatchUp { active: Arc<Memtable>, epochs: Vec<Epoch> },
    /// Lets the retained changes up to this commit go, and those over their limits.
    Trim(SeqNo),
}

#[derive(Debug)]
pub(crate) struct VersionWriter {
    versions: Arc<VersionSet>,
    changes: Arc<ChangeLog>,
    clock: Arc<DbClock>,
    manifest: Arc<tokio::sync::Mutex<Manifest>>,
    pub idle_wals: Mutex<IdleWals>,
    pub jobs: TaskJobs,
}

impl VersionWriter {
    pub fn new(
        versions: Arc<VersionSet>,
        changes: Arc<ChangeLog>,
        clock: Arc<DbClock>,
        manifest: Manifest,
        spare: WalWriter,
        jobs: TaskJobs,
    ) -> Arc<Self> {
        let idle_wals = Mutex::new(IdleWals { retired: None, spare: Some(spare) });
        Arc::new(Self {
            versions,
            changes,
            clock,
            manifest: Arc::new(manifest.into()),
            idle_wals,
            jobs,
        })
    }

    pub async fn log_and_apply(self: &Arc<Self>, edit: VersionEdit, cause: Cause) -> Result<()> {
        let (mut manifest, writer) =
            (Arc::clone(&self.manifest).lock_owned().await, Arc::clone(self));
        self.jobs.run(Work::Manifest, move || writer.apply(&mut manifest, edit, cause)).await
    }

    pub async fn trim_changes(self: &Arc<Self>, up_to: SeqNo) -> Result<()> {
        self.log_and_apply(VersionEdit::default(), Cause::Trim(up_to)).await
    }

    /// Writes a new manifest with a changed state, as to list a feature before it is used.
    pub async fn amend(
        self: &Arc<Self>,
        change: impl FnOnce(&mut ManifestState) + Send + 'static,
    ) -> Result<()> {
        self.amend_with(None, change).await
    }

    /// Makes `epochs` durable, which begin after the last commit, together with `change`.
    pub async fn begin_epochs(
        self: &Arc<Self>,
        epochs: Vec<Epoch>,
        change: impl FnOnce(&mut ManifestState) + Send + 'static,
    ) -> Result<()> {
        let mut lineage = Lineage::clone(&self.changes.lineage());
        epochs.iter().for_each(|epoch| lineage.add(*epoch));
        let change = |state: &mut ManifestState| {
            let edit = HistoryEdit { epochs, ..HistoryEdit::default() };
            state.history.iter_mut().for_each(|history| Arc::make_mut(history).apply(&edit));
            change(state);
        };
        self.amend_with(Some(lineage), change).await
    }

    /// As `amend`, after storing `lineage`.
    pub async fn amend_with(
        self: &Arc<Self>,
        lineage: Option<Lineage>,
        change: impl FnOnce(&mut ManifestState) + Send + 'static,
    ) -> Result<()> {
        let (mut manifest, writer) =
            (Arc::clone(&self.manifest).lock_owned().await, Arc::clone(self));
        let job = move || {
            let Self { versions, changes, clock, .. } = &*writer;
            if let Some(lineage) = &lineage {
                lineage.store(versions.env())?;
                versions.env().directory.sync()?;
            }
            let mut state = ManifestState { time: clock.stored(), ..manifest.state.clone() };
            change(&mut state);
            manifest.replace(versions.env(), state)?;
            lineage.into_iter().for_each(|lineage| changes.set_lineage(lineage.into()));
            let ManifestState { history, last_seq, .. } = &manifest.state;
            history.iter().for_each(|history| changes.set_history(Arc::clone(history), *last_seq));
            Ok(())
        };
        self.jobs.run(Work::Manifest, job).await
    }

    /// Puts copies of retained logs in the place of those that are still retained.
    pub async fn replace_logs(self: &Arc<Self>, Archived { edit, copies }: Archived) -> Result<()> {
        let (mut manifest, writer) =
            (Arc::clone(&self.manifest).lock_owned().await, Arc::clone(self));
        let job = move || {
            let (Self { versions, changes, .. }, mut state) = (&*writer, manifest.state.clone());
            let (env, logs) = (versions.env(), Vec::from_iter(state.logs()));
            let Some(history) = &mut state.history else { return Ok(()) };
            env.directory.sync()?;
            for (segment, copy) in edit.segments.iter().zip(&copies) {
                if Arc::make_mut(history).replace(segment) {
                    copy.keep();
                }
            }
            let history = Arc::clone(history);
            manifest.replace(env, state)?;
            let live = manifest.state.live_files(&versions.current().version);
            let gone = Vec::from_iter(logs.into_iter().filter(|name| !live.contains(name)));
            env.obsolete.set_live(live);
            changes.set_history(history, manifest.state.last_seq);
            gone.into_iter().for_each(|name| env.obsolete.add(name));
            Ok(())
        };
        self.jobs.run(Work::Manifest, job).await
    }

    /// What the manifest of a closed database says, whose WALs end at `end`. No edit may be under way.
    pub fn closed_state(&self, end: WalEnd) -> ManifestState {
        let state = &self.manifest.try_lock().expect("every task has been joined").state;
        self.clock.now_or_latest();
        ManifestState {
            closed_at: Some(end),
            time: self.clock.stored(),
            // Once they are flushed, builds of format 1 can open the database again.
            has_expiry_changes: state.has_expiry_changes
                && self.versions.current().memtables().any(|memtable| !memtable.is_empty()),
            ..state.clone()
        }
    }

    /// Writes a last manifest. No edit may be under way.
    pub fn close(&self, state: ManifestState) -> Result<ManifestState> {
        let mut manifest = self.manifest.try_lock().expect("every task has been joined");
        manifest.replace(self.versions.env(), state).map(|()| manifest.state.clone())
    }

    #[inline]
    pub fn versions(&self) -> &Arc<VersionSet> {
        &self.versions
    }

    /// Prepares the WAL of `immutable` for the history, if there is one. `spilled` is that WAL with a group that
    /// becomes visible with the flush.
    pub async fn archive(
        self: &Arc<Self>,
        immutable: &Immutable,
        spilled: Option<WalPart>,
    ) -> Result<Archived> {
        let Some(history) = self.changes.history() else { return Ok(Archived::default()) };
        let (writer, wal) = (Arc::clone(self), immutable.wal);
        let succeeded = spilled.map_or(immutable.memtable.last_seq(), |part| part.last_seq);
        let (numbered, work) =
            (immutable.last_seq, if spilled.is_some() { Work::Log } else { Work::Flush });
        let job = move || {
            let Self { versions, changes, clock, .. } = &*writer;
            let (env, mut archived) = (versions.env(), Archived::default());
            let (part, retired) = (
                spilled.or_else(|| changes.live().into_iter().find(|part| part.file.id == wal)),
                writer.idle_wals.lock().retired.clone(),
            );
            if let Some((part, retired)) = part.zip(retired) {
                let sync = || {
                    retired.trim();
                    retired.run().map(drop)
                };
                archived.add(
                    env,
                    (part, clock.wall_time()),
                    history.bytes_kept,
                    retired.has_failed(),
                    sync,
                )?;
            }
            // A read-only open may have seen the failed write that took these numbers.
            let failed = history.epochs().next_back().filter(|_| succeeded < numbered);
            archived.edit.epochs.extend(failed.map(|epoch| epoch.next_in_run(succeeded.plus(1))));
            Ok(archived)
        };
        self.jobs.run(work, job).await
    }

    fn history_edit(&self, state: &ManifestState, cause: &Cause) -> Option<HistoryEdit> {
        let history =
            state.history.as_ref().filter(|_| !matches!(cause, Cause::Compaction { .. }))?;
        let (mut edit, now) = (HistoryEdit::default(), self.clock.wall_time());
        match cause {
            Cause::Compaction { .. } => {}
            Cause::Flush { archived, .. } => edit.clone_from(&archived.edit),
            Cause::Ingest { active, keyspace } => {
                let source = Source::Ingest(Arc::clone(keyspace));
                edit.segments.push(Segment { source, last_seq: active.base_seq, time: now });
            }
            Cause::CatchUp { active, epochs } => {
                (edit.start, edit.epochs) = (active.base_seq, epochs.clone())
            }
            // Numbers after the last segment are those of failed writes, which a feed must be able to tell.
            Cause::Trim(up_to) => {
                let end = history.segments.back().map_or(history.start, |last| last.last_seq);
                edit.start = end.min(*up_to);
            }
        }
        history.add_trimming(&mut edit, now);
        Some(edit)
    }

    fn apply(&self, manifest: &mut Manifest, mut edit: VersionEdit, cause: Cause) -> Result<()> {
        let (versions, env) = (&self.versions, self.versions.env());
        let old = Arc::clone(&versions.current().version);
        let listed = &manifest.state.tables;
        if matches!(cause, Cause::CatchUp { .. }) {
            edit.removed = old.all().map(|(_, table)| Arc::clone(table)).collect();
        } else if edit.removed.iter().any(|table| !listed.contains_key(&table.id())) {
            return Ok(()); // A catch-up has replaced the inputs of this compaction.
        }
        let last_seq = match &cause {
            Cause::Compaction { .. } | Cause::Trim(_) => old.last_seq,
            Cause::Flush { immutable, .. } => immutable.last_seq,
            Cause::Ingest { active, .. } | Cause::CatchUp { active, .. } => active.base_seq,
        };
        let version = Arc::new(old.apply(&edit, last_seq, &env.config.order));
        assert!(version.has_sorted_runs_after(&edit), "tables of one level would overlap");
        assert!(last_seq >= old.last_seq, "the tables' last sequence number would fall");

        let tables = edit.added.iter().map(|(_, table)| &table.file);
        let files = tables.chain(edit.blobs.iter().map(|file| &**file));
        let mut created = Vec::from_iter(
            files.filter(|file| file.file_ref.keep()).map(|file| file.file_ref.name),
        );
        edit.older_blobs.iter().for_each(|file| _ = file.file_ref.keep());
        let (mut wals, mut logs) =
            (manifest.state.wals.clone(), Vec::from_iter(manifest.state.logs()));
        if let Cause::Flush { immutable, spare, archived, .. } = &cause {
            archived.copies.iter().for_each(|copy| _ = copy.keep());
            created.extend(archived.copies.iter().map(|copy| copy.name));
            logs.extend(archived.copies.iter().map(|copy| copy.name));
            wals.retain(|wal| *wal != immutable.wal);
            wals.push(spare.id);
            created.push(FileKind::Wal.named(spare.id));
        }
        let listed =
            edit.added.iter().map(|(level, table)| (table.id(), TableListing::of(*level, table)));
        let record = ManifestEdit {
            next_file: env.next_file(),
            last_seq,
            time: self.clock.stored(),
            wals,
            removed: edit.removed.iter().map(|table| table.id()).collect(),
            added: listed.collect(),
            history: self.history_edit(&manifest.state, &cause),
        };
        manifest.commit(env, &record, &created)?;

        let live = manifest.state.live_files(&version);
        logs.retain(|name| !live.contains(name));
        let gone = Vec::from_iter(old.files().filter(|file| !live.contains(&file.file_ref.name)));
        env.obsolete.set_live(live);
        gone.into_iter().for_each(|file| file.file_ref.discard());
        if let Some(history) = &manifest.state.history {
            self.changes.set_history(Arc::clone(history), last_seq);
            self.changes.note_durable(last_seq);
        }
        match cause {
            Cause::Compaction { is_filtered } => versions.install(None, |current| {
                current.version = version;
                current.filterings += u64::from(is_filtered);
            }),
            Cause::Trim(_) => versions.install(None, |current| current.version = version),
            Cause::Ingest { active, .. } => versions.install(Some(last_seq), |current| {
                (current.version, current.active) = (version, active);
            }),
            Cause::CatchUp { active, .. } => {
                versions.catch_up(last_seq, |current| {
                    (current.version, current.active) = (version, active);
                    current.filterings += 1;
                });
            }
            Cause::Flush { spare, active, .. } => {
                let fresh = IdleWals { retired: None, spare: Some(*spare) };
                let obsolete = std::mem::replace(&mut *self.idle_wals.lock(), fresh);
                versions.install(active.is_some().then_some(last_seq), |current| {
                    (current.version, current.immutable) = (version, None);
                    active.into_iter().for_each(|active| current.active = active);
                });
                drop(obsolete);
            }
        }
        logs.into_iter().for_each(|name| env.obsolete.add(name));
        Ok(())
    }
}
