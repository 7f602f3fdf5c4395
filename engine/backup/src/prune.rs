//! Removes old backups, and what only they needed.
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

use crate::error::{Error, Result};
use crate::layout::listing::encode_chunks;
use crate::layout::names::{BackupId, BackupName, ChunkName, CondemnedName, Millis, random};
use crate::store::{Entry, Store};
use crate::timeline::{Target, Timeline};

/// Which backups a prune keeps: those that any of its rules names, and always the newest.
#[derive(Clone, Debug)]
#[must_use]
pub struct Retention {
    count: usize,
    age: Option<Duration>,
    abandoned_after: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self { count: 1, age: None, abandoned_after: Duration::from_secs(6 * 3600) }
    }
}

impl Retention {
    /// Keeps the newest `count` backups. Default: 1, which is also the least.
    pub fn keep_last(self, count: usize) -> Self {
        Self { count: count.max(1), ..self }
    }

    /// Keeps what a restore to any time within `age` needs: the backups since then, and the one before.
    pub fn keep_for(self, age: Duration) -> Self {
        Self { age: Some(age), ..self }
    }

    /// A backup that has sent nothing for so long counts as crashed, and no longer keeps a prune from
    /// freeing space. If it does go on, it fails with [`Error::Abandoned`]. Default: 6 hours.
    pub fn abandoned_after(self, abandoned_after: Duration) -> Self {
        Self { abandoned_after, ..self }
    }

    /// Splits the backups into those that stay and those that go.
    fn choose(&self, timeline: &Timeline, now: Millis) -> (Vec<BackupName>, Vec<BackupName>) {
        let backups = &timeline.backups;
        let by_age = self.age.map_or(usize::MAX, |age| {
            let first_young = backups.iter().position(|backup| now.since(backup.time) < age);
            first_young.unwrap_or(backups.len()).saturating_sub(1)
        });
        let first = backups.len().saturating_sub(self.count).min(by_age);
        let Some(oldest) = backups.get(first) else { return Default::default() };
        // Changes that were still arriving by then may follow none of the newer backups.
        let tips = timeline.tips().into_iter();
        let alive =
            tips.filter(|(point, route)| *point != route.backup.point && route.time >= oldest.time);
        let needed = BTreeSet::from_iter(alive.map(|(_, route)| route.backup.id));
        backups.iter().partition(|backup| backup.id >= oldest.id || needed.contains(&backup.id))
    }
}

/// What a prune has done.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pruned {
    /// The ids of the backups that it has removed, oldest first.
    pub removed: Vec<String>,
    /// The size of the chunks and the changes that it has deleted.
    pub freed_bytes: u64,
    /// Whether a backup was running, or had crashed lately, so that space is left for the next prune to free.
    pub is_deferred: bool,
}

pub(crate) async fn prune(store: &Store, retention: &Retention) -> Result<Pruned> {
    let timeline = Timeline::load(store, Target::Latest).await?;
    let (kept, removed) = retention.choose(&timeline, Millis::now());
    let chunks = store.list::<ChunkName>().await?;
    let mut garbage = Garbage { chunks: BTreeMap::new(), spared: BTreeSet::new() };
    let mut last_sent = BTreeMap::new();
    for Entry { name, size, modified } in chunks {
        tokio::task::coop::consume_budget().await;
        garbage.chunks.insert(name, size);
        last_sent
            .entry(name.sender)
            .and_modify(|last| *last = modified.max(*last))
            .or_insert(modified);
    }
    // First, so that no backup goes for the sake of one whose listing is damaged.
    garbage.spare(store, &kept).await?;
    let mut pruned = Pruned::default();
    pruned.removed.extend(removed.iter().map(|backup| backup.id.to_string()));
    store.delete(removed).await?;

    let list = CondemnedName(random());
    store.put_framed(list, encode_chunks(&Vec::from_iter(garbage.chunks.keys().copied()))).await?;
    pruned.is_deferred = is_any_running(store, list, &last_sent, retention).await?;
    if !pruned.is_deferred {
        let backups = store.names().await?;
        garbage.spare(store, &backups).await?;
        pruned.freed_bytes = garbage.chunks.values().sum();
        store.delete(garbage.chunks.into_keys().collect()).await?;
        pruned.freed_bytes += delete_changes(store, backups, timeline).await?;
    }
    store.delete(vec![list]).await?;
    delete_spent_lists(store).await?;
    Ok(pruned)
}

struct Garbage {
    /// With their sizes.
    chunks: BTreeMap<ChunkName, u64>,
    spared: BTreeSet<BackupId>,
}

impl Garbage {
    async fn spare(&mut self, store: &Store, backups: &[BackupName]) -> Result<()> {
        for &backup in backups {
            // Another prune may have removed it.
            if self.spared.insert(backup.id)
                && let Some(listing) = store.get_listing(backup).await?
            {
                for chunk in listing.files.into_iter().flat_map(|file| file.chunks) {
                    tokio::task::coop::consume_budget().await;
                    self.chunks.remove(&chunk);
                }
            }
        }
        Ok(())
    }
}

/// Removes the marks of crashed backups on the way.
async fn is_any_running(
    store: &Store,
    list: CondemnedName,
    last_sent: &BTreeMap<BackupId, Millis>,
    retention: &Retention,
) -> Result<bool> {
    let marks = store.list::<BackupId>().await?;
    if marks.is_empty() {
        return Ok(false);
    }
    // The marks' times are the store's, so the present must be too.
    let Some(now) = store.modified(list).await? else { return Ok(true) };
    let is_abandoned = |mark: &&Entry<BackupId>| {
        let last_sign =
            last_sent.get(&mark.name).map_or(mark.modified, |sent| mark.modified.max(*sent));
        now.since(last_sign) >= retention.abandoned_after
    };
    let abandoned = Vec::from_iter(marks.iter().filter(is_abandoned).map(|mark| mark.name));
    let is_any_left = abandoned.len() < marks.len();
    store.delete(abandoned).await.map(|()| is_any_left)
}

/// Deletes those of the segments in `before` that none of `backups` leads to. Returns their size.
async fn delete_changes(store: &Store, backups: Vec<BackupName>, before: Timeline) -> Result<u64> {
    let Some(newest) = backups.last().copied() else { return Ok(0) };
    let mut orphans = Timeline::build(backups, before.segments, Target::Latest).await?.orphans;
    // Later ones wait for a backup that is being tried again, or show that a segment is missing.
    orphans.retain(|Entry { name, .. }| {
        let is_covered = name.end.shares_epoch(newest.point) && name.end.seq <= newest.point.seq;
        is_covered || name.last_time < newest.time
    });
    let bytes = orphans.iter().map(|orphan| orphan.size).sum();
    store.delete(orphans.into_iter().map(|orphan| orphan.name).collect()).await.map(|()| bytes)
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
