//! What a verification or a prune reports of a bad object, and the check of chunks that both make.

use std::fmt;

use futures_util::{StreamExt, TryStreamExt, stream};

use crate::error::{Error, Result, split_damage};
use crate::layout::names::{BackupName, ChunkName, DamagedName};
use crate::progress::Meter;
use crate::store::{DOWNLOADS, MISSING, Store};

/// A stored object that is damaged or missing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// The object, from the repository's name on.
    pub object: String,
    /// What is wrong with it.
    pub reason: String,
    /// The ids of the backups that need it. It is empty for changes.
    pub backups: Vec<String>,
}

impl Damage {
    pub(crate) fn new(object: String, reason: impl Into<String>) -> Self {
        Self { object, reason: reason.into(), backups: Vec::new() }
    }

    /// Of an [`Error::Corruption`].
    pub(crate) fn of(error: Error) -> Self {
        match error {
            Error::Corruption { object, reason } => Self::new(object, reason),
            other => Self::new(String::new(), other.to_string()),
        }
    }

    pub(crate) fn in_backup(error: Error, backup: BackupName) -> Self {
        Self { backups: vec![backup.id.to_string()], ..Self::of(error) }
    }

    /// Keeps backups from counting on the object. One that is missing needs no note for that.
    pub(crate) async fn note(&mut self, store: &Store, name: DamagedName) {
        if self.reason != MISSING && !store.note_damaged(name).await {
            self.reason.push_str("; that could not be noted in the store, so backups by other processes may yet use it");
        }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.object, self.reason)?;
        match self.backups.is_empty() {
            true => Ok(()),
            false => write!(f, "; needed by backup {}", self.backups.join(", ")),
        }
    }
}

/// Reads chunks, which come with their lengths. Gives the bad ones in order, and notes them in the store.
pub(crate) async fn check_chunks(
    store: &Store,
    chunks: Vec<(ChunkName, usize)>,
    meter: &mut Meter<'_>,
) -> Result<Vec<(ChunkName, Damage)>> {
    let check = |(name, len): (ChunkName, usize)| async move {
        split_damage(store.get_chunk(name, len).await).map(|read| (name, len, read.err()))
    };
    let (mut checks, mut damaged) =
        (stream::iter(chunks).map(check).buffer_unordered(DOWNLOADS), Vec::new());
    while let Some((name, len, damage)) = checks.try_next().await? {
        damaged.extend(damage.map(|damage| (name, Damage::of(damage))));
        meter.advance(len as u64, true)?;
    }
    damaged.sort_by_key(|(name, _)| *name);
    for (name, damage) in &mut damaged {
        damage.note(store, DamagedName::Chunk(*name)).await;
    }
    Ok(damaged)
}
