//! Reads all that a restore could need.

use std::collections::BTreeSet;

use ebbdb::Position;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::damage::{Damage, check_chunks};
use crate::error::{Result, split_damage};
use crate::layout::names::{BackupId, BackupName, ChunkName, DamagedName, IndexName, SegmentName};
use crate::progress::{Callback, Meter};
use crate::restore::check_without_options;
use crate::store::{DOWNLOADS, Entry, MISSING, Store};
use crate::survey::{Headers, Inventory, Survey, Timeline};

/// What a verification has found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verification {
    /// The number of backups that it has checked.
    pub backups: usize,
    /// All that is wrong. It is empty for a sound repository.
    pub damage: Vec<Damage>,
    /// Where each history ends. With more than one, [`Target::Latest`](crate::Target::Latest) is refused.
    pub histories: Vec<Position>,
}

pub(crate) async fn verify(store: &Store, callback: Callback<'_>) -> Result<Verification> {
    let (noted, inventory) = (store.damaged().await?, Survey::inventory(store).await?);
    let (mut headers, mut chunks) = (Headers::default(), BTreeSet::new());
    for backup in inventory.backup_names() {
        match split_damage(store.get_listing(backup).await)? {
            Ok(listing) => {
                for (_, extent, chunk) in listing.parts() {
                    tokio::task::coop::consume_budget().await;
                    chunks.insert((chunk, extent.len));
                }
                headers.read.insert(backup, listing.header);
            }
            Err(damage) => _ = headers.damaged.insert(backup, damage),
        }
    }
    let survey = Survey::of(store, inventory, headers).await?;
    let (store, segments) = (&survey.fitting(store), &survey.inventory.segments);
    let sizes = chunks
        .iter()
        .map(|(_, len)| *len as u64)
        .chain(segments.iter().map(|segment| segment.size));
    let mut meter = Meter::start(sizes.fold(0, u64::saturating_add), callback)?;
    let mut sound = BTreeSet::from_iter(chunks.iter().map(|(name, _)| DamagedName::Chunk(*name)));
    sound.extend(segments.iter().map(|segment| DamagedName::Segment(segment.name)));
    sound.retain(|name| noted.contains(name));

    let bad_chunks = check_chunks(store, chunks.into_iter().collect(), &mut meter).await?;
    let bad_segments = check_segments(store, segments, &mut meter).await?;
    bad_chunks.iter().for_each(|(name, _)| _ = sound.remove(&DamagedName::Chunk(*name)));
    bad_segments.iter().for_each(|(name, _)| _ = sound.remove(&DamagedName::Segment(*name)));
    if let Err(error) = store.forget_damaged(sound.into_iter().collect()).await {
        tracing::debug!(%error, "objects that have been mended stay noted as damaged");
    }

    let mut damage = check_listings(store, &survey).await?;
    damage.extend(blame(store, &survey.timeline.backups, bad_chunks).await?);
    damage.extend(bad_segments.into_iter().map(|(_, damage)| damage));
    damage.extend(check_continuity(store, &survey).await?);
    if damage.is_empty() {
        damage.extend(check_old_heads(store, &survey).await?);
    }
    let histories = survey.heads.iter().map(|head| head.point.position()).collect();
    Ok(Verification { backups: survey.inventory.backups.len(), damage, histories })
}

