//! Watching for changes.

use std::ops::Bound::{Excluded, Included};

use ebbdb::{Append, Change, Db, Error, Fault, FileOp, Operation, WriteBatch};
use ebbdb_tests::*;
use futures_util::StreamExt;

use crate::services::support::{MINUTE, stream_of};

fn put_of(change: &Change) -> Pair {
    let Operation::Put { key, value, .. } = change.operation() else { panic!("{change:?}") };
    (key.to_vec(), value.to_vec())
}

#[test]
fn it_gives_the_changes_under_its_prefix_in_order_with_their_commits() {
    run(async || {
        let db = Sim::new(0).open_with(small().merge_operator(Append)).await;
        let (jobs, mut batch) = (db.keyspace("jobs").await.unwrap(), WriteBatch::new());
        jobs.put("a/before", "").await.unwrap();
        let mut watch = jobs.watch("a/");
        batch.put("a/1", "v").put("a", "v").put_with_ttl("a/2", "v", MINUTE).put("b/1", "v");
        db.write(batch.clone()).await.unwrap();
        let first = jobs.write(batch.clone()).await.unwrap();
        let txn = jobs.transaction();
        txn.merge("a/1", "w").await.unwrap();
        txn.delete("a/2").await.unwrap();
        txn.delete_range("b".."c").await.unwrap();
        txn.delete_range("a".."b").await.unwrap();
        let second = txn.commit().await.unwrap();
        db.close().await.unwrap();

        let mut later = WriteBatch::new();
        later.merge("a/1", "w").delete("a/2");
        let expected = batch.iter().step_by(2).map(|operation| (first, operation));
        for expected in expected.chain(later.iter().map(|operation| (second, operation))) {
            let change = watch.next().await.unwrap().unwrap();
            assert_eq!((change.commit(), change.operation()), expected);
        }
        assert!(matches!(
            watch.next().await.unwrap().unwrap().operation(),
            Operation::DeleteRange { start: Included(b"a"), end: Excluded(b"b"), .. }
        ));
        assert_fails!(watch.next().await.unwrap(), Error::Closed);
        assert!(watch.next().await.is_none());
        assert_fails!(watch.recv().await, Error::Closed);
    });
}

#[test]
fn a_snapshot_and_its_watch_leave_no_gap_and_no_repeat() {
    run_on_both(async || {
        let disk = Disk::new();
        let db = disk.open().await;
        let writer = db.clone();
        let writer = tokio::spawn(async move {
            for count in 1u64.. {
                if writer.put("n", count.to_le_bytes()).await.is_err() {
                    return;
                }
            }
        });
        for _ in 0..300 {
            let (snapshot, mut watch) = db.snapshot_and_watch("n");
            let seen = crate::services::support::number(snapshot.get("n").await.unwrap());
            for step in 1..=2 {
                let change = watch.recv().await.unwrap();
                assert!(change.commit() > snapshot.commit());
                assert_eq!(put_of(&change).1, (seen + step).to_le_bytes());
                assert!(db.snapshot().commit() >= change.commit());
            }
        }
        db.close().await.unwrap();
        writer.await.unwrap();
    });
}

#[test]
fn a_slow_watcher_is_told_that_it_lagged_and_holds_up_nobody() {
    run(async || {
        let db = Sim::new(0).open_with(small().memory_budget(4 * MIB)).await;
        let (mut slow, mut quick, written) = (db.watch(""), db.watch(""), pairs(0..1000, KIB));
        for pair in &written {
            db.put(&pair.0, &pair.1).await.unwrap();
            assert_eq!(&put_of(&quick.recv().await.unwrap()), pair);
        }
        let mut backlog = Vec::new();
        while let Ok(change) = slow.recv().await {
            backlog.push(put_of(&change));
        }
        assert_fails!(slow.recv().await, Error::Lagged);
        assert!((32..=64).contains(&backlog.len()), "{}", backlog.len());
        assert_same(&backlog, &written[..backlog.len()]);
    });
}

#[test]
fn an_ingest_under_its_prefix_or_a_drop_ends_a_waiting_watch() {
    run_paused(async || {
        let db = Db::open_in_memory().await.unwrap();
        let jobs = db.keyspace("jobs").await.unwrap();
        let [under, beside] = ["a", "b"].map(|prefix| {
            let mut watch = jobs.watch(prefix);
            tokio::spawn(async move { (watch.recv().await, watch.recv().await) })
        });
        jobs.ingest(stream_of(text_pairs(&[("a1", "v")]))).await.unwrap();
        assert_fails!(under.await.unwrap().0, Error::Lagged);
        db.drop_keyspace("jobs").await.unwrap();
        let (last_change, end) = beside.await.unwrap();
        assert!(matches!(last_change.unwrap().operation(), Operation::DeleteRange { .. }));
        assert_fails!(end, Error::KeyspaceDropped { .. });
    });
}

#[test]
fn conflicts_failed_writes_and_expiry_are_not_changes() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        let txn = db.transaction();
        txn.get("k").await.unwrap();
        txn.put("k", "loser").await.unwrap();
        db.put_with_ttl("k", "brief", MINUTE).await.unwrap();
        let mut watch = db.watch("");
        assert_fails!(txn.commit().await, Error::Conflict);
        assert!(tokio::time::timeout(2 * MINUTE, watch.recv()).await.is_err());
        sim.fs.inject(Fault::error(std::io::ErrorKind::StorageFull).on(FileOp::Write).nth(1));
        assert_fails!(db.put("k", "failed").await, Error::OutcomeUnknown { .. });
        db.resume().await.unwrap();
        db.put("k", "stored").await.unwrap();
        assert_eq!(put_of(&watch.recv().await.unwrap()).1, b"stored");
    });
}
