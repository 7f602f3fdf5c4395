//! Does all that a restore does but write: opens a backup where it lies, reads it, and reads the changes.
//!
//! The engine reads files by blocking calls, and each of those waits here for a chunk. It gets a runtime of
//! its own for them, as the caller's blocking pool may have only the thread that fetching a chunk needs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use ebbdb::{Changeset, Db, Operation, Options, ReadOnlyFs, SimFs};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{mpsc, oneshot};

use super::replay::Replay;
use super::target::Limit;
use super::{Restored, Target, Ways, total_bytes};
use crate::error::{Error, Result, split_damage};
use crate::layout::listing::{Listing, extents};
use crate::layout::names::{BackupName, ChunkName};
use crate::progress::{Callback, Meter, go_on};
use crate::store::Store;
use crate::survey::Plan;

/// The engine reads a little before and after the chunk that it is checking.
const CACHED_CHUNKS: usize = 4;

type Request = (ChunkName, usize, std::sync::mpsc::Sender<Bytes>);

pub(crate) async fn rehearse(
    store: &Store,
    target: Target,
    options: Options,
    callback: Callback<'_>,
) -> Result<Restored> {
    let mut ways = Ways::to(store, &target).await?;
    loop {
        let (plan, limit, listing) = ways.next().await?;
        let mut meter = Meter::start(total_bytes(&plan), callback)?;
        match follow(store, (&plan, limit), &listing, options.clone(), &mut meter).await? {
            Ok(restored) => return Ok(restored),
            Err(damage) => ways.rule_out(plan.backup, damage).await?,
        }
    }
}

/// Checks the database's own checksums in a backup. Returns `false` if that needs a key or a comparator.
pub(crate) async fn check_without_options(
    store: &Store,
    backup: BackupName,
    listing: &Listing,
) -> Result<bool> {
    let (plan, callback) = (Plan { backup, segments: Vec::new() }, &mut go_on);
    let options = Options::default().require_merge_operator(false);
    match follow(
        store,
        (&plan, Limit::None),
        listing,
        options,
        &mut Meter::start(backup.bytes, callback)?,
    )
    .await
    {
        Err(Error::Db(ebbdb::Error::EncryptionKey { .. } | ebbdb::Error::Incompatible { .. })) => {
            Ok(false)
        }
        followed => followed?.map(|_| true),
    }
}

/// The inner error is damage in the backup, as against the changes.
async fn follow(
    store: &Store,
    (plan, limit): (&Plan, Limit),
    listing: &Listing,
    options: Options,
    meter: &mut Meter<'_>,
) -> Result<Result<Restored>> {
    let ((requests, asked), (runtime, _running)) = (mpsc::unbounded_channel(), start_runtime()?);
    let reading = options
        .clone()
        .file_system(file_system(listing, requests))
        .runtime(runtime)
        .read_only(true);
    let mut server = Server { store, asked, cache: VecDeque::new(), fetched: BTreeSet::new() };
    let opening = Db::open_with(store.name(), reading.error_if_exists(false));
    let db = match server.serve(plan.backup, async { Ok(opening.await?) }).await? {
        Ok(db) => db,
        Err(damage) => return Ok(Err(damage)),
    };
    if let Err(damage) =
        server.serve(plan.backup, read_files(&db, listing.chunk_bytes, meter)).await?
    {
        return Ok(Err(damage));
    }
    // What an open passes over, a restore would still fetch.
    for (_, extent, chunk) in
        listing.parts().into_iter().filter(|part| !server.fetched.contains(&part.2))
    {
        if let Err(damage) = split_damage(store.get_chunk(chunk, extent.len).await)? {
            return Ok(Err(damage));
        }
    }
    let (mut replay, mut merged) =
        (Replay::new(store, &db, (plan, limit), listing.chunk_bytes), BTreeSet::new());
    while let Some((_, commit)) = replay.next(meter).await? {
        if let Some(commit) = commit {
            try_merges(&commit, &options, &mut merged).await?;
        }
    }
    let restored = Restored::new(plan.backup, replay.reached);
    db.close().await?;
    Ok(Ok(restored))
}

async fn read_files(db: &Db, chunk_bytes: u32, meter: &mut Meter<'_>) -> Result<()> {
    let live = db.live_files().await?;
    for file in live.files() {
        for extent in extents(file.size(), chunk_bytes) {
            live.read(file, extent.offset, extent.len).await?;
            meter.advance(extent.len as u64, true)?;
        }
    }
    Ok(())
}

