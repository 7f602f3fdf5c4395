//! Brings what is stored in line with what is declared: the catalog, the records' version and the indexes.

use std::sync::atomic::Ordering::SeqCst;

use ebbdb::{Expiry, WriteBatch};

use super::{build, check, migrate, sample};
use crate::catalog::{self, Catalog, State, Types};
use crate::error::{Error, Result};
use crate::layout::{self, EPOCH_KEY, MIGRATION_KEY, SWEEPS, TYPES_KEY};
use crate::records::Records;

/// A follower's catalog is its primary's, so it changes nothing unless it comes to write itself.
pub(crate) async fn open(records: &Records) -> Result<()> {
    if !records.keyspace.is_follower() {
        return prepare(records).await;
    }
    records.settle().await?;
    doubt_by_sample(records).await.map(drop)
}

/// Must come before each write.
#[inline]
pub(crate) async fn prepare(records: &Records) -> Result<()> {
    match records.prepared_at.load(SeqCst) == records.keyspace.followed_commits() {
        true => records.settle().await,
        false => Box::pin(prepare_now(records)).await,
    }
}

async fn prepare_now(records: &Records) -> Result<()> {
    let _opening = records.shared.opening.lock().await;
    let followed = records.keyspace.followed_commits();
    if records.prepared_at.load(SeqCst) == followed {
        return Ok(());
    }
    let catalog = Catalog::read(&records.keyspace).await?;
    let types = records.settle_with(catalog.types.as_ref())?;
    let mut batch = WriteBatch::new();
    plan_types(records, &catalog, &types, &mut batch).await?;
    let restarted = plan_indexes(records, &catalog, &mut batch);
    if !batch.is_empty() {
        records.keyspace.write(batch).await?;
    }
    restarted.into_iter().for_each(|at| build::note_restart(&records.indexes()[at], followed));
    if types.oldest < types.latest().0 {
        migrate::migrate(records, types).await?;
    }
    build::rebuild(records).await?;
    // After the build, since another function may have begun that.
    if doubt_by_sample(records).await? {
        build::rebuild(records).await?;
    }
    records.prepared_at.store(followed, SeqCst);
    records.shared.is_in_use.store(true, SeqCst);
    Ok(())
}

/// Catches an index whose function has changed under the same version. Returns whether there is one.
async fn doubt_by_sample(records: &Records) -> Result<bool> {
    let wrong = check::sample(records).await?;
    for index in wrong.iter().map(|at| &records.indexes()[*at]) {
        let (keyspace, name) = (&records.keyspace, &*index.definition.name);
        if records.shared.is_in_use.load(SeqCst) && !keyspace.is_follower() {
            let found = format!("an open handle whose index {name:?} gives other keys");
            return Err(Error::mismatch(keyspace, found, "another function under that name"));
        }
        tracing::warn!(
            keyspace = keyspace.name(),
            index = name,
            "an index disagrees with its function"
        );
        index.is_doubted.store(true, SeqCst);
    }
    Ok(!wrong.is_empty())
}

async fn plan_types(
    records: &Records,
    catalog: &Catalog,
    types: &Types,
    batch: &mut WriteBatch,
) -> Result<()> {
    match catalog.types.as_ref().map(Types::latest) {
        Some((number, _)) if number < types.latest().0 => {
            migrate::rehearse(records).await?;
            batch.delete(MIGRATION_KEY).delete(EPOCH_KEY);
        }
        // Layout 1 has no shape. The one that is stored now should not be that of an edited type.
        Some(_) if !catalog.is_current_layout => check_some_record_decodes(records).await?,
        _ => {}
    }
    if !catalog.is_current_layout || catalog.types.as_ref() != Some(types) {
        batch.put_with_expiry(TYPES_KEY, catalog::to_bytes(types), Expiry::Never);
    }
    Ok(())
}

async fn check_some_record_decodes(records: &Records) -> Result<()> {
    let mut sample = sample::Sample::new(&records.keyspace.snapshot(), layout::all_under(&[]));
    let mut outcome = Ok(());
    while let Some((key, value)) = sample.try_next().await? {
        outcome = records.entries(&key, &value).map(drop);
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

/// Returns the places of those that begin anew.
fn plan_indexes(records: &Records, catalog: &Catalog, batch: &mut WriteBatch) -> Vec<usize> {
    let is_declared =
        |name: &str| records.indexes().iter().any(|index| *index.definition.name == *name);
    for (name, listing) in catalog.indexes.iter().filter(|(name, _)| !is_declared(name)) {
        if records.dropped.contains(name) {
            batch.delete(layout::listing_key(name));
        } else if listing.state != State::Stale {
            let stale = catalog::to_bytes(&listing.in_state(State::Stale));
            batch.put_with_expiry(layout::listing_key(name), stale, Expiry::Never);
        } else {
            continue;
        }
        batch.delete_range(layout::all_under(&layout::entries_stem(name)));
    }
    // With another handle, a sweep may still be running.
    let has_orphans = catalog.has_sweeps && !records.shared.is_in_use.load(SeqCst);
    if has_orphans {
        batch.delete_range(ebbdb::Prefix::new(SWEEPS));
    }
    let mut restarted = Vec::new();
    for (at, index) in records.indexes().iter().enumerate() {
        let stored = catalog.indexes.get(&*index.definition.name);
        let state = index.state(&records.keyspace, stored.map(catalog::to_bytes).as_deref());
        let was_dropped = stored.is_some_and(|stored| stored.was_dropped);
        if state == State::Stale || has_orphans || index.listing.was_dropped && !was_dropped {
            if catalog.types.is_some() {
                build::restart(index, batch);
            } else {
                index.put_state(batch, State::Complete);
            }
            restarted.push(at);
        } else if was_dropped != index.listing.was_dropped || !catalog.is_current_layout {
            index.put_state(batch, state);
        }
    }
    restarted
}
