//! Makes one backup: cuts the live files into chunks, sends those that the store lacks, then the listing.
//!
//! A chunk is found by its hash, so an interrupted backup, a repeated file number and another
//! database's files need no special case. The order of the steps keeps it safe beside `prune`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;
use ebbdb::{Db, LiveFile, LiveFiles};
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::error::{Error, Result};
use crate::layout::listing::{CHUNK_NAME_BYTES, Extent, File, Listing, extents};
use crate::layout::names::{BackupId, BackupName, ChunkName, Hash, Millis, Point, hash, random};
use crate::pool::compute;
use crate::progress::{Callback, Meter};
use crate::store::Store;

/// One request each, far below S3's limit for that, and small enough for its client's 30 s.
const CHUNK_BYTES_MAX: usize = 2 << 20;
const UPLOADS_MAX: usize = 16;

/// The size of a chunk or a segment. Four of them take at most an eighth of the memory budget.
pub(crate) fn chunk_bytes(db: &Db) -> usize {
    1 << (db.memory_budget() / 32).clamp(4 << 10, CHUNK_BYTES_MAX).ilog2()
}

/// The hashes of the last backup's chunks, by file and offset, so that the next reads only new files.
#[derive(Debug, Default)]
pub(crate) struct KnownHashes(Mutex<HashMap<LiveFile, BTreeMap<u64, Hash>>>);

impl KnownHashes {
    fn keep_only(&self, files: &[LiveFile]) {
        let mut known = self.0.lock();
        *known = files.iter().filter_map(|file| known.remove_entry(file)).collect();
    }

    fn get(&self, file: &LiveFile, offset: u64) -> Option<Hash> {
        self.0.lock().get(file)?.get(&offset).copied()
    }

    fn insert(&self, file: &LiveFile, offset: u64, hash: Hash) {
        self.0.lock().entry(file.clone()).or_default().insert(offset, hash);
    }
}

/// The state that a backup is to hold.
#[derive(Clone)]
pub(crate) struct Source {
    files: LiveFiles,
    time: Millis,
    chunk_bytes: u32,
    uploads: usize,
}

impl Source {
    pub async fn of(db: &Db) -> Result<Self> {
        let (files, chunk_bytes) = (db.live_files().await?, chunk_bytes(db));
        let uploads = (db.memory_budget() / 8 / chunk_bytes).clamp(1, UPLOADS_MAX);
        Ok(Self { files, time: Millis::now(), chunk_bytes: chunk_bytes as u32, uploads })
    }

    pub fn point(&self) -> Point {
        Point::of(&self.files.position())
    }

    fn bytes(&self) -> u64 {
        self.files.files().iter().map(LiveFile::size).sum()
    }
}

/// The object that says that a backup is running. A backup that is dropped removes it in the background.
struct Mark(Option<(Store, BackupId)>);

impl Drop for Mark {
    fn drop(&mut self) {
        if let (Some((store, id)), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn(async move { remove_mark(&store, id).await });
        }
    }
}

async fn remove_mark(store: &Store, id: BackupId) {
    if let Err(error) = store.delete(vec![id]).await {
        tracing::warn!(%error, "prunes free no space until this backup counts as abandoned");
    }
}

pub(crate) async fn upload(
    store: &Store,
    known: &KnownHashes,
    source: &Source,
    callback: Callback<'_>,
) -> Result<BackupName> {
    let mut meter = Meter::start(source.bytes(), callback)?;
    let last = store.names::<BackupName>().await?.last().map_or(0, |last| last.id.number);
    let id = BackupId { number: last.saturating_add(1), tag: random() as u32 };
    let mut mark = Mark(Some((store.clone(), id)));
    let sent = async {
        store.put(id, Bytes::new()).await?;
        let stored = reusable_chunks(store).await?;
        Upload { store, known, source, id, stored }.send_chunks(&mut meter).await
    };
    let sent = sent.await;
    // From here on the mark stays if anything goes wrong, since a put that failed may still land.
    mark.0 = None;
    let listing = match sent {
        Ok(listing) => listing,
        Err(error) => {
            remove_mark(store, id).await;
            return Err(error);
        }
    };
    let name = BackupName { id, time: source.time, bytes: source.bytes(), point: source.point() };
    let chunks = (name.bytes / u64::from(source.chunk_bytes)) as usize;
    let body = compute(chunks * CHUNK_NAME_BYTES, move || listing.encode()).await?;
    let is_marked = async || store.modified(id).await.map(|modified| modified.is_some());
    if !is_marked().await? {
        return Err(Error::Abandoned);
    }
    store.put_framed(name, body).await?;
    // A prune that removes the mark after this check sees the listing.
    if !is_marked().await? {
        store.delete(vec![name]).await?;
        return Err(Error::Abandoned);
    }
    remove_mark(store, id).await;
    Ok(name)
}