/// A restore needs an operator for each keyspace that has merges. So the first of each is tried in memory.
async fn try_merges(
    commit: &Changeset,
    options: &Options,
    tried: &mut BTreeSet<Option<String>>,
) -> Result<()> {
    let mut is_new = false;
    for operation in commit.operations() {
        if let Operation::Merge { keyspace, .. } = operation {
            is_new |= tried.insert(keyspace.map(str::to_owned));
        }
    }
    if is_new {
        let options =
            options.clone().file_system(SimFs::new(0)).read_only(false).create_if_missing(true);
        let db = Db::open_with("/", options).await?;
        db.apply(commit).await.and(db.close().await)?;
    }
    Ok(())
}

/// It ends when the sender is dropped.
fn start_runtime() -> Result<(Handle, oneshot::Sender<()>)> {
    let failed =
        |cause| Error::invalid(format!("cannot start a thread for the rehearsal: {cause}"));
    let (handles, handle) = std::sync::mpsc::channel();
    let (running, ended) = oneshot::channel();
    let run = move || match Builder::new_current_thread().enable_time().build() {
        Ok(runtime) => _ = (handles.send(Ok(runtime.handle().clone())), runtime.block_on(ended)),
        Err(cause) => _ = handles.send(Err(cause)),
    };
    std::thread::Builder::new().name("ebbdb-rehearsal".to_owned()).spawn(run).map_err(failed)?;
    Ok((handle.recv().map_err(io::Error::other).flatten().map_err(failed)?, running))
}

fn file_system(listing: &Listing, requests: mpsc::UnboundedSender<Request>) -> ReadOnlyFs {
    let files =
        listing.files.iter().map(|file| (file.name.clone(), (file.size, file.chunks.clone())));
    let (files, chunk_bytes) =
        (Arc::new(BTreeMap::from_iter(files)), u64::from(listing.chunk_bytes));
    let sizes = Vec::from_iter(files.iter().map(|(name, (size, _))| (name.clone(), *size)));
    ReadOnlyFs::new(sizes, move |name, mut buffer, mut offset| {
        let (size, chunks) = &files[name];
        while !buffer.is_empty() {
            let (number, within) = (offset / chunk_bytes, (offset % chunk_bytes) as usize);
            let (len, (reply, answer)) =
                (chunk_bytes.min(size - number * chunk_bytes), std::sync::mpsc::channel());
            _ = requests.send((chunks[number as usize], len as usize, reply));
            let chunk: Bytes =
                answer.recv().map_err(|_| io::Error::other("the rehearsal has ended"))?;
            let front;
            (front, buffer) = buffer.split_at_mut(buffer.len().min(chunk.len() - within));
            front.copy_from_slice(&chunk[within..][..front.len()]);
            offset += front.len() as u64;
        }
        Ok(())
    })
}

struct Server<'a> {
    store: &'a Store,
    asked: mpsc::UnboundedReceiver<Request>,
    /// The latest is first.
    cache: VecDeque<(ChunkName, Bytes)>,
    fetched: BTreeSet<ChunkName>,
}

impl Server<'_> {
    /// Answers the engine's reads until `work` is done. The inner error is damage.
    async fn serve<T>(
        &mut self,
        backup: BackupName,
        work: impl Future<Output = Result<T>>,
    ) -> Result<Result<T>> {
        let store = self.store;
        let done = tokio::select! {
            done = work => done,
            Err(error) = self.answer_all() => Err(error),
        };
        split_damage(done.map_err(|error| match error {
            Error::Db(damage @ ebbdb::Error::Corruption { .. }) => Error::corruption(
                store.describe(backup),
                format!("it was made of a damaged database: {damage}"),
            ),
            error => error,
        }))
    }

    async fn answer_all(&mut self) -> Result<()> {
        while let Some((name, len, reply)) = self.asked.recv().await {
            let cached =
                self.cache.iter().position(|(cached, bytes)| *cached == name && bytes.len() == len);
            let bytes = match cached.and_then(|at| self.cache.remove(at)) {
                Some((_, bytes)) => bytes,
                None => self.store.get_chunk(name, len).await?,
            };
            _ = reply.send(bytes.clone());
            self.fetched.insert(name);
            self.cache.truncate(CACHED_CHUNKS - 1);
            self.cache.push_front((name, bytes));
        }
        Ok(())
    }
}
