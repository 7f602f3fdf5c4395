//! Indexes agree with their records, whatever the program's releases do.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use ebbdb::{Db, Decision, FilterEntry, KeyspaceOptions, Operation};
use ebbdb_tests::*;
use ebbdb_typed::{Batch, Error, Index, Inspector, Iter, PageToken, Schema, TypedKeyspace};
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt};

use super::assert_names;

const RECORDS: u32 = 3000;
/// The one record for which [`edited`] gives another key.
const ODD: u32 = 1234;

type Scan<'a> = &'a dyn Fn() -> Iter<u32, u32>;

fn schema() -> Schema<u32, u32> {
    Schema::new("numbers")
}

fn original() -> Index<u32, u32> {
    Index::unique("value", |value: &u32| [*value])
}

fn edited() -> Index<u32, u32> {
    Index::unique("value", |value: &u32| [if *value == ODD { RECORDS } else { *value }])
}

/// Also gives how often its function has been called.
fn counted(key_of: fn(u32) -> u32) -> (Index<u32, u32>, Arc<AtomicUsize>) {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&calls);
    let keys_of = move |value: &u32| {
        counter.fetch_add(1, SeqCst);
        [key_of(*value)]
    };
    (Index::new("counted", keys_of), calls)
}

async fn filled(schema: Schema<u32, u32>) -> (Db, TypedKeyspace<u32, u32>) {
    let db = Sim::new(0).open_with(small().write_buffer_size(MIB).retain_changes(1 << 30)).await;
    let (numbers, mut batch) = (schema.open(&db).await.unwrap(), Batch::new());
    (0..RECORDS).for_each(|id| _ = batch.put(&numbers, id, &id));
    batch.commit(&db).await.unwrap();
    (db, numbers)
}

async fn states(numbers: &TypedKeyspace<u32, u32>) -> Vec<&'static str> {
    let typed = Inspector::open(numbers.raw()).await.unwrap().unwrap();
    typed.indexes().await.unwrap().iter().map(|index| index.state).collect()
}

#[test]
fn a_new_version_is_built_and_a_forgotten_one_is_caught_at_either_end() {
    run_paused(async || {
        let (db, _) = filled(schema().index(&original())).await;
        let versioned = edited().version(1);
        let numbers = schema().index(&versioned).open(&db).await.unwrap();
        assert_eq!(numbers.get_by(&versioned, RECORDS).await.unwrap(), Some((ODD, ODD)));
        assert_names(numbers.get_by(&edited(), RECORDS).await, &["not opened with"]);
        drop(numbers);

        for changed in [0, RECORDS - 1] {
            schema().index(&original()).open(&db).await.unwrap();
            let index =
                Index::unique("value", move |value: &u32| (*value != changed).then_some(*value));
            let numbers = schema().index(&index).open(&db).await.unwrap();
            assert!(numbers.verify().await.unwrap().is_sound());
            assert_names(
                schema().index(&original()).open(&db).await,
                &["open handle", "other keys"],
            );
        }
    });
}

#[test]
fn a_write_that_misses_its_entry_has_the_index_rebuilt() {
    run_paused(async || {
        let (db, _) = filled(schema().index(&original())).await;
        let numbers = schema().index(&edited()).open(&db).await.unwrap();
        let txn = db.transaction();
        numbers.within(&txn).set_ttl(ODD, None).await.unwrap();
        // Until then the records are searched, also for duplicates.
        assert_eq!(
            numbers.within(&txn).get_by(&edited(), RECORDS).await.unwrap(),
            Some((ODD, ODD))
        );
        assert_fails!(numbers.within(&txn).put(RECORDS, &RECORDS).await, Error::NotUnique { .. });
        drop(txn);
        until_quiet().await;
        assert!(numbers.verify().await.unwrap().is_sound());
    });
}

#[test]
fn a_rebuild_in_the_background_does_not_keep_the_database_open() {
    run_paused(async || {
        let db = filled(schema().index(&original())).await.0;
        let numbers = schema().index(&edited()).open(&db).await.unwrap();
        let (txn, detached) = (db.transaction(), db.detached());
        numbers.within(&txn).set_ttl(ODD, None).await.unwrap();
        drop((txn, numbers, db));
        assert_fails!(detached.get("k").await, ebbdb::Error::Closed);
    });
}

