//! Keyspaces.

use ebbdb::{Db, Error, Options, Work, WriteBatch};
use ebbdb_tests::*;

use crate::services::support::{stored_bytes, text};

#[test]
fn they_are_separate_listed_and_kept_under_either_order() {
    run(async || {
        for options in [small(), small().comparator(Reverse)] {
            let sim = Sim::new(0);
            let mut db = sim.open_with(options.clone()).await;
            for name in ["b", "a", "c"] {
                let keyspace = db.keyspace(name).await.unwrap();
                assert_eq!(keyspace.name(), name);
                keyspace.put("", name).await.unwrap();
            }
            db.put("", "default").await.unwrap();
            db.keyspace("b").await.unwrap().delete_range(..).await.unwrap();
            for _ in 0..2 {
                assert_eq!(db.keyspaces().await.unwrap(), ["a", "b", "c"]);
                assert_holds(&db, &text_pairs(&[("", "default")])).await;
                for (name, held) in [("a", &[("", "a")][..]), ("b", &[]), ("c", &[("", "c")])] {
                    let keyspace = db.keyspace(name).await.unwrap();
                    assert_both_ways(|| keyspace.iter(), &text_pairs(held)).await;
                }
                db.close().await.unwrap();
                db = sim.open_with(options.clone()).await;
            }
        }
    });
}

#[test]
fn batches_snapshots_and_transactions_span_them() {
    run(async || {
        let db = Db::open_in_memory().await.unwrap();
        let (a, b) = (db.keyspace("a").await.unwrap(), db.keyspace("b").await.unwrap());
        let mut batch = WriteBatch::new();
        batch.put("k", "home").keyspace(&b).put("k", "b");
        batch.keyspace(&db).put("k", "default");
        a.write(batch).await.unwrap();
        let before = db.snapshot();

        let txn = a.transaction();
        let moved = txn.get("k").await.unwrap().unwrap();
        txn.delete("k").await.unwrap();
        txn.keyspace(&b).put("k", moved).await.unwrap();
        txn.commit().await.unwrap();

        assert_eq!((text(&a, "k").await, text(&b, "k").await), (None, Some("home".into())));
        for (keyspace, old) in [(&a, "home"), (&b, "b"), (&*db, "default")] {
            assert_eq!(before.keyspace(keyspace).get("k").await.unwrap().unwrap(), old);
        }
    });
}

#[test]
fn bad_names_and_keyspaces_of_another_database_are_refused() {
    run(async || {
        let (db, other) = (Sim::new(0).open().await, Sim::new(1).open().await);
        assert_fails!(db.keyspace("").await, Error::InvalidArgument { .. });
        assert_fails!(db.keyspace(&"n".repeat(256)).await, Error::InvalidArgument { .. });
        let own = db.keyspace(&"n".repeat(255)).await.unwrap();
        let foreign = other.keyspace("foreign").await.unwrap();

        // Each is the first of its database, so only their origin tells them apart.
        for (first, second) in [(&own, &foreign), (&foreign, &own)] {
            let mut batch = WriteBatch::new();
            batch.keyspace(first).put("k", "v");
            batch.keyspace(second).put("l", "v");
            assert_fails!(db.write(batch).await, Error::InvalidArgument { .. });
        }
        let (snapshot, txn) = (db.snapshot().keyspace(&foreign), db.transaction());
        assert_fails!(snapshot.get("k").await, Error::InvalidArgument { .. });
        assert_fails!(txn.keyspace(&foreign).put("k", "v").await, Error::InvalidArgument { .. });
        assert_eq!(own.first().await.unwrap(), None);
    });
}

#[test]
fn racing_creations_give_one_keyspace() {
    run(async || {
        let db = Db::open_in_memory().await.unwrap();
        let (first, second) = tokio::try_join!(db.keyspace("a"), db.keyspace("a")).unwrap();
        first.put("k", "v").await.unwrap();
        assert_eq!(text(&second, "k").await.unwrap(), "v");
    });
}

#[test]
fn ten_thousand_take_the_files_and_tasks_of_one_and_no_buffers() {
    const COUNT: usize = 10_000;
    async fn footprint(keyspaces: usize) -> (usize, usize, usize) {
        let (sim, tasks_before) = (Sim::new(0), task_count());
        let options = Options::default().memory_budget(8 * MIB);
        let db = sim.open_with(options.clone()).await;
        for i in 0..COUNT {
            let keyspace = db.keyspace(&(i % keyspaces).to_string()).await.unwrap();
            keyspace.put(key(i), value(i, 20)).await.unwrap();
        }
        db.compact_range(..).await.unwrap();
        db.close().await.unwrap();

        let db = sim.open_with(options).await;
        assert_eq!(db.keyspaces().await.unwrap().len(), keyspaces);
        for i in 0..keyspaces {
            let keyspace = db.keyspace(&i.to_string()).await.unwrap();
            let last = i + COUNT - keyspaces;
            assert_eq!(keyspace.first().await.unwrap().unwrap().0, key(i));
            assert_eq!(keyspace.last().await.unwrap().unwrap().0, key(last));
        }
        let footprint =
            (sim.fs.files().len(), task_count() - tasks_before, db.stats().memory_bytes);
        db.close().await.unwrap();
        footprint
    }
    run(async || {
        let (many, one) = (footprint(COUNT).await, footprint(1).await);
        assert_eq!((many.0, many.1), (one.0, one.1));
        // The blocks that hold their names are cached like any others.
        assert!(many.2 < one.2 + 64 * COUNT, "{} bytes against {}", many.2, one.2);
    });
}

