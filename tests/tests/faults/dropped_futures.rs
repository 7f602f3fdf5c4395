//! Futures dropped at awkward moments.

use ebbdb::Work;
use ebbdb_tests::*;
use futures_util::FutureExt;

/// Each round drops a batch of 100 keys, and then overwrites the first of them.
async fn drop_batches(rounds: usize) {
    let sim = Sim::new(0);
    let db = sim.open_with(small().memory_budget(MIB)).await;
    let (mut applied, mut stalls) = (0, 0);
    let mut hold = None;
    let mut expected = Vec::new();
    for round in 0..rounds {
        hold.get_or_insert_with(|| sim.fs.hold(Work::Flush));
        let batch: Vec<Pair> = (0..100).map(|i| (key(i), value(round, 100))).collect();
        drop_after(round % 5, db.write(batch_of(&batch))).await;

        let next = spawn_put(&db, (key(0), value(round, 7)));
        until_quiet().await;
        if !next.is_finished() {
            stalls += 1;
            // More of them than the queue admits, so that some are dropped while they wait.
            for _ in 0..30 {
                drop_after(2, db.put("filler", vec![0; 32 * KIB])).await;
            }
            hold = None;
        }
        next.await.unwrap().unwrap();

        let found = collect(db.prefix("key-")).await;
        if found.last() == batch.last() {
            applied += 1;
            expected = batch;
        }
        expected.splice(..expected.len().min(1), [(key(0), value(round, 7))]);
        assert_same(&found, &expected);
    }
    drop(hold);
    until_quiet().await;
    assert!((1..rounds).contains(&applied) && stalls > 0);
    let stats = db.stats();
    assert_eq!((stats.queued_bytes, stats.queued_writes, stats.waiting_writers), (0, 0, 0));
    db.close().await.unwrap();
    assert_same(&collect(sim.open().await.prefix("key-")).await, &expected);
}

#[test]
fn dropped_batches_are_all_or_nothing_and_leak_no_room() {
    run_paused(async || drop_batches(500).await);
}

#[test]
#[ignore = "full size"]
fn dropped_batches_are_all_or_nothing_10_000_times() {
    run_paused(async || drop_batches(10_000).await);
}

#[test]
fn a_scan_whose_every_pending_step_is_dropped_still_ends() {
    run_on_both(async || {
        let disk = Disk::new();
        let db = disk.open_with(small().inline_io(false)).await;
        fill(&db, 0..1000, 500).await;
        let mut scan = db.iter().fill_cache(false);
        let (mut found, mut dropped) = (Vec::new(), 0);
        loop {
            match drop_after(1, scan.try_next()).await.map(Result::unwrap) {
                Some(Some((key, value))) => found.push((key.to_vec(), value.to_vec())),
                Some(None) => break,
                None => {
                    dropped += 1;
                    tokio::task::yield_now().await;
                }
            }
        }
        assert!(dropped > 0);
        assert_same(&found, &pairs(0..1000, 500));
    });
}

#[test]
fn a_get_does_not_depend_on_another_that_missed_the_same_block() {
    run_paused(async || {
        for keep_the_first in [false, true] {
            let sim = Sim::new(0);
            let db = sim.open().await;
            fill(&db, 0..10, 10).await;
            db.flush().await.unwrap();
            let hold = sim.fs.hold(Work::Read);
            let (mut first, mut second) = (db.get(key(1)).boxed(), db.get(key(2)).boxed());
            assert_waits("the first get", &mut first).await;
            assert_waits("the second get", &mut second).await;
            let _kept = keep_the_first.then_some(first);
            drop(hold);
            assert_eq!(second.await.unwrap().unwrap(), value(2, 10));
        }
    });
}

#[test]
fn a_dropped_open_flush_compaction_or_close_leaves_a_database_that_closes_and_opens() {
    run(async || {
        let sim = Sim::new(0);
        for polls in 0..25 {
            drop_after(polls, sim.try_open(small())).await;
            let db = sim.open().await;
            assert_holds(&db, &pairs(0..polls * 20, 500)).await;
            fill(&db, polls * 20..(polls + 1) * 20, 500).await;
            drop_after(polls, db.flush()).await;
            drop_after(polls, db.compact_range(..)).await;
            drop_after(polls, db.close()).await;
            db.close().await.unwrap();
        }
    });
}

#[test]
fn a_dropped_open_whose_close_meets_a_failing_disk_leaves_a_directory_that_opens() {
    use ebbdb::{Fault, FileOp};
    run_paused(async || {
        let sim = Sim::new(0);
        let mut opening = Box::pin(sim.open());
        assert!(poll_once(&mut opening).await.is_pending());
        until_quiet().await;
        let failure = || Fault::error(std::io::ErrorKind::Other).path_suffix(LOG);
        sim.fs.inject(failure().on(FileOp::Sync).nth(1));
        sim.fs.inject(failure().on(FileOp::Remove));
        drop(opening);
        until_quiet().await;
        assert!(sim.fs.faults_fired() > 1);
        sim.fs.clear_faults();
        assert_holds(&sim.open().await, &[]).await;
    });
}
