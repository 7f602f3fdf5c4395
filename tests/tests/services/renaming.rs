//! Renaming keyspaces, and opening only those that exist.

use ebbdb::{Durability, Error, Fault};
use ebbdb_tests::*;

use crate::services::support::{format_version, text};

#[test]
fn a_rename_refuses_a_taken_name_unless_it_is_to_replace() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        assert_eq!(db.existing_keyspace("new").await.unwrap(), None);
        assert_fails!(db.rename_keyspace("new", "index").await, Error::KeyspaceNotFound { name, .. } if name == "new");
        let [new, index] =
            [db.keyspace("new").await, db.keyspace("index").await].map(Result::unwrap);
        new.put("k", "new").await.unwrap();
        assert_fails!(db.rename_keyspace("new", "index").await, Error::KeyspaceExists { name, .. } if name == "index");
        assert_fails!(db.rename_keyspace("new", "").await, Error::InvalidArgument { .. });
        db.rename_keyspace_replacing("new", "new").await.unwrap();

        let mut watch = index.watch("");
        db.rename_keyspace_replacing("new", "index").await.unwrap();
        assert_fails!(index.get("k").await, Error::KeyspaceDropped { .. });
        watch.recv().await.unwrap();
        assert_fails!(watch.recv().await, Error::KeyspaceDropped { .. });
        assert_eq!(db.existing_keyspace("index").await.unwrap().unwrap(), new);
        assert_eq!((text(&new, "k").await.unwrap(), format_version(&sim)), ("new".to_owned(), 1));

        db.drop_keyspace("index").await.unwrap();
        assert_fails!(new.put("k", "v").await, Error::KeyspaceDropped { .. });
    });
}

#[test]
fn a_swap_is_whole_or_absent_after_a_power_loss_at_any_point() {
    run(async || {
        let mut outcomes = std::collections::BTreeSet::new();
        for seed in seeds(60) {
            let sim = Sim::new(seed);
            let db = sim.open_with(small().durability(Durability::Sync)).await;
            for name in ["index", "new"] {
                db.keyspace(name).await.unwrap().put(name, "v").await.unwrap();
            }
            sim.fs.inject(Fault::power_loss().nth(1 + seed % 12));
            let is_acknowledged = db.rename_keyspace_replacing("new", "index").await.is_ok();
            let _ = db.close().await;
            sim.fs.clear_faults();

            let db = sim.open().await;
            let is_swapped = db.existing_keyspace("new").await.unwrap().is_none();
            let expected = text_pairs(&[(if is_swapped { "new" } else { "index" }, "v")]);
            assert_same(&collect(db.keyspace("index").await.unwrap().iter()).await, &expected);
            assert!(is_swapped || !is_acknowledged);
            outcomes.insert(is_swapped);
        }
        assert_eq!(outcomes.len(), 2);
    });
}

#[test]
fn a_name_is_never_missing_while_it_is_replaced() {
    run_on(multi_thread, async || {
        let db = Sim::new(0).open().await;
        db.keyspace("index").await.unwrap();
        let other = db.clone();
        let swaps = tokio::spawn(async move {
            for _ in 0..300 {
                other.keyspace("new").await.unwrap();
                other.rename_keyspace_replacing("new", "index").await.unwrap();
            }
        });
        while !swaps.is_finished() {
            assert!(db.existing_keyspace("index").await.unwrap().is_some());
        }
        swaps.await.unwrap();
    });
}
