//! Keyspaces that a layer has claimed.

use ebbdb::{Db, Decision, Error, FilterEntry, Keyspace, KeyspaceOptions, Operation, WriteBatch};
use ebbdb_backup::{Location, Target};
use ebbdb_tests::*;
use futures_util::stream;

async fn claimed(db: &Db) -> Keyspace {
    let own = db.keyspace("jobs").await.unwrap().claim("layer").await.unwrap();
    own.write([(&b"drop"[..], "1"), (b"replace", "1"), (b"\xFFdrop", "1")].into_iter().collect())
        .await
        .unwrap();
    own
}

async fn assert_owned(db: &Db, name: &str) {
    let keyspace = db.keyspace(name).await.unwrap();
    assert_fails!(keyspace.delete("k").await, Error::KeyspaceOwned { owner, .. } if owner == "layer");
    assert_eq!(keyspace.count(..).await.unwrap(), 3);
}

#[test]
fn no_other_handle_can_write_in_any_way() {
    run(async || {
        let db = Sim::new(0).open().await;
        let other = db.keyspace("jobs").await.unwrap();
        let earlier = other.transaction();
        earlier.put("k", "v").await.unwrap();
        let (own, mut mixed) = (claimed(&db).await, WriteBatch::new());
        mixed.keyspace(&own).put("a", "1");
        mixed.keyspace(&other).put("b", "2");
        for refused in [
            earlier.commit().await.map(drop),
            other.put("k", "v").await,
            other.delete_range(..).await,
            other.set_ttl("drop", None).await.map(drop),
            other.transaction().write_after(0, mixed.clone()).map(drop),
            db.write(mixed).await.map(drop),
            other.ingest(stream::iter([Ok(("k", "v"))])).await.map(drop),
            other.claim("another").await.map(drop),
        ] {
            assert_fails!(refused, Error::KeyspaceOwned { name, .. } if name == "jobs");
        }
        assert_owned(&db, "jobs").await;
        assert_fails!(db.claim("layer").await, Error::InvalidArgument { .. });
        assert_fails!(other.claim("").await, Error::InvalidArgument { .. });

        db.drop_keyspace("jobs").await.unwrap();
        db.keyspace("jobs").await.unwrap().put("k", "v").await.unwrap();
    });
}

#[test]
fn the_mark_goes_wherever_the_keyspace_does() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(small().retain_changes(1 << 20)).await;
        db.keyspace("jobs").await.unwrap();
        let reader = sim.open_with(small().read_only(true)).await;
        claimed(&db).await;
        db.rename_keyspace("jobs", "work").await.unwrap();
        assert_owned(&db, "work").await;
        reader.refresh().await.unwrap();
        assert_eq!(reader.keyspace("work").await.unwrap().owner(), Some("layer"));

        let reopened = sim.fork(0).open().await;
        assert_owned(&reopened, "work").await;
        assert_eq!(reopened.keyspace("new").await.unwrap().count(..).await.unwrap(), 0);

        let (replica, mut feed) =
            (Sim::new(1).open().await, db.changes_since(&db.oldest_position()));
        let mut claims = 0;
        while let Some(commit) = feed.try_recv().await.unwrap() {
            let is_claim = |op: &Operation<'_>| {
                matches!(op, Operation::ClaimKeyspace { name: "jobs", owner: "layer", .. })
            };
            claims += commit.operations().filter(is_claim).count();
            replica.apply(&commit).await.unwrap();
        }
        assert_eq!(claims, 1);
        assert_owned(&replica, "work").await;

        db.keyspace("other").await.unwrap().claim("layer").await.unwrap();
        let store = std::sync::Arc::new(ebbdb_backup::object_store::memory::InMemory::new());
        let repository = Location::new(store, "").repository("db").unwrap();
        repository.back_up(&db).await.unwrap();
        for exists in [false, true] {
            let target = Sim::new(2);
            if exists {
                target.open().await.close().await.unwrap();
            }
            repository
                .restore_keyspace(Sim::PATH, "work", Target::Latest, target.on(small()))
                .await
                .unwrap();
            assert_owned(&target.open().await, "work").await;
        }
    });
}

#[test]
fn only_its_own_filter_sees_it_and_that_can_only_drop() {
    let filter = |entry: &FilterEntry<'_>| {
        Ok(if entry.key().ends_with(b"drop") {
            Decision::Drop
        } else {
            Decision::Replace(b"2".to_vec())
        })
    };
    run(async move || {
        let db = Sim::new(0).open_with(small().compaction_filter(filter)).await;
        claimed(&db).await.compact_range(..).await.unwrap();
        assert_owned(&db, "jobs").await;

        let options =
            small().keyspace("jobs", KeyspaceOptions::default().compaction_filter(filter));
        let db = Sim::new(0).open_with(options.clone().retain_changes(1 << 20)).await;
        assert_fails!(claimed(&db).await.compact_range(..).await, Error::Filter { .. });
        assert_owned(&db, "jobs").await;

        let own = claimed(&Sim::new(0).open_with(options).await).await;
        assert_fails!(own.compact_range(..).await, Error::Filter { key, .. } if key == "replace");
        let left = own.get_many([&b"drop"[..], b"replace", b"\xFFdrop"]).await.unwrap();
        assert_eq!(left, [None, Some("1".into()), Some("1".into())]);
    });
}

#[test]
fn a_batch_joins_a_transaction_whole_and_only_if_nothing_came_between() {
    run(async || {
        let db = Db::open_in_memory().await.unwrap();
        let (txn, batch) = (db.transaction(), WriteBatch::from_iter([("a", "1"), ("b", "2")]));
        let count = txn.write_count().unwrap();
        txn.clone().put("a", "0").await.unwrap();
        assert!(!txn.write_after(count, batch.clone()).unwrap());
        let mut failing = batch.clone();
        failing.merge("c", "without an operator");
        assert!(txn.write_after(1, failing).is_err() && txn.count(..).await.unwrap() == 1);
        assert!(txn.write_after(1, batch).unwrap());
        assert_eq!(txn.get("a").await.unwrap().unwrap(), "1");
        txn.commit().await.unwrap();
        assert_eq!(db.count(..).await.unwrap(), 2);
    });
}
