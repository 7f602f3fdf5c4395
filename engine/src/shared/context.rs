//! What the engine's tasks share beyond [`Shared`]: the manifest, idle logs and the lease.

use std::ops::Deref;
use std::sync::Arc;

use ebbdb_io::Work;
use parking_lot::Mutex;

use super::Shared;
use super::lease::Lease;
use crate::error::{Error, Result};
use crate::levels::Change;
use crate::log::{LogEnd, LogWriter};
use crate::manifest::{Edit, Manifest, TableListing};
use crate::read::view::Sealed;
use crate::store::directory::FileKind;

/// The logs beside the one that the leader writes.
#[derive(Debug, Default)]
pub(crate) struct IdleLogs {
    /// The sealed memtable's log, until it is synced or obsolete.
    pub unsynced: Option<LogWriter>,
    /// The next memtable's log. There is one whenever no memtable is sealed.
    pub spare: Option<LogWriter>,
}

/// What a flush changes beside the tables.
#[derive(Debug)]
pub(crate) struct Flushed {
    pub sealed: Sealed,
    pub spare: LogWriter,
}

#[derive(Debug)]
pub(crate) struct Context {
    pub shared: Arc<Shared>,
    pub manifest: Arc<tokio::sync::Mutex<Manifest>>,
    pub logs: Mutex<IdleLogs>,
    /// Held during a flush, which the leader runs itself when it resumes or closes.
    pub flushing: tokio::sync::Mutex<()>,
    /// Where the leader stopped, once it has synced everything for a close.
    pub closed_at: Mutex<Option<LogEnd>>,
    /// Last, so that it is dropped after the files above.
    _lease: Arc<Lease>,
}

impl Deref for Context {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

impl Context {
    pub fn new(
        shared: Arc<Shared>,
        manifest: Manifest,
        spare: LogWriter,
        lease: Arc<Lease>,
    ) -> Arc<Self> {
        Arc::new(Self {
            shared,
            manifest: Arc::new(manifest.into()),
            logs: Mutex::new(IdleLogs { unsynced: None, spare: Some(spare) }),
            flushing: tokio::sync::Mutex::new(()),
            closed_at: Mutex::new(None),
            _lease: lease,
        })
    }

    /// Runs file operations where they may block.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: Work,
        job: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let context = Arc::clone(self);
        self.runner
            .run(work, || Some(context), |context| job(context))
            .await
            .map_err(Error::from_job)?
    }

    pub async fn delete_garbage(self: &Arc<Self>) -> Result<()> {
        self.run(Work::Cleanup, |context| {
            context.store.delete_garbage();
            Ok(())
        })
        .await
    }

    /// Suspends writes for a failure of background work. Passes on an error that ends the engine.
    pub fn absorb(&self, result: Result<()>) -> Result<()> {
        match result {
            Err(error) if error.is_fatal() => return Err(error),
            // Work that was cancelled has not failed.
            Ok(()) | Err(Error::Closed) => {}
            Err(error) => {
                tracing::error!(%error, "writes are suspended");
                self.lifecycle.suspend(error);
                self.wake_all();
            }
        }
        Ok(())
    }

    /// Records a change in the manifest, then shows it to readers.
    pub async fn commit(self: &Arc<Self>, change: Change, flushed: Option<Flushed>) -> Result<()> {
        let mut manifest = Arc::clone(&self.manifest).lock_owned().await;
        self.run(Work::Manifest, move |context| context.commit_to(&mut manifest, &change, flushed))
            .await?;
        self.wake_leader();
        self.compaction_due.notify_one();
        Ok(())
    }

    fn commit_to(
        &self,
        manifest: &mut Manifest,
        change: &Change,
        flushed: Option<Flushed>,
    ) -> Result<()> {
        let added = || change.added.iter().map(|(_, table)| table);
        let new_tables = added().filter(|table| !manifest.state.tables.contains_key(&table.id()));
        let mut created: Vec<_> = new_tables.map(|table| table.file.tenure.name).collect();
        let mut edit = Edit {
            next_file: self.store.next_file(),
            last_seq: manifest.state.last_seq,
            logs: manifest.state.logs.clone(),
            removed: change.removed.iter().map(|table| table.id()).collect(),
            added: change
                .added
                .iter()
                .map(|(level, table)| (table.id(), TableListing::of(*level, table)))
                .collect(),
        };
        if let Some(Flushed { sealed, spare }) = &flushed {
            edit.last_seq = sealed.last_seq;
            edit.logs.retain(|log| *log != sealed.log);
            edit.logs.push(spare.id);
            created.push(FileKind::Log.named(spare.id));
        }
        added().for_each(|table| table.file.tenure.keep());
        manifest.commit(&self.store, &edit, &created)?;

        let gone =
            change.removed.iter().filter(|table| !manifest.state.tables.contains_key(&table.id()));
        gone.for_each(|table| table.file.tenure.discard());
        let levels =
            Arc::new(self.view().levels.changed(change, edit.last_seq, &self.config().order));
        let Some(Flushed { sealed, spare }) = flushed else {
            self.change_view(|view| view.levels = levels);
            return Ok(());
        };
        let obsolete = std::mem::replace(
            &mut *self.logs.lock(),
            IdleLogs { unsynced: None, spare: Some(spare) },
        );
        self.change_view(|view| (view.levels, view.sealed) = (levels, None));
        drop(obsolete);
        self.store.garbage.add(FileKind::Log.named(sealed.log));
        Ok(())
    }
}
