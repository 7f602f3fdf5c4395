//! Raft's log and vote, in the keyspace `raft.log/<group>`.
//!
//! An append only joins the tail in memory, where readers find it. One task writes the tail, and all
//! other changes, in the order of their calls.

mod keys;
mod reader;
mod tail;
mod writer;

use std::sync::Arc;
use std::{fmt, io};

use ebbdb::Db;
use openraft::RaftTypeConfig;
use openraft::entry::RaftEntry;
use openraft::storage::{IOFlushed, LogState, RaftLogStorage};
use openraft::type_config::alias::{LogIdOf, VoteOf};
use tokio::sync::{mpsc, oneshot};

pub use self::reader::LogReader;
use self::tail::Run;
use self::writer::{Change, Job, write_until_dropped};
use crate::claim::Claim;
use crate::codec::{decode_if_any, encode, invalid};

/// A longer append is cut into runs, so that no transaction outgrows its limit.
const RUN_BYTES_MAX: usize = 4 << 20;
/// Beyond this, an append waits for the disk.
const TAIL_BYTES_MAX: usize = 64 << 20;

/// An openraft log store for any [`RaftTypeConfig`].
///
/// Appends are readable at once, and report when they survive power loss; those that wait together
/// share one sync. Votes, truncations and purges are durable when they return. The committed position
/// survives a crash of the process once it is written, and power loss after the next sync.
///
/// # Errors
/// After a failed write every later one fails too, so the log never has a hole. Open the store again
/// once the database takes writes.
///
/// # Cancel safety
/// A change whose future is dropped is made whole or not at all, and never after a later one.
pub struct LogStore<C: RaftTypeConfig> {
    reader: LogReader<C>,
    jobs: mpsc::UnboundedSender<Job>,
}

impl<C: RaftTypeConfig> LogStore<C> {
    /// Opens the log of `group`, which is created if there is none. Any number of groups can share
    /// `db`. An earlier store of this group can write no more.
    ///
    /// It starts a task on the current runtime, which ends once the store is dropped.
    ///
    /// # Errors
    /// `InvalidInput` unless `group` has 1 to 200 bytes and `db` is in bytewise order, `InvalidData`
    /// for a newer format, or an error of the database.
    ///
    /// # Cancel safety
    /// If the future is dropped, the earlier store may already have lost its right to write.
    pub async fn open(db: &Db, group: &str) -> io::Result<Self> {
        let runtime = tokio::runtime::Handle::try_current().map_err(io::Error::other)?;
        let mut claim = Claim::take(db, "log", group).await?;
        let (reader, (jobs, inbox)) =
            (LogReader::new(claim.keyspace.clone()), mpsc::unbounded_channel());
        claim.keyspace = claim.keyspace.detached();
        runtime.spawn(write_until_dropped(claim, Arc::clone(&reader.tail), inbox));
        Ok(Self { reader, jobs })
    }

    fn send(&self, change: Change, done: Option<writer::Done>) -> io::Result<()> {
        self.jobs
            .send(Job { change, done, _keeper: self.reader.keyspace.clone() })
            .map_err(|_| shut_down())
    }

    /// Returns once `change`, and all before it, is durable.
    async fn perform(&self, change: Change) -> io::Result<()> {
        let (reply, answer) = oneshot::channel();
        self.send(change, Some(Box::new(|result| drop(reply.send(result)))))?;
        answer.await.map_err(|_| shut_down())?
    }
}

fn shut_down() -> io::Error {
    io::Error::other("the raft log's Tokio runtime has shut down")
}

fn runs_of<E: RaftEntry + serde::Serialize>(
    entries: impl IntoIterator<Item = E>,
) -> io::Result<Vec<Run>> {
    let mut runs = Vec::<Run>::new();
    for entry in entries {
        let (index, bytes) = (entry.index(), encode(&entry)?);
        if index == u64::MAX {
            return Err(invalid("a log entry's index is out of range"));
        }
        match runs.last_mut().filter(|run| run.end() == index && run.bytes < RUN_BYTES_MAX) {
            Some(run) => run.push(bytes),
            None => runs.push(Run::new(index, bytes)),
        }
    }
    Ok(runs)
}

impl<C: RaftTypeConfig> RaftLogStorage<C> for LogStore<C> {
    type LogReader = LogReader<C>;

    async fn get_log_state(&mut self) -> io::Result<LogState<C>> {
        self.perform(Change::Nothing).await?;
        let stored = self.reader.keyspace.snapshot();
        let last_purged_log_id =
            decode_if_any("the purged position", stored.get(keys::PURGED).await?)?;
        let last = stored.range(keys::entries(0..u64::MAX)).rev().try_next().await?;
        let last = decode_if_any::<C::Entry>("the last log entry", last.map(|(_, bytes)| bytes))?;
        Ok(LogState {
            last_log_id: last.map(|entry| entry.log_id()).or_else(|| last_purged_log_id.clone()),
            last_purged_log_id,
        })
    }

    async fn get_log_reader(&mut self) -> LogReader<C> {
        self.reader.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<C>) -> io::Result<()> {
        self.perform(Change::Set(keys::VOTE, encode(vote)?)).await
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<C>>) -> io::Result<()> {
        self.send(Change::Set(keys::COMMITTED, encode(&committed)?), None)
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<C>>> {
        self.perform(Change::Nothing).await?;
        decode_if_any("the committed position", self.reader.keyspace.get(keys::COMMITTED).await?)
            .map(Option::flatten)
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<C>) -> io::Result<()>
    where
        I: IntoIterator<Item = C::Entry> + Send,
        I::IntoIter: Send,
    {
        let mut last = Change::Nothing;
        for run in runs_of(entries)?.into_iter().map(Arc::new) {
            self.reader.tail.push(&run);
            if let before @ Change::Append(_) = std::mem::replace(&mut last, Change::Append(run)) {
                self.send(before, None)?;
            }
        }
        self.send(last, Some(Box::new(|result| callback.io_completed(result))))?;
        if self.reader.tail.bytes() > TAIL_BYTES_MAX {
            self.perform(Change::Nothing).await?;
        }
        Ok(())
    }

    async fn truncate_after(&mut self, last_log_id: Option<LogIdOf<C>>) -> io::Result<()> {
        let start = last_log_id.map_or(0, |last| last.index.saturating_add(1));
        self.perform(Change::Truncate { start }).await
    }

    async fn purge(&mut self, log_id: LogIdOf<C>) -> io::Result<()> {
        self.perform(Change::Purge {
            end: log_id.index.saturating_add(1),
            position: encode(&log_id)?,
        })
        .await
    }
}

impl<C: RaftTypeConfig> fmt::Debug for LogStore<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LogStore").field(&self.reader.keyspace.name()).finish()
    }
}
