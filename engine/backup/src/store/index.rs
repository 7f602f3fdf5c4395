//! The two objects that say what a listing must show.
//!
//! They are read by name, so they reveal a backup or a last segment that a listing leaves out or that has been
//! deleted. They only ever add to what is known: one that is stale, damaged or cannot be overwritten
//! protects less, and harms nothing.

use std::collections::BTreeSet;

use super::Store;
use crate::error::{Result, split_damage};
use crate::layout::Version;
use crate::layout::listing::{decode_names, encode_names};
use crate::layout::names::{BackupName, IndexName, Name, Point, SegmentName};

/// Another process can undo an update by its own, so each looks again until it finds nothing to change.
const UPDATES_MAX: usize = 4;
/// Those that have been silent for longest are forgotten.
const HISTORIES_MAX: usize = 16;

impl Store {
    pub async fn read_index<N: Name>(&self, index: IndexName) -> Result<Vec<N>> {
        Ok(self.get_framed(index, 0, |_, body| decode_names(body)).await?.unwrap_or_default())
    }

    pub async fn indexed_backups(&self) -> Result<BTreeSet<BackupName>> {
        let names = split_damage(self.read_index(IndexName::Backups).await)?;
        Ok(names.into_iter().flatten().collect())
    }

    /// The last of each history.
    pub async fn confirmed_segments(&self) -> Result<Vec<SegmentName>> {
        Ok(split_damage(self.read_index(IndexName::Changes).await)?.unwrap_or_default())
    }

    /// It takes the place of the earlier ones that `is_own`.
    pub async fn confirm_segment(
        &self,
        name: SegmentName,
        is_own: impl Fn(Point) -> bool,
    ) -> Result<()> {
        let mut names = self.confirmed_segments().await?;
        names.retain(|other| other.end.seq > name.end.seq || !is_own(other.end));
        names.insert(0, name);
        names.truncate(HISTORIES_MAX);
        self.write_index(IndexName::Changes, encode_names(names)).await.map(drop)
    }

    /// Makes the index name every backup but `removed`.
    pub async fn update_index(
        &self,
        added: Option<BackupName>,
        removed: &BTreeSet<BackupName>,
    ) -> Result<()> {
        let mut taken_from_list = BTreeSet::new();
        for _ in 0..UPDATES_MAX {
            // In this order, so that the index is too new to name a backup that was pruned before the list.
            let (listed, old) = (self.names::<BackupName>().await?, self.indexed_backups().await?);
            let mut new = BTreeSet::from_iter(old.iter().chain(&listed).chain(&added).copied());
            // A prune may have removed one since this call put it into the index.
            for name in taken_from_list.iter().filter(|name| listed.binary_search(name).is_err()) {
                if !self.has(*name).await? {
                    new.remove(name);
                }
            }
            new.retain(|name| !removed.contains(name));
            if new == old || !self.write_index(IndexName::Backups, encode_names(new)).await? {
                break;
            }
            taken_from_list.extend(listed);
        }
        Ok(())
    }

    /// Returns `false` if the store does not allow it.
    async fn write_index(&self, index: IndexName, body: Vec<u8>) -> Result<bool> {
        match self.put_framed(index, Version::One, body).await {
            Err(error) if error.is_refusal() => Ok(false),
            written => written.map(|()| true),
        }
    }
}
