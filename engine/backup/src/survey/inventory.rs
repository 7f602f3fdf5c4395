//! The backups and segments of a repository, from its listings and from what its index says they must show.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::Result;
use crate::layout::names::{BackupName, Point, SegmentName};
use crate::store::{Entry, Store};

#[derive(Clone, Debug, Default)]
pub(crate) struct Inventory {
    /// Oldest first.
    pub backups: Vec<Entry<BackupName>>,
    pub segments: Vec<Entry<SegmentName>>,
    /// In the index, and not in the store.
    pub missing_backups: Vec<BackupName>,
    /// Confirmed as the last of a history, and not in the store. A prune may have deleted them.
    pub missing_segments: Vec<SegmentName>,
    /// Objects that are there, and that a listing has left out. They are among those above.
    pub unlisted: Vec<String>,
}

impl Inventory {
    /// The index is read first, so that all it names was stored before the listings began.
    pub async fn take(store: &Store) -> Result<Self> {
        let (mut confirmed, mut segments) =
            (store.confirmed_segments().await?, store.list::<SegmentName>().await?);
        let mut inventory = Self::of_backups(store).await?;
        confirmed
            .retain(|name| segments.binary_search_by_key(name, |segment| segment.name).is_err());
        for name in confirmed {
            match store.head(name).await? {
                Some(segment) => {
                    inventory.unlisted.push(store.describe(name));
                    segments.push(segment);
                }
                None => inventory.missing_segments.push(name),
            }
        }
        Ok(Self { segments, ..inventory })
    }

    /// Without the segments.
    pub async fn of_backups(store: &Store) -> Result<Self> {
        let mut unlisted = store.indexed_backups().await?;
        let mut inventory = Self { backups: store.list().await?, ..Self::default() };
        inventory.backups.iter().for_each(|backup| _ = unlisted.remove(&backup.name));
        for name in unlisted {
            match store.head(name).await? {
                Some(backup) => {
                    inventory.unlisted.push(store.describe(name));
                    inventory.backups.push(backup);
                }
                None => inventory.missing_backups.push(name),
            }
        }
        inventory.backups.sort_by_key(|backup| backup.name);
        if !inventory.missing_backups.is_empty() {
            // A prune takes a backup out of the index before it deletes it.
            let indexed = store.indexed_backups().await?;
            inventory.missing_backups.retain(|name| indexed.contains(name));
        }
        Ok(inventory)
    }

    /// A list of many pages may miss a segment that is put meanwhile, and still show the one after it. This
    /// supplies such segments from a second list.
    pub async fn fill_gaps(&mut self, store: &Store) -> Result<()> {
        let last_seq = self.segments.iter().map(|segment| segment.name.end.seq).max().unwrap_or(0);
        let again = store.list::<SegmentName>().await?.into_iter();
        let all =
            again.filter(|segment| segment.name.end.seq <= last_seq).chain(self.segments.drain(..));
        self.segments =
            BTreeMap::from_iter(all.map(|segment| (segment.name, segment))).into_values().collect();
        Ok(())
    }

    pub fn backup_names(&self) -> impl DoubleEndedIterator<Item = BackupName> {
        self.backups.iter().map(|backup| backup.name)
    }

    /// With the missing ones.
    pub fn all_backups(&self) -> BTreeSet<BackupName> {
        self.backup_names().chain(self.missing_backups.iter().copied()).collect()
    }

    /// Every state that is known to have been stored.
    pub fn points(&self) -> impl Iterator<Item = Point> {
        let segments = self
            .segments
            .iter()
            .map(|segment| segment.name)
            .chain(self.missing_segments.iter().copied());
        self.all_backups()
            .into_iter()
            .map(|backup| backup.point)
            .chain(segments.map(|name| name.end))
    }
}
