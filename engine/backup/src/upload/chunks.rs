//! Cuts the live files into chunks, and sends those that the store has no sound copy of.
//!
//! A chunk is found by its hash, so an interrupted backup, a repeated file number and another
//! database's files need no special case.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;
use ebbdb::LiveFile;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::Source;
use crate::error::{Result, split_damage};
use crate::layout::header::Header;
use crate::layout::listing::{Extent, File, Listing, extents};
use crate::layout::names::{BackupId, ChunkName, DamagedName, Hash, hash};
use crate::pool::compute;
use crate::progress::Meter;
use crate::store::Store;

/// Each backup reads one in so many of the chunks that it uses again, so that all get their turn.
const SCRUB_ROUNDS: u64 = 30;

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

pub(super) struct Upload<'a> {
    store: &'a Store,
    known: &'a KnownHashes,
    source: &'a Source,
    id: BackupId,
    /// The chunks that no prune may delete while the mark is there, by hash and size.
    reusable: BTreeMap<(Hash, u64), BackupId>,
    /// Those that earlier backups need, and that are damaged or missing.
    bad: BTreeMap<Hash, BackupId>,
}

impl<'a> Upload<'a> {
    /// The backup's mark must be in the store.
    pub async fn prepare(
        store: &'a Store,
        known: &'a KnownHashes,
        source: &'a Source,
        id: BackupId,
        previous: Option<Listing>,
    ) -> Result<Self> {
        let (mut condemned, mut is_any_doomed) = (Vec::new(), false);
        for name in store.names().await? {
            match split_damage(store.get_condemned(name).await)? {
                Ok(chunks) => condemned.extend(chunks.into_iter().flatten()),
                // Any chunk may be on it.
                Err(_) => is_any_doomed = true,
            }
        }
        let (chunks, damaged) = (store.list::<ChunkName>().await?, store.damaged().await?);
        let sorting = compute(size_of_val(&chunks[..]), move || {
            let condemned = BTreeSet::from_iter(condemned);
            let sound = chunks
                .into_iter()
                .filter(|chunk| !damaged.contains(&DamagedName::Chunk(chunk.name)));
            let sizes = BTreeMap::from_iter(sound.map(|chunk| (chunk.name, chunk.size)));
            let needed = previous.iter().flat_map(Listing::parts);
            let bad =
                needed.filter(|(_, extent, name)| sizes.get(name) != Some(&(extent.len as u64)));
            let bad = bad.map(|(.., name)| (name.hash, name.sender)).collect();
            let reusable =
                sizes.into_iter().filter(|(name, _)| !is_any_doomed && !condemned.contains(name));
            // Of two copies the newer counts, as it was sent for a reason.
            let mut newest = BTreeMap::new();
            newest.extend(reusable.map(|(name, size)| ((name.hash, size), name.sender)));
            (newest, bad)
        });
        let (reusable, bad) = sorting.await?;
        Ok(Self { store, known, source, id, reusable, bad })
    }

    pub async fn send(&self, header: Header, meter: &mut Meter<'_>) -> Result<Listing> {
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
        let round = header.round;
        let send = |(index, extent): (usize, Extent)| async move {
            let number = extent.offset / u64::from(chunk_bytes);
            let turn = u64::from(crc32fast::hash(live[index].name().as_bytes())) + number;
            let sent =
                self.send_chunk(&live[index], extent, turn % SCRUB_ROUNDS == round % SCRUB_ROUNDS);
            sent.await.map(|sent| (index, number as usize, extent.len as u64, sent))
        };
        let mut sends = stream::iter(parts).map(send).buffer_unordered(self.source.uploads);
        while let Some((index, number, len, (name, is_sent))) = sends.try_next().await? {
            files[index].chunks[number] = name;
            meter.advance(len, is_sent)?;
            tokio::task::coop::consume_budget().await;
        }
        Ok(Listing { header: Some(header), chunk_bytes, files })
    }

    /// Gives the chunk's name, and whether it had to be sent. If `is_due`, a stored copy is read first.
    async fn send_chunk(
        &self,
        file: &LiveFile,
        extent: Extent,
        is_due: bool,
    ) -> Result<(ChunkName, bool)> {
        let (hash, bytes) = match self.known.get(file, extent.offset) {
            Some(hash) => (hash, None),
            None => self.read(file, extent).await.map(|(hash, bytes)| (hash, Some(bytes)))?,
        };
        let mut bad = self.bad.get(&hash).map(|&sender| ChunkName { hash, sender });
        if let Some(&sender) = self.reusable.get(&(hash, extent.len as u64)) {
            let stored = ChunkName { hash, sender };
            if !is_due || split_damage(self.store.get_chunk(stored, extent.len).await)?.is_ok() {
                return Ok((stored, false));
            }
            self.store.note_damaged(DamagedName::Chunk(stored)).await;
            bad = Some(stored);
        }
        let (hash, bytes) = match bytes {
            Some(bytes) => (hash, bytes),
            None => self.read(file, extent).await?,
        };
        // Under a new name, which no prune has seen and no bad sector holds.
        let name = ChunkName { hash, sender: self.id };
        self.store.put(name, bytes.clone()).await?;
        if let Some(bad) = bad {
            // For the earlier backups. This one does not depend on it.
            let failure = self.store.put(bad, bytes).await.err().map(tracing::field::display);
            tracing::warn!(
                object = self.store.describe(bad),
                failure,
                "a damaged chunk has been sent again"
            );
        }
        Ok((name, true))
    }

    async fn read(&self, file: &LiveFile, extent: Extent) -> Result<(Hash, Bytes)> {
        let bytes = self.source.files.read(file, extent.offset, extent.len).await?;
        let (hash, bytes) = compute(extent.len, move || (hash(&bytes), bytes)).await?;
        self.known.insert(file, extent.offset, hash);
        Ok((hash, bytes))
    }
}
