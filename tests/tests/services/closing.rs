//! The close and cancellation contract, on the handles and calls of these features.

use ebbdb::{Append, Db, Error, Work};
use ebbdb_tests::*;
use futures_util::{StreamExt, stream};

use crate::services::support::{MINUTE, number, stream_of};

#[test]
fn every_call_fails_as_closed_and_no_handle_keeps_the_directory() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(small().merge_operator(Append)).await;
        let a = db.keyspace("a").await.unwrap();
        a.put("k", "v").await.unwrap();
        let (txn, (snapshot, mut watch)) = (a.transaction(), a.snapshot_and_watch(""));
        txn.put("k", "uncommitted").await.unwrap();
        let mut keys = txn.iter().keys();
        db.close().await.unwrap();
        assert_eq!((sim.fs.open_files(), task_count()), (0, 0));

        let reopened = sim.open().await;
        let errors = [
            db.keyspace("a").await.err(),
            db.keyspaces().await.err(),
            db.drop_keyspace("a").await.err(),
            db.checkpoint("/copy").await.err(),
            a.get_many([""; 0]).await.err(),
            a.last().await.err(),
            a.put_with_ttl("k", "v", MINUTE).await.err(),
            a.merge("k", "v").await.err(),
            a.compare_and_swap("k", None, None).await.err(),
            a.transact(|_| async { Ok(()) }).await.err(),
            a.ingest(stream_of(Vec::new())).await.err(),
            a.watch("").recv().await.err(),
            watch.recv().await.err(),
            snapshot.get_many(["k"]).await.err(),
            reopened.snapshot().keyspace(&a).get("k").await.err(),
            keys.try_next().await.err(),
            txn.get("k").await.err(),
            txn.put("k", "v").await.err(),
            txn.clone().commit().await.err(),
        ];
        assert!(errors.iter().all(|error| matches!(error, Some(Error::Closed))), "{errors:?}");
        let new = reopened.keyspace("a").await.unwrap();
        assert_eq!(new.get("k").await.unwrap().unwrap(), "v");
        std::thread::spawn(move || drop((db, a, txn, snapshot, watch, keys))).join().unwrap();
    });
}

#[test]
fn each_handle_alone_keeps_the_database_open() {
    run_paused(async || {
        for kind in 0..3 {
            let db = Db::open_in_memory().await.unwrap();
            let handle: Box<dyn Send + Sync> = match kind {
                0 => Box::new(db.keyspace("a").await.unwrap()),
                1 => Box::new(db.transaction()),
                _ => Box::new(db.watch("")),
            };
            let mut closed = Box::pin(db.closed());
            drop(db);
            assert_waits("the close", &mut closed).await;
            drop(handle);
            closed.await;
        }
    });
}

#[test]
fn close_ends_a_watch_and_an_ingest_that_wait_for_input() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        let (mut watch, loader) = (db.watch(""), db.clone());
        let watcher = tokio::spawn(async move { watch.recv().await });
        let input = stream_of(pairs(0..500, 200)).chain(stream::pending());
        let loader = tokio::spawn(async move { loader.ingest(input).await });
        until_quiet().await;
        db.close().await.unwrap();
        until_quiet().await;
        assert!(watcher.is_finished() && loader.is_finished());
        assert_fails!(watcher.await.unwrap(), Error::Closed);
        assert_fails!(loader.await.unwrap(), Error::Closed);
        assert_eq!(sim.files(TABLE).len(), 0);
    });
}

#[test]
fn futures_that_are_no_longer_polled_do_not_hold_up_a_close() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        fill(&db, 0..100, 100).await;
        db.flush().await.unwrap();
        let holds = [Work::Ingest, Work::Checkpoint, Work::Read].map(|work| sim.fs.hold(work));
        let mut ingest = Box::pin(db.ingest(stream_of(pairs(100..600, 200))));
        let mut checkpoint = Box::pin(db.checkpoint("/copy"));
        let mut get_many = Box::pin(db.get_many((0..100).map(key)));
        assert_waits("the ingest", &mut ingest).await;
        assert_waits("the checkpoint", &mut checkpoint).await;
        assert_waits("get_many", &mut get_many).await;
        drop(holds);
        db.close().await.unwrap();
        assert_fails!(ingest.await, Error::Closed);
        assert_fails!(checkpoint.await, Error::Closed);
        assert_fails!(get_many.await, Error::Closed);
        assert_holds(&sim.open().await, &pairs(0..100, 100)).await;
    });
}

#[test]
fn transactions_that_race_a_close_are_kept_exactly_if_acknowledged() {
    run_on_both(async || {
        let disk = Disk::new();
        let mut acknowledged = 0;
        for _ in 0..5 {
            let db = disk.open().await;
            assert_eq!(number(db.get("n").await.unwrap()), acknowledged);
            let mut watch = db.watch("n");
            let tasks = [(); 4].map(|()| tokio::spawn(count_until_closed(db.clone())));
            let mut changes = i64::from(watch.recv().await.is_ok());
            db.close().await.unwrap();
            while watch.recv().await.is_ok() {
                changes += 1;
            }
            let before = acknowledged;
            for task in tasks {
                acknowledged += task.await.unwrap();
            }
            if matches!(watch.recv().await, Err(Error::Closed)) {
                assert_eq!(changes, acknowledged - before);
            }
        }
    });
}

async fn count_until_closed(db: Db) -> i64 {
    let mut acknowledged = 0;
    loop {
        let add = db.transact(|txn| async move {
            txn.put("n", (number(txn.get("n").await?) + 1).to_le_bytes()).await
        });
        match add.await {
            Ok(()) => acknowledged += 1,
            Err(Error::Closed) => return acknowledged,
            Err(error) => panic!("{error}"),
        }
    }
}

#[test]
fn a_call_dropped_at_any_poll_happens_whole_or_not_at_all() {
    run_paused(async || {
        let input = pairs(0..200, 200);
        for call in ["ingest", "checkpoint", "create", "drop"] {
            for polls in 0.. {
                let sim = Sim::new(polls as u64);
                let db = sim.open().await;
                let a = db.keyspace("a").await.unwrap();
                a.put("k", "v").await.unwrap();
                let finished = drop_after(polls, async {
                    match call {
                        "ingest" => db.ingest(stream_of(input.clone())).await.map(drop),
                        "checkpoint" => db.checkpoint("/copy").await.map(drop),
                        "create" => db.keyspace("b").await.map(drop),
                        _ => db.drop_keyspace("a").await.map(drop),
                    }
                });
                let finished = finished.await.transpose().unwrap().is_some();
                db.sync().await.unwrap();
                let (names, found) = (db.keyspaces().await.unwrap(), collect(db.iter()).await);
                assert!(found.is_empty() || found == input, "{call} after {polls} polls");
                assert_eq!(a.get("k").await.is_ok(), !names.is_empty());
                db.close().await.unwrap();

                let db = sim.open().await;
                assert_eq!(db.keyspaces().await.unwrap(), names);
                assert_same(&collect(db.iter()).await, &found);
                if sim.fs.files().iter().any(|file| file.starts_with("/copy")) {
                    let copy = Db::open_with("/copy", small().file_system(sim.fs.clone())).await;
                    let a = copy.unwrap().keyspace("a").await.unwrap();
                    assert_eq!(a.get("k").await.unwrap().unwrap(), "v");
                }
                if finished {
                    break;
                }
            }
        }
    });
}
