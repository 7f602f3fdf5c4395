//! A sync holds up only the writes that must wait for it.

use std::pin::pin;

use ebbdb::{Durability, Error, Options, TransactOptions};
use ebbdb_tests::*;
use tokio::sync::Notify;

#[test]
fn writes_go_on_while_sync_waits_for_the_disk_and_a_later_sync_is_its_own() {
    run_on_both(async || {
        let disk = Disk::new();
        let db = disk.open_with(Options::default()).await;
        fill(&db, 0..1, 100).await;
        let trap = disk.spy.trap(LOG, Call::is_sync);
        let mut first = pin!(db.sync());
        assert!(poll_once(&mut first).await.is_pending());
        trap.sprung().await;
        for (key, value) in pairs(1..1000, 100) {
            db.put(key, value).await.unwrap();
        }
        let mut second = pin!(db.sync());
        assert!(poll_once(&mut second).await.is_pending());
        assert!(poll_once(&mut first).await.is_pending());

        let failures = disk.spy.fail(LOG, Call::is_sync);
        drop(trap);
        first.await.unwrap();
        assert!(second.await.unwrap_err().outcome_unknown());
        assert_eq!(failures.get(), 1);
        disk.spy.clear();
        db.resume().await.unwrap();
        db.close().await.unwrap();
        assert_holds(&disk.open().await, &pairs(0..1000, 100)).await;
    });
}

#[test]
fn a_close_answers_the_syncs_that_it_has_accepted() {
    run(async || {
        let disk = Disk::new();
        let db = disk.open().await;
        fill(&db, 0..1, 100).await;
        let trap = disk.spy.trap(LOG, Call::is_sync);
        let (mut first, mut second) = (pin!(db.sync()), pin!(db.sync()));
        assert!(poll_once(&mut first).await.is_pending());
        trap.sprung().await;
        db.put("k", "v").await.unwrap();
        assert!(poll_once(&mut second).await.is_pending());
        let mut close = pin!(db.close());
        assert!(poll_once(&mut close).await.is_pending());
        assert_fails!(db.sync().await, Error::Closed);
        drop(trap);
        tokio::try_join!(close, first, second).unwrap();
    });
}

#[test]
fn a_write_that_is_queued_before_a_synced_one_does_not_wait_for_its_sync() {
    run(async || {
        let disk = Disk::new();
        let db = disk.open().await;
        let trap = disk.spy.trap(LOG, Call::is_sync);
        let mut plain = pin!(db.put("plain", "v"));
        let mut synced = pin!(db.write_with(batch_of(&pairs(0..1, 8)), Durability::Sync));
        assert!(poll_once(&mut plain).await.is_pending());
        assert!(poll_once(&mut synced).await.is_pending());
        plain.await.unwrap();
        trap.sprung().await;
        assert_eq!(read(&db, key(0)).await, None);
        drop(trap);
        synced.await.unwrap();
    });
}

#[test]
fn writes_go_on_during_a_sync_while_a_transaction_holds_a_lock() {
    run(async || {
        let disk = Disk::new();
        let db = disk.open_with(Options::default()).await;
        fill(&db, 0..1, 100).await;
        let has_read = &Notify::new();
        let holder =
            db.transact_with(TransactOptions::default().exclusive(true), |txn| async move {
                txn.get("unrelated").await?;
                has_read.notify_one();
                std::future::pending::<Result<(), Error>>().await
            });
        let others = async {
            has_read.notified().await;
            let trap = disk.spy.trap(LOG, Call::is_sync);
            let mut sync = pin!(db.sync());
            assert!(poll_once(&mut sync).await.is_pending());
            trap.sprung().await;
            for (key, value) in pairs(1..100, 100) {
                db.put(key, value).await.unwrap();
            }
            drop(trap);
            sync.await.unwrap();
        };
        tokio::select! {
            ended = holder => panic!("{ended:?}"),
            () = others => {}
        }
    });
}
