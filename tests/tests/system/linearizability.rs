//! Tasks on several threads read and write a few registers, under flushes and compactions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use ebbdb::{Commit, Db, Durability, WriteBatch};
use ebbdb_tests::*;
use fastrand::Rng;
use tokio::task::JoinSet;

use crate::system::history::{self, Access};

const REGISTERS: usize = 6;
const TASKS: u64 = 8;
const CALLS_PER_TASK: usize = 2500;

/// What happened to one register.
#[derive(Default)]
struct Log {
    writes: Vec<Access>,
    reads: Vec<Access>,
    commits: BTreeMap<Commit, u64>,
    snapshots: Vec<(Commit, u64)>,
}

#[derive(Clone)]
struct Registers {
    db: Db,
    clock: Arc<AtomicU64>,
    logs: Arc<[parking_lot::Mutex<Log>; REGISTERS]>,
}

/// A register is two keys, far apart, that one batch sets to the same value.
fn keys_of(register: usize) -> [Vec<u8>; 2] {
    [key(register), key(REGISTERS + register)]
}

fn decode(value: &[u8]) -> u64 {
    u64::from_le_bytes(*value.first_chunk().unwrap())
}

impl Registers {
    fn now(&self) -> u64 {
        self.clock.fetch_add(1, SeqCst)
    }

    async fn write(&self, register: usize, rng: &mut Rng) {
        let began = self.now();
        let bytes = [&began.to_le_bytes()[..], &value(0, rng.usize(..200))].concat();
        let mut batch = WriteBatch::new();
        for key in keys_of(register) {
            // No reader may see the moment between these two.
            match rng.u8(..8) {
                0 => batch.delete(&key),
                1 => batch.delete_range(&key..=&key),
                _ => &mut batch,
            }
            .put(&key, &bytes);
        }
        let durability = match rng.u8(..50) {
            0 => Durability::Sync,
            1..20 => Durability::Buffered,
            _ => Durability::Process,
        };
        let commit = self.db.write_with(batch, durability).await.unwrap();
        let ended = self.now();
        let mut log = self.logs[register].lock();
        log.writes.push(Access { value: began, began, ended });
        log.commits.insert(commit, began);
    }

    async fn get(&self, register: usize, half: usize) {
        let began = self.now();
        let value = decode(&self.db.get(&keys_of(register)[half]).await.unwrap().unwrap());
        let ended = self.now();
        self.logs[register].lock().reads.push(Access { value, began, ended });
    }

    async fn scan(&self, by_snapshot: bool, backwards: bool) {
        let began = self.now();
        let snapshot = by_snapshot.then(|| self.db.snapshot());
        let scan = snapshot.as_ref().map_or_else(|| self.db.iter(), |snapshot| snapshot.iter());
        let ended = self.now();
        tokio::task::yield_now().await;
        let mut pairs = collect(if backwards { scan.rev() } else { scan }).await;
        pairs.sort();
        assert_eq!(pairs.len(), 2 * REGISTERS);
        for (register, log) in self.logs.iter().enumerate() {
            assert!(pairs[register].1 == pairs[REGISTERS + register].1, "half of a batch");
            let (value, mut log) = (decode(&pairs[register].1), log.lock());
            log.reads.push(Access { value, began, ended });
            log.snapshots.extend(snapshot.as_ref().map(|snapshot| (snapshot.commit(), value)));
        }
    }

    async fn work(self, mut rng: Rng) {
        for _ in 0..CALLS_PER_TASK {
            let register = rng.usize(..REGISTERS);
            match rng.u16(..1000) {
                0 => self.db.compact_range(..).await.unwrap(),
                1..400 => self.write(register, &mut rng).await,
                400..900 => self.get(register, rng.usize(..2)).await,
                _ => self.scan(rng.bool(), rng.bool()).await,
            }
        }
    }
}

#[test]
fn reads_and_writes_on_many_threads_are_linearizable() {
    for seed in seeds(2) {
        run_on(multi_thread, async move || {
            let (disk, mut rng) = (Disk::new(), Rng::with_seed(seed));
            let options = small().write_buffer_size(32 * KIB).inline_io(seed % 2 == 0);
            let db = disk.open_with(options).await;
            let registers = Registers { db, clock: Arc::default(), logs: Arc::default() };
            for register in 0..REGISTERS {
                registers.write(register, &mut rng).await;
            }
            let tasks = (0..TASKS).map(|_| registers.clone().work(rng.fork()));
            JoinSet::from_iter(tasks).join_all().await;
            let stats = registers.db.stats();
            assert!(stats.flushes > 20 && stats.compactions > 5, "{stats:?}");
            registers.db.close().await.unwrap();

            let registers = Registers { db: disk.open().await, ..registers };
            registers.scan(false, false).await;
            for log in registers.logs.iter() {
                let log = log.lock();
                history::check(&log.writes, &log.reads).unwrap();
                for (commit, seen) in &log.snapshots {
                    let (_, latest) = log.commits.range(..=commit).next_back().unwrap();
                    assert_eq!(seen, latest, "a snapshot is not the moment of {commit:?}");
                }
            }
        });
    }
}
