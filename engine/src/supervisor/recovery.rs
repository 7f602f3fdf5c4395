//! From the files in a directory to a running state.
//!
//! The logs are replayed into tables, and a new manifest names those tables and new, empty logs.
//! Until that manifest is in place nothing old is changed, so a crash or an error at any step
//! leaves the directory as good as it was.

use std::sync::Arc;

use super::site::{self, Site};
use crate::compaction::Rewrite;
use crate::encoding::codec::Malformed;
use crate::encoding::entry::SeqNo;
use crate::error::{Error, Result};
use crate::levels::{Change, LEVEL_COUNT, Levels, is_run};
use crate::log::record::FILE_HEADER_BYTES;
use crate::log::{self, LogWriter};
use crate::manifest::{self, Manifest, State, TableListing};
use crate::memtable::{ChunkPool, Memtable};
use crate::store::Store;
use crate::store::directory::{FileId, FileKind, FileName, MANIFEST};
use crate::store::garbage::Tenure;
use crate::store::open_files::StoredFile;
use crate::table::Table;

pub(super) struct Recovered {
    pub manifest: Manifest,
    pub levels: Levels,
    pub log: LogWriter,
    pub spare: LogWriter,
    /// Whether there was no database before.
    pub created: bool,
}

/// The directory must be locked.
pub(super) fn recover(store: &Arc<Store>) -> Result<Recovered> {
    let _span = tracing::info_span!("recovery").entered();
    let recovered = read_or_create(store).and_then(|state| rebuild(store, state));
    // After a failure these are the attempt's own files.
    store.delete_garbage();
    recovered
}

fn read_or_create(store: &Store) -> Result<State> {
    let Store { directory, config, .. } = store;
    let (mut state, torn_bytes) = match site::survey(directory)? {
        Site::Database => manifest::read(directory)?,
        Site::Remains => return Err(site::missing_manifest(directory)),
        Site::Free | Site::NoDirectory => (State::default(), 0),
    };
    store.counters.dropped_tail_bytes.add(torn_bytes);
    let files = directory.numbered_files()?;
    check_no_log_is_unlisted(store, &state, &files)?;
    store.skip_files_below(
        files.iter().map(|name| FileId(name.id.0 + 1)).fold(state.next_file, FileId::max),
    );

    let path = || directory.path.clone();
    if state.logs.is_empty() {
        if !config.create_if_missing {
            return Err(Error::NotFound { path: path() });
        }
        // The manifest comes first, so that other files without one always mean damage.
        state = State::blank(config.order.name());
        site::sync_ancestors(directory)?;
        Manifest::new(State::default()).replace(store, state.clone())?;
    } else if config.error_if_exists {
        return Err(Error::AlreadyExists { path: path() });
    } else if state.comparator != config.order.name() {
        let (stored, given) = (&state.comparator, config.order.name());
        let reason = format!(
            "its keys are ordered by {stored:?}, not {given:?}; open it with the comparator that created it"
        );
        return Err(Error::Incompatible { path: path(), reason });
    }
    Ok(state)
}

/// A log is written only after the manifest lists it. So a newer one with records shows that the
/// manifest has lost edits which were synced.
fn check_no_log_is_unlisted(store: &Store, state: &State, files: &[FileName]) -> Result<()> {
    for name in
        files.iter().filter(|name| name.kind == FileKind::Log && Some(&name.id) > state.logs.last())
    {
        if store.directory.open(&name.text())?.size()? > FILE_HEADER_BYTES as u64 {
            let size = store.directory.open(MANIFEST)?.size()?;
            let reason = format!("it has lost the record that lists {}", name.text());
            return Err(Error::corruption(&store.directory.path_of(MANIFEST), size, reason));
        }
    }
    Ok(())
}

