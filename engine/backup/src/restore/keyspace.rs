//! Brings back one keyspace. All keyspaces share their files, so the whole database is restored on the way.

use std::path::Path;

use ebbdb::{Db, Expiry, Keyspace, Options};
use futures_util::{StreamExt, stream};

use super::{Restored, Staged, Target, stage};
use crate::error::{Error, Result};
use crate::progress::Callback;
use crate::store::Store;

/// Within the directory of the database that gets the keyspace, so on its disk and as private as it is.
const SCRATCH: &str = "RESTORING.ebb-keyspace";

pub(crate) async fn restore_keyspace(
    store: &Store,
    (path, name): (&Path, &str),
    target: Target,
    options: Options,
    callback: Callback<'_>,
) -> Result<Restored> {
    // Changes that were retained would still hold the other keyspaces.
    let staging = options.clone().retain_changes(0);
    let db = match Db::open_with(path, options.clone().create_if_missing(false)).await {
        Ok(db) => db,
        // The restore tells an unfinished one of its own from what must stay.
        Err(refusal @ (ebbdb::Error::NotFound { .. } | ebbdb::Error::Incompatible { .. })) => {
            return match stage(store, path, &target, &staging, callback).await {
                Err(Error::Db(ebbdb::Error::AlreadyExists { .. }))
                    if matches!(refusal, ebbdb::Error::Incompatible { .. }) =>
                {
                    Err(refusal.into())
                }
                staged => keep_only(staged?, name, path, options).await,
            };
        }
        Err(error) => return Err(error.into()),
    };
    let scratch = path.join(SCRATCH);
    let added = async {
        check_empty(&db, name).await?;
        let Staged { mut restore, restored, .. } =
            stage(store, &scratch, &target, &staging, callback).await?;
        let copied =
            async { copy(&find(&restore.open().await?, name).await?, &db, name).await }.await;
        restore.abandon().await;
        copied.map(|()| restored)
    };
    let added = added.await;
    let (cleared, closed) = (Db::destroy_with(&scratch, options).await, db.close().await);
    added.and_then(|restored| Ok(cleared.and(closed).map(|()| restored)?))
}

/// The empty name is that of the default keyspace.
async fn existing(db: &Db, name: &str) -> Result<Option<Keyspace>> {
    Ok(if name.is_empty() { Some(Keyspace::clone(db)) } else { db.existing_keyspace(name).await? })
}

async fn find(restored: &Db, name: &str) -> Result<Keyspace> {
    let others = restored.keyspaces().await?;
    let unknown =
        || Error::not_found(format!("that state has no keyspace {name:?}, only {others:?}"));
    existing(restored, name).await?.ok_or_else(unknown)
}

async fn check_empty(db: &Db, name: &str) -> Result<()> {
    match existing(db, name).await? {
        Some(keyspace) if keyspace.iter().keys().try_next().await?.is_some() => {
            Err(Error::invalid(format!(
                "the keyspace {name:?} is there and is not empty; rename or drop it first, or restore to a new directory"
            )))
        }
        _ => Ok(()),
    }
}

/// In one commit, with deadlines. The copy has the same owner.
async fn copy(source: &Keyspace, db: &Db, name: &str) -> Result<()> {
    let pairs = stream::try_unfold(
        (source.cursor().fill_cache(false), true),
        async |(mut cursor, is_first)| {
            let _ = if is_first { cursor.seek_to_first().await? } else { cursor.next().await? };
            let expiry = cursor.deadline().map_or(Expiry::Never, Expiry::At);
            let pair = cursor.entry().map(|(key, value)| (key.to_vec(), value.to_vec(), expiry));
            Ok::<_, Error>(pair.map(|pair| (pair, (cursor, false))))
        },
    );
    let mut target = if name.is_empty() { Keyspace::clone(db) } else { db.keyspace(name).await? };
    if let Some(owner) = source.owner() {
        target = target.claim(owner).await?;
    }
    // Unless it is boxed, the compiler cannot prove that this function's future is `Send`.
    target.ingest_with_expiry(pairs.boxed()).await.map(drop)
}

async fn keep_only(staged: Staged, name: &str, path: &Path, options: Options) -> Result<Restored> {
    let Staged { mut restore, restored, .. } = staged;
    let db = restore.open().await?;
    let trimmed = async {
        find(&db, name).await?;
        for other in db.keyspaces().await?.iter().filter(|other| *other != name) {
            let mut keyspace = db.keyspace(other).await?;
            if let Some(owner) = keyspace.owner() {
                keyspace = keyspace.claim(owner).await?;
            }
            keyspace.delete_range(..).await?;
            keyspace.compact_range(..).await?;
            db.drop_keyspace(other).await?;
        }
        if !name.is_empty() {
            db.delete_range(..).await?;
            db.compact_range(..).await?;
        }
        Ok(())
    };
    if let Err(error) = trimmed.await {
        restore.abandon().await;
        return Db::destroy_with(path, options).await.map_err(Error::from).and(Err(error));
    }
    restore.finish_as_new().await?;
    Ok(restored)
}
