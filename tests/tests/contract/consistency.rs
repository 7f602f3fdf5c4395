//! Atomic batches, linearizable calls, and readers that see one moment.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use ebbdb::{Db, WriteBatch};
use ebbdb_tests::*;
use futures_util::future::join_all;
use tokio::task::yield_now;

fn number(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(bytes[..8].try_into().unwrap())
}

fn padded(number: u64, len: usize) -> Vec<u8> {
    let mut bytes = number.to_le_bytes().to_vec();
    bytes.resize(len, 0);
    bytes
}

async fn watch_batches(width: usize, rounds: u64) {
    let disk = Disk::new();
    let db = disk.open().await;
    let batch = move |round| {
        let mut batch = WriteBatch::new();
        batch.delete_range(..);
        for i in 0..width {
            batch.put(key(i), padded(round, 50));
        }
        batch
    };
    db.write(batch(0)).await.unwrap();
    let readers = [false, true].map(|backwards| {
        let db = db.clone();
        tokio::spawn(async move {
            let mut seen = 0;
            while seen < rounds {
                let snapshot = db.snapshot();
                let found = collect(if backwards { db.iter().rev() } else { db.iter() }).await;
                assert_eq!(found.len(), width);
                assert!(found.iter().all(|(_, value)| *value == found[0].1), "half a batch");
                let first = snapshot.get(key(0)).await.unwrap().unwrap();
                assert_eq!(snapshot.get(key(width - 1)).await.unwrap().unwrap(), first);
                assert!(number(&first) >= seen);
                seen = number(&found[0].1);
                yield_now().await;
            }
        })
    });
    for round in 1..=rounds {
        db.write(batch(round)).await.unwrap();
    }
    join_all(readers).await.into_iter().for_each(Result::unwrap);
}

#[test]
fn no_reader_sees_part_of_a_batch() {
    run_on_both(async || watch_batches(20, 500).await);
}

#[test]
fn no_reader_sees_part_of_a_batch_that_is_applied_in_slices() {
    run_on_both(async || watch_batches(20_000, 4).await);
}

/// A key with one writer, and how far that writer has got in real time.
#[derive(Default)]
struct Register {
    begun: AtomicU64,
    /// The highest value that a finished write or read has shown.
    visible: AtomicU64,
}

async fn check_reads(db: Db, registers: Arc<[Register; 3]>, last: u64) {
    for turn in 0.. {
        if registers.iter().all(|register| register.visible.load(SeqCst) == last) {
            return;
        }
        let (id, register) = (turn % 3, &registers[turn % 3]);
        let floor = register.visible.load(SeqCst);
        let found = match turn % 4 {
            0 => db.snapshot().get(key(id)).await.unwrap(),
            1 => db.range(key(id)..=key(id)).try_next().await.unwrap().map(|entry| entry.1),
            _ => db.get(key(id)).await.unwrap(),
        };
        let found = found.map_or(0, |bytes| number(&bytes));
        assert!((floor..=register.begun.load(SeqCst)).contains(&found), "{found} after {floor}");
        register.visible.fetch_max(found, SeqCst);
        yield_now().await;
    }
}

#[test]
fn reads_and_writes_are_linearizable() {
    const LAST: u64 = 3000;
    run_on_both(async || {
        let disk = Disk::new();
        let db = disk.open().await;
        let registers = Arc::new(<[Register; 3]>::default());
        let mut tasks = Vec::new();
        for id in 0..3 {
            tasks.push(tokio::spawn(check_reads(db.clone(), registers.clone(), LAST)));
            let (db, registers) = (db.clone(), registers.clone());
            tasks.push(tokio::spawn(async move {
                for next in 1..=LAST {
                    registers[id].begun.store(next, SeqCst);
                    db.put(key(id), padded(next, 200)).await.unwrap();
                    registers[id].visible.fetch_max(next, SeqCst);
                }
            }));
        }
        join_all(tasks).await.into_iter().for_each(Result::unwrap);
        assert!(db.stats().compactions > 0);
    });
}

#[test]
fn commits_give_the_order_of_writes() {
    run_on_both(async || {
        let db = Db::open_in_memory().await.unwrap();
        let before = db.snapshot().commit();
        let writes = (0..50).map(|id| {
            let db = db.clone();
            let batch = batch_of(&[(key(0), value(id, 8))]);
            tokio::spawn(async move { (db.write(batch).await.unwrap(), id) })
        });
        let mut commits: Vec<_> = join_all(writes).await.into_iter().map(Result::unwrap).collect();
        commits.sort();
        assert!(before < commits[0].0);
        assert!(commits.windows(2).all(|pair| pair[0].0 < pair[1].0));
        assert_eq!(db.snapshot().commit(), commits[49].0);
        assert_eq!(read(&db, key(0)).await, Some(value(commits[49].1, 8)));
    });
}

#[test]
fn iterators_cursors_and_snapshots_see_the_moment_they_were_made() {
    run(async || {
        let db = Sim::new(0).open().await;
        fill(&db, 0..500, 200).await;
        let expected = pairs(0..500, 200);
        let (unread, mut begun, mut cursor) = (db.iter(), db.iter(), db.cursor());
        let snapshot = db.snapshot().clone();
        begun.try_next().await.unwrap();

        fill(&db, 250..750, 300).await;
        db.delete(key(1)).await.unwrap();
        db.delete_range(key(100)..key(200)).await.unwrap();
        db.compact_range(..).await.unwrap();

        assert_same(&collect(unread.rev()).await, &Vec::from_iter(expected.iter().rev().cloned()));
        assert_same(&collect(begun).await, &expected[1..]);
        assert_both_ways(|| snapshot.iter(), &expected).await;
        assert_eq!(snapshot.get(key(150)).await.unwrap().unwrap(), expected[150].1);
        assert_eq!(snapshot.get(key(600)).await.unwrap(), None);
        assert!(cursor.seek_to_last().await.unwrap());
        assert_eq!(entry_of(&cursor).as_ref(), expected.last());
    });
}
