//! The workload, and the proof that it reaches every stage of the engine.

use std::sync::LazyLock;

use ebbdb::{Bytes, Durability, FileOp, Options, SimFs, TraceEntry};
use ebbdb_tests::{KIB, LOG, TABLE, has_extension, value, with_deadline};
use fastrand::Rng;

use crate::case::{case, seed};
use crate::client::Client;
use crate::state::Change;

#[derive(Clone, Debug)]
pub enum Step {
    Open,
    Write(Vec<Change>, Durability),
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

pub fn options(fs: &SimFs) -> Options {
    let options = Options::default().file_system(fs.clone());
    options.write_buffer_size(2 * KIB).table_size(KIB).block_size(256).level0_compaction_trigger(2)
}

pub fn key(number: usize) -> Bytes {
    format!("k{number:02}").into()
}

pub const KEYS: usize = 24;

/// Makes writes that each leave a state of their own.
pub struct Writes {
    rng: Rng,
    count: usize,
}

impl Writes {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), count: 0 }
    }

    fn change(&mut self) -> Change {
        let (rng, at) = (&mut self.rng.fork(), self.rng.usize(..KEYS));
        match rng.u8(..12) {
            0 => Change::DeleteRange(key(at), key(at + 2)),
            1 | 2 => Change::Delete(key(at)),
            3 => Change::Put(key(at), vec![rng.u8(..); 150].into()),
            _ => Change::Put(key(at), value(rng.usize(..), rng.usize(..120)).into()),
        }
    }

    pub fn one(&mut self, durability: Durability) -> Step {
        self.count += 1;
        let mut changes: Vec<_> = (0..self.rng.usize(2..6)).map(|_| self.change()).collect();
        changes.push(Change::Put("count".into(), self.count.to_string().into()));
        Step::Write(changes, durability)
    }

    pub fn many(&mut self, count: usize) -> Vec<Step> {
        use Durability::{Buffered, Process, Sync};
        let levels = [Process, Buffered, Process, Sync, Buffered].into_iter().cycle();
        levels.take(count).map(|durability| self.one(durability)).collect()
    }
}

/// Three lives of one database: from its creation to a crash, to a hurried close, and to a close.
pub static WORKLOAD: LazyLock<Vec<Step>> = LazyLock::new(|| {
    use Step::{Close, CloseAtOnce, Compact, Flush, Kill, Open, Read, Sync};
    let mut writes = Writes::new(seed());
    [
        vec![Open],
        writes.many(28),
        vec![Flush, Read],
        writes.many(22),
        vec![Sync, Compact],
        writes.many(3),
        vec![Kill, Open],
        writes.many(5),
        vec![CloseAtOnce, Open],
        writes.many(3),
        vec![Read, Close],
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
        let mut client = Client::new(SimFs::new(seed()));
        client.fs.start_trace();
        client.run(&WORKLOAD).await.unwrap();
        client.fs.trace()
    })
}

#[test]
fn the_workload_flushes_compacts_and_rolls_the_manifest() {
    with_deadline(|| {
        case("the first life", async {
            let mut client = Client::new(SimFs::new(seed()));
            client.run(&[Step::Open]).await.unwrap();
            // From here on, only a manifest that has grown too long is replaced.
            client.fs.start_trace();
            client.run(first_life()).await.unwrap();
            let (stats, trace) = (client.db().stats(), client.fs.trace());
            let count = |op, extension| {
                trace.iter().filter(|at| at.op == op && has_extension(&at.path, extension)).count()
            };
            assert!(stats.flushes >= 4 && stats.compactions >= 3, "{stats:?}");
            assert!(stats.compaction_bytes_written > 0, "tables were only moved");
            assert!(count(FileOp::Rename, "ebb-new") >= 1, "the manifest did not roll");
            assert!(count(FileOp::Remove, LOG) >= 4 && count(FileOp::Remove, TABLE) >= 4);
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
