//! Writes a sorted stream straight into tables.
//!
//! Pairs are gathered in memory, and each table is written by one job. So the caller's future never
//! holds an open file, and can be dropped or left unpolled at any point.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use ebbdb_io::Work;
use futures_core::Stream;

use super::WriteQueue;
use super::request::{Batch, ControlRequest};
use crate::callback::catch_comparator;
use crate::clock::{DbClock, Expiry};
use crate::compaction::Scheduler;
use crate::encoding::batch::{Action, Op, Ttl};
use crate::encoding::codec::replace;
use crate::encoding::entry::{Content, SeqNo, Time};
use crate::encoding::key::{KeyspaceId, with_key};
use crate::encoding::range_tombstones::RangeTombstones;
use crate::error::{Error, Result};
use crate::files::Env;
use crate::files::reserve::disk_full;
use crate::options::Durability;
use crate::read::catalog::KeyspaceState;
use crate::read::state::ReadState;
use crate::table::{BlobFiles, Destination, GarbageEstimate, NewTable, TableBuilder};

const CHUNK_BYTES: std::ops::RangeInclusive<usize> = 1 << 10..=16 << 20;

/// One call of `ingest`.
pub(crate) struct Ingest<'a> {
    pub queue: &'a WriteQueue,
    pub reads: &'a ReadState,
    pub scheduler: &'a Scheduler,
    pub space: &'a Arc<KeyspaceState>,
}

impl Ingest<'_> {
    /// `split` gives an item's key, value and expiry.
    pub async fn run<T, K: AsRef<[u8]>, V: AsRef<[u8]>, E: From<Error>>(
        self,
        pairs: impl Stream<Item = Result<T, E>>,
        split: impl Fn(T) -> (K, V, Expiry),
    ) -> Result<SeqNo, E> {
        let Self { queue, reads, scheduler, space } = self;
        queue.ensure_writable().await?;
        reads.check_keyspace(space)?;
        space.check_writer()?;
        let Env { config, reserve, .. } = &*reads.versions.env;
        let file_bytes_max = reserve.file_bytes_max().try_into().unwrap_or(usize::MAX);
        let chunk_bytes = (config.write_buffer_bytes / 4).min(file_bytes_max);
        let chunk_bytes = chunk_bytes.clamp(*CHUNK_BYTES.start(), *CHUNK_BYTES.end());
        let (mut pairs, mut chunk, mut new_tables) = (pin!(pairs), Vec::new(), Vec::new());
        let (mut previous, mut count) = (Vec::new(), 0u64);
        loop {
            {
                let pair = tokio::select! {
                    biased;
                    pair = poll_fn(|cx| pairs.as_mut().poll_next(cx)) => pair,
                    // The stream may never give another.
                    refusal = reads.status.refusal() => return Err(refusal.into()),
                };
                let Some(pair) = pair else { break };
                let (key, value, expiry) = split(pair?);
                let op = Op {
                    keyspace: None,
                    action: Action::put(key.as_ref(), value.as_ref(), expiry),
                };
                op.checked_size()?;
                space.check_keys(op.action, &config.order)?;
                count += 1;
                with_key(space.id, key.as_ref(), |key| {
                    if catch_comparator(|| config.order.compare(&previous, key))?.is_ge() {
                        return Err(Error::invalid(format!(
                            "ingest needs strictly ascending keys, but pair {count} is not after the one before it"
                        )));
                    }
                    replace(&mut previous, key);
                    Ok(())
                })?;
                op.encode(&mut chunk);
            }
            if chunk.len() >= chunk_bytes {
                new_tables.push(build(reads, space.id, std::mem::take(&mut chunk)).await?);
            } else if count % 16 == 0 {
                tokio::task::coop::consume_budget().await;
            }
        }
        if new_tables.is_empty() && !chunk.is_empty() && reads.versions.changes.history().is_some()
        {
            // The change feed reads only the log, and this is small enough for that.
            let mut batch = Batch::default();
            Op::all(&chunk).try_for_each(|op| batch.try_push(Some(space), op.action))?;
            drop(chunk);
            return Ok(queue
                .submit(batch.operations.len(), None, Durability::Sync, || batch)
                .await?);
        }
        if !chunk.is_empty() {
            new_tables.push(build(reads, space.id, chunk).await?);
        }
        if new_tables.is_empty() {
            return Ok(reads.versions.visible());
        }
        // The leader must empty the memtables while other writes wait. This leaves it little to flush.
        scheduler.flush().await?;
        Ok(queue
            .control(|reply| ControlRequest::Ingest(new_tables, Arc::clone(space), reply))
            .await?)
    }
}

async fn build(reads: &ReadState, keyspace: KeyspaceId, chunk: Vec<u8>) -> Result<NewTable> {
    let (versions, usage) = (Arc::clone(&reads.versions), reads.versions.current().usage());
    let job = move || {
        let env = &versions.env;
        // Otherwise the tables would be written into the reserve.
        if !env.reserve.resize(&env.directory, usage, chunk.len() as u64) {
            return Err(disk_full(&env.directory));
        }
        write_table(env, &versions.clock, keyspace, &chunk)
    };
    reads.jobs.run(Work::Ingest, job).await
}

fn write_table(
    env: &Arc<Env>,
    clock: &DbClock,
    keyspace: KeyspaceId,
    chunk: &[u8],
) -> Result<NewTable> {
    let (mut builder, mut garbage) =
        (TableBuilder::create(env, Destination::Ingest)?, GarbageEstimate::default());
    let mut now = Time::UNREAD;
    for op in Op::all(chunk) {
        if let Action::Put { key, value, ttl } = op.action {
            if ttl != Ttl::None && now == Time::UNREAD {
                clock.start();
                now = clock.now()?;
            }
            let deadline = if let Ttl::Until(deadline) = ttl {
                clock.with_skew(deadline)
            } else {
                ttl.deadline(now)
            };
            let content = Content::Value { bytes: value, deadline };
            let bytes = with_key(keyspace, key, |key| builder.add(key, SeqNo::FIRST, content))?;
            garbage.expiring.extend((deadline != Time::NEVER).then_some((deadline, bytes)));
        }
    }
    builder.finish(RangeTombstones::new(env.config.order.clone()), garbage, &BlobFiles::default())
}
