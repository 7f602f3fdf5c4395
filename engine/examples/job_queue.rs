//! A durable job queue with leases. A job is run at least once, and its result is stored once.
//!
//! ```sh
//! cargo run --example job_queue           # in a temporary directory
//! cargo run --example job_queue -- data   # kill it at any time, and run it again
//! ```

use std::{env, path::Path, time::Duration};

use ebbdb::{Bytes, Db, Durability, Error, Keyspace, Options, Result};
use tokio::{task::JoinSet, time::timeout};

/// How long a worker has for a job, before another may take it.
pub const LEASE: Duration = Duration::from_millis(500);

/// A job that a worker holds.
#[derive(Debug)]
pub struct Job {
    pub id: u64,
    pub payload: Bytes,
    /// Tells this lease from a later one on the same job.
    ticket: u64,
}

/// Each keyspace is keyed by a job's id, big-endian so that the oldest job comes first.
#[derive(Clone, Debug)]
pub struct Queue {
    pub db: Db,
    jobs: Keyspace,
    leases: Keyspace,
    pub results: Keyspace,
}

impl Queue {
    pub async fn open(path: impl AsRef<Path> + Send, options: Options) -> Result<Self> {
        let db = Db::open_with(path, options.durability(Durability::Sync)).await?;
        Ok(Self {
            jobs: db.keyspace("jobs").await?,
            leases: db.keyspace("leases").await?,
            results: db.keyspace("results").await?,
            db,
        })
    }

    /// Adds a job, and returns its id.
    pub async fn push(&self, payload: &str) -> Result<u64> {
        let push = self.db.transact(|txn| async move {
            let id = txn.get("last id").await?.map_or(0, decode) + 1;
            txn.put("last id", id.to_be_bytes()).await?;
            txn.keyspace(&self.jobs).put(id.to_be_bytes(), payload).await?;
            Ok(id)
        });
        push.await
    }

    /// Waits for a job that nobody holds, and leases it.
    pub async fn take(&self) -> Result<Job> {
        loop {
            // The watch comes before the look, so no push can slip in between.
            let mut changes = self.jobs.watch("");
            if let Some(job) = self.try_take().await? {
                return Ok(job);
            }
            // The end of a lease is not a change, so look again after a while.
            if let Ok(change) = timeout(LEASE / 2, changes.recv()).await {
                change?;
            }
        }
    }

    async fn try_take(&self) -> Result<Option<Job>> {
        let take = self.db.transact(|txn| async move {
            let (mut jobs, leases) = (txn.keyspace(&self.jobs).iter(), txn.keyspace(&self.leases));
            while let Some((id, payload)) = jobs.try_next().await? {
                if leases.get(&id).await?.is_none() {
                    let ticket = txn.get("last ticket").await?.map_or(0, decode) + 1;
                    txn.put("last ticket", ticket.to_be_bytes()).await?;
                    leases.put_with_ttl(&id, ticket.to_be_bytes(), LEASE).await?;
                    return Ok(Some(Job { id: decode(id), payload, ticket }));
                }
            }
            Ok(None)
        });
        take.await
    }

    /// Stores the result and removes the job. Returns `false` instead if the lease has run out.
    pub async fn finish(&self, job: &Job, result: impl AsRef<[u8]>) -> Result<bool> {
        let (id, result) = (job.id.to_be_bytes(), result.as_ref());
        let finish = self.leases.transact(|leases| async move {
            if leases.get(id).await?.map(decode) != Some(job.ticket) {
                return Ok(false);
            }
            leases.delete(id).await?;
            leases.keyspace(&self.jobs).delete(id).await?;
            leases.keyspace(&self.results).put(id, result).await?;
            Ok(true)
        });
        finish.await
    }

    /// Waits until every job is finished.
    pub async fn until_empty(&self) -> Result<()> {
        loop {
            let (now, mut changes) = self.jobs.snapshot_and_watch("");
            if now.first().await?.is_none() {
                return Ok(());
            }
            changes.recv().await?;
        }
    }
}

fn decode(number: Bytes) -> u64 {
    u64::from_be_bytes(number[..].try_into().expect("the queue stores numbers in 8 bytes"))
}

/// Runs jobs until the queue closes.
async fn work(queue: Queue) -> Result<()> {
    loop {
        let job = queue.take().await?;
        queue.finish(&job, job.payload.to_ascii_uppercase()).await?;
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let temporary = tempfile::tempdir()?;
    let path = env::args_os().nth(1).unwrap_or_else(|| temporary.path().into());
    let queue = Queue::open(path, Options::default()).await?;

    queue.push("a job that its first worker abandons").await?;
    println!("abandoned job {}", queue.take().await?.id);
    let mut workers: JoinSet<_> = (0..4).map(|_| work(queue.clone())).collect();
    for number in 1..20 {
        queue.push(&format!("job {number}")).await?;
    }
    tokio::select! {
        emptied = queue.until_empty() => emptied?,
        Some(failed) = workers.join_next() => failed??,
    }
    let mut results = queue.results.iter();
    while let Some((id, result)) = results.try_next().await? {
        println!("{}: {}", decode(id), result.escape_ascii());
    }

    // The close is the workers' signal to stop: whatever they wait for ends with `Closed`.
    queue.db.close().await?;
    for ended in workers.join_all().await {
        if !matches!(ended, Err(Error::Closed)) {
            ended?;
        }
    }
    Ok(())
}
