//! From LevelDB to ebbdb: the tables are ingested, and the logs written on top.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;

use ebbdb::{Db, Operation, Options, WriteBatch};
use futures_util::{TryStreamExt, stream};

use crate::Report;
use crate::error::{Error, Result};
use crate::pool::blocking;
use crate::source::Source;
use crate::target::Target;

const WORKSHOP_SUFFIX: &str = ".ebb-import";

/// Makes a new ebbdb database at `target` with the pairs of the LevelDB directory `source`. For
/// errors and cancelling, see [`import_with`].
pub async fn import(
    source: impl AsRef<Path> + Send,
    target: impl AsRef<Path> + Send,
) -> Result<Report> {
    import_with(source, target, |_| ControlFlow::Continue(())).await
}

/// As [`import`]. Now and then `progress` is told how many entries have been read, and can stop it.
///
/// The source is never changed, and is locked against writers in other processes meanwhile. The new
/// database is durable and closed. It is built in `<target>.ebb-import`, so that after any failure
/// or crash `target` is whole or absent.
///
/// # Errors
/// [`Error::Corruption`], [`Error::Incompatible`], [`Error::Locked`], [`Error::BadTarget`],
/// [`Error::Io`], [`Error::Stopped`] or [`Error::Db`].
///
/// # Cancel safety
/// Dropping the future is like a crash: the next import to `target` clears what it leaves.
pub async fn import_with(
    source: impl AsRef<Path> + Send,
    target: impl AsRef<Path> + Send,
    mut progress: impl FnMut(u64) -> ControlFlow<()> + Send,
) -> Result<Report> {
    let (source, target) = (source.as_ref().to_owned(), target.as_ref().to_owned());
    let (source, target) = blocking(move || {
        let (opened, target) = (Source::open(&source)?, Target::new(&target, WORKSHOP_SUFFIX)?);
        target.check_outside(&source).map(|()| (Box::new(opened), target))
    })
    .await?;

    Db::destroy(&target.workshop).await?;
    let db = Db::open_with(&target.workshop, Options::default().error_if_exists(true)).await?;
    let mut entries = 0;
    let advance = |count: usize| {
        entries += count as u64;
        progress(entries).continue_value().ok_or(Error::Stopped)
    };
    let imported = fill(&db, source, &target, advance).await;
    // A failure here costs only the workshop's room, until the next import.
    let _ = db.close_within(std::time::Duration::ZERO).await;
    let _ = Db::destroy(&target.workshop).await;
    imported
}

async fn fill(
    db: &Db,
    source: Box<Source>,
    target: &Target,
    mut advance: impl FnMut(usize) -> Result<()> + Send,
) -> Result<Report> {
    let (mut rest, mut count) = (None, 0);
    // Each chunk is read while the one before it is written.
    let read = |mut source: Box<Source>| blocking(move || Ok((source.next_sorted()?, source)));
    let chunks = stream::try_unfold((read(source), &mut rest), |(reading, rest)| async move {
        let (pairs, source) = reading.await?;
        if pairs.is_empty() {
            *rest = Some(source);
            return Ok(None);
        }
        Ok::<_, Error>(Some((pairs, (read(source), rest))))
    });
    let chunks = chunks.and_then(|pairs| {
        count += pairs.len() as u64;
        std::future::ready(
            advance(pairs.len()).map(|()| stream::iter(pairs.into_iter().map(Ok::<_, Error>))),
        )
    });
    db.ingest(chunks.try_flatten()).await?;

    let mut source = rest.expect("the stream has ended");
    loop {
        let batch;
        (batch, source) = blocking(move || Ok((source.next_batch()?, source))).await?;
        if batch.is_empty() {
            break;
        }
        advance(batch.len())?;
        count = count.saturating_add_signed(growth(db, &batch).await?);
        db.write(batch).await?;
    }

    advance(0)?;
    db.checkpoint(&target.path).await?;
    Ok(Report { pairs: count, warnings: source.warnings })
}

/// How many more pairs there will be after `batch`.
async fn growth(db: &Db, batch: &WriteBatch) -> Result<i64> {
    let is_left = BTreeMap::from_iter(batch.iter().filter_map(|operation| match operation {
        Operation::Put { key, .. } => Some((key, true)),
        Operation::Delete { key, .. } => Some((key, false)),
        _ => None,
    }));
    let mut growth = 0;
    for (key, is_left) in is_left {
        growth += i64::from(is_left) - i64::from(db.get(key).await?.is_some());
    }
    Ok(growth)
}
