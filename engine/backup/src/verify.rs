//! Reads all that a restore could need.

use std::collections::BTreeSet;
use std::fmt;

use futures_util::{StreamExt, TryStreamExt, stream};

use crate::error::{Error, Result};
use crate::layout::names::{BackupName, ChunkName, SegmentName};
use crate::progress::{Callback, Meter};
use crate::restore::DOWNLOADS;
use crate::store::{Entry, Store};
use crate::timeline::{Target, Timeline};

/// What a verification has found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verification {
    /// The number of backups that it has checked.
    pub backups: usize,
    /// All that is wrong. It is empty for a sound repository.
    pub damage: Vec<Damage>,
}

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

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.object, self.reason)?;
        match self.backups.is_empty() {
            true => Ok(()),
            false => write!(f, "; needed by backup {}", self.backups.join(", ")),
        }
    }
}

/// Turns damage into a value.
fn damage_of<T>(result: Result<T>) -> Result<Result<T, Damage>> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Error::Corruption { object, reason }) => {
            Ok(Err(Damage { object, reason, backups: Vec::new() }))
        }
        Err(error) => Err(error),
    }
}

pub(crate) async fn verify(store: &Store, callback: Callback<'_>) -> Result<Verification> {
    let timeline = Timeline::load(store, Target::Latest).await?;
    let (mut damage, mut chunks) = (Vec::new(), BTreeSet::new());
    for &backup in &timeline.backups {
        match damage_of(store.get_listing(backup).await)? {
            Ok(None) => {}
            Ok(Some(listing)) => {
                for (_, extent, chunk) in listing.parts() {
                    tokio::task::coop::consume_budget().await;
                    chunks.insert((chunk, extent.len));
                }
            }
            Err(found) => damage.push(Damage { backups: vec![backup.id.to_string()], ..found }),
        }
    }
    let sizes = chunks.iter().map(|(_, len)| *len as u64);
    let sizes = sizes.chain(timeline.segments.iter().map(|segment| segment.size));
    let mut meter = Meter::start(sizes.fold(0, u64::saturating_add), callback)?;
    let damaged_chunks = check_chunks(store, chunks, &mut meter).await?;
    damage.extend(blame(store, &timeline.backups, damaged_chunks).await?);
    damage.extend(check_segments(store, timeline.segments.clone(), &mut meter).await?);
    damage.extend(timeline.gaps().into_iter().map(|name| Damage {
        object: store.describe(name),
        reason: "the changes before it are missing".to_owned(),
        backups: Vec::new(),
    }));
    Ok(Verification { backups: timeline.backups.len(), damage })
}

async fn check_chunks(
    store: &Store,
    chunks: BTreeSet<(ChunkName, usize)>,
    meter: &mut Meter<'_>,
) -> Result<Vec<(ChunkName, Damage)>> {
    let check = |(name, len): (ChunkName, usize)| async move {
        damage_of(store.get_chunk(name, len).await).map(|read| (name, len, read.err()))
    };
    let mut checks = stream::iter(chunks).map(check).buffer_unordered(DOWNLOADS);
    let mut damaged = Vec::new();
    while let Some((name, len, damage)) = checks.try_next().await? {
        damaged.extend(damage.map(|damage| (name, damage)));
        meter.advance(len as u64, true)?;
    }
    damaged.sort_by_key(|(name, _)| *name);
    Ok(damaged)
}

/// Names the backups that need each chunk. If none does any more, a prune has taken it meanwhile.
async fn blame(
    store: &Store,
    backups: &[BackupName],
    mut damaged: Vec<(ChunkName, Damage)>,
) -> Result<Vec<Damage>> {
    if damaged.is_empty() {
        return Ok(Vec::new());
    }
    for &backup in backups {
        let Ok(Some(listing)) = damage_of(store.get_listing(backup).await)? else { continue };
        let needed = BTreeSet::from_iter(listing.files.into_iter().flat_map(|file| file.chunks));
        for (_, damage) in damaged.iter_mut().filter(|(name, _)| needed.contains(name)) {
            damage.backups.push(backup.id.to_string());
        }
    }
    let damage = damaged.into_iter().map(|(_, damage)| damage);
    Ok(damage.filter(|damage| !damage.backups.is_empty()).collect())
}

/// A segment that has gone since it was listed was pruned.
async fn check_segments(
    store: &Store,
    segments: Vec<Entry<SegmentName>>,
    meter: &mut Meter<'_>,
) -> Result<Vec<Damage>> {
    let check = |segment: Entry<SegmentName>| async move {
        let read = store.get_framed(segment.name, |_| Ok(())).await;
        damage_of(read).map(|read| (segment.size, read.err()))
    };
    let (mut checks, mut damaged) =
        (stream::iter(segments).map(check).buffered(DOWNLOADS), Vec::new());
    while let Some((size, damage)) = checks.try_next().await? {
        damaged.extend(damage);
        meter.advance(size, true)?;
    }
    Ok(damaged)
}
