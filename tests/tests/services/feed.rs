//! The change feed. The simulator checks it under faults; here are the cases that it does not make.

use std::ops::Bound::{Excluded, Included};
use std::time::Duration;

use ebbdb::{
    Changes, Changeset, Db, Durability, Error, Fault, FileOp, Operation, Options, Position,
    WriteBatch,
};
use ebbdb_tests::*;
use futures_util::StreamExt;

use crate::services::support::{MINUTE, bytes_in, format_version, stream_of, text};

fn retaining() -> Options {
    small().retain_changes(1 << 30)
}

async fn drain(mut feed: Changes) -> Vec<Changeset> {
    let mut commits = Vec::new();
    while let Some(commit) = feed.try_recv().await.unwrap() {
        commits.push(commit);
    }
    commits
}

#[test]
fn it_gives_each_commit_of_many_writers_once_from_disk_and_then_live() {
    run_on_both(async || {
        let disk = Disk::new();
        let db = disk.open_with(retaining()).await;
        let start = db.position().to_string();
        let write = |db: Db, numbers: std::ops::Range<usize>| async move {
            let mut commits = Vec::new();
            for number in numbers {
                commits.push(db.write(batch_of(&pairs(number..number + 2, 200))).await.unwrap());
            }
            commits
        };
        let mut made = write(db.clone(), 0..300).await;
        db.close().await.unwrap();

        // The setting is stored.
        let db = disk.open().await;
        let writers = Vec::from_iter((0..8).map(|_| tokio::spawn(write(db.clone(), 0..100))));
        let feed = db.changes_since(&format!("\u{FEFF}{start}\r\n").parse().unwrap());
        let given = feed.take(1100).map(|commit| {
            let commit = commit.unwrap();
            assert_eq!(commit.operations().count(), 2);
            commit.commit()
        });
        let given: Vec<_> = given.collect().await;
        for writer in writers {
            made.extend(writer.await.unwrap());
        }
        made.sort();
        assert_eq!(given, made);

        let mut waiting = db.changes_since(&db.position());
        let (ended, closed) = tokio::join!(waiting.recv(), async {
            tokio::task::yield_now().await;
            db.close().await
        });
        assert!(matches!((ended, closed), (Err(Error::Closed), Ok(()))));
    });
}

#[test]
fn a_filter_cuts_commits_to_a_keyspace_and_a_prefix() {
    run(async || {
        let db = Sim::new(0).open_with(retaining()).await;
        let start = db.position();
        let jobs = db.keyspace("jobs").await.unwrap();
        let mut batch = WriteBatch::new();
        batch.put("b1", "default").keyspace(&jobs).put("a", "out").put("b1", "in");
        batch
            .keyspace(&jobs)
            .delete_range("a".."z")
            .delete_range("a".."b")
            .delete_range("b2"..="b3");
        db.write(batch).await.unwrap();
        db.put("b2", "default").await.unwrap();

        let mut feed = db.changes_since(&start).keyspace("jobs").prefix("b");
        assert!(matches!(
            feed.recv().await.unwrap().operations().next(),
            Some(Operation::CreateKeyspace { name: "jobs", .. })
        ));
        let commit = feed.recv().await.unwrap();
        assert!(matches!(
            Vec::from_iter(commit.operations())[..],
            [
                Operation::Put { keyspace: Some("jobs"), key: b"b1", value: b"in", .. },
                Operation::DeleteRange { start: Included(b"b"), end: Excluded(b"c"), .. },
                Operation::DeleteRange { start: Included(b"b2"), end: Included(b"b3"), .. },
            ]
        ));
        assert!(feed.try_recv().await.unwrap().is_none());
        assert_eq!(feed.position(), db.position());
        assert_eq!(drain(db.changes_since(&start).keyspace("")).await.len(), 2);

        // These keys have never been in the feed of that name.
        db.rename_keyspace("jobs", "tasks").await.unwrap();
        assert_fails!(db.changes_since(&start).keyspace("tasks").recv().await, Error::PositionTooOld { reason, .. } if reason.contains("rename"));
    });
}