/// The backups' own listings, the index, and the store's listing.
async fn check_listings(store: &Store, survey: &Survey) -> Result<Vec<Damage>> {
    let (Inventory { backups, missing_backups, unlisted, .. }, mut found) =
        (&survey.inventory, Vec::new());
    let missing = missing_backups.iter().map(|name| (*name, store.missing(*name)));
    let damaged = survey.headers.damaged.iter().map(|(name, damage)| (*name, damage.clone()));
    // Those that have left the index were pruned meanwhile.
    let indexed = store.indexed_backups().await?;
    for (name, damage) in
        missing.chain(damaged).map(|(name, damage)| (name, Damage::in_backup(damage, name)))
    {
        found.extend((damage.reason != MISSING || indexed.contains(&name)).then_some(damage));
    }
    let indexes = [
        split_damage(store.read_index::<BackupName>(IndexName::Backups).await)?.err(),
        split_damage(store.read_index::<SegmentName>(IndexName::Changes).await)?.err(),
    ];
    found.extend(indexes.into_iter().flatten().map(Damage::of));
    found.extend(
        unlisted
            .iter()
            .map(|object| Damage::new(object.clone(), "the store's listing leaves it out")),
    );
    if backups.is_empty() && found.is_empty() && store.names::<BackupId>().await?.is_empty() {
        found.push(Damage::new(
            store.describe_folder::<BackupName>(),
            "there is no backup, so nothing can be restored",
        ));
    }
    Ok(found)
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
        let Ok(listing) = split_damage(store.get_listing(backup).await)? else { continue };
        let needed = BTreeSet::from_iter(listing.files.into_iter().flat_map(|file| file.chunks));
        for (_, damage) in damaged.iter_mut().filter(|(name, _)| needed.contains(name)) {
            damage.backups.push(backup.id.to_string());
        }
    }
    let damage = damaged.into_iter().map(|(_, damage)| damage);
    Ok(damage.filter(|damage| !damage.backups.is_empty()).collect())
}

async fn check_segments(
    store: &Store,
    segments: &[Entry<SegmentName>],
    meter: &mut Meter<'_>,
) -> Result<Vec<(SegmentName, Damage)>> {
    let check = |segment: Entry<SegmentName>| async move {
        let read = async {
            for part in store.get_segment(segment).await?.parts(segment.name) {
                store.get_part(part).await?;
            }
            Ok(())
        };
        let damage = match split_damage(read.await)? {
            // A segment that has gone since it was listed was pruned.
            Err(damage) if store.has(segment.name).await? => Some(Damage::of(damage)),
            _ => None,
        };
        Result::<_>::Ok((segment, damage))
    };
    let (mut checks, mut damaged) =
        (stream::iter(segments.to_vec()).map(check).buffered(DOWNLOADS), Vec::new());
    while let Some((segment, damage)) = checks.try_next().await? {
        damaged.extend(damage.map(|damage| (segment.name, damage)));
        meter.advance(segment.size, true)?;
    }
    for (name, _) in &damaged {
        store.note_damaged(DamagedName::Segment(*name)).await;
    }
    Ok(damaged)
}

/// Finds the segments that are missing: between others, and at the end.
async fn check_continuity(store: &Store, survey: &Survey) -> Result<Vec<Damage>> {
    let Inventory { segments, missing_segments, .. } = &survey.inventory;
    // With every backup, so that a damaged one is not reported again as a gap.
    let timeline =
        Timeline::build(survey.inventory.all_backups().into_iter().collect(), segments.clone())
            .await?;
    // A backup that another history needs outlasts the changes of this one.
    let is_of_another = |backup: BackupName, point| {
        survey.is_abandoned(backup.point)
            || survey
                .heads
                .iter()
                .any(|head| head.contains_backup(backup) && !head.contains(point, None))
                && survey.heads.iter().any(|head| head.contains(point, None))
    };
    let gaps = timeline
        .gaps(|backup, point| !is_of_another(backup, point))
        .into_iter()
        .filter(|name| !survey.is_given_up(name.end));
    let mut found = Vec::from_iter(
        gaps.map(|name| Damage::new(store.describe(name), "the changes before it are missing")),
    );
    let lasts = Vec::from_iter(missing_segments.iter().map(|name| store.describe(*name)));
    let lost = survey.losses(store).into_iter().filter(|loss| lasts.contains(&loss.object));
    found.extend(lost.map(|loss| Damage::new(loss.object, loss.reason)));
    Ok(found)
}

/// Version 0.1 stored a damaged file as it was, so a sound chunk does not show that its backups are sound.
async fn check_old_heads(store: &Store, survey: &Survey) -> Result<Vec<Damage>> {
    let mut found = Vec::new();
    for backup in survey.heads.iter().map(|head| head.route.backup) {
        if let Some(None) = survey.headers.read.get(&backup)
            && let Ok(listing) = split_damage(store.get_listing(backup).await)?
            && let Err(damage) = split_damage(check_without_options(store, backup, &listing).await)?
        {
            found.push(Damage::in_backup(damage, backup));
        }
    }
    Ok(found)
}
