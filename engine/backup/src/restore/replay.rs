//! Reads the commits of a plan's segments, in order and up to its limit.

use std::collections::VecDeque;

use ebbdb::{Changeset, Db};
use futures_util::future::try_join_all;

use super::target::Limit;
use crate::error::{Error, Result};
use crate::layout::names::{Millis, Point, SegmentName};
use crate::layout::segment::{Body, Record, decode_records};
use crate::pool::compute;
use crate::progress::Meter;
use crate::store::{DOWNLOADS, Entry, Store};
use crate::survey::Plan;

/// Segments are often small, so more are fetched at once, up to the size of [`DOWNLOADS`] chunks.
const SEGMENTS_MAX: usize = 32;

pub(crate) struct Replay<'a> {
    store: &'a Store,
    /// It has the key.
    db: &'a Db,
    limit: Limit,
    bytes_max: u64,
    unfetched: &'a [Entry<SegmentName>],
    fetched: VecDeque<(Entry<SegmentName>, Body)>,
    /// The states of the present segment, each with the commit that leads to it, if the feed gave one.
    steps: VecDeque<(Point, Millis, Option<Changeset>)>,
    pub reached: (Point, Millis),
}

impl<'a> Replay<'a> {
    pub fn new(
        store: &'a Store,
        db: &'a Db,
        (plan, limit): (&'a Plan, Limit),
        chunk_bytes: u32,
    ) -> Self {
        Self {
            store,
            db,
            limit,
            bytes_max: DOWNLOADS as u64 * u64::from(chunk_bytes),
            unfetched: &plan.segments,
            fetched: VecDeque::new(),
            steps: VecDeque::new(),
            reached: (plan.backup.point, plan.backup.time),
        }
    }

    /// Fetching and applying take turns. A request that waited for a stalled write would time out.
    pub async fn next(
        &mut self,
        meter: &mut Meter<'_>,
    ) -> Result<Option<(Point, Option<Changeset>)>> {
        loop {
            tokio::task::coop::consume_budget().await;
            if let Some((point, time, commit)) = self.steps.pop_front() {
                if point.seq > self.reached.0.seq {
                    self.reached = (point, time);
                    return Ok(Some((point, commit)));
                }
            } else if let Some((segment, body)) = self.fetched.pop_front() {
                self.decode(segment.name, body).await?;
                meter.advance(segment.size, true)?;
            } else if self.unfetched.is_empty() {
                return Ok(None);
            } else {
                self.fetch().await?;
            }
        }
    }

    /// Whether the last step was the last of its segment.
    pub fn is_between_segments(&self) -> bool {
        self.steps.front().is_none_or(|(point, ..)| point.seq <= self.reached.0.seq)
    }

    async fn fetch(&mut self) -> Result<()> {
        let (mut count, mut bytes) = (0, 0);
        while count < self.unfetched.len().min(SEGMENTS_MAX) && bytes < self.bytes_max {
            (count, bytes) = (count + 1, bytes.saturating_add(self.unfetched[count].size));
        }
        let group;
        (group, self.unfetched) = self.unfetched.split_at(count);
        let fetches = Vec::from_iter(group.iter().map(|segment| self.store.get_segment(*segment)));
        self.fetched = group.iter().copied().zip(try_join_all(fetches).await?).collect();
        Ok(())
    }

    async fn decode(&mut self, name: SegmentName, body: Body) -> Result<()> {
        let (db, store) = (self.db.detached(), self.store.clone());
        let sealed = store.join_segment(name, body).await?;
        let records = compute(sealed.len(), move || {
            let plain =
                db.decrypt(sealed, name.to_string().as_bytes()).map_err(|error| match error {
                    ebbdb::Error::InvalidArgument { .. } => {
                        Error::corruption(store.describe(name), error.to_string())
                    }
                    _ => error.into(),
                })?;
            decode_records(&name, &plain).map_err(|malformed| store.malformed(name, malformed))
        });
        let steps = records
            .await??
            .into_iter()
            .map(|Record { time, point, commit }| (point, time, Some(commit)));
        let is_last = self.fetched.is_empty() && self.unfetched.is_empty();
        let limit = if is_last { self.limit } else { Limit::None };
        for step in steps.chain([(name.end, name.last_time, None)]) {
            if !limit.admits(step.0, step.1) {
                // The commits up to the one that is asked for were the engine's own, and change no key.
                if let Limit::Commit(commit) = limit {
                    self.steps.push_back((step.0.at(commit), step.1, None));
                }
                break;
            }
            self.steps.push_back(step);
        }
        Ok(())
    }
}