#[test]
fn renames_and_drops_reach_a_replica_and_a_replica_of_that() {
    run(async || {
        let mut chain = Vec::new();
        for seed in 0..3 {
            chain.push(Sim::new(seed).open_with(retaining()).await);
        }
        let source = &chain[0];
        let [index, new, gone] = [
            source.keyspace("index").await,
            source.keyspace("new").await,
            source.keyspace("gone").await,
        ]
        .map(Result::unwrap);
        for keyspace in [&index, &new, &gone] {
            keyspace.put(keyspace.name(), "v").await.unwrap();
        }
        source.rename_keyspace_replacing("new", "index").await.unwrap();
        new.put("by the old handle", "v").await.unwrap();
        source.drop_keyspace("gone").await.unwrap();
        for pair in chain.windows(2) {
            for commit in drain(pair[0].changes_since(&pair[0].oldest_position())).await {
                let mut batch = WriteBatch::new();
                batch.put("position", commit.position().to_string());
                pair[1].apply_with(&commit, batch).await.unwrap();
            }
            assert_eq!(pair[1].keyspaces().await.unwrap(), ["index"]);
            let copy = pair[1].keyspace("index").await.unwrap();
            assert_same(&collect(copy.iter()).await, &collect(new.iter()).await);
            assert_eq!(text(&pair[1], "position").await.unwrap(), pair[0].position().to_string());
        }
    });
}

#[test]
fn positions_of_other_histories_and_damaged_ones_are_refused() {
    run(async || {
        let [db, other] =
            [Sim::new(0).open_with(retaining()).await, Sim::new(1).open_with(retaining()).await];
        assert_fails!(db.changes_since(&other.position()).recv().await, Error::UnknownPosition { reason, .. } if reason.contains("another database"));
        let plain = Sim::new(2).open().await;
        assert_fails!(plain.changes_since(&plain.position()).recv().await, Error::InvalidArgument { reason, .. } if reason.contains("retain_changes"));

        db.put("k", "v").await.unwrap();
        let commit = db.changes_since(&db.oldest_position()).recv().await.unwrap();
        let (position, bytes) = (commit.position(), commit.to_bytes());
        assert_eq!(Position::from_bytes(&position.to_bytes()).unwrap(), position);
        let text = position.to_string();
        for at in 0..text.len() {
            assert!(text[..at].parse::<Position>().is_err());
            assert!([&text[..at], &text[at + 1..]].concat().parse::<Position>().is_err());
        }
        for at in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] ^= 1;
            assert!(
                Changeset::from_bytes(&damaged).is_err()
                    && Changeset::from_bytes(&bytes[..at]).is_err()
            );
        }
    });
}

#[test]
fn history_is_bounded_by_bytes_and_a_snapshot_starts_again_without_a_gap() {
    run_paused(async || {
        for (options, limit) in [(small(), 200 * KIB), (Options::default(), 30 * KIB)] {
            let sim = Sim::new(0);
            let db = sim.open_with(options.retain_changes(limit as u64)).await;
            let start = db.position();
            fill(&db, 0..2000, 500).await;
            db.flush().await.unwrap();
            until_quiet().await;
            let retained = db.stats().retained_change_bytes as usize;
            assert!((limit..2 * limit).contains(&retained), "{retained}");
            assert!(bytes_in(&sim, LOG) + bytes_in(&sim, HISTORY) < retained + KIB);
            assert_fails!(db.changes_since(&start).recv().await, Error::PositionTooOld { .. });
            assert_eq!(
                drain(db.changes_since(&db.oldest_position())).await.last().unwrap().position(),
                db.position()
            );

            let snapshot = db.snapshot();
            let next = db.write(batch_of(&pairs(0..1, 1))).await.unwrap();
            assert_eq!(db.changes_since(&snapshot.position()).recv().await.unwrap().commit(), next);
        }
    });
}

