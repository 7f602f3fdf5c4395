//! The workload, and the proof that it reaches every stage of the engine.

use std::sync::LazyLock;

use ebbdb::{Bytes, Durability, FileOp, TraceEntry};
use ebbdb_tests::{LOG, Sim, TABLE, VALUES, has_extension, value, with_deadline};
use fastrand::Rng;

use crate::sweeps::case::{case, seed};
use crate::sweeps::client::Client;
use crate::sweeps::state::{BRIEF, Change, JOBS};

#[derive(Clone, Debug)]
pub enum Step {
    Open,
    Write(Vec<Change>, Durability),
    /// Sets a key in a transaction that has read it.
    Swap(Bytes, Bytes),
    CreateJobs,
    DropJobs,
    Ingest(Vec<(Bytes, Bytes)>),
    /// Moves the clock past every deadline.
    Expire,
    Checkpoint,
    /// Reads everything through a second, read-only handle.
    ReadOnly,
    Sync,
    Flush,
    Compact,
    /// Reads everything, and compares it with the model.
    Read,
    Close,
    /// Closes without flushing, so that the next open replays the log.
    CloseAtOnce,
    /// Crashes the process.
    Kill,
}

pub fn key(number: usize) -> Bytes {
    format!("k{number:02}").into()
}

pub const KEYS: usize = 24;

/// Makes writes that each leave a state of their own.
pub struct Writes {
    rng: Rng,
    count: usize,
    has_jobs: bool,
}

impl Writes {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), count: 0, has_jobs: false }
    }

    fn change(&mut self) -> Change {
        let (rng, at) = (&mut self.rng.fork(), self.rng.usize(..KEYS));
        let bytes =
            value(rng.usize(..), if rng.u8(..10) == 0 { 150 } else { rng.usize(..80) }).into();
        match rng.u8(..16) {
            0 => Change::DeleteRange(key(at), key(at + 2)),
            1 | 2 => Change::Delete(key(at)),
            3 => Change::Put(key(at), vec![rng.u8(..); 130].into()),
            4 | 5 => Change::Append(key(at), value(at, 5).into()),
            6 => Change::Put(format!("{BRIEF}{}", at % 3).into(), bytes),
            7 | 8 if self.has_jobs => Change::Put(format!("{JOBS}{}", at % 4).into(), bytes),
            _ => Change::Put(key(at), bytes),
        }
    }

    pub fn one(&mut self, durability: Durability) -> Step {
        self.count += 1;
        let mut changes: Vec<_> = (0..self.rng.usize(2..6)).map(|_| self.change()).collect();
        changes.push(Change::Put("count".into(), self.count.to_string().into()));
        Step::Write(changes, durability)
    }

    fn set_jobs(&mut self, has_jobs: bool) -> Step {
        self.has_jobs = has_jobs;
        if has_jobs { Step::CreateJobs } else { Step::DropJobs }
    }

    pub fn many(&mut self, count: usize) -> Vec<Step> {
        use Durability::{Buffered, Process, Sync};
        let levels = [Process, Buffered, Process, Sync, Buffered].into_iter().cycle();
        levels.take(count).map(|durability| self.one(durability)).collect()
    }
}

/// Enough for two tables and their value files.
pub fn ingested() -> Vec<(Bytes, Bytes)> {
    (10..18).map(|number| (key(number), vec![number as u8; 100 + 5 * number].into())).collect()
}

/// Three lives of one database: from its creation to a crash, to a hurried close, and to a close.
pub static WORKLOAD: LazyLock<Vec<Step>> = LazyLock::new(|| {
    use Step::*;
    let mut writes = Writes::new(seed());
    [
        vec![Open, writes.set_jobs(true)],
        writes.many(18),
        vec![Flush, Expire, Read, Ingest(ingested()), Swap(key(12), "swapped".into())],
        writes.many(8),
        vec![Checkpoint, writes.set_jobs(false), writes.set_jobs(true)],
        writes.many(12),
        vec![Sync, Compact],
        writes.many(3),
        vec![Kill, Open],
        writes.many(5),
        vec![ReadOnly, CloseAtOnce, Open],
        writes.many(3),
        vec![Expire, Read, Close],
    ]
    .concat()
});

/// The steps of the first life, between its open and its crash.
pub fn first_life() -> &'static [Step] {
    &WORKLOAD[1..WORKLOAD.iter().position(|step| matches!(step, Step::Kill)).unwrap()]
}

/// The file operations of an undisturbed run. A run with a fault is the same until that fires.
pub fn trace() -> Vec<TraceEntry> {
    case("the undisturbed run", async {
        let mut client = Client::new();
        client.fs.start_trace();
        client.run(&WORKLOAD).await.unwrap();
        client.fs.trace()
    })
}

#[test]
fn the_workload_flushes_compacts_and_rolls_the_manifest() {
    with_deadline(|| {
        case("the first life", async {
            let mut client = Client::new();
            client.run(&[Step::Open]).await.unwrap();
            // From here on, only a manifest that has grown too long is replaced.
            client.fs.start_trace();
            client.run(first_life()).await.unwrap();
            let (stats, trace) = (client.db().stats(), client.fs.trace());
            let count = |op, extension| {
                let own = trace.iter().filter(|at| at.path.starts_with(Sim::PATH));
                own.filter(|at| at.op == op && has_extension(&at.path, extension)).count()
            };
            assert!(stats.flushes >= 4 && stats.compactions >= 3, "{stats:?}");
            assert!(stats.compaction_bytes_written > 0, "tables were only moved");
            assert!(count(FileOp::Rename, "ebb-new") >= 1, "the manifest did not roll");
            assert!(count(FileOp::Remove, LOG) >= 4 && count(FileOp::Remove, TABLE) >= 4);
            assert!(count(FileOp::Remove, VALUES) >= 1, "no value file was reclaimed");
        });
    });
}

#[test]
fn the_same_seed_gives_the_same_file_operations() {
    with_deadline(|| {
        let first = trace();
        println!("{} file operations", first.len());
        assert!(first.len() > 300 && first == trace());
    });
}