fn rebuild(store: &Arc<Store>, old: State) -> Result<Recovered> {
    let mut replay = Replay::new(store, open_tables(store, &old)?);
    delete_newer_files(store, &old)?;
    let dropped_bytes =
        log::replay(&store.directory, &old.logs, old.closed_at, |last_seq, operations| {
            replay.apply(last_seq, operations)
        })?;
    replay.flush()?;
    let levels = replay.levels;
    store.counters.dropped_tail_bytes.add(dropped_bytes);

    let (log, spare) = (LogWriter::create(store)?, LogWriter::create(store)?);
    store.directory.sync()?;
    let state = State {
        last_seq: levels.last_seq,
        logs: vec![log.id, spare.id],
        tables: levels
            .all()
            .map(|(level, table)| (table.id(), TableListing::of(level, table)))
            .collect(),
        ..State::blank(&old.comparator)
    };
    levels.all().for_each(|(_, table)| table.file.tenure.keep());
    let (created, replayed) = (old.logs.is_empty(), levels.last_seq.0 - old.last_seq.0);
    let mut manifest = Manifest::new(old);
    manifest.replace(store, state)?;
    discard_unlisted(store, &manifest.state)?;

    match store.counters.dropped_tail_bytes.get() {
        0 => {}
        bytes => tracing::warn!(bytes, "dropped the torn tail that a crash left"),
    }
    tracing::info!(tables = manifest.state.tables.len(), replayed, "recovered");
    Ok(Recovered { manifest, levels, log, spare, created })
}

/// Frees the room of interrupted work before recovery needs any, so that a loop of crashes cannot
/// fill the disk. No version of the manifest that a crash can bring back names these files.
fn delete_newer_files(store: &Store, state: &State) -> Result<()> {
    let files = store.directory.numbered_files()?;
    // Otherwise the manifest may have lost edits, and the files may be all that is left of them.
    if state.logs.iter().all(|log| files.contains(&FileKind::Log.named(*log))) {
        files
            .into_iter()
            .filter(|name| name.id >= state.next_file)
            .for_each(|name| store.garbage.add(name));
        store.delete_garbage();
    }
    Ok(())
}

/// Queues for deletion every log and table that `state`, which must be durable, does not name.
pub(super) fn discard_unlisted(store: &Store, state: &State) -> Result<()> {
    let files = store.directory.numbered_files()?;
    files.into_iter().filter(|name| !state.lists(*name)).for_each(|name| store.garbage.add(name));
    Ok(())
}

fn open_tables(store: &Arc<Store>, state: &State) -> Result<Levels> {
    let open = |(id, listing): (&FileId, &TableListing)| {
        let file = StoredFile::new(Tenure::kept(store, FileKind::Table.named(*id)), listing.size);
        Ok((listing.level, Table::open(file)?))
    };
    let change = Change {
        removed: Vec::new(),
        added: state.tables.iter().map(open).collect::<Result<_>>()?,
    };
    let levels = Levels::default().changed(&change, state.last_seq, &store.config.order);
    if (1..LEVEL_COUNT).all(|level| is_run(levels.tables(level), &store.config.order)) {
        return Ok(levels);
    }
    Err(Error::corruption(
        &store.directory.path_of(MANIFEST),
        0,
        "tables of one level overlap; has the comparator changed?",
    ))
}

/// Turns the writes in the logs into tables, within the memory of one write buffer.
struct Replay<'a> {
    store: &'a Arc<Store>,
    chunks: Arc<ChunkPool>,
    memtable: Arc<Memtable>,
    levels: Levels,
    last_seq: SeqNo,
}

impl<'a> Replay<'a> {
    fn new(store: &'a Arc<Store>, levels: Levels) -> Self {
        let chunks = ChunkPool::new(0);
        Self {
            store,
            memtable: Memtable::new(&store.config, &chunks),
            chunks,
            last_seq: levels.last_seq,
            levels,
        }
    }

    fn apply(&mut self, last_seq: SeqNo, operations: &[u8]) -> Result<Result<(), Malformed>> {
        if last_seq != self.last_seq {
            return Ok(Err(Malformed("the writes before this record are missing")));
        }
        if self.memtable.bytes() >= self.store.config.write_buffer_bytes {
            self.flush()?;
        }
        let mut writer = self.memtable.writer(last_seq);
        let applied = writer.apply(operations);
        self.last_seq = writer.last_seq;
        Ok(applied)
    }

    fn flush(&mut self) -> Result<()> {
        let memtable =
            std::mem::replace(&mut self.memtable, Memtable::new(&self.store.config, &self.chunks));
        let tables =
            Rewrite::of_memtable(self.store, &memtable, &self.levels, Vec::new())?.finish()?;
        let change = Change {
            removed: Vec::new(),
            added: tables.into_iter().map(|table| (0, table)).collect(),
        };
        self.levels = self.levels.changed(&change, self.last_seq, &self.store.config.order);
        Ok(())
    }
}
