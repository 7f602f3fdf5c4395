//! Deletes the chunks that no backup names.
//!
//! A running backup may be about to name any stored chunk. Neither side waits for the other:
//!
//! | A backup                                | A prune                                         |
//! |-----------------------------------------|-------------------------------------------------|
//! | 1. puts its mark                        | 1. puts the list of the chunks that it condemns |
//! | 2. reads those lists, and avoids them   | 2. reads the marks, and gives up if there is one |
//! | 3. puts its listing                     | 3. reads the listings, and spares their chunks  |
//! | 4. checks its mark, and removes it      | 4. deletes the rest, and then its list          |
//!
//! Each writes before it reads, so at least one sees the other. A lock with a lease was rejected: a
//! delete that is delayed beyond the lease would damage a later backup. Here time decides only when a
//! crashed backup's mark goes, and a backup that was merely slow notices that in step 4.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::error::{Error, Result, split_damage};
use crate::layout::Version;
use crate::layout::listing::encode_chunks;
use crate::layout::names::{BackupId, BackupName, ChunkName, CondemnedName, Millis, random};
use crate::store::{Entry, Store};
use crate::survey::Inventory;

pub(super) struct Garbage {
    /// With their sizes.
    chunks: BTreeMap<ChunkName, u64>,
    /// When each backup last sent one.
    last_sent: BTreeMap<BackupId, Millis>,
    spared: BTreeSet<BackupName>,
}

/// What a collection has done.
pub(super) struct Collected {
    pub bytes: u64,
    /// By the store's clock.
    pub now: Millis,
}

impl Garbage {
    pub async fn of(stored: &[Entry<ChunkName>]) -> Self {
        let (mut chunks, mut last_sent) = (BTreeMap::new(), BTreeMap::new());
        for &Entry { name, size, modified } in stored {
            tokio::task::coop::consume_budget().await;
            chunks.insert(name, size);
            last_sent
                .entry(name.sender)
                .and_modify(|last| *last = modified.max(*last))
                .or_insert(modified);
        }
        Self { chunks, last_sent, spared: BTreeSet::new() }
    }

    pub async fn spare(&mut self, store: &Store, backups: BTreeSet<BackupName>) -> Result<()> {
        for backup in backups {
            if !self.spared.insert(backup) {
                continue;
            }
            let Ok(listing) = split_damage(store.get_listing(backup).await)? else {
                // The listing may yet turn up. The rest of what it needs, the backup before it needs too.
                self.chunks.retain(|name, _| name.sender != backup.id);
                continue;
            };
            for chunk in listing.files.into_iter().flat_map(|file| file.chunks) {
                tokio::task::coop::consume_budget().await;
                self.chunks.remove(&chunk);
            }
        }
        Ok(())
    }

    /// `None` beside a running backup. The backups in `removed` are gone, whatever the index still says.
    pub async fn collect(
        mut self,
        store: &Store,
        removed: &BTreeSet<BackupName>,
        abandoned_after: Duration,
    ) -> Result<Option<Collected>> {
        let list = CondemnedName(random());
        store
            .put_framed(
                list,
                Version::One,
                encode_chunks(&Vec::from_iter(self.chunks.keys().copied())),
            )
            .await?;
        let mut collected = None;
        // The marks' times are the store's, so the present must be too.
        if let Some(Entry { modified: now, .. }) = store.head(list).await?
            && !self.is_any_running(store, removed, now, abandoned_after).await?
        {
            let inventory = Inventory::of_backups(store).await?;
            super::check_listed(&inventory)?;
            let mut backups = inventory.all_backups();
            backups.retain(|name| !removed.contains(name));
            self.spare(store, backups).await?;
            collected = Some(Collected { bytes: self.chunks.values().sum(), now });
            store.delete(self.chunks.into_keys().collect()).await?;
        }
        store.delete(vec![list]).await?;
        delete_spent_lists(store).await?;
        Ok(collected)
    }

    /// Removes the marks of the backups that have failed or crashed on the way.
    async fn is_any_running(
        &self,
        store: &Store,
        removed: &BTreeSet<BackupName>,
        now: Millis,
        abandoned_after: Duration,
    ) -> Result<bool> {
        let mut marks = store.list::<BackupId>().await?;
        let finished = BTreeSet::from_iter(self.spared.iter().chain(removed).map(|name| name.id));
        // A chunk of an unknown backup is a sign of a mark that the listing has left out.
        let mut senders = BTreeSet::from_iter(self.chunks.keys().map(|name| name.sender));
        senders.retain(|id| !finished.contains(id) && marks.iter().all(|mark| mark.name != *id));
        for sender in senders {
            marks.extend(store.head(sender).await?);
        }
        // The mark of a finished backup stays with it, since that may yet be in its step 4.
        marks.retain(|mark| !finished.contains(&mark.name));
        let is_over = |mark: &&Entry<BackupId>| {
            let last_sign = self
                .last_sent
                .get(&mark.name)
                .map_or(mark.modified, |sent| mark.modified.max(*sent));
            // A date that lies so far ahead was given by a wrong clock.
            mark.size > 0 || now.since(last_sign).max(last_sign.since(now)) >= abandoned_after
        };
        let over = Vec::from_iter(marks.iter().filter(is_over).map(|mark| mark.name));
        let is_any_left = over.len() < marks.len();
        store.delete(over).await.map(|()| is_any_left)
    }
}

/// The list of a prune that has crashed, or is only slow, can go once all of its chunks have.
async fn delete_spent_lists(store: &Store) -> Result<()> {
    let lists = store.names::<CondemnedName>().await?;
    if lists.is_empty() {
        return Ok(());
    }
    let stored = store.names::<ChunkName>().await?;
    for list in lists {
        let chunks = match store.get_condemned(list).await {
            Err(Error::Corruption { .. }) => None,
            chunks => chunks?,
        };
        if !chunks.into_iter().flatten().any(|chunk| stored.binary_search(&chunk).is_ok()) {
            store.delete(vec![list]).await?;
        }
    }
    Ok(())
}
