//! Writes a backup's files into a new directory, and applies the changes after it.

use std::path::Path;
use std::time::SystemTime;

use bytes::Bytes;
use ebbdb::{Db, Durability, Options, Position, Restore};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::error::{Error, Result};
use crate::layout::listing::{Extent, Listing};
use crate::layout::names::{ChunkName, Millis, Point, SegmentName};
use crate::layout::segment::{Record, decode_records};
use crate::pool::compute;
use crate::progress::{Callback, Meter};
use crate::store::{Entry, Store};
use crate::timeline::{Plan, Target, Timeline};

/// How many chunks are on their way at once.
pub(crate) const DOWNLOADS: usize = 4;
/// Segments are often small, so more are fetched at once, up to the size of that many chunks.
const SEGMENTS_MAX: usize = 32;

/// The state that a restore has reached.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Restored {
    /// The id of the backup that it began with.
    pub backup: String,
    /// Where the original database had this state. A replica can follow the original from here.
    pub position: Position,
    /// When the original was seen to have it.
    pub time: SystemTime,
}

pub(crate) async fn restore(
    store: &Store,
    path: &Path,
    target: Target,
    options: Options,
    callback: Callback<'_>,
) -> Result<Restored> {
    let timeline = Timeline::load(store, target.clone()).await?;
    let (planner, goal) = (store.clone(), target.clone());
    let planning =
        compute(size_of_val(&timeline.segments[..]), move || timeline.plan(&planner, &goal));
    let Plan { backup, segments } = planning.await??;
    let listing = store.get_listing(backup).await?.ok_or_else(|| store.missing(backup))?;
    let bytes = segments.iter().map(|segment| segment.size).fold(backup.bytes, u64::saturating_add);
    let mut meter = Meter::start(bytes, callback)?;

    // `finish` syncs all.
    let mut restore = Restore::begin(path, options.durability(Durability::Buffered)).await?;
    write_files(store, &restore, &listing, &mut meter).await?;
    let mut reached = (backup.point, backup.time);
    if !segments.is_empty() {
        let db = restore.open().await?;
        let mut replay = Replay { store, db: &db, target: &target, reached };
        let bytes_max = DOWNLOADS as u64 * u64::from(listing.chunk_bytes);
        if let Err(error) = replay.run(&segments, bytes_max, &mut meter).await {
            // So that the next attempt finds the directory free. It stays unfinished, whatever this gives.
            _ = db.close_within(std::time::Duration::ZERO).await;
            return Err(error);
        }
        reached = replay.reached;
    }
    restore.finish().await?;
    let (position, time) = (reached.0.position(), reached.1.system_time());
    Ok(Restored { backup: backup.id.to_string(), position, time })
}

async fn write_files(
    store: &Store,
    restore: &Restore,
    listing: &Listing,
    meter: &mut Meter<'_>,
) -> Result<()> {
    for file in &listing.files {
        if file.size == 0 {
            restore.write(&file.name, 0, Bytes::new()).await?;
        }
    }
    let copy = |(file, extent, chunk): (usize, Extent, ChunkName)| async move {
        let bytes = store.get_chunk(chunk, extent.len).await?;
        restore.write(&listing.files[file].name, extent.offset, bytes).await?;
        Ok::<_, Error>(extent.len as u64)
    };
    let mut copies = stream::iter(listing.parts()).map(copy).buffer_unordered(DOWNLOADS);
    while let Some(bytes) = copies.try_next().await? {
        meter.advance(bytes, true)?;
    }
    Ok(())
}

struct Replay<'a> {
    store: &'a Store,
    db: &'a Db,
    target: &'a Target,
    reached: (Point, Millis),
}

impl Replay<'_> {
    /// Fetching and applying take turns. A request that waited for a stalled write would time out.
    async fn run(
        &mut self,
        mut segments: &[Entry<SegmentName>],
        bytes_max: u64,
        meter: &mut Meter<'_>,
    ) -> Result<()> {
        let mut is_past = false;
        while !segments.is_empty() {
            let (mut count, mut bytes) = (0, 0);
            while count < segments.len().min(SEGMENTS_MAX) && bytes < bytes_max {
                (count, bytes) = (count + 1, bytes.saturating_add(segments[count].size));
            }
            let group;
            (group, segments) = segments.split_at(count);
            let fetches = Vec::from_iter(group.iter().map(|segment| self.fetch(segment.name)));
            for (segment, body) in group.iter().zip(try_join_all(fetches).await?) {
                is_past = is_past || !self.apply(segment.name, body).await?;
                meter.advance(segment.size, true)?;
            }
        }
        Ok(())
    }

    async fn fetch(&self, name: SegmentName) -> Result<Vec<u8>> {
        let body = self.store.get_framed(name, |body| Ok(body.to_vec())).await?;
        body.ok_or_else(|| self.store.missing(name))
    }

    /// Returns whether all of the segment lies within the target.
    async fn apply(&mut self, name: SegmentName, body: Vec<u8>) -> Result<bool> {
        let (db, store) = (self.db.clone(), self.store.clone());
        let records = compute(body.len(), move || {
            let plain =
                db.decrypt(body, name.to_string().as_bytes()).map_err(|error| match error {
                    ebbdb::Error::InvalidArgument { .. } => {
                        Error::corruption(store.describe(name), error.to_string())
                    }
                    _ => error.into(),
                })?;
            decode_records(&name, &plain).map_err(|malformed| store.malformed(name, malformed))
        });
        for Record { time, point, commit } in records.await?? {
            tokio::task::coop::consume_budget().await;
            if point.seq <= self.reached.0.seq {
                continue;
            }
            if !self.target.admits(point, time) {
                return Ok(false);
            }
            self.db.apply(&commit).await?;
            self.reached = (point, time);
        }
        Ok(true)
    }
}