#[test]
fn history_goes_by_age_by_trimming_and_when_it_is_turned_off() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(retaining().retain_changes_for(MINUTE)).await;
        let mut positions = Vec::new();
        for _ in 0..3 {
            fill(&db, 0..10, 100).await;
            db.flush().await.unwrap();
            positions.push(db.position());
            tokio::time::advance(MINUTE / 3).await;
        }
        db.stats();
        until_quiet().await;
        assert_eq!(db.oldest_position(), positions[0]);
        db.trim_changes(&positions[1]).await.unwrap();
        assert_eq!((db.oldest_position(), sim.files(LOG).len()), (positions[1].clone(), 3));
        db.close().await.unwrap();
        assert_eq!(format_version(&sim), 2);

        sim.open_with(small().retain_changes(0)).await.close().await.unwrap();
        assert_eq!((format_version(&sim), sim.files(LOG).len()), (1, 2));
        let db = sim.open_with(retaining()).await;
        assert_fails!(db.changes_since(&positions[2]).recv().await, Error::UnknownPosition { .. });
    });
}

#[test]
fn a_small_ingest_is_a_commit_and_a_large_one_is_not_skipped() {
    run(async || {
        let db = Sim::new(0).open_with(retaining()).await;
        let start = db.position();
        db.ingest(stream_of(pairs(0..5, 100))).await.unwrap();
        db.ingest(stream_of(pairs(0..500, 100))).await.unwrap();
        db.keyspace("other").await.unwrap();
        let mut feed = db.changes_since(&start);
        assert_eq!(feed.recv().await.unwrap().operations().count(), 5);
        for _ in 0..2 {
            assert_fails!(feed.recv().await, Error::PositionTooOld { reason, .. } if reason.contains("ingest"));
        }
        assert_eq!(drain(db.changes_since(&start).keyspace("other")).await.len(), 1);
    });
}

#[test]
fn a_failed_write_that_a_reader_has_seen_is_not_in_the_history() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(retaining()).await;
        db.put("before", "v").await.unwrap();
        sim.fs.inject(Fault::error(std::io::ErrorKind::Other).on(FileOp::Sync).nth(1));
        db.write_with(batch_of(&pairs(0..1, 1)), Durability::Sync).await.unwrap_err();
        let reader = sim.open_with(small().read_only(true)).await;
        assert!(reader.contains_key(key(0)).await.unwrap());
        let seen = reader.position();
        db.resume().await.unwrap();
        db.put("after", "v").await.unwrap();

        assert_eq!(drain(db.changes_since(&db.oldest_position())).await.len(), 2);
        reader.refresh().await.unwrap();
        for db in [&db, &reader] {
            assert_fails!(db.changes_since(&seen).recv().await, Error::UnknownPosition { .. });
        }
    });
}

#[test]
fn a_copy_that_is_made_after_a_failed_write_can_follow_at_once() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(retaining()).await;
        sim.fs.inject(Fault::error(std::io::ErrorKind::Other).on(FileOp::Write).nth(1));
        db.put("failed", "v").await.unwrap_err();
        db.resume().await.unwrap();
        let mut feed = db.changes_since(&db.live_files().await.unwrap().position());
        assert!(feed.try_recv().await.unwrap().is_none());
        db.put("after", "v").await.unwrap();
        assert_eq!(feed.recv().await.unwrap().position(), db.position());
    });
}

