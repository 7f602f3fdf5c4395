//! `get_many`, key-only scans, `first` and `last`.

use std::time::Duration;

use ebbdb::{Bytes, Db, Work};
use ebbdb_tests::*;
use futures_util::TryStreamExt;
use tokio::time::Instant;

#[test]
fn get_many_overlaps_its_cold_reads() {
    run_paused(async || {
        let (sim, latency) = (Sim::new(0), Duration::from_millis(10));
        let db = sim.open().await;
        fill(&db, 0..320, KIB).await;
        db.close().await.unwrap();
        let db = sim.open().await;
        until_compacted(&db).await;
        sim.fs.set_latency(Work::Read, latency);

        let numbers = || (0..32).rev().map(|i| i * 10);
        let start = Instant::now();
        let values = db.get_many(numbers().map(key)).await.unwrap();
        // The clock is paused, so this counts reads in a row and measures nothing.
        assert!((latency..2 * latency).contains(&start.elapsed()), "{:?}", start.elapsed());
        assert_eq!(values, Vec::from_iter(numbers().map(|i| Some(value(i, KIB).into()))));
    });
}

#[test]
fn get_many_keeps_order_repeats_and_one_moment() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        fill(&db, 0..300, 100).await;
        db.flush().await.unwrap();
        assert_eq!(db.get_many([""; 0]).await.unwrap(), []);
        let hold = sim.fs.hold(Work::Read);
        let erase = async {
            hold.reached().await;
            db.delete_range(..).await.unwrap();
            db.compact_range(..).await.unwrap();
            hold.release();
        };
        let numbers = || (0..500).map(|i| i * 7 % 400);
        let (values, ()) = tokio::join!(db.get_many(numbers().map(key)), erase);
        let expected = numbers().map(|i| (i < 300).then(|| Bytes::from(value(i, 100))));
        assert_eq!(values.unwrap(), Vec::from_iter(expected));
    });
}

#[test]
fn a_key_only_scan_reads_no_large_value() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        fill(&db, 0..10, 16 * KIB).await;
        db.delete(key(0)).await.unwrap();
        db.compact_range(..).await.unwrap();
        let failed_reads = sim.spy.fail(VALUES, Call::is_read);
        let keys: Vec<_> = db.iter().rev().keys().try_collect().await.unwrap();
        assert_eq!(keys, Vec::from_iter((1..10).rev().map(key)));
        assert_eq!(failed_reads.get(), 0);
        db.first().await.unwrap_err();
    });
}

#[test]
fn first_and_last_pass_over_deleted_keys() {
    run(async || {
        let db = Db::open_in_memory().await.unwrap();
        assert_eq!((db.first().await.unwrap(), db.last().await.unwrap()), (None, None));
        fill(&db, 0..10, 4).await;
        let snapshot = db.snapshot();
        db.delete(key(0)).await.unwrap();
        db.delete_range(key(7)..).await.unwrap();
        let pair = |i| Some((key(i).into(), value(i, 4).into()));
        assert_eq!((db.first().await.unwrap(), db.last().await.unwrap()), (pair(1), pair(6)));
        assert_eq!(snapshot.first().await.unwrap(), pair(0));
        assert_eq!(snapshot.last().await.unwrap(), pair(9));
    });
}