#[test]
fn verify_finds_what_no_sample_does_and_mends_it() {
    run_paused(async || {
        let (db, _) = filled(schema().index(&original())).await;
        let numbers = schema().index(&edited()).open(&db).await.unwrap();
        let found = numbers.verify().await.unwrap();
        assert_eq!(
            (found.records, found.indexes[0].missing, found.indexes[0].orphaned),
            (3000, 1, 1)
        );
        assert!(numbers.verify().await.unwrap().is_sound());
        assert_eq!(numbers.get_by(&edited(), RECORDS).await.unwrap(), Some((ODD, ODD)));
    });
}

#[test]
fn a_transaction_of_an_earlier_handle_cannot_write_past_a_new_index() {
    run_paused(async || {
        let (db, numbers) = filled(schema()).await;
        let txn = db.transaction();
        numbers.within(&txn).put(1, &RECORDS).await.unwrap();
        drop(numbers);
        schema().index(&original()).open(&db).await.unwrap();
        assert_fails!(txn.commit().await, ebbdb::Error::Conflict);
    });
}

#[test]
fn a_build_goes_on_where_it_was_and_drop_index_rebuilds_once() {
    run_paused(async || {
        let ((db, _), (index, calls)) = (filled(schema()).await, counted(|value| value));
        let mut feed = db.changes_since(&db.position());
        tokio::select! {
            biased;
            () = async { for _ in 0..9 { feed.recv().await.unwrap(); } } => {}
            _ = schema().index(&index).open(&db) => panic!("it has ended too soon"),
        }
        calls.store(0, SeqCst);
        let calls_of = async |schema: Schema<u32, u32>| {
            schema.index(&index).open(&db).await.unwrap();
            calls.swap(0, SeqCst)
        };
        // 256 records and 256 entries.
        const SAMPLE: usize = 512;
        assert!(calls_of(schema()).await <= RECORDS as usize - 8 * 256 + SAMPLE);
        assert!(calls_of(schema().drop_index("counted")).await > RECORDS as usize);
        let before = db.position();
        assert!(calls_of(schema().drop_index("counted")).await <= SAMPLE);
        assert_eq!(db.position(), before);
        assert!(calls_of(schema()).await <= SAMPLE);
        assert!(calls_of(schema().drop_index("counted")).await > RECORDS as usize);
    });
}