#[test]
fn damage_to_the_history_is_reported_and_repair_starts_another() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(retaining()).await;
        let start = db.position();
        fill(&db, 0..3, 20).await;
        db.close().await.unwrap();
        let (log, options) = (sim.files(LOG).remove(0), small().file_system(sim.fs.clone()));
        for offset in 0..sim.fs.read(&log).unwrap().len() as u64 {
            let copy = sim.fork(0);
            copy.fs.flip_bit(&log, offset, 0).unwrap();
            let error = copy.open().await.changes_since(&start).recv().await.unwrap_err();
            assert!(is_corruption_of(&error, &log), "{offset}: {error}");
        }
        sim.fs.remove(&log).unwrap();
        let repair = Db::repair_with(Sim::PATH, options).await.unwrap();
        assert!(repair.damage[0].file == log && repair.doubts.is_empty(), "{repair}");
        let db = sim.open().await;
        assert_holds(&db, &pairs(0..3, 20)).await;
        assert_fails!(db.changes_since(&start).recv().await, Error::UnknownPosition { .. });
    });
}

#[test]
fn a_checkpoint_seeds_a_replica() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(retaining()).await;
        fill(&db, 0..100, 100).await;
        db.checkpoint("/copy").await.unwrap();
        fill(&db, 100..200, 100).await;
        let copy = Db::open_with("/copy", small().file_system(sim.fs.clone())).await.unwrap();
        for commit in drain(db.changes_since(&copy.position())).await {
            copy.apply(&commit).await.unwrap();
        }
        assert_holds(&copy, &pairs(0..200, 100)).await;
    });
}

#[test]
fn a_late_replica_keeps_a_value_whose_deadline_is_yet_to_be_extended() {
    run(async || {
        let (clock, copy) = (ManualClock::at(Duration::from_secs(1000)), Sim::new(1));
        let db = Sim::new(0).open_with(retaining().clock(clock.clone())).await;
        db.put_with_ttl("k", value(0, 20 * KIB), MINUTE).await.unwrap();
        db.set_ttl("k", Some(60 * MINUTE)).await.unwrap();
        clock.advance(2 * MINUTE);
        for commit in drain(db.changes_since(&db.oldest_position())).await {
            let replica = copy.open_with(small().clock(clock.clone())).await;
            replica.compact_range(..).await.unwrap();
            replica.apply(&commit).await.unwrap();
            replica.close().await.unwrap();
        }
        let replica = copy.open_with(small().clock(clock)).await;
        assert_eq!(
            replica.get_with_deadline("k").await.unwrap().unwrap(),
            db.get_with_deadline("k").await.unwrap().unwrap()
        );
    });
}

#[test]
fn the_blocking_handle_follows_and_applies() {
    let [source, copy] = [Disk::new(), Disk::new()];
    let [db, replica] = [&source, &copy]
        .map(|disk| ebbdb::blocking::Db::open_with(disk.path(), retaining()).unwrap());
    let mut feed = db.changes_since(&db.position());
    db.put("k", "v").unwrap();
    assert!(db.set_ttl("k", Some(MINUTE)).unwrap());
    for commit in feed.by_ref().take(2) {
        replica.apply(&commit.unwrap()).unwrap();
    }
    assert!(
        replica.count(..).unwrap() == 1 && replica.expiry("k").unwrap() == db.expiry("k").unwrap()
    );
    db.close().and(replica.close()).unwrap();
    assert!(matches!((feed.next(), feed.next()), (Some(Err(Error::Closed)), None)));
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_is_to_be_a_replica_keeps_what_a_late_commit_merges_into() {
    let options = retaining().file_system(ebbdb::SimFs::new(0)).merge_operator(ebbdb::Append);
    let source = Db::open_with("/source", options.clone()).await.unwrap();
    source.put_with_ttl("lease", "a", MINUTE).await.unwrap();
    source.checkpoint("/copy").await.unwrap();
    let mut feed = source.changes_since(&source.position());
    source.merge("lease", "b").await.unwrap();
    tokio::time::advance(2 * MINUTE).await;

    let copy = Db::open_with("/copy", options.replica(true)).await.unwrap();
    copy.put_with_ttl("own", "", MINUTE).await.unwrap();
    copy.compact_range(..).await.unwrap();
    copy.apply(&feed.recv().await.unwrap()).await.unwrap();
    assert_eq!(source.get("lease").await.unwrap(), None);
    assert_eq!(copy.get("lease").await.unwrap(), None);
}
