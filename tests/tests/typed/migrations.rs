//! Numbered migrations.

use std::time::Duration;

use ebbdb::{Db, Fault, Operation};
use ebbdb_tests::*;
use ebbdb_typed::{Event, Index, Json, Result, Schema, TypedKeyspace};
use futures_util::TryStreamExt;

use super::assert_names;

const HOUR: Duration = Duration::from_secs(3600);
const RECORDS: u32 = 1000;

fn first() -> Schema<u32, u32> {
    Schema::new("prices")
}

/// The same type with another meaning, so a record that is migrated twice or never would not show otherwise.
fn second() -> Schema<u32, u32> {
    first().migration(1, |euros: u32| euros * 100)
}

fn third() -> Schema<u32, String> {
    Schema::new("prices")
        .migration(1, |euros: u32| euros * 100)
        .migration(2, |cents: u32| format!("{cents} ct"))
}

fn by_value() -> Index<u32, u32> {
    Index::unique("value", |value: &u32| [*value])
}

async fn fill(db: &Db) -> TypedKeyspace<u32, u32> {
    let prices = first().index(&by_value()).open(db).await.unwrap();
    for id in 0..RECORDS {
        prices.put(id, &id).await.unwrap();
    }
    prices.set_ttl(7, Some(HOUR)).await.unwrap();
    prices
}

#[test]
fn they_keep_deadlines_and_indexes_through_a_power_loss_at_any_point() {
    run_paused(async || {
        let sim = Sim::new(0);
        let options = || {
            small()
                .write_buffer_size(MIB)
                .durability(ebbdb::Durability::Sync)
                .clock(ManualClock::at(HOUR))
        };
        let db = sim.open_with(options()).await;
        let deadline = fill(&db).await.get_with_deadline(7).await.unwrap().unwrap().1;
        db.close().await.unwrap();
        let mut losses = 0;
        loop {
            let sim = sim.fork(losses);
            let db = sim.open_with(options()).await;
            sim.fs.inject(Fault::power_loss().on(ebbdb::FileOp::Sync).nth(losses + 1));
            let is_done = second().index(&by_value()).open(&db).await.is_ok();
            _ = db.close().await;
            sim.fs.clear_faults();

            let db = sim.open_with(options()).await;
            let prices = second().index(&by_value()).open(&db).await.unwrap();
            let all: Vec<_> = prices.iter_by(&by_value()).try_collect().await.unwrap();
            assert!(all.into_iter().eq((0..RECORDS).map(|id| (id, id * 100))));
            assert_eq!(prices.get_with_deadline(7).await.unwrap(), Some((700, deadline)));
            assert!(prices.verify().await.unwrap().is_sound());
            if is_done {
                break;
            }
            losses += 1;
        }
        assert!(losses > 8, "it has made only {losses} commits");
    });
}

#[test]
fn one_that_is_cut_short_goes_on_where_it_was_and_takes_small_commits() {
    run_paused(async || {
        let db = Sim::new(0).open_with(small().retain_changes(1 << 30)).await;
        let blobs = Schema::<u32, String>::new("blobs").open(&db).await.unwrap();
        for id in 0..RECORDS {
            blobs.put(id, &"x".repeat(if id < 12 { 400 * KIB } else { 1 })).await.unwrap();
        }
        drop(blobs);
        let mut feed = db.changes_since(&db.position());
        let schema = || Schema::<u32, String>::new("blobs").migration(1, |old: String| old + "!");
        tokio::select! {
            biased;
            () = async { for _ in 0..3 { feed.recv().await.unwrap(); } } => {}
            _ = schema().open(&db) => panic!("it has ended too soon"),
        }
        schema().open(&db).await.unwrap();
        let mut rewritten = 0;
        while let Some(commit) = feed.try_recv().await.unwrap() {
            let is_record =
                |op: &Operation<'_>| matches!(op, Operation::Put { key, .. } if key[0] < 0xFF);
            let records = commit.operations().filter(is_record).count();
            assert!(records <= 256 && commit.to_bytes().len() < MIB + 401 * KIB);
            rewritten += records;
        }
        assert_eq!(rewritten, RECORDS as usize - 6);
    });
}

#[test]
fn steps_chain_and_can_be_deleted_once_they_have_run() {
    run(async || {
        let db = Db::open_in_memory().await.unwrap();
        fill(&db).await;
        let only_last =
            Schema::<u32, String>::new("prices").migration(2, |cents: u32| cents.to_string());
        assert_names(only_last.open(&db).await, &["version 0", "no migration 1"]);
        assert_eq!(third().open(&db).await.unwrap().get(3).await.unwrap().unwrap(), "300 ct");

        assert_names(second().open(&db).await, &["version 2", "version 1"]);
        let prices = Schema::<u32, String>::new("prices").version(2).open(&db).await.unwrap();
        assert_eq!(prices.get(3).await.unwrap().unwrap(), "300 ct");
    });
}

#[test]
fn a_mistake_leaves_the_keyspace_to_the_older_program() {
    run(async || {
        let db = Db::open_in_memory().await.unwrap();
        let prices = fill(&db).await;
        assert_names(second().index(&by_value()).open(&db).await, &["open handle"]);
        drop(prices);
        let picky = |old: u32| if old == RECORDS - 1 { Err("too dear".into()) } else { Ok(old) };
        assert_names(
            first().try_migration(1, picky).open(&db).await,
            &["999", "migration 1", "too dear"],
        );
        assert_names(
            first().migration(1, |old: i32| old as u32).open(&db).await,
            &["migration 1", "an i32"],
        );
        assert_names(
            first().migration(1, |old: u32| u64::from(old)).open(&db).await,
            &["a u64", "a u32"],
        );
        assert_names(second().migration(1, |old: u32| old).open(&db).await, &["each number"]);
        let before = db.position();
        assert_eq!(
            first().index(&by_value()).open(&db).await.unwrap().get(3).await.unwrap(),
            Some(3)
        );
        assert_eq!(db.position(), before);
    });
}

#[test]
fn the_feed_and_an_older_snapshot_are_read_by_their_own_version() {
    run(async || {
        let db = Sim::new(0).open_with(small().retain_changes(1 << 20)).await;
        first().open(&db).await.unwrap().put(1, &5).await.unwrap();
        let before = db.snapshot();
        let prices = second().open(&db).await.unwrap();
        assert_eq!(prices.at(&before).get(1).await.unwrap(), Some(500));
        let events = prices.changes_since(&db.oldest_position()).recv().await.unwrap().1;
        assert!(matches!(events[..], [Event::Put { value: 500, .. }]));
        drop(prices);
        let forgetful = first().version(1).open(&db).await.unwrap();
        assert_names(forgetful.at(&before).get(1).await, &["no migration 1"]);
    });
}

#[test]
fn a_migration_changes_the_codec() {
    run(async || {
        let db = Db::open_in_memory().await.unwrap();
        Schema::<u32, u32, Json>::new("prices")
            .open(&db)
            .await
            .unwrap()
            .put(1, &200)
            .await
            .unwrap();
        assert_names(first().open(&db).await, &["json", "messagepack", "migration"]);
        let read: Result<_> = async { second().open(&db).await?.get(1).await }.await;
        assert_eq!(read.unwrap(), Some(20_000));
    });
}
