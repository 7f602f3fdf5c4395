//! Closing under stalled writers, racing calls and live readers.

use ebbdb::{Error, Stall, Work};
use ebbdb_tests::*;
use futures_util::future::select;
use tokio::task::yield_now;

#[test]
fn closing_with_a_full_queue_behind_a_stall_answers_every_writer() {
    run_on_both(async || {
        let disk = Disk::new();
        let db = disk.open_with(small().memory_budget(MIB)).await;
        let hold = disk.gate.hold(Work::Compaction);
        let writers = Writers::start(&db, 64, 16 * KIB);
        until_stalled(&db, Stall::Level0).await;
        until("the queue is full", || db.stats().waiting_writers > 0).await;
        let closing = db.close();
        drop(hold);
        closing.await.unwrap();
        let acknowledged = writers.join_closed().await;
        assert_holds(&disk.open().await, &acknowledged).await;
    });
}

async fn race_two_closes(rounds: u64) {
    for seed in seeds(rounds) {
        let disk = Disk::new();
        let db = disk.open().await;
        let writers = Writers::start(&db, 16, KIB);
        let written = fastrand::Rng::with_seed(seed).u64(..300 * KIB as u64);
        while db.stats().user_bytes_written < written {
            yield_now().await;
        }
        let [a, b, c, d] = [(); 4].map(|()| db.clone());
        let flush = tokio::spawn(async move { a.flush().await });
        let compact = tokio::spawn(async move { b.compact_range(..).await });
        let [one, other] = [c, d].map(|db| tokio::spawn(async move { db.close().await }));

        let (first, second) = select(one, other).await.factor_first();
        first.unwrap().unwrap();
        let calls = Tally::default();
        let counter = calls.clone();
        disk.spy.set(move |_, _| {
            counter.add();
            Ok(())
        });
        second.await.unwrap().unwrap();
        for result in [flush.await.unwrap(), compact.await.unwrap()] {
            assert!(matches!(result, Ok(()) | Err(Error::Closed)), "{result:?}");
        }
        let acknowledged = writers.join_closed().await;
        until("no task lives", || task_count() == 0).await;
        drop(db);
        assert_eq!(calls.get(), 0, "files were touched after close returned");

        let db = disk.open().await;
        assert_same(&collect(db.iter()).await, &acknowledged);
        db.close().await.unwrap();
    }
}

#[test]
fn writers_a_flush_and_a_compaction_race_two_closes() {
    run_on_both(async || race_two_closes(50).await);
}

#[test]
#[ignore = "full size"]
fn writers_a_flush_and_a_compaction_race_two_closes_1000_times() {
    run_on_both(async || race_two_closes(1000).await);
}

#[test]
fn readers_of_a_closed_instance_do_nothing_to_the_next_one() {
    run(async || {
        let disk = Disk::new();
        let old = disk.open().await;
        fill(&old, 0..10_000, 50).await;
        let (mut scan, snapshot) = (old.iter(), old.snapshot());
        for _ in 0..10 {
            scan.try_next().await.unwrap().unwrap();
        }
        old.compact_range(..).await.unwrap();
        old.close().await.unwrap();

        let db = disk.open().await;
        fill(&db, 0..10_000, 60).await;
        db.compact_range(..).await.unwrap();
        db.close().await.unwrap();
        let before = dir_image(disk.path());
        assert_fails!(scan.try_next().await, Error::Closed);
        assert_fails!(snapshot.get(key(0)).await, Error::Closed);
        drop((old, scan, snapshot));
        let db = disk.open_with(without_compaction(small())).await;
        assert_holds(&db, &pairs(0..10_000, 60)).await;
        let tables = before.keys().filter(|name| has_extension(name.as_ref(), TABLE));
        assert_eq!(files(disk.path(), TABLE).len(), tables.count(), "close left dead tables");
    });
}

#[test]
fn a_close_past_its_deadline_leaves_large_obsolete_files_to_the_next_open() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(ebbdb::Options::default()).await;
        let hold = sim.fs.hold(ebbdb::Work::Cleanup);
        fill(&db, 0..2000, KIB).await;
        db.flush().await.unwrap();
        let closing = db.close_within(std::time::Duration::ZERO);
        drop(hold);
        closing.await.unwrap();
        assert_eq!(sim.files(LOG).len(), 3);

        let db = sim.open().await;
        assert_eq!(sim.files(LOG).len(), 2);
        assert_holds(&db, &pairs(0..2000, KIB)).await;
    });
}