#[test]
fn a_page_reads_only_its_own_records() {
    run_paused(async || {
        let (index, calls) = counted(|value| value % 2);
        let (_db, numbers) = filled(schema().index(&index)).await;
        let evens = Vec::from_iter((0..RECORDS).step_by(2));
        let scans: [(Scan<'_>, Vec<u32>); 3] = [
            (&|| numbers.find_by(&index, 0), evens.clone()),
            (&|| numbers.find_by(&index, 0).rev(), evens.iter().rev().copied().collect()),
            (&|| numbers.range(5..105).rev(), (5..105).rev().collect()),
        ];
        for (scan, all) in scans {
            let mut token = None::<String>;
            for expected in all.chunks(50).chain([&[][..]]) {
                calls.store(0, SeqCst);
                let mut page = token
                    .iter()
                    .fold(scan(), |scan, token| scan.after(&token.parse().unwrap()))
                    .keys();
                let found: Vec<_> = page.by_ref().take(50).try_collect().await.unwrap();
                assert!(found == expected && calls.load(SeqCst) <= 50);
                token = page.token().map(|token| token.to_string());
            }
        }
        // A token cannot lead out of the scan that it is given to.
        let mut evens = numbers.find_by(&index, 0);
        evens.try_next().await.unwrap();
        let token = evens.token().unwrap();
        assert_eq!(numbers.find_by(&index, 1).after(&token).keys().total().await.unwrap(), 1500);
        assert_eq!(numbers.find_by(&index, 1).rev().after(&token).keys().total().await.unwrap(), 0);
        assert_fails!(numbers.iter().after(&token).try_next().await, Error::Invalid { .. });
        assert_fails!("x".parse::<PageToken>(), Error::Invalid { .. });
        assert_eq!(evens.rev().keys().total().await.unwrap(), 1499);
    });
}

#[test]
fn a_large_delete_is_one_commit_of_records_and_small_ones_of_entries() {
    run_paused(async || {
        let (db, numbers) = filled(schema().index(&original())).await;
        let mut feed = db.changes_since(&db.position());
        numbers.delete_range(10..2000).await.unwrap();
        let mut ranges = 0;
        while let Some(commit) = feed.try_recv().await.unwrap() {
            assert!(commit.operations().count() <= 256);
            ranges += commit
                .operations()
                .filter(|op| matches!(op, Operation::DeleteRange { .. }))
                .count();
        }
        let found = numbers.verify().await.unwrap();
        assert!(ranges == 1 && found.is_sound() && found.indexes[0].entries == 1010, "{found:?}");

        tokio::select! {
            biased;
            _ = feed.recv() => {}
            _ = numbers.delete_range(2000..) => panic!("it has ended too soon"),
        }
        assert_eq!(numbers.iter_by(&original()).keys().total().await.unwrap(), 10);
        drop(numbers);
        let found = schema().index(&original()).open(&db).await.unwrap().verify().await.unwrap();
        assert!(found.is_sound() && found.indexes[0].entries == 10, "{found:?}");
    });
}

#[test]
fn a_replica_that_is_ahead_searches_in_several_passes_and_builds_once_it_writes() {
    run_paused(async || {
        let (db, numbers) = filled(schema()).await;
        // So long that they do not fit into one search.
        let long = Index::new("long", |value: &u32| [(*value % 7, "x".repeat(4 * KIB))]);
        let replica = Sim::new(1).open_with(ebbdb::Options::default().replica(true)).await;
        let copy = schema().index(&long).open(&replica).await.unwrap();
        let mut feed = db.changes_since(&db.oldest_position());
        while let Some(commit) = feed.try_recv().await.unwrap() {
            replica.apply(&commit).await.unwrap();
        }
        let mut sorted = Vec::from_iter(0..RECORDS);
        sorted.sort_by_key(|value| value % 7);
        assert_eq!(copy.iter_by(&long).keys().try_collect::<Vec<_>>().await.unwrap(), sorted);
        sorted.reverse();
        assert_eq!(copy.iter_by(&long).rev().keys().try_collect::<Vec<_>>().await.unwrap(), sorted);
        assert!(collect(copy.raw().iter()).await == collect(numbers.raw().iter()).await);

        copy.delete(0).await.unwrap();
        assert_eq!(states(&copy).await, ["complete"]);
    });
}

#[test]
fn a_catalog_key_of_a_later_release_is_refused() {
    run(async || {
        for (key, value) in [
            (&[0xFF, 9][..], ""),
            (&[0xFF, 0, 1], ""),
            (b"\xFF\x01a", "{}"),
            (&[0xFF, 0], "{\"layout\":3}"),
        ] {
            let db = Db::open_in_memory().await.unwrap();
            let raw = schema().open(&db).await.unwrap().raw().claim("ebbdb-typed").await.unwrap();
            raw.put(key, value).await.unwrap();
            assert_names(schema().open(&db).await, &["later ebbdb-typed"]);
        }
    });
}

#[test]
fn counters_lose_no_increment_and_keep_their_range_and_deadline() {
    run_paused(async || {
        let db = Db::open_in_memory().await.unwrap();
        let hits = Schema::<String, u8>::new("hits").open(&db).await.unwrap();
        hits.put_with_expiry("a", &0, std::time::Duration::from_secs(60)).await.unwrap();
        let expiry = hits.expiry("a").await.unwrap();
        join_all((0..100).map(|_| async { hits.increment("a", 1).await.unwrap() })).await;
        let txn = db.transaction();
        join_all((0..100).map(|_| async { hits.within(&txn).increment("a", 1).await.unwrap() }))
            .await;
        txn.commit().await.unwrap();
        assert_fails!(hits.increment("a", 56).await, Error::Overflow { .. });
        assert_fails!(hits.increment("b", -1).await, Error::Overflow { .. });
        assert_eq!(
            (hits.increment("a", 55).await.unwrap(), hits.expiry("a").await.unwrap()),
            (255, expiry)
        );
    });
}

#[test]
fn opens_at_once_and_after_a_filter_do_not_refuse_each_other() {
    run_paused(async || {
        let odd = |entry: &FilterEntry<'_>| {
            Ok(if entry.value()?[0] % 2 == 1 { Decision::Drop } else { Decision::Keep })
        };
        let options =
            small().keyspace("numbers", KeyspaceOptions::default().compaction_filter(odd));
        let db = Sim::new(0).open_with(options).await;
        let numbers = schema().index(&original()).open(&db).await.unwrap();
        for id in 0..20 {
            numbers.put(id, &id).await.unwrap();
        }
        numbers.raw().compact_range(..).await.unwrap();
        let second = schema().index(&original()).open(&db).await.unwrap();
        assert_eq!(second.iter_by(&original()).keys().total().await.unwrap(), 10);
        drop((numbers, second));

        let doubled = Index::unique("value", |value: &u32| [2 * value]);
        for numbers in join_all([(); 3].map(|()| schema().index(&doubled).open(&db))).await {
            assert!(numbers.unwrap().verify().await.unwrap().is_sound());
        }
    });
}