/// The stored chunks that no prune may delete while the mark is there, by hash and size.
async fn reusable_chunks(store: &Store) -> Result<BTreeMap<(Hash, u64), BackupId>> {
    let mut condemned = Vec::new();
    for name in store.names().await? {
        match store.get_condemned(name).await {
            Ok(chunks) => condemned.extend(chunks.into_iter().flatten()),
            // Any chunk may be on it.
            Err(Error::Corruption { .. }) => return Ok(BTreeMap::new()),
            Err(error) => return Err(error),
        }
    }
    let chunks = store.list::<ChunkName>().await?;
    compute(size_of_val(&chunks[..]), move || {
        let condemned = BTreeSet::from_iter(condemned);
        let reusable = chunks.into_iter().filter(|chunk| !condemned.contains(&chunk.name));
        reusable.map(|chunk| ((chunk.name.hash, chunk.size), chunk.name.sender)).collect()
    })
    .await
}

struct Upload<'a> {
    store: &'a Store,
    known: &'a KnownHashes,
    source: &'a Source,
    id: BackupId,
    stored: BTreeMap<(Hash, u64), BackupId>,
}

impl Upload<'_> {
    async fn send_chunks(&self, meter: &mut Meter<'_>) -> Result<Listing> {
        let (live, chunk_bytes) = (self.source.files.files(), self.source.chunk_bytes);
        self.known.keep_only(live);
        let (mut files, mut parts) = (Vec::new(), Vec::new());
        for (index, file) in live.iter().enumerate() {
            let (name, size) = (file.name().to_owned(), file.size());
            parts.extend(extents(size, chunk_bytes).map(|extent| (index, extent)));
            let unsent = ChunkName { hash: Hash::default(), sender: self.id };
            files.push(File {
                name,
                size,
                chunks: vec![unsent; extents(size, chunk_bytes).count()],
            });
        }
        let send = |(index, extent): (usize, Extent)| async move {
            self.send_chunk(&live[index], extent).await.map(|sent| (index, extent, sent))
        };
        let mut sends = stream::iter(parts).map(send).buffer_unordered(self.source.uploads);
        while let Some((index, extent, (name, is_sent))) = sends.try_next().await? {
            files[index].chunks[(extent.offset / u64::from(chunk_bytes)) as usize] = name;
            meter.advance(extent.len as u64, is_sent)?;
            tokio::task::coop::consume_budget().await;
        }
        Ok(Listing { chunk_bytes, files })
    }

    /// Gives the chunk's name, and whether it had to be sent.
    async fn send_chunk(&self, file: &LiveFile, extent: Extent) -> Result<(ChunkName, bool)> {
        let find = |hash| {
            let sender = *self.stored.get(&(hash, extent.len as u64))?;
            Some((ChunkName { hash, sender }, false))
        };
        if let Some(found) = self.known.get(file, extent.offset).and_then(find) {
            return Ok(found);
        }
        let bytes = self.source.files.read(file, extent.offset, extent.len).await?;
        let (hash, bytes) = compute(extent.len, move || (hash(&bytes), bytes)).await?;
        self.known.insert(file, extent.offset, hash);
        if let Some(found) = find(hash) {
            return Ok(found);
        }
        let name = ChunkName { hash, sender: self.id };
        self.store.put(name, bytes).await.map(|()| (name, true))
    }
}