#[test]
fn old_handles_of_a_dropped_one_fail_even_if_the_name_returns() {
    run(async || {
        let db = Db::open_in_memory().await.unwrap();
        let old = db.keyspace("a").await.unwrap();
        old.write(batch_of(&pairs(0..1000, 10))).await.unwrap();
        let (snapshot, mut scan, mut cursor) = (old.snapshot(), old.iter(), old.cursor());
        scan.try_next().await.unwrap();
        let (txn, mut batch) = (old.transaction(), WriteBatch::new());
        txn.put("k", "v").await.unwrap();
        batch.put("k", "v").keyspace(&old).put("k", "v");

        assert!(db.drop_keyspace("a").await.unwrap());
        assert!(!db.drop_keyspace("a").await.unwrap());
        assert!(db.keyspaces().await.unwrap().is_empty());
        let new = db.keyspace("a").await.unwrap();

        let errors = [
            old.get("k").await.err(),
            old.get_many(["k"]).await.err(),
            old.put("k", "v").await.err(),
            old.write(WriteBatch::new()).await.err(),
            old.compare_and_swap("k", None, None).await.err(),
            old.compact_range(..).await.err(),
            old.watch("").recv().await.err(),
            snapshot.first().await.err(),
            try_collect(scan).await.err(),
            cursor.next().await.err(),
            txn.commit().await.err(),
            db.write(batch).await.err(),
        ];
        for (at, error) in errors.iter().enumerate() {
            let is_clear =
                matches!(error, Some(Error::KeyspaceDropped { name, .. }) if name == "a");
            assert!(is_clear, "call {at} gave {error:?}");
        }
        assert_eq!((new.first().await.unwrap(), db.first().await.unwrap()), (None, None));
    });
}

#[test]
fn a_dropped_one_gives_its_space_back_with_no_more_writes() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        let doomed = db.keyspace("doomed").await.unwrap();
        for (key, value) in pairs(0..1000, KIB).into_iter().chain(pairs(1000..1050, 16 * KIB)) {
            doomed.put(key, value).await.unwrap();
        }
        db.put("k", "v").await.unwrap();
        doomed.compact_range(..).await.unwrap();
        assert!(stored_bytes(&sim) > MIB);
        assert!(db.approximate_size(..).await.unwrap() < 64 * KIB as u64);

        db.drop_keyspace("doomed").await.unwrap();
        until_quiet().await;
        assert!(stored_bytes(&sim) < 64 * KIB, "{} bytes", stored_bytes(&sim));
        assert_holds(&db, &text_pairs(&[("k", "v")])).await;
    });
}

#[test]
fn one_that_is_cleared_or_dropped_during_compaction_stays_so() {
    run_paused(async || {
        for drops in [false, true] {
            let sim = Sim::new(0);
            let db = sim.open().await;
            let (a, hold) = (db.keyspace("a").await.unwrap(), sim.fs.hold(Work::Compaction));
            for _ in 0..LEVEL0_TRIGGER {
                a.write(batch_of(&pairs(0..100, 100))).await.unwrap();
                db.flush().await.unwrap();
            }
            hold.reached().await;
            if drops {
                db.drop_keyspace("a").await.unwrap();
            } else {
                a.delete_range(..).await.unwrap();
            }
            let crashed_early = sim.fork(1);
            hold.release();
            until_compacted(&db).await;
            db.close().await.unwrap();
            for sim in [crashed_early, sim] {
                let db = sim.open().await;
                assert_eq!(db.keyspaces().await.unwrap().is_empty(), drops);
                assert_eq!(db.keyspace("a").await.unwrap().first().await.unwrap(), None);
            }
        }
    });
}

#[test]
fn a_quiet_one_pins_no_log_and_survives_beside_a_busy_one() {
    run(async || {
        for fate in ["kept", "cleared", "dropped"] {
            let sim = Sim::new(0);
            let db = sim.open().await;
            let quiet = db.keyspace("quiet").await.unwrap();
            quiet.put("early", "v").await.unwrap();
            match fate {
                "cleared" => quiet.delete_range(..).await.unwrap(),
                "dropped" => assert!(db.drop_keyspace("quiet").await.unwrap()),
                _ => {}
            }
            let rare = db.keyspace("rare").await.unwrap();
            for round in 0..20 {
                fill(&db, round * 100..(round + 1) * 100, KIB).await;
                rare.put(key(round), value(round, 8)).await.unwrap();
                assert!(sim.files(LOG).len() <= 4, "{:?}", sim.files(LOG));
            }
            let db = sim.fork(1).open().await;
            assert_same(&collect(db.iter()).await, &pairs(0..2000, KIB));
            let rare = db.keyspace("rare").await.unwrap();
            assert_same(&collect(rare.iter()).await, &pairs(0..20, 8));
            let quiet = db.keyspace("quiet").await.unwrap();
            assert_eq!(text(&quiet, "early").await.is_some(), fate == "kept");
        }
    });
}
