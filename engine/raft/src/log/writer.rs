//! The task that writes a log: it takes what is queued, commits it at once, and answers.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use ebbdb::{Durability, Keyspace, WriteBatch};
use tokio::sync::mpsc::UnboundedReceiver;

use super::keys;
use super::tail::{Run, Tail};
use crate::claim::Claim;

const GROUP_BYTES_MAX: usize = 4 << 20;

pub(super) enum Change {
    Append(Arc<Run>),
    Set(&'static [u8], Bytes),
    Truncate { start: u64 },
    Purge { end: u64, position: Bytes },
    Nothing,
}

pub(super) type Done = Box<dyn FnOnce(io::Result<()>) + Send>;

pub(super) struct Job {
    pub change: Change,
    /// Called once this change, and all before it, is durable.
    pub done: Option<Done>,
    /// Keeps the database open until this is written. The task's own handle is detached.
    pub _keeper: Keyspace,
}

pub(super) async fn write_until_dropped(
    claim: Claim,
    tail: Arc<Tail>,
    mut inbox: UnboundedReceiver<Job>,
) {
    let mut failure = None;
    while let Some(first) = inbox.recv().await {
        let (mut group, mut next, mut bytes, mut runs) = (Vec::new(), Some(first), 0, 0);
        while let Some(job) = next {
            if let Change::Append(run) = &job.change {
                (bytes, runs) = (bytes + run.bytes, runs + 1);
            }
            group.push(job);
            next = (bytes < GROUP_BYTES_MAX).then(|| inbox.try_recv().ok()).flatten();
        }
        if failure.is_none() {
            match write(&claim, &mut group).await {
                Ok(()) => tail.release(runs),
                Err(error) => failure = Some(error),
            }
        }
        // All keepers go first, since a caller that has its answer may open the database anew.
        for done in Vec::from_iter(group.into_iter().filter_map(|job| job.done)) {
            done(failure.as_ref().map_or(Ok(()), |error| Err(copy_of(error))));
        }
    }
}

async fn write(claim: &Claim, group: &mut [Job]) -> io::Result<()> {
    let (log, mut durability) = (claim.begin().await?, Durability::Process);
    for Job { change, done, .. } in &mut *group {
        match change {
            Change::Append(run) => {
                for (index, entry) in (run.start..).zip(&run.entries) {
                    log.put(keys::entry(index), entry).await?;
                }
            }
            Change::Set(key, value) => log.put(key, value).await?,
            Change::Truncate { start } => log.delete_range(keys::entries(*start..u64::MAX)).await?,
            Change::Purge { end, position } => {
                log.delete_range(keys::entries(0..*end)).await?;
                log.put(keys::PURGED, position).await?;
            }
            Change::Nothing => {}
        }
        if done.is_some() {
            durability = Durability::Sync;
        }
    }
    if group.iter().all(|job| matches!(job.change, Change::Nothing)) {
        // A transaction without writes would not sync those before it.
        claim.keyspace.write_with(WriteBatch::new(), durability).await?;
    }
    claim.commit(log, durability).await
}

fn copy_of(error: &io::Error) -> io::Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref::<ebbdb::Error>()) {
        Some(inner) => inner.clone().into(),
        None => io::Error::new(error.kind(), error.to_string()),
    }
}
